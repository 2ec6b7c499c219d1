"""An etcd that is unreachable, full, restored or without a quorum, and another's prefix."""

import os
import signal

import pytest

from support.etcd import SHORT_LEASE, Etcd, Stores, refusal_to_serve
from support.processes import MIB, MUSTER, eventually, join_all
from support.raw_requests import http, http_get


def test_an_unreachable_etcd_is_named_at_the_start(host, port, store):
    error = refusal_to_serve(host, f"etcd://127.0.0.1:{port}/muster?read_timeout=1", 4)
    assert f"cannot reach etcd at 127.0.0.1:{port}" in error
    assert "Connection refused" in error
    error = refusal_to_serve(host, f"etcd://{store.address}/muster?read_timeout=1", 4)
    assert "check that this is etcd's client port" in error


def test_a_member_that_is_down_does_not_matter(host, etcd, port):
    url = f"etcd://127.0.0.1:{port},{etcd.addresses[0]}/muster"
    Stores([host], url).user.run(MUSTER, "set", "k", "v")


def test_without_a_quorum_nothing_is_answered_and_afterwards_nothing_is_lost(host, tmp_path):
    etcd = Etcd([host] * 3, tmp_path).start()
    stores = Stores([host] * 2, etcd.url(SHORT_LEASE))
    members = [stores.user.scripted_client() for _ in range(2)]
    join_all(members)
    assert members[0].call("add", key="n", delta=1) == 1
    for index in (0, 1):
        etcd.members[index].kill()
    members[0].begin("add", key="n", delta=1)
    for store in stores:
        store.expect("has no quorum")
    error = members[1].begin("get", key="n", timeout=1).error("no_store")
    assert "no store is active, since they cannot use etcd" in error
    error = host.run(MUSTER, "status", "--addr", stores.addresses[0], code=4).err
    assert "this store is a standby, and cannot use etcd" in error
    assert "\nmuster_etcd_problem 1\n" in http_get(stores[0], "/metrics")
    assert http(f"http://{stores.addresses[0]}/readyz")[0] == 503
    assert "has no quorum" in refusal_to_serve(host, etcd.url("read_timeout=2"), 4)

    etcd.start_member(0)
    assert members[0].result() == 2
    members[0].begin("barrier", name="b")
    assert members[1].call("barrier", name="b") == members[0].result()


def test_a_full_etcd_refuses_writes_with_the_cause_and_loses_nothing(host, tmp_path):
    etcd = Etcd([host], tmp_path, f"--quota-backend-bytes={8 * MIB}").start()
    stores = Stores([host], etcd.url("lease=60"))
    client = stores.user.scripted_client()
    written = 0
    while "result" in (answer := client.begin("set", key="k", value=f"{written:300000}").answer()):
        written += 1
        assert written < 1000
    assert f"etcd at {etcd.addresses[0]} is full" in answer["text"]
    assert "etcdctl alarm disarm" in answer["text"]
    assert int(stores.user.run(MUSTER, "get", "k").out) == written - 1
    assert "is full" in stores.user.run(MUSTER, "set", "small", "v", code=6).err
    assert "\nmuster_disk_full 1\n" in http_get(stores[0], "/metrics")
    assert "is full" in refusal_to_serve(host, etcd.url(), 6)

    etcd.ctl("compact", "--physical", etcd.statuses()[0]["header"]["revision"])
    etcd.ctl("defrag")
    etcd.ctl("alarm", "disarm")
    stores[0].expect("etcd has room")
    client.call("set", key="small", value="v")
    stores.stop()
    stores.start(0)
    assert int(client.call("get", key="k")) == written - 1


def test_a_value_that_does_not_fit_in_etcd_is_refused_whole(host, tmp_path):
    etcd = Etcd([host], tmp_path, f"--quota-backend-bytes={8 * MIB}").start()
    stores = Stores([host], etcd.url("lease=60"))
    stores.user.run(MUSTER, "set", "k", "kept")
    assert "is full" in stores.user.run(MUSTER, "set", "k", "-", stdin=bytes(32 * MIB), code=6).err
    assert stores.user.run(MUSTER, "get", "k").out == "kept"
    stores.user.run(MUSTER, "copy-state", etcd.url(), tmp_path / "backup")


def test_an_etcd_that_takes_only_small_requests_refuses_the_value_and_goes_on(host, tmp_path):
    etcd = Etcd([host], tmp_path, "--max-request-bytes=65536").start()
    stores = Stores([host], etcd.url("lease=60"))
    error = stores.user.run(MUSTER, "set", "k", "-", stdin=bytes(MIB), code=6).err
    assert "--max-request-bytes" in error
    stores[0].expect("takes writes again")
    stores.user.run(MUSTER, "set", "k", "v")


def test_a_value_of_64_mib_survives_a_failover(host, etcd):
    stores = Stores([host] * 2, etcd.url("lease=60"))
    value = os.urandom(64 * MIB)
    stores.user.run(MUSTER, "set", "k", "-", stdin=value)
    stores[0].signal(signal.SIGTERM)
    stores[0].finish()
    assert stores.user.run(MUSTER, "get", "k").out_bytes == value


def test_a_commit_that_is_cut_short_leaves_nothing(host, etcd):
    stores = Stores([host] * 2, etcd.url(SHORT_LEASE))
    stores.user.run(MUSTER, "set", "k", "old")
    active = stores.active()
    writer = stores.user.start(MUSTER, "set", "k", "-", stdin=bytes(64 * MIB))

    def pieces():
        return etcd.ctl("get", "--prefix", "--keys-only", "/muster/log/").out.count("/0002\n")

    eventually(pieces, "a part of the value")
    stores[active].kill()
    writer.kill()
    assert stores.user.run(MUSTER, "get", "k").out_bytes in (b"old", bytes(64 * MIB))


@pytest.mark.parametrize("later_commits", [0, 20])
def test_clients_are_told_when_etcd_is_restored_under_running_stores(
    host, etcd, tmp_path, later_commits
):
    stores = Stores([host] * 2, etcd.url("lease=60"))
    client, idle = stores.user.scripted_client(), stores.user.scripted_client()
    assert client.call("add", key="n", delta=1) == 1
    assert idle.call("get", key="n") == "1"
    etcd.ctl("snapshot", "save", tmp_path / "snapshot")
    assert client.call("add", key="n", delta=1) == 2
    client.process.freeze()
    etcd.restore(tmp_path / "snapshot")
    stores[0].expect("no longer what this store wrote")
    assert idle.call("get", key="n") == "1"
    for _ in range(later_commits):
        idle.call("add", key="m", delta=1)
    client.process.signal(signal.SIGCONT)
    answer = client.begin("add", key="n", delta=1).answer()
    assert "the store has gone back to an older copy of its state" in answer.get("text", "")
    active = stores.active()
    stores[active].signal(signal.SIGTERM)
    assert idle.call("get", key="n") == "1"


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("/muster/config", "theirs", "that prefix holds something else"),
        ("/muster/control/format", "theirs", "that prefix holds something else"),
        ("/muster/control/head", "theirs", "that prefix holds something else"),
        ("/muster/control/format", "muster state, format 99", "a newer muster has used it"),
        ("/muster/control/format", "muster state, format 3", "what it holds is damaged"),
    ],
)
def test_a_prefix_that_cannot_be_used_is_refused_and_left_as_it_is(host, etcd, key, value, cause):
    etcd.ctl("put", key, value)
    before = etcd.keys()
    assert cause in refusal_to_serve(host, etcd.url(), 6)
    assert etcd.keys() == before


@pytest.mark.parametrize("damage", ["deleted", "changed", "last deleted"])
def test_a_damaged_log_is_refused_and_left_as_it_is(host, etcd, damage):
    stores = Stores([host], etcd.url())
    stores.user.run(MUSTER, "set", "k", "a value to damage")
    stores.stop()
    log = etcd.keys("/muster/log/")
    (key,) = (key for key, (value, _) in log.items() if b"to damage" in value)
    if damage == "changed":
        etcd.ctl("put", key, stdin=log[key][0].replace(b"damage", b"damagE"))
    else:
        etcd.ctl("del", key if damage == "deleted" else max(log))
    before = etcd.keys()
    assert "what it holds is damaged" in refusal_to_serve(host, etcd.url(), 6)
    assert etcd.keys() == before


def test_a_standby_stops_once_a_newer_muster_has_raised_the_format(host, etcd):
    stores = Stores([host] * 2, etcd.url())
    etcd.ctl("put", "/muster/control/format", "muster state, format 99")
    for store in stores:
        assert "a newer muster has used it" in store.finish(6).err


def test_clients_say_that_the_state_is_gone_if_the_prefix_is_deleted(host, etcd):
    stores = Stores([host] * 2, etcd.url())
    client = stores.user.scripted_client()
    client.call("set", key="k", value="v")
    etcd.ctl("del", "--prefix", "/muster/")
    assert "its state is gone" in client.begin("get", key="k").answer().get("text", "")


def test_no_error_shows_a_password(host, port):
    for url in (
        f"etcd://me:sesame@127.0.0.1:{port}/muster",
        f"etcd://127.0.0.1:{port}/muster?user=me:sesame",
        f"etcd://127.0.0.1:{port}/muster?password=sesame",
    ):
        error = refusal_to_serve(host, url, 2)
        assert "ETCDCTL_PASSWORD" in error
        assert "sesame" not in error


def test_no_error_shows_a_password_from_the_variables(host, etcd):
    both = {"ETCDCTL_USER": "me:sesame", "ETCDCTL_PASSWORD": "sesame"}
    serve = [MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state"]
    assert "sesame" not in host.start(*serve, etcd.url(), env=both).finish(2, timeout=20).err
    assert "sesame" not in refusal_to_serve(host, etcd.url("me:sesame"), 2)


@pytest.mark.parametrize("state", ["127.0.0.1:2379/muster", "etcd//a/muster", "a,b,c/muster"])
def test_a_url_without_its_scheme_is_not_taken_for_a_new_folder(host, tmp_path, state):
    serve = [MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state", state]
    assert "etcd://" in host.start(*serve, cwd=tmp_path).finish(2, timeout=20).err
    assert list(tmp_path.iterdir()) == []


def test_a_standby_would_not_exit_when_done_so_that_flag_is_refused(host, etcd):
    serve = [MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--exit-when-done"]
    assert "--exit-when-done" in host.start(*serve, "--state", etcd.url()).finish(2, timeout=20).err


def test_while_etcd_stalls_a_client_is_told_and_the_store_can_be_stopped(host, etcd):
    stores = Stores([host], etcd.url("lease=60"))
    etcd.members[0].freeze()
    error = stores.user.run(MUSTER, "get", "k", "--timeout=2", code=4).err
    assert "waiting for its disk or for etcd" in error
    stores[0].signal(signal.SIGTERM)
    stores[0].finish(timeout=40)
