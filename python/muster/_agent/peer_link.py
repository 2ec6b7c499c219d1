"""Carries words and summaries between the agents, through node 0's TCPStore.

This speaks the two requests that it needs itself. PyTorch's client cannot be interrupted, prints a
stack trace on each failure, and never reconnects. One thread uses a PeerLink.
"""

from __future__ import annotations

import json
import socket
import struct
from dataclasses import asdict
from typing import Any

from muster._agent.monitor import Ending, Summary, Word

_VALIDATE = b"\x00\xce\xf7\x85\x3c"
_SET = b"\x01"
_MULTI_GET = b"\x0a"
_TIMEOUT_SECONDS = 2
_SUMMARY_KEY = "/muster/summary"


def _word_key(node_rank: int) -> str:
    return f"/muster/word/{node_rank}"


def _number(number: int) -> bytes:
    return struct.pack("<Q", number)


def _text(text: str) -> bytes:
    return _number(len(text.encode())) + text.encode()


def _decode(value: bytes) -> dict[str, Any]:
    """A key that has not been set reads as empty, which gives the default fields."""
    fields: dict[str, Any] = json.loads(value or b"{}")
    if fields.get("ending"):
        fields["ending"] = Ending(**fields["ending"])
    return fields


class PeerLink:
    """A call that fails raises OSError, and the next call connects again."""

    def __init__(self, host: str, port: int) -> None:
        self._address = (host, port)
        self._socket: socket.socket | None = None

    def send_word(self, node_rank: int, word: Word, node_count: int) -> list[Word]:
        """Publishes this node's word, and returns the words of the first `node_count` nodes."""
        keys = [_word_key(rank) for rank in range(node_count)]
        return [Word(**_decode(each)) for each in self._call(_word_key(node_rank), word, keys)]

    def send_summary(self, summary: Summary) -> None:
        self._call(_SUMMARY_KEY, summary, [_SUMMARY_KEY])

    def exchange(self, node_rank: int, word: Word) -> Summary:
        """Publishes this node's word, and returns node 0's latest summary."""
        return Summary(**_decode(self._call(_word_key(node_rank), word, [_SUMMARY_KEY])[0]))

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _call(self, key: str, value: Word | Summary, wanted: list[str]) -> list[bytes]:
        request = _SET + _text(key) + _text(json.dumps(asdict(value)))
        request += _MULTI_GET + _number(len(wanted)) + b"".join(map(_text, wanted))
        try:
            if self._socket is None:
                self._socket = socket.create_connection(self._address, _TIMEOUT_SECONDS)
                request = _VALIDATE + request
            self._socket.sendall(request)
            return [_read_value(self._socket) for _ in wanted]
        except OSError:
            self.close()
            raise


def _read_value(connection: socket.socket) -> bytes:
    (size,) = struct.unpack("<Q", _read(connection, 8))
    return _read(connection, size)


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(min(size - len(data), 1 << 16))):
            raise ConnectionResetError
        data += more
    return data
