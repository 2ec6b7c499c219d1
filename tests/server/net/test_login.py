"""A client and a store prove to each other that they have the token, and neither sends it. An
eavesdropper or a relay gains nothing."""

import contextlib
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support.processes import MUSTER, TIMEOUT, TOKEN, eventually
from support.raw_requests import LONG_TIMEOUT_FLAG

SESSION = "/muster.v1.Store/Session"
LOGIN = [("muster-login", "1")]
# Request{id: 9, set: {entries: {key: "k", value: "planted"}}}.
FORGED_SET = b"\x08\x09\x52\x0e\x12\x0c\x0a\x01k\x12\x07planted"
# Reply{id: 1, hello: {store_id: "s"}}.
HELLO_REPLY = b"\x08\x01\x6a\x03\x0a\x01s"


@pytest.fixture
def listen(cleanup):
    """Starts a gRPC server without the token, whose sessions go to `handler`."""

    def start(handler):
        method = {"Session": grpc.stream_stream_rpc_method_handler(handler)}
        service = grpc.method_handlers_generic_handler("muster.v1.Store", method)
        server = grpc.server(ThreadPoolExecutor(4), [service])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        cleanup.callback(server.stop, 0)
        return port

    return start


@pytest.fixture
def session(store, cleanup):
    """Opens a session at the real store. Returns it, its challenge, and a way to send to it."""

    def start():
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        channel = cleanup.enter_context(grpc.insecure_channel(store.address, options))
        requests = queue.SimpleQueue()
        cleanup.callback(requests.put, None)
        call = channel.stream_stream(SESSION)(iter(requests.get, None), TIMEOUT, LOGIN)
        return call, dict(call.initial_metadata())["muster-challenge"], requests.put

    return start


@pytest.fixture
def recording_proxy(cleanup):
    """Forwards connections to a port. Returns its own port, what each caller sent, and the
    replies."""

    def carry(source, target, into):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                into += data
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def start(port):
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        sent, answered = [], bytearray()

        def accept():
            with contextlib.suppress(OSError):
                while caller := cleanup.enter_context(listener.accept()[0]):
                    callee = cleanup.enter_context(socket.create_connection(("127.0.0.1", port)))
                    sent.append(bytearray())
                    for ends in [(caller, callee, sent[-1]), (callee, caller, answered)]:
                        threading.Thread(target=carry, args=ends, daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return listener.getsockname()[1], sent, answered

    return start


def replay(store, recording):
    """Sends recorded bytes to the store, and returns once the store has refused them."""
    with socket.create_connection(("127.0.0.1", store.port), TIMEOUT) as connection:
        connection.sendall(recording)
        answer = b""
        while b"is not the store's" not in answer:
            more = connection.recv(1 << 16)
            assert more, answer
            answer += more


def test_what_a_client_sends_to_a_listener_without_the_token_grants_no_access(
    user, store, listen, recording_proxy, session
):
    heard = []

    def greet_anyone(requests, context):
        context.send_initial_metadata([("muster-challenge", "0" * 32)])
        for request in requests:
            heard.append(request)
            yield HELLO_REPLY

    port, sent, _ = recording_proxy(listen(greet_anyone))
    error = user.run(MUSTER, "set", "k", "private", "--addr", port, LONG_TIMEOUT_FLAG, code=6).err
    assert "does not have this client's token" in error
    (hello,) = heard
    assert TOKEN.encode() not in sent[0]
    assert b"private" not in sent[0]

    call, _, send = session()
    send(hello)
    send(FORGED_SET)
    assert [b"is not the store's" in reply for reply in call] == [True]
    assert user.run(MUSTER, "list").out == ""


def test_a_recording_of_a_real_session_cannot_be_played_again(user, store, recording_proxy):
    port, sent, answered = recording_proxy(store.port)
    writer = user.scripted_client(MUSTER_ADDR=port)
    assert writer.call("add", key="n", delta=1) == 1
    recording = bytes(sent[0])
    writer.exit()
    assert TOKEN.encode() not in recording + answered
    replay(store, recording)
    assert user.run(MUSTER, "get", "n").out == "1"


def test_a_listener_that_relays_the_login_cannot_use_the_session(user, store, listen, session):
    replies = []

    def relay_then_plant(requests, context):
        call, challenge, send = session()
        context.send_initial_metadata([("muster-challenge", challenge)])
        send(next(requests))
        replies.append(next(call))
        send(FORGED_SET)
        replies.extend(call)
        yield from ()

    user.start(MUSTER, "list", "--addr", listen(relay_then_plant))
    eventually(lambda: len(replies) >= 2)
    assert b"0.2" in replies[0]
    assert b"was changed on its way" in replies[1]
    assert user.run(MUSTER, "list").out == ""


def test_a_listener_that_relays_cannot_change_a_value(user, listen, session):
    user.run(MUSTER, "set", "k", "genuine")
    changed = []

    def relay_and_change(requests, context):
        call, challenge, send = session()
        context.send_initial_metadata([("muster-challenge", challenge)])
        for request in requests:
            send(request)
            reply = next(call)
            changed.append(b"genuine" in reply)
            yield reply.replace(b"genuine", b"planted")

    client = user.run(MUSTER, "get", "k", "--addr", listen(relay_and_change), "--timeout=3", code=4)
    assert any(changed)
    assert client.out == ""


def test_a_client_with_a_token_does_not_use_a_store_that_admits_anyone(host, tmp_path):
    neighbours = host.using(XDG_CONFIG_HOME=tmp_path).serve("--allow", "127.0.0.0/8")
    user = host.using(MUSTER_ADDR=neighbours.address)
    assert "MUSTER_TOKEN=none" in user.run(MUSTER, "set", "k", "private", code=6).err
    assert user.using(MUSTER_TOKEN="none").run(MUSTER, "list").out == ""
