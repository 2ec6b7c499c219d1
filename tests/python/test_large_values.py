"""What large keys and values cost on their way between Python and its bridge."""

import array
import itertools
import random

import muster
import pytest

from support.processes import MIB, eventually
from support.usage import bytes_written, memory_mib


@pytest.fixture
def client(store):
    with muster.Client(store.address, "large") as opened:
        opened.set("small", "value")
        yield opened


def long_text():
    return "x" * 32 * MIB


def test_values_of_any_size_and_content_come_back_unchanged(client):
    noise = random.Random(1)
    sizes = [0, 1, 8191, 8193, 65535, 65536, 65537, 3, MIB, 0, 40_000, 40_000]
    entries = {b"\n \xff%d" % i: noise.randbytes(size) for i, size in enumerate(sizes)}
    client.multi_set(entries)
    assert client.multi_get(entries) == [*entries.values()]
    for key, value in entries.items():
        assert client.compare_set(key, value, value[::-1]) == (True, value[::-1])
    assert client.compare_set("absent", b"", "x") == (False, None)


def test_a_view_counts_in_bytes_whatever_its_shape(client):
    numbers = array.array("d", range(10_000))
    for view in (memoryview(numbers), memoryview(numbers)[::2], memoryview(numbers)[:0]):
        client.set("k", view)
        assert client.get("k") == view.tobytes()


@pytest.mark.unsanitized
def test_the_bridge_holds_few_copies_of_a_value_and_gives_their_memory_back(client):
    bridge = client._bridge._process.pid
    before, size = memory_mib(bridge), 32
    client.set("k", bytes(size * MIB))
    written = bytes_written(bridge)
    assert len(client.get("k")) == size * MIB
    assert bytes_written(bridge) - written < 1.01 * size * MIB
    assert memory_mib(bridge, "VmHWM") - before < 3 * size
    eventually(lambda: memory_mib(bridge) - before < size / 4, "the memory to be given back")


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.set("k", bytes(300 * MIB)), "the value has 314572800 bytes"),
        (lambda c: c.get(bytes(300 * MIB)), "the key has 314572800 bytes"),
        (lambda c: c.multi_set(dict.fromkeys("abc", bytes(60 * MIB))), "the request has"),
        (lambda c: c.wait(itertools.repeat("k", 10**7)), "the number of keys"),
        (lambda c: c.barrier(group=range(10**7)), "the number of ranks"),
        (lambda c: c.barrier(long_text()), "name has 33554432 bytes, over the limit of 256 B"),
        (lambda c: c.broadcast("é" * 32 * MIB), "name has 33554432 characters"),
        (lambda c: c.join(1, 0, hosts=[long_text()]), "the host name has"),
        (lambda c: c.join(1, 0, agree={"k": long_text()}), "settings has .* limit of 64 KiB"),
        (lambda c: c.join(1, 0, world_size_source=long_text()), "the size's source has"),
        (lambda c: c.end_attempt(long_text()), "the cause has"),
        (lambda c: c.end_attempt("cause", long_text()), "the outcome has"),
        (lambda c: muster.Client(c.address, long_text()), "the job name has"),
        (lambda c: muster.Client(long_text()), "the address has"),
        (lambda c: muster.Client(c.address, token=long_text()), "the token has"),
        (lambda c: muster.Client(c.address, tls_ca=long_text()), "a TLS file has"),
    ],
    ids=[
        *("value", "key", "request", "keys", "group", "name", "accents", "host", "agree"),
        *("source", "cause", "outcome", "job", "address", "token", "path"),
    ],
)
def test_what_is_beyond_a_limit_is_refused_before_it_reaches_the_bridge(client, call, message):
    before = memory_mib(client._bridge._process.pid, "VmHWM")
    with pytest.raises(muster.LimitError, match=message):
        call(client)
    assert memory_mib(client._bridge._process.pid, "VmHWM") - before < 8
    assert client.get("small") == b"value"
