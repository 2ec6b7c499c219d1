"""The state in etcd stays bounded, and other programs' keys and history are left alone."""

import signal

import pytest

from support.etcd import Etcd, Stores
from support.processes import MIB, MUSTER, eventually

VALUE_BYTES = 256 << 10


def overwrite(client, mebibytes):
    """Writes that much, to three keys in turn. Returns what they then hold."""
    values = {}
    for turn in range(mebibytes * MIB // VALUE_BYTES):
        key = f"k{turn % 3}"
        values[key] = str(turn).rjust(VALUE_BYTES)
        client.call("set", key=key, value=values[key])
    return values


def log_bytes(etcd):
    return sum(len(value) for value, _ in etcd.keys("/muster/").values())


def test_the_log_stays_near_the_size_of_the_state_and_a_standby_keeps_up(host, etcd):
    stores = Stores([host] * 2, etcd.url("lease=60"))
    client = stores.user.scripted_client()
    client.call("set", key="first", value="written once")
    client.call("set", key="gone", value="deleted")
    client.call("delete", keys=["gone"])
    overwrite(client, 8)
    # This standby misses entries that are deleted before it has read them.
    stores[1].freeze()
    values = overwrite(client, 16) | {"first": "written once"}
    eventually(lambda: log_bytes(etcd) < 3 * MIB, "cleaning")
    stores[1].signal(signal.SIGCONT)
    stores[0].signal(signal.SIGTERM)
    stores[0].finish()
    assert {key: client.call("get", key=key) for key in client.call("list")} == values


def test_a_large_job_that_is_reset_frees_its_space_and_stays_gone(host, etcd):
    stores = Stores([host], etcd.url("lease=60"))
    client = stores.user.scripted_client()
    client.call("multi_set", entries={f"key{i}": "x" * 500 for i in range(10000)})
    client.call("reset")
    client.call("set", key="key7", value="new")
    eventually(lambda: log_bytes(etcd) < 2 * MIB, "cleaning")
    stores.stop()
    stores.start(0)
    assert client.call("list") == ["key7"]


def test_other_keys_and_their_history_are_left_alone(host, etcd):
    neighbours = ["/muster", "/muster0", "/muster.", "/muster-b/log/1", "muster/log/1", "/z"]
    for key in neighbours:
        etcd.ctl("put", key, "first")
        etcd.ctl("put", key, "second")
    before = etcd.keys()
    stores = Stores([host], etcd.url("lease=60"))
    overwrite(stores.user.scripted_client(), 24)
    stores.stop()
    assert {k: v for k, v in etcd.keys().items() if not k.startswith("/muster/")} == before
    assert etcd.ctl("get", "/muster", "--rev=2", "--print-value-only").out == "first\n"


def test_a_store_that_may_compact_writes_many_times_etcds_quota(host, tmp_path):
    etcd = Etcd([host], tmp_path, f"--quota-backend-bytes={48 * MIB}").start()
    stores = Stores([host] * 2, etcd.url("lease=60", "compact=true"))
    client = stores.user.scripted_client()
    values = overwrite(client, 160)
    stores[0].signal(signal.SIGTERM)
    stores[0].finish()
    assert {key: client.call("get", key=key) for key in values} == values


def test_an_idle_store_writes_nothing(host, etcd):
    stores = Stores([host] * 2, etcd.url("lease=60"))
    client = stores.user.scripted_client()
    client.call("set", key="k", value="v")
    revision = etcd.statuses()[0]["header"]["revision"]
    client.begin("get", key="absent", timeout=2).error("timed_out")
    assert client.call("get", key="k") == "v"
    assert etcd.statuses()[0]["header"]["revision"] == revision


@pytest.mark.slow
def test_a_store_warns_in_time_if_nobody_compacts(host, etcd):
    stores = Stores([host], etcd.url("lease=60"))
    overwrite(stores.user.scripted_client(), 260)
    stores[0].expect("etcd has not been compacted .*--auto-compaction-retention")
    stores.user.run(MUSTER, "set", "k", "v")
