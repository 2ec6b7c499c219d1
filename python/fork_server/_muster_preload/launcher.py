"""The link to the launcher. Its messages are those of launcher/preload/preload.proto, as JSON."""

from __future__ import annotations

import _socket
import array
import binascii
import contextlib
import json
import os
from typing import Any

# The launcher gives the server these two. The kernel kills the server when the pipe is closed.
SOCKET_FD = 3
KILL_PIPE_FD = 4
PACKET_BYTES_MAX = 32768
TEXT_LENGTH_MAX = 20000

decode = json.loads


def encode(message: dict[str, Any]) -> bytes:
    # A file name may hold bytes that are not UTF-8.
    return json.dumps(message, ensure_ascii=False).encode(errors="replace")


def words_of(field: str) -> list[str]:
    """Decodes a field of bytes in which each word ends with a NUL."""
    return os.fsdecode(binascii.a2b_base64(field)).split("\0")[:-1]


def variables_of(field: str) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in words_of(field) if entry.find("=") > 0)


def send(**message: Any) -> None:
    os.write(SOCKET_FD, encode(message))


def receive(socket: int) -> tuple[bytes, dict[int, int]]:
    """Returns the next Command, and the descriptors that came with it by their numbers. Ends this
    process if the other has closed the socket."""
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, socket)
    text, descriptors = b"", {}
    while not text.endswith(b"\n"):
        flags = _socket.MSG_CMSG_CLOEXEC
        packet, rights, _, _ = link.recvmsg(PACKET_BYTES_MAX, _socket.CMSG_SPACE(4), flags)
        if not packet:
            os._exit(0)
        if rights:
            descriptors[int(packet)] = array.array("i", rights[0][2])[0]
        else:
            text += packet
    link.detach()
    return text, descriptors


def pass_on(socket: int, text: bytes, descriptors: dict[int, int]) -> None:
    """Sends what receive() returns."""
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, socket)
    try:
        for number, descriptor in descriptors.items():
            rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", [descriptor])
            link.sendmsg([b"%d" % number], [rights])
        for start in range(0, len(text), PACKET_BYTES_MAX):
            link.send(text[start : start + PACKET_BYTES_MAX])
    finally:
        link.detach()


def report(pipe: str, **message: Any) -> None:
    """Sends a worker's Report. It is dropped if the launcher has gone or is not reading."""
    with contextlib.suppress(OSError):
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, encode(message) + b"\n")
        finally:
            os.close(descriptor)
