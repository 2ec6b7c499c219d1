"""`muster copy-state` moves a state into etcd, and makes backups of it."""

import os
import shutil
import signal
import sqlite3

from support.etcd import Stores, refusal_to_serve
from support.files import contents_of
from support.launcher import await_up, launch_waiting_in
from support.processes import MIB, MUSTER, ROOT, join_all, serve_with_user


def records(folder):
    with sqlite3.connect(f"file:{folder}/muster.db?immutable=1", uri=True) as database:
        return set(database.execute("SELECT kind, job, name, value FROM records"))


def test_the_sample_of_format_1_goes_to_etcd_and_back_whole(host, etcd, tmp_path):
    shutil.copytree(ROOT / "tests/samples/state-1", tmp_path / "old")
    before = contents_of(tmp_path / "old")
    assert "copied 1 job" in host.run(MUSTER, "copy-state", tmp_path / "old", etcd.url()).out
    assert contents_of(tmp_path / "old") == before
    host.run(MUSTER, "copy-state", etcd.url(), tmp_path / "back")
    assert records(tmp_path / "back") == records(tmp_path / "old")
    stores = Stores([host], etcd.url())
    assert stores.status()["store_id"] == "b81cf34c353f4d98"
    assert stores.user.run(MUSTER, "add", "steps", 1, "--job=llama").out == "42\n"


def test_a_running_job_goes_on_through_a_move_to_etcd_and_back(durable, host, etcd, tmp_path):
    user = durable.start()
    members = [user.scripted_client() for _ in range(2)]
    join_all(members)
    large = os.urandom(3 * MIB)
    user.run(MUSTER, "set", "large", "-", stdin=large)
    user.run(MUSTER, "append", "large", "tail")
    for number, (old, new) in enumerate(
        [(durable.folder, etcd.url()), (etcd.url(), tmp_path / "b")]
    ):
        members[0].begin("barrier", name="b")
        user.await_status("waiting at barrier")
        durable.process.signal(signal.SIGTERM)
        durable.process.finish()
        host.run(MUSTER, "copy-state", old, new)
        durable.folder = new
        durable.start()
        assert members[1].call("barrier", name="b") == members[0].result()
        assert members[1].call("add", key="n", delta=1) == number + 1
        assert user.run(MUSTER, "get", "large").out_bytes == large + b"tail"


def test_a_backup_of_a_busy_store_holds_one_commit(host, etcd, tmp_path):
    stores = Stores([host], etcd.url("lease=60", "compact=true"))
    writer = stores.user.scripted_client()
    for turn in range(100):
        writer.begin("multi_set", entries=dict.fromkeys("abc", str(turn).rjust(200000)))
    writer.result()
    for number in range(5):
        copied = host.run(MUSTER, "copy-state", etcd.url(), tmp_path / f"b{number}", "--json").json
        assert copied == {"jobs": 1, "keys": 3}
        values = {value for kind, _, _, value in records(tmp_path / f"b{number}") if kind == 2}
        assert len(values) == 1


def test_a_copy_never_replaces_a_state_or_takes_a_folder_in_use(durable, host, etcd, tmp_path):
    durable.start().run(MUSTER, "set", "k", "folder")
    stores = Stores([host], etcd.url())
    stores.user.run(MUSTER, "set", "k", "etcd")

    def refusal(source, target):
        return host.run(MUSTER, "copy-state", source, target, code=6).err

    assert "another store is using it" in refusal(durable.folder, etcd.url(prefix="new"))
    durable.process.signal(signal.SIGTERM)
    durable.process.finish()
    stores.stop()
    before = contents_of(durable.folder), etcd.keys()
    assert "holds a store's state already" in refusal(durable.folder, etcd.url())
    assert "holds a store's state already" in refusal(etcd.url(), durable.folder)
    assert "holds no store's state" in refusal(tmp_path / "typo", etcd.url(prefix="new"))
    assert "holds no store's state" in refusal(etcd.url(prefix="typo"), tmp_path / "new")
    assert (contents_of(durable.folder), etcd.keys()) == before
    assert not (tmp_path / "typo").exists()
    assert not (tmp_path / "new").exists()


def test_launchers_carry_on_after_a_restore_and_are_not_logged_as_lost(host, etcd, tmp_path):
    stores = Stores([host], etcd.url(), "--silence-limit=5")
    flags = ["--nnodes=2", "--max-restarts=1", "--job=j"]
    launchers = [launch_waiting_in(tmp_path, stores.user, *flags) for _ in range(2)]
    for launcher in launchers:
        await_up(launcher)
    # The store gives up on this client when it gives up on every other session from the backup.
    witness = stores.user.scripted_client(MUSTER_JOB="witness")
    join_all([witness])
    host.run(MUSTER, "copy-state", etcd.url(), etcd.url(prefix="backup"))
    (tmp_path / "fail1").touch()
    for launcher in launchers:
        await_up(launcher, attempt=2)
    stores.stop()
    witness.process.kill()
    stores.url = etcd.url(prefix="backup")
    stores.start(0).expect("job `witness`: rank 0 .* was lost")
    (tmp_path / "go").touch()
    for launcher in launchers:
        launcher.finish()
    assert "job `j`: rank" not in stores.events()


def test_a_copy_that_was_cut_short_does_not_pass_for_an_empty_backup(host, etcd, tmp_path):
    stores = Stores([host], etcd.url())
    large = os.urandom(3 * MIB)
    stores.user.run(MUSTER, "set", "large", "-", stdin=large)
    backup = tmp_path / "backup"
    copy = [MUSTER, "copy-state", etcd.url(), backup]
    assert "cannot write" in host.run("prlimit", f"--fsize={MIB}", *copy, code=6).err
    assert "did not finish" in refusal_to_serve(host, backup, 6)
    assert "did not finish" in host.run(MUSTER, "copy-state", backup, tmp_path / "b", code=6).err
    host.run(*copy)
    _, user = serve_with_user(host, "--state", backup)
    assert user.run(MUSTER, "get", "large").out_bytes == large
