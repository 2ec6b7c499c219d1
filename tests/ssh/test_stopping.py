"""Signals and lost connections: the job gets a verdict, and nothing is left running."""

import json
import os
import signal

import pytest

from support.launcher import WAIT_FOR_GO, await_up, final_error
from support.processes import eventually

pytestmark = pytest.mark.slow

SAVES = """
trap 'echo "usr1 $RANK"' USR1
trap 'echo "int $RANK"; touch "saved$RANK"; exit' INT
trap 'echo "term $RANK"; touch "saved$RANK"; exit' TERM
"""
# Launchers that are left waiting for a node are stopped a few seconds after --shutdown-timeout.
QUICK = ["--shutdown-timeout", 3, "--silence-limit", 10]


def start(cluster, hosts, *flags, script=SAVES + WAIT_FOR_GO):
    cluster.add(hosts)
    job = cluster.launch(script, *flags)
    await_up(job, count=hosts)
    return job


def saved(cluster):
    return sorted(path.name for path in cluster.work.glob("saved*"))


@pytest.mark.parametrize(
    ("number", "trap", "outcome"),
    [(signal.SIGINT, "int", "stopped"), (signal.SIGTERM, "term", "preempted")],
)
def test_signals_reach_every_worker(cluster, number, trap, outcome):
    job = start(cluster, 3, "--result", "result.json")
    job.signal(signal.SIGUSR1)
    job.expect(r"usr1 \d", count=3)
    os.killpg(job.pid, number)  # As a terminal does.
    assert final_error(job) == f"error: stopped by {number.name}\n"
    assert all(f"{trap} {rank}\n" in job.out for rank in range(3)), job
    assert json.loads((cluster.work / "result.json").read_text())["outcome"] == outcome
    cluster.await_idle()


def test_a_ctrl_c_that_reaches_one_host_late_still_lets_its_workers_save(cluster):
    job = start(cluster, 2, script=SAVES.replace("touch", "sleep 1; touch") + WAIT_FOR_GO)
    late = cluster.pid_of(cluster.hosts[1], "ssh-relay")
    os.kill(late, signal.SIGSTOP)
    job.signal(signal.SIGINT)
    job.expect("int 0")
    os.kill(late, signal.SIGCONT)
    final_error(job)
    assert "int 1" in job.out
    assert "term" not in job.out
    assert saved(cluster) == ["saved0", "saved1"]


def test_a_second_ctrl_c_kills_workers_that_will_not_stop(cluster):
    script = "trap 'echo ignored' INT; trap '' TERM" + WAIT_FOR_GO
    job = start(cluster, 2, "--shutdown-timeout", "1h", script=script)
    job.signal(signal.SIGINT)
    job.expect("ignored", count=2)
    job.signal(signal.SIGINT)
    assert "stopped by SIGINT" in final_error(job)
    cluster.await_idle()


def test_workers_save_and_stop_when_the_command_is_killed(cluster):
    start(cluster, 2).signal(signal.SIGKILL)
    cluster.await_idle()
    assert saved(cluster) == ["saved0", "saved1"]


def test_a_shared_connection_is_used_and_outlives_the_job(cluster):
    cluster.add()
    cluster.configure("*", "ControlMaster auto", "ControlPath ~/shared")
    master = cluster.laptop.start("ssh", "vm1", "echo open; exec cat", stdin=None)
    master.expect("open")
    (cluster.keys / "user").unlink()  # Any new login fails.
    job = cluster.launch(SAVES + WAIT_FOR_GO)
    await_up(job)
    job.signal(signal.SIGKILL)
    eventually(lambda: saved(cluster), "the worker to stop")
    master.close_input()
    master.finish()
    cluster.await_idle()


def test_workers_save_and_stop_when_the_laptop_goes_silent(cluster):
    job = start(cluster, 2, *QUICK)
    cluster.laptop.ip("link", "set", "eth0", "down")
    assert "vm[1-2]: the ssh connection was silent for 10s" in final_error(job)
    cluster.await_idle()
    assert saved(cluster) == ["saved0", "saved1"]


def test_a_suspended_command_learns_why_its_job_stopped(cluster):
    job = start(cluster, 1, *QUICK)
    job.freeze()
    eventually(lambda: saved(cluster), "the worker to stop")
    job.signal(signal.SIGCONT)
    assert "vm1: it heard nothing from this command for 10s" in final_error(job)


@pytest.mark.parametrize(
    ("victim", "cause"),
    [
        ("trainer@notty", "the ssh connection was lost"),
        ("ssh-relay", "the ssh connection was lost"),
        ("ssh-task", "its muster process was killed by SIGKILL"),
    ],
)
def test_a_lost_host_ends_a_job_that_has_restarts_left(cluster, victim, cause):
    job = start(cluster, 2, "--max-restarts", 3, *QUICK)
    os.kill(cluster.pid_of(cluster.hosts[1], victim), signal.SIGKILL)
    assert final_error(job).startswith(f"error: vm2: {cause}")
    cluster.await_idle()


def test_a_job_does_not_succeed_while_a_nodes_result_is_unknown(cluster):
    job = start(cluster, 2, *QUICK)
    cluster.laptop.firewall(f"ip saddr {cluster.hosts[1].address} drop")
    (cluster.work / "go").touch()
    error = final_error(job)
    assert error.startswith("error: vm2: ")
    assert "the other nodes say that the job succeeded" in error
    cluster.await_idle()


def test_an_elastic_job_succeeds_without_a_host_that_it_has_lost(cluster):
    job = start(cluster, 3, "--nnodes", "2:3", "--rdzv-conf", "last_call_timeout=5")
    os.kill(cluster.pid_of(cluster.hosts[2], "trainer@notty"), signal.SIGKILL)
    assert await_up(job, attempt=2, count=2)[1] == 2
    (cluster.work / "go").touch()
    assert "warning: vm3: the ssh connection was lost" in job.finish().err
    cluster.await_idle()


def freeze_launcher(cluster, node):
    pid = min(pid for pid, command in cluster.processes(node).items() if "ssh-task" in command)
    os.kill(pid, signal.SIGSTOP)


def test_a_frozen_launcher_is_killed_and_named(cluster):
    job = start(cluster, 2, *QUICK, "--result", "result.json")
    freeze_launcher(cluster, cluster.hosts[1])
    assert "vm2: its muster process was frozen" in job.finish(1).err
    assert json.loads((cluster.work / "result.json").read_text())["outcome"] == "failed"
    cluster.await_idle()


def test_a_frozen_launcher_does_not_keep_ctrl_c_from_giving_a_result(cluster):
    flags = ["--shutdown-timeout", 1, "--silence-limit", "10m", "--result", "result.json"]
    job = start(cluster, 1, *flags)
    freeze_launcher(cluster, cluster.hosts[0])
    job.signal(signal.SIGINT)
    assert "vm1: its muster process had no result" in final_error(job)
    assert (cluster.work / "result.json").exists()
    cluster.await_idle()


def test_an_elastic_job_returns_although_a_host_that_is_cut_off_still_answers_ssh(cluster):
    machine = cluster.network.add("store")
    flags = ["--addr", machine.serve(bind=machine.address).address, "--nnodes", "2:3"]
    job = start(cluster, 3, *QUICK, *flags)
    cluster.hosts[2].firewall(f"ip saddr {cluster.laptop.address} accept", "drop")
    job.expect(r"up rank=\d/2 ", count=2)
    (cluster.work / "go").touch()
    assert "warning: vm3: its muster process had no result" in job.finish().err
    cluster.await_idle()


def test_a_blocked_stdout_holds_up_the_workers_but_no_signal(cluster):
    cluster.add()
    os.mkfifo(pipe := cluster.work / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    cluster.network.cleanup.callback(os.close, reader)
    script = (
        SAVES + "(yes | head -c 100M; touch written) & echo up >&2; while :; do sleep 0.05; done"
    )
    job = cluster.launch(
        script.replace('"; t', '" >&2; t'), through=["sh", "-c", 'exec "$@" >pipe', "sh"]
    )
    job.expect("up\n")
    writer = eventually(
        lambda: [p for p, c in cluster.processes(cluster.hosts[0]).items() if c.startswith("head")]
    )
    eventually(lambda: bytes_written(writer[0]) > 300_000, "the pipes to fill")
    job.signal(signal.SIGTERM)
    job.expect("term 0")
    assert "stopped by SIGTERM" in final_error(job)
    assert not (cluster.work / "written").exists()
    cluster.await_idle()


def bytes_written(pid):
    with open(f"/proc/{pid}/io") as counters:
        return int(dict(line.split() for line in counters)["wchar:"])


def test_workers_see_that_the_reader_of_stdout_has_gone(cluster):
    cluster.add(2)
    job = cluster.launch(
        "exec yes", through=["bash", "-o", "pipefail", "-c", '"$@" | head -1', "-"]
    )
    assert "SIGPIPE" in final_error(job)
    assert job.out == "y\n"
    cluster.await_idle()
