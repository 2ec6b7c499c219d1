"""A fresh store for one measurement of growth.py, and the ways to call it. Use it from one thread.

Requests are encoded by hand, so that the benchmark needs no generated code.
"""

import contextlib
import http.client
import os
import resource
import socket
import struct
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import servers
from growth_grpc import Channel
from servers import HOST, MUSTER, TIMEOUT, require

if TYPE_CHECKING:
    import muster

# The first bytes of the fields `error` and `progress` of a Reply.
ERROR_TAG, PROGRESS_TAG = b"\x12", b"\x1a"


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def key_list(keys: Iterable[str]) -> bytes:
    return b"".join(field(2, key) for key in keys)


def entries(keys: Iterable[str], value: bytes = b"v") -> bytes:
    return b"".join(field(2, field(1, key) + field(2, value)) for key in keys)


def names(count: int, prefix: str = "key") -> list[str]:
    return [f"{prefix}/{number:07}" for number in range(count)]


class Session:
    """A session that acknowledges no reply."""

    def __init__(self, rig: "Rig", job: str) -> None:
        self._channel = rig.channel
        self._stream = rig.channel.open("Session")
        self._last_id = 0
        self.call(3, field(1, os.urandom(16)) + field(2, job))

    def send(self, operation: int, request: bytes) -> bytes:
        """`operation` is a field of Request. Returns the bytes with which the reply starts."""
        self._last_id += 1
        self._channel.send(self._stream, field(1, self._last_id) + field(operation, request))
        return field(1, self._last_id)

    def receive(self, head: bytes) -> None:
        """Skips replies, and reports of progress, until the answer that starts with `head`."""
        while True:
            reply = self._channel.receive(self._stream)
            require(not reply.startswith(head + ERROR_TAG), f"a request failed: {reply[:300]!r}")
            if reply.startswith(head) and not reply.startswith(head + PROGRESS_TAG):
                return

    def call(self, operation: int, request: bytes) -> None:
        self.receive(self.send(operation, request))

    def close(self) -> None:
        self._channel.finish(self._stream)


class TorchClient:
    """A connection of PyTorch's TCPStore protocol."""

    def __init__(self, rig: "Rig") -> None:
        self._socket = rig.cleanup.enter_context(
            socket.create_connection((HOST, rig.server.port), TIMEOUT)
        )
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = rig.cleanup.enter_context(self._socket.makefile("rb"))
        self._socket.sendall(b"\x00\xce\xf7\x85\x3c")
        self.sync()

    def send(self, operation: int, *fields: int | str | bytes) -> None:
        parts = [bytes([operation])]
        for each in fields:
            data = each.encode() if isinstance(each, str) else each
            if isinstance(data, int):
                parts.append(struct.pack("<q", data))
            else:
                parts += [struct.pack("<q", len(data)), data]
        self._socket.sendall(b"".join(parts))

    def read(self, size: int) -> None:
        require(len(self._input.read(size)) == size, "the store closed a connection")

    def sync(self) -> None:
        """Returns once the store has handled all that was sent."""
        self._socket.sendall(b"\x0dping")
        require(self._input.read(4) == b"ping", "a ping got the wrong reply")

    def close(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)


class Rig:
    def __init__(self, cleanup: contextlib.ExitStack, durable: bool) -> None:
        self.cleanup = cleanup
        self._state = cleanup.enter_context(servers.scratch()) if durable else None
        self._running = cleanup.enter_context(contextlib.ExitStack())
        self._bridge: servers.Server | None = None
        # The CPU time of the stores that have been stopped.
        self._earlier_ms = 0.0
        self._start()

    def _start(self) -> None:
        limits = ["--max-waits", "100000", "--max-jobs", "100000"]
        self.server = self._running.enter_context(servers.muster(self._state, *limits))
        self.address = f"{HOST}:{self.server.port}"
        self._token = Path(os.environ["XDG_CONFIG_HOME"], "muster/token").read_text().strip()
        self.channel = Channel(self.server.port, self._token)
        self._running.callback(self.channel.close)

    def restart(self) -> None:
        self._earlier_ms += self.server.cpu_ms()
        self._running.close()
        self._start()

    def store_ms(self) -> float:
        if self._state:
            self.server.wait_until_quiet()
        self.server.wait_until_idle()
        return self._earlier_ms + self.server.cpu_ms()

    def client_ms(self) -> float:
        """Returns the CPU time of this process and of the bridge of its Python client."""
        usage = resource.getrusage(resource.RUSAGE_SELF)
        bridge_ms = self._bridge.cpu_ms() if self._bridge else 0
        return (usage.ru_utime + usage.ru_stime) * 1000 + bridge_ms

    def commands_ms(self) -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return (usage.ru_utime + usage.ru_stime) * 1000

    def call(self, method: str, request: bytes = b"", times: int = 1) -> None:
        for _ in range(times):
            self.call_all(method, [request])

    def call_all(self, method: str, requests: Iterable[bytes]) -> None:
        """Makes the calls at the same time."""
        streams = []
        for request in requests:
            streams.append(self.channel.open(method))
            self.channel.send(streams[-1], request, is_last=True)
        for stream in streams:
            reply = self.channel.receive(stream)
            require(not reply.startswith(ERROR_TAG), f"{method} failed: {reply[:300]!r}")

    def fetch(self, path: str, times: int = 1) -> None:
        for _ in range(times):
            with contextlib.closing(
                http.client.HTTPConnection(self.address, timeout=TIMEOUT)
            ) as to:
                to.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
                response = to.getresponse()
                require(response.status == 200 and bool(response.read()), f"cannot get {path}")

    def run(self, command: str, *arguments: str, stdin: bytes = b"", code: int = 0) -> None:
        words = [str(MUSTER), command, "--addr", self.address, *arguments]
        done = subprocess.run(words, input=stdin, capture_output=True, timeout=TIMEOUT, check=False)
        require(done.returncode == code, f"`muster {command}` failed: {done.stderr[-500:]!r}")

    def python_client(self) -> "muster.Client":
        """Returns a client of this checkout's package, which runs the executable under test."""
        if "muster" not in sys.modules:
            sys.path.insert(0, str(servers.ROOT / "python"))
            os.environ["PATH"] = f"{MUSTER.parent}:{os.environ['PATH']}"
        import muster

        client = self.cleanup.enter_context(muster.Client(self.address))
        client.list("none")
        self._bridge = servers.Server(client._bridge._process.pid, 0)
        return client
