"""The store as a generic gRPC client sees it: reflection, health checks, and malformed input."""

import contextlib
import json
import random
import shutil
import signal
import socket
import sys
import urllib.request
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support.processes import BEARER, MUSTER, TOKEN


@pytest.fixture
def channel(store):
    with grpc.insecure_channel(store.address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


@pytest.fixture
def grpcurl(host, store):
    program = shutil.which("grpcurl", path=Path(sys.executable).parent) or shutil.which("grpcurl")
    if not program:
        pytest.skip("needs grpcurl")

    def call(method, body, *flags, service="muster.v1.Store"):
        name = f"{service}/{method}"
        token = ["-H", f"authorization: Bearer {TOKEN}"]
        return host.run(program, "-plaintext", *token, *flags, "-d", body, store.address, name).json

    return call


def test_grpcurl_needs_no_proto_file(grpcurl, user):
    assert grpcurl("Add", '{"key": "bg==", "delta": 7}') == {"number": "7"}
    assert user.run(MUSTER, "get", "n").out == "7"
    assert grpcurl("Get", '{"keys": ["bg=="]}') == {"values": ["Nw=="]}


def test_a_grpc_deadline_gets_the_stores_diagnosis(grpcurl):
    reply = grpcurl("Barrier", '{"name": "b", "rank": 0, "world_size": 2}', "-max-time", 2)
    assert reply["error"]["missing"][0]["ranks"] == "1"


def test_health_is_reported_over_grpc_and_http(channel, store):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
    assert reply.status == reply.SERVING
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert opener.open(f"http://{store.address}/healthz", timeout=60).read() == b"ok\n"


def test_health_is_reported_for_the_stores_service_and_no_other(channel):
    check = health_pb2_grpc.HealthStub(channel).Check
    reply = check(health_pb2.HealthCheckRequest(service="muster.v1.Store"), timeout=60)
    assert reply.status == reply.SERVING
    with pytest.raises(grpc.RpcError) as refusal:
        check(health_pb2.HealthCheckRequest(service="other"), timeout=60)
    assert refusal.value.code() == grpc.StatusCode.NOT_FOUND


def test_watchers_of_health_are_told_when_the_store_stops(channel, store):
    def watch(service):
        request = health_pb2.HealthCheckRequest(service=service)
        return health_pb2_grpc.HealthStub(channel).Watch(request, timeout=60)

    statuses = health_pb2.HealthCheckResponse
    known, unknown, cancelled = watch("muster.v1.Store"), watch("other"), watch("")
    assert next(known).status == next(cancelled).status == statuses.SERVING
    assert next(unknown).status == statuses.SERVICE_UNKNOWN
    cancelled.cancel()
    store.signal(signal.SIGTERM)
    assert next(known).status == statuses.NOT_SERVING
    store.finish()


def test_grpcurl_calls_the_health_service(grpcurl):
    health = "grpc.health.v1.Health"
    assert grpcurl("Check", '{"service": "muster.v1.Store"}', service=health) == {
        "status": "SERVING"
    }
    assert grpcurl("List", "{}", service=health)["statuses"].keys() == {"", "muster.v1.Store"}


@pytest.mark.parametrize("offers", [False, True])
def test_a_session_gets_heartbeats_only_if_it_offers_them(grpcurl, offers):
    hello = {"client_id": "AAAAAAAAAAAAAAAAAAAAAA==", "heartbeats": offers}
    reply = grpcurl("Session", json.dumps({"id": 1, "hello": hello}))
    assert reply["hello"].get("heartbeat_interval") == ("5s" if offers else None)


def test_a_malformed_message_gets_a_clear_error(channel):
    reply = channel.unary_unary("/muster.v1.Store/Set")(
        b"\xff\xff\xff", timeout=60, metadata=BEARER
    )
    assert b"not a valid message" in reply
    session = channel.stream_stream("/muster.v1.Store/Session")
    (reply,) = session(iter([b"\x08\x01\x22\x00"]), timeout=60, metadata=BEARER)
    assert b"must begin with `hello`" in reply


def test_compression_is_refused_by_name(channel):
    call = channel.unary_unary("/muster.v1.Store/List")
    with pytest.raises(grpc.RpcError, match="gzip") as refusal:
        call(b"\x12\x64" + b"a" * 100, timeout=60, compression=grpc.Compression.Gzip)
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_random_bytes_cost_only_their_own_connection(user, store, channel):
    member = user.scripted_client()
    member.call("join", world_size=1)
    noise = random.Random(1)
    for opening in (b"", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"GET ", b"\x16\x03", b"PR") * 20:
        with (
            socket.create_connection(("127.0.0.1", store.port)) as connection,
            contextlib.suppress(ConnectionError),
        ):
            connection.sendall(opening + noise.randbytes(noise.randrange(9000)))
    for method in ("Set", "Add", "CompareSet", "Append", "Delete", "List", "Status") * 30:
        body = bytes(noise.choices(b"\x00\x01\x02\x08\x0a\x12\x18\x1a", k=noise.randrange(9)))
        channel.unary_unary(f"/muster.v1.Store/{method}")(body, timeout=60, metadata=BEARER)
    member.call("barrier", name="still here")
