"""With `--state`, an append saves what it adds, and not the whole value."""

import random
import signal
import sqlite3

import muster
import pytest

from support.processes import MIB, MUSTER
from support.tcpstore import APPEND, GLOO_PREFIX, SET, RawTorchClient
from support.usage import bytes_written


def connect(durable):
    return muster.Client(f"127.0.0.1:{durable.port}")


def stop_and_open(durable):
    durable.process.signal(signal.SIGTERM)
    durable.process.finish()
    return sqlite3.connect(durable.folder / "muster.db")


@pytest.mark.parametrize("protocol", ["muster", "pytorch"])
def test_an_append_to_a_large_value_writes_little(durable, protocol):
    durable.start()
    with connect(durable) as client:
        client.set("log", bytes(8 * MIB))
        # The first append is after a restart, so that a value that was loaded is covered too.
        durable.crash()
        torch = RawTorchClient(durable.port)
        client.wait("log")
        before = bytes_written(durable.process.pid)
        for _ in range(50):
            if protocol == "muster":
                client.append("log", b"x" * 100)
            else:
                torch.send(APPEND, "/log", b"x" * 100).sync()
        # SQLite may also move the first value from its log into the database, once.
        assert bytes_written(durable.process.pid) - before < 12 * MIB
        durable.crash()
        assert client.get("log") == bytes(8 * MIB) + b"x" * 5000


def test_values_survive_crashes_after_any_mix_of_writes_and_leave_no_rows_behind(durable):
    noise = random.Random(1)
    values = {}
    durable.start()
    with connect(durable) as client:
        for _ in range(5):
            torch = RawTorchClient(durable.port)
            # These are sent without waiting, so that several share one commit.
            for _ in range(60):
                key = noise.choice(["a", "b", "4096/a"])
                data = noise.randbytes(noise.choice([0, 1, 100, 3000, 5000, 20_000]))
                action = noise.choices(["append", "set", "delete"], [12, 1, 1])[0]
                if action == "delete":
                    torch.sync()
                    client.delete(key)
                    values.pop(key, None)
                else:
                    torch.send(APPEND if action == "append" else SET, f"/{key}", data)
                    values[key] = (values.get(key, b"") if action == "append" else b"") + data
            torch.sync()
            durable.crash()
            keys = client.list()
            assert dict(zip(keys, client.multi_get(keys), strict=True)) == values
        client.reset()
    with stop_and_open(durable) as database:
        assert database.execute("SELECT name FROM records WHERE kind IN (2, 13)").fetchall() == []


def test_an_append_to_a_key_that_was_not_saved_saves_all_of_it(durable):
    user = durable.start()
    key = GLOO_PREFIX + "0"
    torch = RawTorchClient(durable.port)
    for letter, size in ((b"a", 9000), (b"b", 5000)):
        torch.send(SET, key, letter * size).sync()
        torch.send(APPEND, key, "1").sync().send(APPEND, key, "2").sync()
    durable.crash()
    assert user.run(MUSTER, "get", key[1:]).out == "b" * 5000 + "12"


def test_a_value_that_lacks_a_part_is_refused_as_damage(durable, host):
    user = durable.start()
    for _ in range(3):
        user.run(MUSTER, "append", "log", "x" * 5000)
    with stop_and_open(durable) as database:
        database.execute("DELETE FROM records WHERE name = ?", [b"5000/log"])
    database.close()
    serve = [MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state", durable.folder]
    assert "comes before it is missing" in host.run(*serve, code=6).err
