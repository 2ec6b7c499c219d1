"""Opening a `--state` folder: an old format is upgraded, and a damaged or busy folder is refused
and left unchanged."""

import shutil
import signal
import sqlite3

from support.files import contents_of
from support.launcher import launch
from support.processes import MUSTER, ROOT

SAMPLE = ROOT / "tests/samples/state-1"


def test_the_sample_of_format_1_opens_whole(durable):
    """Never regenerate the sample, since it stands for the folders that users already have."""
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


def test_a_folder_of_format_1_becomes_format_3_and_keeps_every_key(durable):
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
        assert database.execute("PRAGMA user_version").fetchone() == (3,)


def test_the_sample_of_format_2_opens_whole_and_takes_appends(durable):
    shutil.copytree(SAMPLE.with_name("state-2"), durable.folder)
    user = durable.start().using(MUSTER_JOB="llama")
    user.run(MUSTER, "append", "log", "z")
    durable.crash()
    assert user.run(MUSTER, "get", "log").out == "x" * 5000 + "y" * 5000 + "z"
    assert user.run(MUSTER, "get", "port").out == "4000"
    attempts = user.run(MUSTER, "history", "--json").json["attempts"]
    assert [attempt["result"] for attempt in attempts] == ["FAILED", "SUCCEEDED"]
    # The key `port` is still an earlier attempt's.
    assert launch(user, script="muster list").finish().out == "log\n"


def test_a_damaged_folder_without_a_lock_file_is_left_without_one(durable, host):
    shutil.copytree(SAMPLE, durable.folder)
    (durable.folder / "muster.db").write_bytes(b"not SQLite" * 500)
    before = contents_of(durable.folder)
    host.run(MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state", durable.folder, code=6)
    assert contents_of(durable.folder) == before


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
        before = contents_of(durable.folder)
        assert cause in host.run(*serve, code=6).err
        assert contents_of(durable.folder) == before
    assert "not a directory" in host.run(*serve[:-1], database, code=6).err
