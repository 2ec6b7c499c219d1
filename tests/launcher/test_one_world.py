"""Workers of two attempts of a job never run at once, and silence alone is not taken for death."""

import signal

import pytest

from support.heartbeats import (
    ENDLESS_SILENCE_LIMIT,
    SILENCE_LIMIT,
    Cluster,
    History,
    all_in_contact,
    hosts_of,
    kill_launchers,
)

# In seconds. By then every lease that was not renewed has ended, and spares have had time to start.
PAST_THE_LEASE = 2.5 * SILENCE_LIMIT


@pytest.mark.parametrize("store", ["stays", "restarts_empty"])
def test_spares_do_not_start_while_the_members_train_without_the_store(network, store):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=2")
    members = job.launch_on(cluster.add(2))
    attempt = job.await_training(members)
    spares = cluster.launch_spares(job, 2)
    cluster.cut(hosts_of(members), [cluster.head])
    if store == "restarts_empty":
        cluster.restart_store()
    job.await_progress(attempt, PAST_THE_LEASE)
    cluster.heal()
    job.until(lambda: all_in_contact(cluster.status(job)), "the members to reach the store")
    cluster.await_spares(job, 2)
    job.finish(members + spares)
    assert job.attempts() == [attempt]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["stays", "restarts_empty"])
def test_spares_that_never_hear_from_a_member_again_time_out(network, store):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=2")
    members = job.launch_on(cluster.add(2))
    attempt = job.await_training(members)
    spares = cluster.launch_spares(job, 2, "--timeout=10")
    cluster.cut(hosts_of(members), [cluster.head])
    if store == "restarts_empty":
        cluster.restart_store()
    job.finish(members)
    assert job.exit_codes(spares) == [3, 3], job
    assert job.attempts() == [attempt]


def test_spares_take_over_when_the_keepers_report_that_all_workers_are_gone(network):
    cluster = Cluster(network, silence_limit=ENDLESS_SILENCE_LIMIT)
    job = cluster.job("--nnodes=2", "--max-restarts=3")
    first = job.await_training(job.launch_on(cluster.add(2)))
    spares = cluster.launch_spares(job, 2)
    kill_launchers(first.workers)
    job.await_training(spares)
    job.finish(spares)


@pytest.mark.slow
def test_spares_do_not_take_over_from_members_that_vanished_without_a_word(network):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=2", "--max-restarts=3")
    attempt = job.await_training(job.launch_on(cluster.add(2)))
    spares = cluster.launch_spares(job, 2, f"--timeout={PAST_THE_LEASE:.0f}")
    kill_launchers(attempt.workers, keepers_too=True)
    job.await_stopped(attempt.workers)
    # A spare that wrongly started would now succeed at once.
    job.succeed()
    assert job.exit_codes(spares) == [3, 3], job
    assert job.attempts() == [attempt]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [[0], [2], [0, 1], [1, 2]], ids=str)
def test_workers_on_cut_off_nodes_are_killed_before_the_next_attempt_starts(network, ranks):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=1:3", "--shutdown-timeout=1h")
    first = job.await_training(job.launch_on(cluster.add(3)))
    cut_off = [first.workers[rank] for rank in ranks]
    others = [worker.launcher for worker in first.workers if worker not in cut_off]
    job.ignore_sigterm(first, cut_off)
    cluster.isolate(*(worker.launcher.host for worker in cut_off))
    job.await_training(others)
    assert not any(worker.running for worker in cut_off), job
    job.finish(others)


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["incoming", "outgoing"])
def test_a_node_whose_traffic_passes_only_one_way_stops_before_it_is_replaced(network, lost):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=2", "--max-restarts=1")
    first = job.await_training(job.launch_on(cluster.add(2)))
    (spare,) = cluster.launch_spares(job, 1)
    survivor, victim = first.launchers
    others = [host for host in cluster.hosts if host is not victim.host]
    if lost == "incoming":
        cluster.drop(others, [victim.host])
    else:
        cluster.drop([victim.host], others)
    job.await_training([survivor, spare])
    assert not first.workers[1].running, job
    job.finish([survivor, spare])


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 1])
def test_the_keeper_of_a_paused_launcher_kills_its_workers_in_time(network, rank):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=2", "--max-restarts=1")
    first = job.await_training(job.launch_on(cluster.add(2)))
    (spare,) = cluster.launch_spares(job, 1)
    paused, survivor = first.launchers[rank], first.launchers[1 - rank]
    paused.freeze()
    job.await_training([survivor, spare])
    assert not first.workers[rank].running, job
    paused.signal(signal.SIGCONT)
    cluster.await_spares(job, 1)
    job.finish([survivor, spare, paused])


@pytest.mark.slow
def test_the_next_attempt_waits_for_a_worker_that_takes_longer_than_a_lease_to_stop(network):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=2", "--max-restarts=1", f"--shutdown-timeout={PAST_THE_LEASE:.0f}")
    first = job.await_training(job.launch_on(cluster.add(2)))
    spares = cluster.launch_spares(job, 2)
    job.ignore_sigterm(first, first.workers[:1])
    job.fail(first.workers[1])
    job.until(lambda: job.training() not in (None, first), "the next attempt")
    assert not first.workers[0].running, job
    job.finish(first.launchers + spares)


@pytest.mark.slow
def test_nodes_that_reach_the_store_but_not_each_other_keep_their_workers(network):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=2")
    attempt = job.await_training(job.launch_on(hosts := cluster.add(2)))
    cluster.cut(hosts[:1], hosts[1:])
    job.await_progress(attempt, PAST_THE_LEASE)
    job.finish(attempt.launchers)


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 3])
def test_a_job_trains_to_the_end_while_its_store_is_paused(network, nodes):
    cluster = Cluster(network)
    job = cluster.job(f"--nnodes={nodes}")
    attempt = job.await_training(job.launch_on(cluster.add(nodes)))
    cluster.store.freeze()
    job.await_progress(attempt, PAST_THE_LEASE)
    job.finish(attempt.launchers)


@pytest.mark.parametrize(
    ("heartbeats", "complaint"),
    [
        (["start a 1", "start a 2", "beat a 1"], "two attempts ran at once"),
        (["start a 1", "success a 1", "start a 2"], "the finished job ran again"),
        (["start a 1", "start b 2"], "the run id changed"),
        (["start a 1", "start a 1"], "the same rank"),
    ],
)
def test_the_heartbeats_of_a_faulty_launcher_are_rejected(heartbeats, complaint):
    history = History([None])
    *good, bad = ("1.0 {} host 0 {} {} 29500 0 0 1 2 3".format(*x.split()) for x in heartbeats)
    for line in good:
        history.add(line)
    with pytest.raises(AssertionError, match=complaint):
        history.add(bad)
