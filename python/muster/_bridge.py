"""Starts and talks to the bridge: the child process that holds a Python client's session.

The bridge runs the C++ client, so heartbeats go on while Python holds the GIL. Each Client owns one
Bridge, and any thread may call it. client/bridge/python_bridge.h describes the protocol between the
two processes.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from muster._errors import CancelledError, MusterError, NoStoreError, read_error
from muster._sockets import child_socket_pair
from muster._types import Json
from muster._version import VERSION

# The bridge answers within a second of a call's deadline. If it is still silent this much later, it
# is taken to be stopped or stuck.
_MARGIN_SECONDS = 30.0
# How long close() waits for the bridge to exit before it kills it.
_EXIT_SECONDS = 2.0
# A call's keys and values are sent with it up to this size. Larger ones are sent once the bridge
# has accepted their sizes. call_channel.cc has the same number.
_UNANNOUNCED_BYTES_MAX = 64 << 10
# Small keys and values are sent together, in pieces of about this size.
_PIECE_BYTES = 64 << 10
# The fields of an operation that hold one key or value, and those that hold a list of them.
_DATA_FIELDS = frozenset({"key", "value", "expected", "desired", "prefix"})
_DATA_LIST_FIELDS = frozenset({"keys", "values", "entries"})

# The len() of each of these is its size in bytes.
Buffer = bytes | memoryview


def find_executable() -> str:
    # Prefer the executable that was installed with this package. pip puts it in the `bin` folder of
    # one of the package's ancestors, such as the root of the virtual environment.
    for folder in Path(__file__).resolve().parents:
        if os.access(folder / "bin" / "muster", os.X_OK):
            return str(folder / "bin" / "muster")
    if found := shutil.which("muster"):
        return found
    raise MusterError(
        "the `muster` executable, which this package needs, was not found\n"
        "  hint: install the muster-store wheel again, or put the executable on PATH"
    )


def _check_version(executable: str, greeting: Json) -> None:
    """The bridge's protocol is private, and may change with any release. An executable of another
    release could silently ignore part of a call."""
    version = greeting.get("version")
    if version != VERSION:
        found = f"version {version}" if version else "an older version"
        raise MusterError(
            f"this package is version {VERSION}, but the executable {executable} is {found}\n"
            "  hint: install the muster-store wheel again, which brings its own executable"
        )


class _Channel:
    """A socket to the bridge. It carries one call at a time."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._input = connection.makefile("rb")

    def send(self, items: Iterable[Buffer]) -> None:
        """Sends the items one after another, without copying those that are large."""
        piece = bytearray()
        for item in items:
            if len(piece) + len(item) <= _PIECE_BYTES:
                piece += item
            else:
                self.socket.sendall(piece)
                self.socket.sendall(item)
                piece.clear()
        if piece:
            self.socket.sendall(piece)

    def receive_line(self) -> bytes:
        line = self._input.readline()
        if not line.endswith(b"\n"):
            raise ConnectionResetError
        return line

    def receive_reply(self) -> Json:
        reply: Json = json.loads(self.receive_line())
        sizes = [*map(int, self.receive_line().split())]
        reply["values"] = [*map(self._input.read, sizes)]
        if sum(map(len, reply["values"])) < sum(sizes):
            raise ConnectionResetError
        return reply

    def cancel(self) -> None:
        """Cancels the call in progress. Returns once the store has been told, so that the next call
        cannot arrive before the cancellation."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            self.socket.settimeout(1)
            while self.socket.recv(1 << 16):
                pass

    def close(self) -> None:
        self._input.close()
        self.socket.close()


class Bridge:
    """A running bridge process. It is thread-safe, since each call takes a channel of its own.

    It belongs to the process that made it, whose pid is `owner`. In a forked child close() does
    nothing, and the Client starts another bridge.
    """

    def __init__(self, address: str, job: str, variables: dict[str, str], settings: Json) -> None:
        self.owner = os.getpid()
        self._closed = False
        self._idle: list[_Channel] = []
        executable = find_executable()
        ours, theirs = child_socket_pair()
        self._control = _Channel(ours)
        with theirs:
            self._process = subprocess.Popen(
                [executable, "python-bridge", address, job],
                env=os.environ | variables,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        try:
            ours.settimeout(_MARGIN_SECONDS)
            ours.sendall(json.dumps(settings).encode() + b"\n")
            greeting = json.loads(self._control.receive_line())
            _check_version(executable, greeting)
            if "error" in greeting:
                raise read_error(greeting["error"])
        except BaseException:
            self.close()
            raise
        self.address: str = greeting["address"]
        self.job: str = greeting["job"]
        self.job_is_named: bool = greeting["job_is_named"]
        self.job_token: str = greeting["job_token"]
        self.network: str = greeting["network"]
        self.host_addresses: list[str] = greeting["host_addresses"]
        self._join_variables: list[str] = greeting["join_variables"]

    def call(
        self, operation: str, fields: Json, timeout: float, on_progress: Callable[[str], None]
    ) -> Json:
        """Sends a Request of store.proto to the store, and returns the Reply. In both, keys and
        values are bytes. The field `entries` is one list of keys and values in turn."""
        data: dict[str, Sequence[Buffer]] = {}
        others: Json = {}
        for name, value in fields.items():
            if name in _DATA_FIELDS:
                data[name] = [value]
            elif name in _DATA_LIST_FIELDS:
                data[name] = value
            else:
                others[name] = value
        request = {operation: others, "waited": f"{timeout:.6f}s"}
        return self._ask("call", request, data, timeout, on_progress)

    def join(self, options: Json, timeout: float, on_progress: Callable[[str], None]) -> Json:
        """Joins by the C++ client's rules, with the fields of its JoinOptions."""
        fields = {**options, "timeout": timeout, "variables": self._variables()}
        return self._ask("join", fields, {}, timeout, on_progress)

    def is_launched_worker(self) -> bool:
        """Returns whether this process is a worker that `muster run` started for this job. If so,
        the launcher has already joined for its rank."""
        reply = self._ask("launched", {"variables": self._variables()}, {}, 0, lambda _text: None)
        return int(reply["number"]) == 1

    def active_address(self) -> str:
        """Returns the store that answered last, which is one of those in `address`."""
        reply = self._ask("active_address", {}, {}, 0, lambda _text: None)
        return bytes(reply["values"][0]).decode()

    def _variables(self) -> dict[str, str]:
        # JSON cannot carry bytes that are not UTF-8.
        return {
            name: os.fsencode(os.environ.get(name, "")).decode(errors="replace")
            for name in self._join_variables
        }

    def _ask(
        self,
        verb: str,
        fields: Json,
        data: dict[str, Sequence[Buffer]],
        timeout: float,
        on_progress: Callable[[str], None],
    ) -> Json:
        sizes = (" ".join([name, *map(str, map(len, each))]) for name, each in data.items())
        lines = f"{verb} {json.dumps(fields)}\n{' '.join(sizes)}\n".encode()
        items = [item for each in data.values() for item in each]
        deadline = time.monotonic() + timeout + _MARGIN_SECONDS
        channel = self._take_channel()
        try:
            channel.socket.settimeout(_MARGIN_SECONDS)
            if sum(map(len, items)) <= _UNANNOUNCED_BYTES_MAX:
                reply = self._exchange(channel, [lines, *items], deadline)
            elif "error" not in (reply := self._exchange(channel, [lines], deadline)):
                reply = self._exchange(channel, items, deadline)
            while "progress" in reply:
                on_progress(reply["progress"]["message"])
                reply = self._exchange(channel, [], deadline)
        except BaseException:
            channel.cancel()
            channel.close()
            raise
        self._idle.append(channel)
        if "error" in reply:
            raise read_error(reply["error"])
        return reply

    def _exchange(self, channel: _Channel, items: Iterable[Buffer], deadline: float) -> Json:
        try:
            channel.send(items)
            channel.socket.settimeout(max(deadline - time.monotonic(), 1))
            return channel.receive_reply()
        except ConnectionError:
            raise self._unavailable_error() from None
        except TimeoutError:
            if time.monotonic() < deadline - 1:
                raise  # The socket has not timed out, so the user's signal handler raised this.
            raise self._unavailable_error() from None

    def _take_channel(self) -> _Channel:
        if self._closed:
            raise self._unavailable_error()
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        ours, theirs = child_socket_pair()
        with theirs:
            try:
                socket.send_fds(self._control.socket, [b"c"], [theirs.fileno()])
            except OSError:
                ours.close()
                raise self._unavailable_error() from None
        return _Channel(ours)

    def _unavailable_error(self) -> MusterError:
        if self._closed:
            return CancelledError("the client was closed")
        return NoStoreError(
            f"the client's helper process (pid {self._process.pid}) was killed or stopped\n"
            "  hint: make a new client"
        )

    def close(self) -> None:
        if self._closed or self.owner != os.getpid():
            return
        self._closed = True
        goodbye_seconds = 0.0
        with contextlib.suppress(OSError, ValueError):
            self._control.socket.send(b"q")
            # The bridge answers with how long it may wait for the store to take its goodbye.
            self._control.socket.settimeout(_EXIT_SECONDS)
            goodbye_seconds = float(self._control.receive_line())
        try:
            self._process.wait(goodbye_seconds + _EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait(_EXIT_SECONDS)
        for channel in [self._control, *self._idle]:
            channel.close()
