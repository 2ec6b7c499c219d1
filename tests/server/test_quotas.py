"""Limits on memory, jobs and waiting requests. A request past a limit is refused, and other clients
carry on."""

import contextlib
import re
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import muster
import pytest

from support.processes import BEARER, BIN, MIB, MUSTER, eventually, join_all, serve_with_user
from support.tcpstore import APPEND, MULTI_GET, PUSH, SET, WAIT, RawTorchClient


def memory(store, field="VmRSS"):
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{store.pid}/status").read_text())[1]) << 10
    )


def test_a_full_job_can_be_read_and_emptied_and_leaves_the_others_room(host):
    _, user = serve_with_user(host, "--max-job-bytes=1M", "--max-bytes=2M")
    big = "x" * 700_000
    a, b, c = (user.scripted_client(MUSTER_JOB=job) for job in "abc")
    a.call("set", key="k", value=big)
    join_all([a])
    for call, arguments in [
        ("set", {"key": "other", "value": big}),
        ("append", {"key": "k", "value": big}),
        ("compare_set", {"key": "other", "expected": None, "desired": big}),
        ("all_gather", {"name": "g", "value": big}),
        ("wait", {"keys": [f"{i}" * 1000 for i in range(300)]}),
    ]:
        assert "job `a` would pass its limit of 1 MiB" in a.begin(call, **arguments).error("limit")
    assert "the reply would pass" in a.begin("multi_get", keys=["k", "k"]).error("limit")
    assert (a.call("list"), a.call("get", key="k"), a.call("barrier", name="b")) == (
        ["k"],
        big,
        None,
    )
    a.call("set", key="k", value=big)
    b.call("set", key="k", value=big)
    assert "the store would pass its limit" in c.begin("set", key="k", value=big).error("limit")
    a.call("delete", keys=["k"])
    c.call("set", key="k", value=big)


@pytest.mark.parametrize("op", [SET, APPEND, PUSH])
def test_a_pytorch_client_that_passes_the_jobs_quota_is_disconnected(host, op):
    store, _ = serve_with_user(host, "--max-job-bytes=1M")
    other = RawTorchClient(store.port)
    greedy = (
        RawTorchClient(store.port)
        .send(op, "/a", bytes(700_000))
        .sync()
        .send(op, "/b", bytes(700_000))
    )
    assert greedy.is_closed()
    store.expect("closed the connection of a PyTorch client.*would pass its limit.*--max-job-bytes")
    other.send(SET, "/small", "v").sync()


def test_large_waits_and_replies_count_towards_the_quota(host):
    store, user = serve_with_user(host, "--max-job-bytes=3M", "--max-bytes=8M")
    assert (
        RawTorchClient(store.port)
        .send(WAIT, 400, *[f"/{i:016000}" for i in range(400)])
        .is_closed()
    )
    user.scripted_client().call("multi_set", entries={f"r{i}": "" for i in range(20)})
    with muster.Client(store.address, on_progress=print) as client, ThreadPoolExecutor(20) as pool:
        gets = [pool.submit(client.multi_get, ["big", f"r{i}"]) for i in range(20)]
        user.await_status("and 19 others")
        user.run(MUSTER, "set", "big", "-", stdin=bytes(2 * MIB - 100))
        assert sum("replies on their way" in str(get.exception()) for get in gets) == 16


def test_a_reset_frees_what_was_kept_for_lost_members(host):
    store, user = serve_with_user(host, "--max-bytes=3M", "--max-jobs=1")
    member = user.scripted_client(MUSTER_JOB="a")
    join_all([member])
    member.call("all_gather", name="g", value="x" * 2 * MIB)
    member.process.kill()
    store.expect("was lost")
    user.run(MUSTER, "reset", "--job=a")
    user.run(MUSTER, "set", "k", "-", "--job=b", stdin=bytes(2 * MIB))


def test_jobs_are_limited_and_can_expire(host):
    store, user = serve_with_user(host, "--max-jobs=2", "--expire-jobs-after=5")
    member = user.scripted_client(MUSTER_JOB="in use")
    join_all([member])
    member.call("set", key="k", value="v")
    user.run(MUSTER, "set", "k", "v", "--job=forgotten")
    assert "limit of 2 jobs" in user.run(MUSTER, "set", "k", "v", "--job=third", code=6).err
    store.expect("job `forgotten` was not used for 5s, so its 1 key expired")
    user.run(MUSTER, "set", "k", "v", "--job=third")
    assert member.call("list") == ["k"]


def test_one_wait_too_many_is_refused(host):
    store, user = serve_with_user(host, "--max-waits=3")
    with muster.Client(store.address, on_progress=print) as client:
        waits = [threading.Thread(target=client.get, args=["k"]) for _ in range(3)]
        for wait in waits:
            wait.start()
        user.await_status("and 2 others")
        with pytest.raises(muster.LimitError, match="limit of 3 requests"):
            client.get("k")
        user.run(MUSTER, "set", "k", "v")
        for wait in waits:
            wait.join()
        assert client.get("k") == b"v"
    with grpc.insecure_channel(store.address, [("grpc.enable_http_proxy", 0)]) as channel:
        get = channel.unary_unary("/muster.v1.Store/Get")
        calls = [get.future(b"\x12\x01x", metadata=BEARER) for _ in range(4)]
        refused = eventually(lambda: [call for call in calls if call.done()])
        assert [b"limit of 3 requests" in call.result() for call in refused] == [True]


@pytest.mark.unsanitized
def test_oversized_input_of_each_kind_leaves_memory_bounded(host):
    capped = type(host)(host.cleanup, ["prlimit", f"--data={900 * MIB}"])
    store, user = serve_with_user(capped, "--max-job-bytes=16M", "--max-bytes=32M")
    member = user.scripted_client()
    member.call("set", key="k", value="x" * MIB)
    assert "the reply would pass" in member.begin("multi_get", keys=["k"] * 1000).error("limit")
    assert "over the limit" in member.begin("join", world_size=2**30).error("limit")
    assert RawTorchClient(store.port).send(MULTI_GET, 1000, *["/k"] * 1000).is_closed()
    for announced in (struct.pack("<Bq", SET, 2**62), struct.pack("<Bq", MULTI_GET, 2**62)):
        liar = RawTorchClient(store.port)
        liar.socket.sendall(announced)
        assert liar.is_closed()
    with contextlib.suppress(ConnectionError):
        assert RawTorchClient(store.port).send(SET, "/k", bytes(60 * MIB)).is_closed()
    with (
        contextlib.suppress(ConnectionError),
        socket.create_connection(("127.0.0.1", store.port)) as c,
    ):
        c.sendall(b"GET /" + b"a" * 100 * MIB)
    with grpc.insecure_channel(store.address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary("/muster.v1.Store/Set")
        assert b"over the limit of 129 MiB" in call(bytes(140 * MIB), timeout=100, metadata=BEARER)
        with pytest.raises(grpc.RpcError) as refusal:
            call(bytes(1200 * MIB), timeout=100, metadata=BEARER)
        assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert member.call("list") == ["k"]
    assert memory(store, "VmHWM") < 600 * MIB


@pytest.mark.unsanitized
@pytest.mark.parametrize("jobs", [1000, pytest.param(10000, marks=pytest.mark.slow)])
def test_finished_jobs_do_not_pile_up(durable, jobs):
    user = durable.start()

    def run(first, count):
        for batch in range(first, first + count, 500):
            user.run(BIN / "many_jobs", batch, 500)
        eventually(lambda: len(user.run(MUSTER, "status", "--json").json["jobs"]) == 100)
        # The resident pages of the executable and its libraries come and go with other load.
        return memory(durable.process, "RssAnon")

    warm = run(0, 1000)
    assert run(1000, jobs) - warm < 4 * MIB
    durable.crash()
    assert "loaded 100 jobs" in durable.process.err
