"""What is particular to the Python client: bytes, exceptions, threads, Ctrl-C and the GIL."""

import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import muster
import pytest

from support.processes import start_python


@pytest.fixture
def client(store):
    with muster.Client(store.address, "default", timeout=100) as opened:
        yield opened


def test_values_are_binary_safe_and_may_be_large(client):
    key, value = b"\xff\0k", bytes(range(256)) * 40_000
    client.set(key, value)
    assert client.get(key) == value
    assert client.get(client.list()[0]) == value


def test_an_exception_carries_the_diagnosis_and_can_be_pickled(client):
    with pytest.raises(TimeoutError, match="ranks 0,2-3 have not arrived") as caught:
        client.barrier("b", timeout=0, guest=muster.Guest(1, 4))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.arrived, error.expected, error.missing_ranks) == (1, 4, [0, 2, 3])
    assert (str(error), error.missing[0].presence) == (str(caught.value), "not_seen")


def test_mistakes_are_refused_and_leave_the_client_usable(client):
    for call in (
        lambda: muster.Client("host:99999"),
        lambda: client.get("k", timeout=-1),
        lambda: client.add("k", 2**63),
        lambda: client.add("k", 1.5),
        lambda: client.join(2, rank=-1),
        lambda: client.barrier("b"),
    ):
        with pytest.raises(muster.InvalidError):
            call()
    with pytest.raises(TypeError, match="not int"):
        client.set("k", 5)
    assert client.list() == []


def test_threads_share_a_client_and_closing_cancels_their_waits(client):
    with ThreadPoolExecutor(9) as pool:
        waiter = pool.submit(client.get, "never")
        assert sorted(pool.map(lambda _: client.add("n"), range(200))) == list(range(1, 201))
        client.close()
        with pytest.raises(muster.CancelledError):
            waiter.result(100)


def test_ctrl_c_interrupts_a_wait_and_withdraws_it(user):
    process = start_python(
        user,
        """
        client = muster.Client()
        try:
            client.join(world_size=2)
        except KeyboardInterrupt:
            print("alone:", client.join(world_size=1).world_size)
        """,
    )
    user.await_status("1 of 2")
    process.signal(signal.SIGINT)
    assert process.finish().out == "alone: 1\n"


@pytest.mark.parametrize("seconds", [6, pytest.param(60, marks=pytest.mark.slow)])
def test_a_rank_that_holds_the_gil_is_not_lost(user, seconds):
    user = user.using(MUSTER_JOB="two programs")
    process = start_python(
        user,
        f"""
        import ctypes
        client = muster.Client()
        client.join(world_size=2, rank=1)
        ctypes.PyDLL(None).sleep({seconds})
        client.barrier("after")
        """,
    )
    peer = user.scripted_client()
    peer.call("join", world_size=2, rank=0)
    assert "claimed twice" in user.scripted_client().begin("join", world_size=2, rank=1).error(
        "conflict"
    )
    peer.call("barrier", name="after")
    process.finish()
