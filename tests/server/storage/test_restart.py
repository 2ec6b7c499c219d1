"""What survives a restart of `muster serve --state`, and what clients are told when the state is
gone."""

import os
import shutil
import signal

import pytest

from support.launcher import WAIT_FOR_GO, await_up, launch, ranks
from support.processes import MUSTER, is_alive, join_all
from support.tcpstore import GET, SET, RawTorchClient


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_job_carries_on_through_a_restart(durable, how):
    user = durable.start()
    a, b = user.scripted_client(), user.python_scripted_client()
    before = join_all([a, b])
    assert a.call("add", key="n", delta=5) == 5
    a.begin("all_gather", name="g", value="from a")
    user.await_status("all-gather `g`")
    durable.process.signal(how)
    durable.process.finish(None)
    b.begin("add", key="n", delta=1)
    durable.start()
    assert b.result() == 6
    assert b.call("all_gather", name="g", value="from b") == a.result() == ["from a", "from b"]
    job = user.run(MUSTER, "status", "--json").json["jobs"][0]
    assert (job["run_id"], job["attempt"]["lost"]) == (before[0]["run_id"], [])
    assert "loaded 1 job" in durable.process.err


def test_a_barrier_that_failed_before_a_restart_still_fails_for_a_latecomer(durable):
    user = durable.start()
    early, late = members = [user.scripted_client(), user.scripted_client()]
    join_all(members)
    diagnosis = early.begin("barrier", name="b", timeout=0.1).error("timed_out")
    durable.crash()
    assert late.begin("barrier", name="b").error("timed_out") == diagnosis
    early.begin("barrier", name="b")
    assert late.call("barrier", name="b") == early.result()


def test_only_the_member_that_died_during_a_restart_is_reported_lost(durable):
    user = durable.start()
    survivor, victim = members = [user.scripted_client(), user.scripted_client()]
    join_all(members)
    durable.process.kill()
    victim.process.kill()
    durable.start("--silence-limit=5")
    assert f"rank 1 ({os.uname().nodename}, pid {victim.pid}) was lost" in survivor.begin(
        "barrier", name="b"
    ).error("peer_failed")
    durable.process.expect("was lost")
    assert durable.process.err.count("was lost") == 1


def test_launchers_keep_training_and_can_restart_workers_after_the_store_restarts(
    durable, tmp_path
):
    user = durable.start()
    flags = ["--nnodes=2", "--max-restarts=1"]
    launchers = [launch(user, *flags, script=WAIT_FOR_GO, cwd=tmp_path) for _ in range(2)]
    pids = [await_up(launcher)[2] for launcher in launchers]
    durable.process.kill()
    for launcher in launchers:
        launcher.expect("the workers carry on")
    durable.start()
    for launcher in launchers:
        launcher.expect("back in contact")
    assert all(map(is_alive, pids))
    (tmp_path / "fail0").touch()
    for launcher in launchers:
        await_up(launcher, attempt=2)
    (tmp_path / "go").touch()
    assert all(ranks(launchers))
    assert "restored" not in durable.process.err


def test_a_jobs_pytorch_port_and_the_users_keys_survive_but_pytorchs_own_keys_do_not(durable):
    user = durable.start("--job-ports=20000-29000")
    port = int(user.run(MUSTER, "env", "--job=j", "--json").json["variables"]["MASTER_PORT"])
    RawTorchClient(port).send(SET, "/mine", "1").send(SET, "/0//cpu//0/0", "address").sync()
    durable.crash("--job-ports=20000-29000")
    assert RawTorchClient(port).send(GET, "/mine").value() == b"1"
    assert user.run(MUSTER, "list", "--job=j").out == "mine\n"


def test_deletions_survive_a_restart(durable):
    user = durable.start()
    for job, key in [("a", "kept"), ("a", "deleted"), ("b", "reset")]:
        user.run(MUSTER, "set", key, "v", "--job", job)
    user.run(MUSTER, "delete", "deleted", "--job=a")
    user.run(MUSTER, "reset", "--job=b")
    durable.crash()
    assert [user.run(MUSTER, "list", "--job", job).out for job in "ab"] == ["kept\n", ""]


def test_clients_are_told_if_an_older_copy_of_the_folder_is_restored(durable, tmp_path):
    client = durable.start().scripted_client()
    assert client.call("add", key="n", delta=1) == 1
    durable.process.kill()
    shutil.copytree(durable.folder, tmp_path / "copy")
    durable.start()
    assert client.call("add", key="n", delta=1) == 2
    durable.process.kill()
    shutil.rmtree(durable.folder)
    shutil.copytree(tmp_path / "copy", durable.folder)
    user = durable.start()
    answer = client.begin("add", key="n", delta=1).answer()
    assert "the store has gone back to an older copy of its state" in answer.get("text", "")
    assert user.run(MUSTER, "get", "n").out == "1"


@pytest.mark.parametrize("later_commits", [0, 20])
def test_going_back_is_noticed_without_a_reconnect_since_the_copy(durable, tmp_path, later_commits):
    """The copy is made while the store runs, as a snapshot of its volume would be. The restored
    store may have made more commits than the client has seen by the time that it is back."""
    client = durable.start().scripted_client()
    assert client.call("add", key="n", delta=1) == 1
    shutil.copytree(durable.folder, tmp_path / "copy")
    assert client.call("add", key="n", delta=1) == 2
    client.process.freeze()
    durable.process.kill()
    shutil.rmtree(durable.folder)
    shutil.copytree(tmp_path / "copy", durable.folder)
    other = durable.start().scripted_client()
    for _ in range(later_commits):
        other.call("add", key="m", delta=1)
    client.process.signal(signal.SIGCONT)
    answer = client.begin("add", key="n", delta=1).answer()
    assert "the store has gone back to an older copy of its state" in answer.get("text", "")


def test_after_a_restart_without_state_clients_say_that_the_state_is_gone(host, port):
    store = host.serve(port=port)
    user = host.using(MUSTER_ADDR=store.address)
    clients = [user.scripted_client(), user.python_scripted_client()]
    join_all(clients)
    clients[0].begin("barrier", name="b")
    clients[1].begin("get", key="k")
    user.await_status("key `k`")
    store.kill()
    host.serve(port=port)
    for client in clients:
        assert "restarted, and its state is gone" in client.error("state_lost")
        assert "--state" in client.begin("set", key="k", value="v").error("state_lost")
    assert "no jobs" in user.status()
