"""With `--state`, a large job is reset in one small commit, and its rows go in slices."""

import contextlib
import shutil
import sqlite3

import muster

from support.processes import eventually


def count_rows(folder, copy):
    """Returns how many keys and tombstones a running store has on disk, or None if unsure."""
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(folder, copy)
    with (
        contextlib.suppress(sqlite3.DatabaseError),
        contextlib.closing(sqlite3.connect(copy / "muster.db")) as database,
    ):
        return database.execute("SELECT count(*) FROM records WHERE kind IN (2, 14)").fetchone()[0]
    return None


def test_a_large_reset_survives_crashes_and_its_rows_go_afterwards(durable, tmp_path):
    durable.start()
    with muster.Client(f"127.0.0.1:{durable.port}") as client:
        client.multi_set({f"k{i}": "old" for i in range(30_000)})
        for _ in range(2):
            client.append("log", "x" * 5000)
        assert client.reset() == 30_001
        client.set("k9999", "new")
        client.append("log", "y" * 5000)
        durable.crash()
        assert client.list() == ["k9999", "log"]
        eventually(lambda: count_rows(durable.folder, tmp_path / "copy") == 2, "the rows to go")
        durable.crash()
        assert client.multi_get(["k9999", "log"]) == [b"new", b"y" * 5000]
