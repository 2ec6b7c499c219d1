"""A minimal gRPC client for growth.py, which sends and receives encoded messages. Use a Channel
from one thread.

grpcio takes a thread for each stream and most of a millisecond for each message, which would make
the benchmark several times as long. This client reads no headers, since a store puts its errors
into its replies.
"""

import collections
import socket
import struct

from servers import HOST, TIMEOUT, require

# HTTP/2's types of frames, its flags and its defaults. See RFC 9113.
DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SETTING = 4
DEFAULT_WINDOW, WINDOW_MAX, FRAME_BYTES_MAX = 65_535, (1 << 31) - 1, 16_384
# gRPC puts a flag and a length before each message.
PREFIX = struct.Struct(">BI")


class Channel:
    def __init__(self, port: int, token: str) -> None:
        self._socket = socket.create_connection((HOST, port), TIMEOUT)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        self._token = token
        self._last_stream = -1
        self._initial_window = DEFAULT_WINDOW
        # What the store has granted less what was sent, by stream. Stream 0 is the connection.
        self._credit: collections.Counter[int] = collections.Counter()
        self._received: dict[int, bytearray] = collections.defaultdict(bytearray)
        self._ended: set[int] = set()
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._write(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SETTING, WINDOW_MAX))
        self._write(WINDOW_UPDATE, 0, 0, struct.pack(">I", WINDOW_MAX - DEFAULT_WINDOW))

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def open(self, method: str) -> int:
        """Starts a call of that method of the store, and returns its stream."""
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": f"/muster.v1.Store/{method}",
            ":authority": HOST,
            "content-type": "application/grpc",
            "te": "trailers",
            "authorization": f"Bearer {self._token}",
        }
        block = "".join(f"\0{len(key):c}{key}{len(text):c}{text}" for key, text in headers.items())
        self._last_stream += 2
        self._write(HEADERS, END_HEADERS, self._last_stream, block.encode())
        return self._last_stream

    def send(self, stream: int, message: bytes, is_last: bool = False) -> None:
        rest = memoryview(PREFIX.pack(0, len(message)) + message)
        while rest:
            room = min(
                DEFAULT_WINDOW + self._credit[0], self._initial_window + self._credit[stream]
            )
            if (size := min(room, len(rest), FRAME_BYTES_MAX)) <= 0:
                self._read_frame()
                continue
            self._credit.subtract({0: size, stream: size})
            flags = END_STREAM if is_last and size == len(rest) else 0
            self._write(DATA, flags, stream, bytes(rest[:size]))
            rest = rest[size:]

    def finish(self, stream: int) -> None:
        self._write(DATA, END_STREAM, stream, b"")

    def receive(self, stream: int) -> bytes:
        _, size = PREFIX.unpack(self._take(stream, PREFIX.size))
        return self._take(stream, size)

    def _take(self, stream: int, size: int) -> bytes:
        received = self._received[stream]
        while len(received) < size:
            require(stream not in self._ended, "a call ended without its reply")
            self._read_frame()
        taken = bytes(received[:size])
        del received[:size]
        return taken

    def _write(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        self._socket.sendall(struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload)

    def _read_frame(self) -> None:
        head = self._input.read(9)
        require(len(head) == 9, "the store closed the connection")
        size_and_kind, flags, stream = struct.unpack(">IBI", head)
        kind, payload = size_and_kind & 255, self._input.read(size_and_kind >> 8)
        if kind == DATA:
            self._received[stream] += payload
        elif kind == RESET or (kind == HEADERS and flags & END_STREAM):
            self._ended.add(stream)
        elif kind == WINDOW_UPDATE:
            self._credit[stream] += int.from_bytes(payload, "big")
        elif kind == PING and not flags & ACK:
            self._write(PING, ACK, 0, payload)
        elif kind == SETTINGS and not flags & ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._initial_window = settings.get(INITIAL_WINDOW_SETTING, self._initial_window)
            self._write(SETTINGS, ACK, 0, b"")
