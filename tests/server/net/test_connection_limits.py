"""Limits on connections and open files, and the timeout for a connection that stays silent."""

import contextlib
import socket
import threading

import grpc
import pytest

from support.processes import BEARER, MIB, MUSTER, eventually, join_all, serve_with_user
from support.tcpstore import RawTorchClient


def test_one_connection_too_many_is_told_so(host):
    store, user = serve_with_user(host, "--max-connections=8")
    member = user.scripted_client()
    assert "limit of 8 connections" in member.begin("join", world_size=9).error("limit")
    with contextlib.ExitStack() as others:
        for _ in range(7):
            others.enter_context(RawTorchClient(store.port).socket)
        error = user.run(MUSTER, "list", "--timeout=1h", code=6).err
        assert "has reached its limit of 8 connections" in error
        member.call("set", key="k", value="v")
    eventually(lambda: user.start(MUSTER, "list").finish(None).out == "k\n")


@pytest.mark.parametrize(
    "opening", [b"", b"PR", b"\x00\xce", b"GET / HT", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"]
)
def test_a_connection_that_sends_no_whole_request_in_time_is_closed(host, opening):
    store, _ = serve_with_user(host, "--first-bytes-timeout=1")
    with socket.create_connection(("127.0.0.1", store.port), 20) as idler:
        idler.sendall(opening)
        with contextlib.suppress(ConnectionResetError):
            while idler.recv(4096):
                pass
    assert store.running


@pytest.mark.parametrize("metadata", [BEARER, [("muster-login", "1")]], ids=["bearer", "login"])
def test_a_session_that_never_says_hello_is_closed(host, metadata):
    store, _ = serve_with_user(host, "--first-bytes-timeout=1")
    done = threading.Event()
    with grpc.insecure_channel(store.address, [("grpc.enable_http_proxy", 0)]) as channel:
        session = channel.stream_stream("/muster.v1.Store/Session")
        assert list(session(iter(done.wait, True), timeout=20, metadata=metadata)) == []
    done.set()


@pytest.mark.unsanitized  # Without a free descriptor, UBSan calls every object invalid.
def test_a_durable_store_survives_running_out_of_file_descriptors(durable, host):
    durable.host = type(host)(host.cleanup, ["prlimit", "--nofile=64"])
    user = durable.start()
    member = user.scripted_client()
    join_all([member])
    with contextlib.ExitStack() as idlers:
        for _ in range(80):
            idlers.enter_context(socket.create_connection(("127.0.0.1", durable.port)))
        # This leaves the store no descriptor beyond those that it has.
        host.run("prlimit", "--pid", durable.process.pid, "--nofile=8:64")
        idlers.enter_context(socket.create_connection(("127.0.0.1", durable.port)))
        durable.process.expect("cannot accept connections: too many open files")
        for _ in range(8):
            member.call("set", key="k", value="x" * MIB)
        host.run("prlimit", "--pid", durable.process.pid, "--nofile=64")
    eventually(lambda: user.start(MUSTER, "list").finish(None).out == "k\n")


def test_a_world_beyond_the_file_limit_is_refused_up_front(host):
    limited = ["prlimit", "--nofile=64:64", MUSTER, "serve", "--bind", "127.0.0.1", "--port", 0]
    assert "needs 132 open files" in host.run(*limited, "--world-size", 100, code=6).err
    address = host.start(*limited).expect(r"ADDR=(.*)\n")[1]
    error = host.scripted_client(MUSTER_ADDR=address).begin("join", world_size=100).error("limit")
    assert "needs 132 open files for 100 members, but its hard limit is 64" in error


def test_the_store_raises_its_soft_file_limit(host):
    serve = [MUSTER, "serve", "--bind", "127.0.0.1", "--port", 0]
    host.start("prlimit", "--nofile=64:500", *serve).expect("room for 468 connections")
