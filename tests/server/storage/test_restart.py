"""`muster serve --state`, and what clients make of a store that restarts with or without it."""

import contextlib
import os
import resource
import shutil
import signal
import sqlite3
import subprocess

import pytest

from support.launcher import WAIT_FOR_GO, await_up, launch, ranks
from support.processes import MUSTER, ROOT, eventually, is_alive, join_all
from support.tcpstore import GET, SET, RawTorchClient

SAMPLE = ROOT / "tests/samples/state-1"
BULK = "x" * 99999


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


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
    assert "took up 1 job" in durable.process.err


def test_a_failed_round_still_fails_for_a_latecomer(durable):
    user = durable.start()
    early, late = members = [user.scripted_client(), user.scripted_client()]
    join_all(members)
    diagnosis = early.begin("barrier", name="b", timeout=0.1).error("timed_out")
    durable.crash()
    assert late.begin("barrier", name="b").error("timed_out") == diagnosis
    early.begin("barrier", name="b")
    assert late.call("barrier", name="b") == early.result()


def test_one_that_died_meanwhile_is_named_and_the_rest_are_not(durable):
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


def test_launchers_train_on_and_restart_through_it(durable, tmp_path):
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


def test_pytorchs_port_and_the_users_keys_come_back_but_not_pytorchs_own(durable):
    user = durable.start("--job-ports=20000-29000")
    port = int(user.run(MUSTER, "env", "--job=j", "--json").json["variables"]["MASTER_PORT"])
    RawTorchClient(port).send(SET, "/mine", "1").send(SET, "/0//cpu//0/0", "address").sync()
    durable.crash("--job-ports=20000-29000")
    assert RawTorchClient(port).send(GET, "/mine").value() == b"1"
    assert user.run(MUSTER, "list", "--job=j").out == "mine\n"


def test_deletions_last_too(durable):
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


def test_without_it_clients_say_that_the_state_is_gone(host, port):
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


def test_the_sample_of_format_1_opens_whole(durable):
    """Never remake the sample: it stands for the folders that users have."""
    shutil.copytree(SAMPLE, durable.folder)
    user = durable.start().using(MUSTER_JOB="llama")
    assert user.run(MUSTER, "get", "greeting").out == "hello"
    assert user.run(MUSTER, "add", "steps", 1).out == "42\n"
    status = user.run(MUSTER, "status", "--json").json
    assert status["store_id"] == "b81cf34c353f4d98"
    (job,) = status["jobs"]
    assert (job["run_id"], job["restart_count"]) == ("20261225-155500-6fce51", 1)
    assert (job["attempt"]["number"], job["attempt"]["world_size"]) == ("2", 3)
    assert [member["presence"] for member in job["members"]] == ["ALIVE", "ALIVE", "LOST"]
    with sqlite3.connect(f"file:{SAMPLE}/muster.db?immutable=1", uri=True) as sample:
        kinds = {kind for (kind,) in sample.execute("SELECT kind FROM records")}
    assert kinds == set(range(1, 10)), "the sample holds a record of every kind"


def test_a_folder_of_format_1_becomes_format_2_and_keeps_every_key(durable):
    shutil.copytree(SAMPLE, durable.folder)
    user = durable.start().using(MUSTER_JOB="llama")
    keys = {key: user.run(MUSTER, "get", key).out for key in user.run(MUSTER, "list").out.split()}
    assert {"greeting", "steps"} <= keys.keys()
    launch(user.using(MUSTER_JOB="new"), script="muster set port 4000").finish()
    durable.crash()
    assert {key: user.run(MUSTER, "get", key).out for key in keys} == keys
    assert launch(user.using(MUSTER_JOB="new"), script="muster list").finish().out == ""
    assert user.run(MUSTER, "get", "port", "--job=new").out == "4000"
    durable.process.signal(signal.SIGTERM)
    durable.process.finish()
    with sqlite3.connect(f"file:{durable.folder}/muster.db?immutable=1", uri=True) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_damaged_folder_without_a_lock_file_is_left_without_one(durable, host):
    shutil.copytree(SAMPLE, durable.folder)
    (durable.folder / "muster.db").write_bytes(b"not SQLite" * 500)
    before = files(durable.folder)
    host.run(MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state", durable.folder, code=6)
    assert files(durable.folder) == before


def test_a_folder_in_use_or_damaged_is_refused_and_left_alone(durable, host):
    durable.start().run(MUSTER, "set", "key", "a value to damage")
    serve = [MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state", durable.folder]
    assert f"that store is pid {durable.process.pid}" in host.run(*serve, code=6).err
    assert durable.folder.stat().st_mode & 0o077 == 0
    durable.process.signal(signal.SIGTERM)
    durable.process.finish()
    database = durable.folder / "muster.db"
    sound = database.read_bytes()
    for damaged, cause in [
        (sound.replace(b"to damage", b"to dAmage"), "record `key` in job `default` fails"),
        (sound[: len(sound) // 2], "malformed"),
        (b"not SQLite" * 500, "not a database"),
    ]:
        database.write_bytes(damaged)
        before = files(durable.folder)
        assert cause in host.run(*serve, code=6).err
        assert files(durable.folder) == before
    assert "not a directory" in host.run(*serve[:-1], database, code=6).err


@pytest.fixture
def small_disk(privileged, durable, cleanup):
    durable.folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "none", durable.folder], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", durable.folder], check=True)
    return durable


def fill(writer):
    """Returns the keys that were acknowledged before the disk was full."""
    kept = []
    while "result" in (answer := writer.begin("set", key=f"k{len(kept)}", value=BULK).answer()):
        kept.append(f"k{len(kept)}")
        assert len(kept) < 200
    assert answer["error"] == "limit"
    assert "the disk is full" in answer["text"]
    return kept


def test_a_full_disk_refuses_writes_loses_nothing_and_can_be_emptied(small_disk):
    user = small_disk.start()
    writer, other = members = [user.scripted_client(), user.scripted_client()]
    join_all(members)
    kept = fill(writer)
    assert other.call("list") == sorted(kept)
    assert "free some space" in user.run(MUSTER, "add", "n", 1, code=6).err

    small_disk.crash()
    assert other.call("multi_get", keys=kept) == [BULK] * len(kept)
    kept += [key for key in fill(writer) if key not in kept]
    assert other.call("delete", keys=kept[1:]) == len(kept) - 1
    eventually(lambda: "result" in writer.begin("add", key="n", delta=1).answer())
    writer.begin("barrier", name="b")
    assert other.call("barrier", name="b") == writer.result()
    small_disk.crash()
    assert (other.call("list"), other.call("get", key="n")) == (["k0", "n"], "1")


def test_a_limit_on_file_size_that_stops_a_small_commit_is_a_full_disk(durable):
    user = durable.start()
    user.run(MUSTER, "set", "kept", "v")
    size = (durable.folder / "muster.db-wal").stat().st_size
    resource.prlimit(durable.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    assert "file too large" in user.run(MUSTER, "set", "refused", "v", code=6).err
    assert user.run(MUSTER, "list").out == "kept\n"
    resource.prlimit(durable.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    eventually(lambda: user.run(MUSTER, "set", "later", "v", code=None).popen.returncode == 0)
    durable.crash()
    assert user.run(MUSTER, "list").out == "kept\nlater\n"


def test_training_ends_well_although_another_program_takes_every_byte(small_disk, tmp_path):
    user = small_disk.start()
    launchers = [launch(user, "--nnodes=2", script=WAIT_FOR_GO, cwd=tmp_path) for _ in range(2)]
    for launcher in launchers:
        await_up(launcher)
    writer = user.scripted_client(MUSTER_JOB="other")
    fill(writer)

    def take_all_and_try():
        with contextlib.suppress(OSError), (small_disk.folder / "ballast").open("ab") as ballast:
            ballast.write(bytes(12 << 20))
        return "error" in writer.begin("delete", keys=["k0"]).answer()

    eventually(take_all_and_try)
    (tmp_path / "go").touch()
    assert all(ranks(launchers))
    assert all("the disk is full; the workers carry on" in each.err for each in launchers)
