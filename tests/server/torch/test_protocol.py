"""PyTorch's TCPStore protocol, byte by byte: waits, queues, slow clients and bad input."""

import re
import socket
from pathlib import Path

import pytest

from support import tcpstore as op
from support.processes import MUSTER
from support.tcpstore import VALIDATE, encode


def peak_mib(process):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10
    )


def test_pytorch_and_muster_clients_share_keys_and_wake_each_other(user, connect):
    waiter = user.start(MUSTER, "get", "from torch")
    user.await_status("from torch")
    caller = connect().send(op.SET, "/from torch", "1").send(op.WAIT, 1, "/from muster").sync()
    assert waiter.finish().out == "1"
    user.run(MUSTER, "set", "from muster", "2")
    assert caller.read(1) == b"\0"
    assert caller.send(op.GET, "/from muster").value() == b"2"


def test_a_cancelled_wait_is_never_answered(connect):
    waiter = connect().send(op.WAIT, 1, "/k").send(op.CANCEL)
    assert waiter.read(1) == b"\1"
    connect().send(op.SET, "/k", "v").sync()
    waiter.sync()


def test_a_wait_counts_a_key_that_was_written_and_then_deleted(connect):
    waiter = connect().send(op.WAIT, 3, "/a", "/b", "/a").sync()
    writer = connect().send(op.SET, "/a", "").send(op.DELETE, "/a")
    assert writer.number() == 1
    writer.send(op.SET, "/b", "")
    assert waiter.read(1) == b"\0"


def test_the_stock_servers_false_wake_ups_are_not_copied(connect):
    waiter = connect().send(op.WAIT, 1, "/k").sync()
    early = connect().send(op.BARRIER, "/b", 2).sync()
    other = connect()
    assert other.send(op.COMPARE_SET, "/k", "old", "new").value() == b"old"
    assert other.send(op.ADD, "/b", 0).number() == 1
    waiter.sync()
    early.sync()
    assert other.send(op.BARRIER, "/b", 2).read(1) == early.read(1) == b"\0"


def test_a_push_wakes_one_waiter(connect):
    first, second = (connect().send(op.WAIT, 1, "/q").sync() for _ in range(2))
    pusher = connect().send(op.PUSH, "/q", "1").sync()
    assert first.read(1) == b"\0"
    second.sync()
    pusher.send(op.PUSH, "/q", "2")
    assert second.read(1) == b"\0"
    assert (second.send(op.POP, "/q").number(), second.value()) == (2, b"1")


def test_requests_sent_byte_by_byte_parse_the_same(connect):
    caller = connect(greeting=b"")
    for byte in VALIDATE + encode(op.MULTI_SET, 2, "/a", "xy", "/b", "") + encode(op.GET, "/a"):
        caller.socket.sendall(bytes([byte]))
        connect().socket.close()  # A round trip, so that the store has seen the byte alone.
    assert caller.value() == b"xy"


def test_writes_apply_even_if_their_client_hangs_up_at_once(user, connect):
    caller = connect()
    caller.socket.sendall(b"".join(encode(op.APPEND, "/k", "x") for _ in range(20_000)))
    caller.send(op.SET, "/done", "").socket.close()
    user.run(MUSTER, "wait", "done")
    assert len(user.run(MUSTER, "get", "k").out) == 20_000


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"\0\1\2\3\4", "wrong magic number"),
        (b"\3\5\0\0\0\0\0\0\0init/", "PyTorch 2.1 or older"),
        (VALIDATE + VALIDATE, "greeted the store twice"),
        (VALIDATE + b"\x63", "an unknown operation, 99"),
        (VALIDATE + encode(op.GET, 2**62), f"a key of {2**62} bytes"),
        (VALIDATE + encode(op.SET, "/k", -1), f"a value of {2**64 - 1} bytes"),
        (VALIDATE + encode(op.WAIT, 2**40), f"{2**40} keys at once"),
        (VALIDATE + encode(op.SET, "/k", "abc") + encode(op.ADD, "/k", 1), "holds no number"),
        (VALIDATE + encode(op.WAIT, 1, "/x") * 2, "a wait during another"),
    ],
)
def test_bad_input_closes_one_connection_with_a_logged_reason(store, connect, data, reason):
    bystander = connect()
    assert connect(greeting=data).is_closed()
    store.expect(reason)
    bystander.sync()


@pytest.mark.unsanitized
def test_a_claimed_length_allocates_nothing_and_a_truncated_request_is_logged(user, store, connect):
    callers = [connect().send(op.SET, "/k", 2**26) for _ in range(20)]
    for caller in callers:
        caller.socket.shutdown(socket.SHUT_WR)
    assert all(caller.is_closed() for caller in callers)
    store.expect("hung up in the middle of a request")
    assert user.run(MUSTER, "list").out == ""
    assert peak_mib(store) < 60


@pytest.mark.unsanitized
def test_a_client_that_stops_reading_stalls_nobody_and_loses_nothing(store, connect):
    stalled = connect().send(op.SET, "/big", bytes(2**20))
    stalled.socket.sendall(encode(op.GET, "/big") * 500)
    for count in range(1, 100):
        assert connect().send(op.ADD, "/n", 1).number() == count
    assert all(len(stalled.value()) == 2**20 for _ in range(500))
    assert peak_mib(store) < 100


def test_reset_and_shutdown_leave_no_client_waiting(user, store, connect):
    waiter = connect().send(op.WAIT, 1, "/k").sync()
    assert "1 PyTorch client" in user.run(MUSTER, "reset", code=6).err
    user.run(MUSTER, "reset", "--force")
    assert waiter.is_closed()
    waiter = connect().send(op.WAIT, 1, "/k").sync()
    store.signal(15)
    assert waiter.is_closed()
