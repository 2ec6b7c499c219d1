"""A small client of the workers' TCPStore, for workers whose environment has no PyTorch.

server/core/torch/codec.h describes the protocol.
"""

from __future__ import annotations

import socket
import struct

from . import launcher

VALIDATE, SET, GET, ADD, WAIT = b"\x00", b"\x01", b"\x03", b"\x04", b"\x06"
MAGIC = 0x3C85F7CE


def _field(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


class WorkersStore:
    """Each call raises socket.timeout after `timeout` seconds without an answer."""

    def __init__(self, timeout: float) -> None:
        address = (launcher.MASTER_ADDR, launcher.MASTER_PORT)
        self.socket = socket.create_connection(address, timeout)
        self.socket.sendall(VALIDATE + struct.pack("<I", MAGIC))

    def __enter__(self) -> WorkersStore:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise ConnectionError("the workers' store closed the connection")
            data += more
        return data

    def set(self, key: str, value: str) -> None:
        self.socket.sendall(SET + _field(key) + _field(value))

    def add(self, key: str, amount: int) -> int:
        self.socket.sendall(ADD + _field(key) + struct.pack("<q", amount))
        return int(struct.unpack("<q", self._receive(8))[0])

    def get(self, key: str) -> str:
        """Waits until the key exists."""
        self.socket.sendall(WAIT + struct.pack("<Q", 1) + _field(key))
        self._receive(1)
        self.socket.sendall(GET + _field(key))
        return self._receive(struct.unpack("<Q", self._receive(8))[0]).decode()
