"""A flood of connections that never authenticate does not keep real clients out."""

import contextlib
import resource
import signal
import socket

import pytest

from support.processes import MUSTER, eventually, join_all
from support.tcpstore import GET, RawTorchClient


def is_closed(connection):
    try:
        while connection.recv(4096, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return False
    except ConnectionResetError:
        pass
    return True


def flood(cleanup, port, count, opening, source="127.0.0.2"):
    """Opens `count` connections from the address `source`, and sends `opening` on each."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    connections = []
    for _ in range(count):
        connection = cleanup.enter_context(socket.socket())
        connection.bind((source, 0))
        connection.connect(("127.0.0.1", port))
        with contextlib.suppress(ConnectionError):
            connection.sendall(opening)
        connections.append(connection)
    return connections


IDLE_GRPC = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"


@pytest.mark.parametrize("opening", [b"", b"GET / HT", IDLE_GRPC], ids=["silent", "http", "grpc"])
def test_unauthenticated_connections_cannot_fill_a_store(host, cleanup, opening):
    store = host.serve("--max-connections=16", "--first-bytes-timeout=1h")
    user = host.using(MUSTER_ADDR=store.address)
    earlier = RawTorchClient(store.port)
    outsiders = flood(cleanup, store.port, 200, opening)
    eventually(lambda: all(map(is_closed, outsiders[:150])), "the oldest to be closed")
    join_all([user.scripted_client() for _ in range(8)])
    assert earlier.send(GET, "/k").value() == b""


def test_one_host_keeps_only_its_newest_unauthenticated_connections(host, cleanup):
    store = host.serve("--first-bytes-timeout=1h")
    (bystander,) = flood(cleanup, store.port, 1, IDLE_GRPC, source="127.0.0.3")
    outsiders = flood(cleanup, store.port, 1024 + 50, IDLE_GRPC)
    eventually(lambda: all(map(is_closed, outsiders[:50])), "the oldest to be closed")
    assert not any(map(is_closed, [bystander, *outsiders[50:]]))


def test_a_client_that_is_closed_during_a_flood_from_its_host_gets_in_at_its_next_try(
    host, cleanup
):
    store = host.serve("--first-bytes-timeout=1h")
    user = host.using(MUSTER_ADDR=store.address)

    def connections():
        return host.run("ss", "-Htn", "state", "established", "dport", store.port).out

    store.freeze()
    client = user.start(MUSTER, "add", "n", "1")
    first = eventually(connections, "the client to connect").split()[2]
    client.freeze()
    store.signal(signal.SIGCONT)
    flood(cleanup, store.port, 1024, IDLE_GRPC, source="127.0.0.1")
    eventually(lambda: first not in connections().split(), "the client's connection to be closed")
    client.signal(signal.SIGCONT)
    assert client.finish().out == "1\n"
