"""A request with millions of tiny items is refused before it is decoded, which would take many
times its size in memory."""

import grpc
import pytest

from support import wire
from support.processes import BEARER, MIB, MUSTER, TIMEOUT, serve_with_user
from support.tcpstore import MULTI_GET, SET, RawTorchClient
from support.usage import memory_mib
from support.wire import field

pytestmark = pytest.mark.unsanitized

ITEMS = 8_000_000
KEYS_MAX = 1 << 18
# In MiB. A request has up to 32 MiB, and decoded it would take from 128 to 1,000.
GROWTH_MAX = 80
HELLO = field(1, 1) + field(3, field(1, "0123456789abcdef"))


@pytest.fixture
def channel(store):
    with wire.open_channel(store.address) as opened:
        wire.call(opened, "List", b"")
        before = memory_mib(store.pid, "VmHWM")
        yield opened
        assert wire.call(opened, "List", field(2, "none")) == b""
        assert memory_mib(store.pid, "VmHWM") - before < GROWTH_MAX


def run_session(channel, *requests):
    session = channel.stream_stream("/muster.v1.Store/Session")
    return session(iter([HELLO, *requests]), timeout=TIMEOUT, metadata=BEARER)


@pytest.mark.parametrize(
    ("method", "item", "what"),
    [
        ("Get", field(2, "k"), "keys"),
        ("Set", field(2, b""), "keys"),
        ("AllGather", field(5, b""), "items in the request's lists"),
        ("Status", field(15, b""), "items in the request's lists"),
        ("Status", field(1, 0), "items in the request's lists"),
        ("Barrier", field(10, field(2, b"\0\0")), "items in the request's lists"),
    ],
    ids=["keys", "entries", "values", "unknown", "wrong_type", "packed"],
)
def test_a_call_with_too_many_items_is_refused(channel, method, item, what):
    count = min(ITEMS, 32 * MIB // len(item))
    assert f"the number of {what} is over".encode() in wire.call(channel, method, item * count)


@pytest.mark.parametrize(
    ("operation", "item", "what"),
    [(11, field(2, "k"), "keys"), (36, field(7, b""), "items"), (30, field(6, b""), "settings")],
    ids=["keys", "messages", "map"],
)
def test_a_session_goes_on_after_a_request_with_too_many_items(channel, operation, item, what):
    add = field(13, field(2, "n") + field(3, 7))
    _, refusal, answer = run_session(
        channel, field(1, 2) + field(operation, item * ITEMS), field(1, 3) + add
    )
    assert refusal.startswith(field(1, 2))
    assert f"the number of {what}".encode() in refusal
    assert answer == field(1, 3) + field(11, 7)


def test_a_request_at_the_limit_is_served(store):
    with wire.open_channel(store.address) as channel:
        assert wire.call(channel, "Delete", field(2, "k") * KEYS_MAX) == field(11, 0)
        assert b"over the limit" in wire.call(channel, "Delete", field(2, "k") * (KEYS_MAX + 1))


def test_an_endless_list_of_ranks_is_refused(channel):
    request = field(2, "b") + field(4, "0," * ITEMS) + field(7, 0) + field(8, 1)
    assert b"the group has" in wire.call(channel, "Barrier", request)


@pytest.mark.parametrize(
    "path",
    [
        "/grpc.health.v1.Health/Check",
        "/grpc.health.v1.Health/List",
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ],
)
def test_the_services_that_need_no_token_refuse_a_large_request(channel, path):
    with pytest.raises(grpc.RpcError, match="over the limit of 64 KiB"):
        next(channel.stream_stream(path)(iter([field(15, b"") * ITEMS]), timeout=TIMEOUT))


def test_a_pytorch_client_cannot_ask_for_more_than_the_store_may_hold(host):
    store, user = serve_with_user(host, "--max-bytes=16M")
    client = RawTorchClient(store.port).send(SET, "/k", bytes(MIB)).sync()
    before = memory_mib(store.pid, "VmHWM")
    assert client.send(MULTI_GET, 500, *["/k"] * 500).is_closed()
    store.expect("asked for more than 16 MiB")
    assert memory_mib(store.pid, "VmHWM") - before < GROWTH_MAX
    assert len(user.run(MUSTER, "get", "k").out_bytes) == MIB
