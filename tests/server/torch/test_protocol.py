"""PyTorch's wire, byte by byte: its corners, bad input, the sweep and the diagnoses."""

import re
import socket
from pathlib import Path

import muster
import pytest

from support import tcpstore as op
from support.processes import MUSTER, eventually
from support.tcpstore import VALIDATE, RawTorchClient, encode, gloo_address

GLOO = "/default_pg/0//cpu//0/"


@pytest.fixture
def connect(store, cleanup):
    def open_wire(pid=1, port=store.port, **options):
        wire = RawTorchClient(port, pid, **options)
        cleanup.callback(wire.socket.close)
        return wire

    return open_wire


def peak_mib(process):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10
    )


def test_both_wires_share_keys_and_wake_each_other(user, connect):
    waiter = user.start(MUSTER, "get", "from torch")
    user.await_status("from torch")
    wire = connect().send(op.SET, "/from torch", "1").send(op.WAIT, 1, "/from muster").sync()
    assert waiter.finish().out == "1"
    user.run(MUSTER, "set", "from muster", "2")
    assert wire.read(1) == b"\0"
    assert wire.send(op.GET, "/from muster").value() == b"2"


def test_a_cancelled_wait_is_never_answered(connect):
    waiter = connect().send(op.WAIT, 1, "/k").send(op.CANCEL)
    assert waiter.read(1) == b"\1"
    connect().send(op.SET, "/k", "v").sync()
    waiter.sync()


def test_a_key_counts_once_written(connect):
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
    wire = connect(greeting=b"")
    for byte in VALIDATE + encode(op.MULTI_SET, 2, "/a", "xy", "/b", "") + encode(op.GET, "/a"):
        wire.socket.sendall(bytes([byte]))
        connect().socket.close()  # A round trip, so that the store has seen the byte alone.
    assert wire.value() == b"xy"


def test_writes_apply_even_if_their_client_hangs_up_at_once(user, connect):
    wire = connect()
    wire.socket.sendall(b"".join(encode(op.APPEND, "/k", "x") for _ in range(20_000)))
    wire.send(op.SET, "/done", "").socket.close()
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
    wires = [connect().send(op.SET, "/k", 2**26) for _ in range(20)]
    for wire in wires:
        wire.socket.shutdown(socket.SHUT_WR)
    assert all(wire.is_closed() for wire in wires)
    store.expect("hung up in the middle of a request")
    assert user.run(MUSTER, "list").out == ""
    assert peak_mib(store) < 60


@pytest.mark.unsanitized
def test_a_client_that_stops_reading_stalls_nobody_and_loses_nothing(store, connect):
    deaf = connect().send(op.SET, "/big", bytes(2**20))
    deaf.socket.sendall(encode(op.GET, "/big") * 500)
    for count in range(1, 100):
        assert connect().send(op.ADD, "/n", 1).number() == count
    assert all(len(deaf.value()) == 2**20 for _ in range(500))
    assert peak_mib(store) < 100


def test_only_pytorchs_own_keys_are_swept_and_only_once_their_users_are_gone(user, connect):
    own = [f"{GLOO}0", "/default_pg/0//cuda//0", "/exception_dump"]
    writer, reader, agent = connect(), connect(), connect()
    for key in [*own, "/mine", "/default_pg/mine"]:
        writer.send(op.SET, key, "v")
    agent.send(op.SET, "/torch.rendezvous.a.b", "v").send(op.SET, "/torch.rendezvous.a.b.0/X", "")
    writer.sync()
    assert reader.send(op.GET, own[0]).value() == b"v"
    writer.socket.close()
    user.await_status("2 PyTorch clients")
    assert len(user.run(MUSTER, "list").out.split()) == 7
    reader.socket.close()
    eventually(lambda: len(user.run(MUSTER, "list").out.split()) == 4)
    agent.socket.close()
    eventually(lambda: user.run(MUSTER, "list").out == "default_pg/mine\nmine\n")


def test_gloo_traffic_shows_who_is_missing_and_who_came_twice(user, store, connect):
    for pid, rank in [(11, 0), (12, 2)]:
        wire = connect(pid).send(op.SET, f"{GLOO}{rank}", gloo_address(f"gpu-{pid}", 5))
        wire.send(op.WAIT, 1, f"{GLOO}1").sync()
    assert connect(13).send(op.SET, f"{GLOO}2", gloo_address("gpu-13", 5)).is_closed()
    store.expect("rank 2 is claimed twice in job `default`; first gpu-12, pid 12; then gpu-13")
    store.expect("2 of 5 ranks arrived; ranks 1,3-4 have not arrived")
    status = user.status()
    assert re.search(r"0 +gpu-11, pid 11 +waiting for key `default_pg/0//cpu//0/1`", status)
    assert "ranks 1,3-4 have not arrived" in status


def test_nccl_traffic_is_not_guessed_at(user, store, connect):
    connect(21).send(op.WAIT, 1, "/default_pg/0//cuda//0").sync()
    store.expect("1 of 1 PyTorch client in job `default` waits for key `default_pg/0//cuda//0`")
    assert "arrived" not in user.status() + store.err


def test_a_named_job_gets_a_port_and_keys_of_its_own(user, store, connect):
    def port_of(job):
        return int(user.run(MUSTER, "env", "--job", job, "--json").json["variables"]["MASTER_PORT"])

    ports = {job: port_of(job) for job in ("default", "a", "b")}
    assert (ports["default"], len(set(ports.values())), port_of("a")) == (store.port, 3, ports["a"])
    for job, port in ports.items():
        connect(port=port).send(op.SET, "/k", job).sync()
    assert [user.run(MUSTER, "get", "k", "--job", job).out for job in ports] == list(ports)


def test_job_ports_come_from_a_stated_range(network):
    node = network.add()
    node.serve("--job-ports", "4000-4001", port=29400)
    printed = "".join(node.run(MUSTER, "env", "--job", job).out for job in "ab")
    assert sorted(re.findall(r"MASTER_PORT=(\d+)", printed)) == ["4000", "4001"]
    assert "no port for job `c`" in node.run(MUSTER, "env", "--job", "c", code=6).err


def test_env_is_safe_to_evaluate(user):
    name = "a b'$(false)"
    script = 'eval "$(muster env --job "$0")" && printf %s "$MUSTER_JOB"'
    assert user.run("sh", "-c", script, name).out == name


def test_an_attempt_has_keys_of_its_own_even_outside_its_prefix(store, connect):
    with muster.Client(store.address, "job") as client:
        client.join(1, 0)
        old = f"/{client._place['torch_prefix']}/k"
        connect(7).send(op.SET, old, "v").sync()
        clone = connect(7).send(op.SET, "/exception_dump", "0")
        assert clone.send(op.CHECK, 1, "/exception_dump").read(1) == b"\0"
        client.join(1, 0)
        new = connect(8).send(op.CHECK, 1, f"/{client._place['torch_prefix']}/k")
        assert new.send(op.CHECK, 1, "/exception_dump").read(2) == b"\1\1"
        assert connect(9).send(op.CHECK, 1, "/exception_dump").read(1) == b"\1"
        assert connect(10).send(op.SET, old, "late").is_closed()
        store.expect("left from an attempt that is over")


def test_reset_and_shutdown_leave_no_client_waiting(user, store, connect):
    waiter = connect().send(op.WAIT, 1, "/k").sync()
    assert "1 PyTorch client" in user.run(MUSTER, "reset", code=6).err
    user.run(MUSTER, "reset", "--force")
    assert waiter.is_closed()
    waiter = connect().send(op.WAIT, 1, "/k").sync()
    store.signal(15)
    assert waiter.is_closed()
