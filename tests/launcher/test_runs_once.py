"""A finished job is not run again, a run keeps its identity, and exit code 0 means success."""

import pytest

from support.heartbeats import Cluster, Job, kill_launchers
from support.launcher import final_error


def replace_node_1(cluster, job):
    """Cuts node 1 off until a spare has its place. Returns its launcher, and the new attempt."""
    survivor, replaced = job.await_training(job.launch_on(cluster.add(2))).launchers
    (spare,) = cluster.launch_spares(job, 1)
    cluster.isolate(replaced.host)
    return replaced, job.await_training([survivor, spare])


@pytest.mark.parametrize("nnodes", ["1:2", pytest.param("2", marks=pytest.mark.slow)])
def test_a_replaced_node_that_returns_is_a_spare_and_exits_0_with_the_job(network, nnodes):
    cluster = Cluster(network)
    job = cluster.job(f"--nnodes={nnodes}", "--max-restarts=3")
    replaced, attempt = replace_node_1(cluster, job)
    cluster.heal()
    cluster.await_spares(job, 1)
    job.finish([*attempt.launchers, replaced])
    assert job.attempts()[-1] is attempt


@pytest.mark.slow
@pytest.mark.parametrize("nnodes", ["1:2", "2"])
def test_a_replaced_node_that_returns_after_the_end_exits_0_without_running(network, nnodes):
    cluster = Cluster(network)
    job = cluster.job(f"--nnodes={nnodes}", "--max-restarts=3")
    replaced, attempt = replace_node_1(cluster, job)
    job.finish(attempt.launchers)
    cluster.heal()
    job.finish([replaced])
    assert job.attempts()[-1] is attempt


@pytest.mark.slow
@pytest.mark.parametrize("link", ["stays_cut", "heals"])
def test_a_cut_off_node_does_not_exit_0_when_the_job_has_failed(network, link):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=3", "--timeout=15")
    *others, cut_off = job.await_training(job.launch_on(cluster.add(3))).launchers
    cluster.isolate(cut_off.host)
    assert job.exit_codes(others) == [1, 1], job
    # If the last worker were still running, it would now succeed.
    job.succeed()
    if link == "heals":
        cluster.heal()
    assert job.exit_codes([cut_off])[0] in (1, 3, 4), job
    assert "error: " in cut_off.err
    assert len(job.attempts()) == 1


@pytest.mark.parametrize("difference", ["none", "no_id", "other_id", "other_command", "same_hosts"])
def test_launchers_that_start_after_the_end_run_unless_they_replace_nodes_of_that_launch(
    network, cleanup, difference
):
    cluster = Cluster(network)
    hosts = cluster.add(2)
    first_id = None if difference == "no_id" else "launch-1"
    job = cluster.job("--nnodes=2")
    job.finish(job.launch_on(host.using(MUSTER_LAUNCH_ID=first_id) for host in hosts))
    (finished,) = job.attempts()

    # The folder stays the same, since it is part of the command.
    later = Job(cleanup, job.folder, *job.flags)
    later_id = "launch-2" if difference == "other_id" else first_id
    arguments = "--evaluate" if difference == "other_command" else ""
    launchers = [
        later.launch(host.using(MUSTER_LAUNCH_ID=later_id), arguments=arguments)
        for host in (hosts if difference == "same_hosts" else cluster.add(2))
    ]
    assert later.exit_codes(launchers) == [0, 0], later
    if difference == "none":
        assert later.attempts() == []
    else:
        (attempt,) = later.attempts()
        assert attempt.succeeded
        assert attempt.run_id != finished.run_id


@pytest.mark.parametrize("arguments", ["", "--lr=2"], ids=["same_command", "other_command"])
def test_unnamed_one_node_jobs_at_one_store_run_side_by_side(network, cleanup, tmp_path, arguments):
    cluster = Cluster(network)
    first, second = (host.using(MUSTER_ADDR=cluster.address) for host in cluster.add(2))
    jobs = [Job(cleanup, tmp_path / name) for name in ("first", "second")]
    launchers = [jobs[0].launch(first)]
    attempts = [jobs[0].await_training(launchers)]
    launchers.append(jobs[1].launch(second, arguments=arguments))
    attempts.append(jobs[1].await_training(launchers[1:]))
    for job, attempt in zip(jobs, attempts, strict=True):
        job.await_progress(attempt, 0.2)
    jobs[0].fail(attempts[0].workers[0])
    assert "code 7" in final_error(launchers[0])
    jobs[1].finish(launchers[1:])


def restart_once(cluster, job):
    """Starts two nodes and makes a worker fail. Returns the attempt that follows."""
    first = job.await_training(job.launch_on(cluster.add(2)))
    job.fail(first.workers[0])
    second = job.await_training(first.launchers, after=first)
    assert second.restarts == 1
    return second


def test_the_run_id_and_restart_count_survive_a_store_that_is_emptied_during_a_restart(network):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=2", "--max-restarts=2")
    before = restart_once(cluster, job)
    cluster.store.kill()
    job.fail(before.workers[1])
    job.await_stopped(before.workers)
    cluster.start_store()
    after = job.await_training(before.launchers, after=before)
    assert (after.run_id, after.restarts) == (before.run_id, 2)
    job.fail(after.workers[0])
    assert job.exit_codes(after.launchers) == [1, 1], job


def test_the_run_id_and_restart_count_survive_a_store_that_is_emptied_while_a_node_is_missing(
    network,
):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=2", "--max-restarts=2")
    before = restart_once(cluster, job)
    survivor, killed = before.launchers
    kill_launchers(before.workers[1:])
    cluster.await_joining(job, 1)
    cluster.restart_store()
    cluster.await_joining(job, 1)
    after = job.await_training([survivor, job.launch(killed.host)])
    assert (after.run_id, after.restarts) == (before.run_id, 2)
    job.finish(after.launchers)
