"""A store whose disk is full refuses writes, loses nothing, and recovers once there is space."""

import contextlib
import resource
import subprocess

import muster
import pytest

from support.launcher import WAIT_FOR_GO, await_up, launch, ranks
from support.processes import MUSTER, eventually, join_all

BULK = "x" * 99999


@pytest.fixture
def small_disk(privileged, durable, cleanup):
    durable.folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "none", durable.folder], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", durable.folder], check=True)
    return durable


def fill(writer):
    """Writes until the disk is full, and returns the keys whose writes were acknowledged."""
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


@pytest.mark.slow
def test_resetting_a_job_of_many_keys_empties_a_full_disk(small_disk):
    user = small_disk.start()
    with (
        muster.Client(f"127.0.0.1:{small_disk.port}") as client,
        contextlib.suppress(muster.LimitError),
    ):
        for batch in range(1000):
            client.multi_set({f"{batch}/{i}": bytes(100) for i in range(500)})
    assert "the disk is full" in user.run(MUSTER, "set", "refused", "v", code=6).err
    user.run(MUSTER, "reset")
    eventually(lambda: user.run(MUSTER, "set", "later", "v", code=None).popen.returncode == 0)
    small_disk.crash()
    assert user.run(MUSTER, "list").out == "later\n"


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


def test_training_succeeds_although_another_program_fills_the_disk(small_disk, tmp_path):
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


def test_a_restart_waits_until_the_disk_has_room_again(small_disk, tmp_path):
    user = small_disk.start()
    flags = ["--nnodes=2", "--max-restarts=1"]
    launchers = [launch(user, *flags, script=WAIT_FOR_GO, cwd=tmp_path) for _ in range(2)]
    for launcher in launchers:
        await_up(launcher)
    fill(user.scripted_client(MUSTER_JOB="other"))
    (tmp_path / "fail0").touch()
    for launcher in launchers:
        launcher.expect("waiting: .*the disk is full")
    user.run(MUSTER, "reset", "--job=other")
    for launcher in launchers:
        await_up(launcher, attempt=2)
