"""Knows how the launcher started this worker, and sends it HookMessages of watch/report.proto."""

from __future__ import annotations

import _socket
import json
import os
from typing import Any

SEND_SECONDS = 2.0

# The script may overwrite RANK, MASTER_ADDR and the others, so they are repeated in this variable.
_fields = os.environ["MUSTER_WATCH"].split("/")
RANK, WORLD_SIZE, MASTER_PORT = map(int, _fields[:3])
MASTER_ADDR = _fields[3]
# Whether node 0's launcher serves a TCPStore there. Otherwise the port is left to rank 0.
HOSTS_STORE = _fields[4] == "True"


class Socket(_socket.socket):
    """Closes without a ResourceWarning. The socket is freed at the very end of Python's shutdown,
    where a warning crashes Python 3.8 and 3.9."""

    __del__ = _socket.socket.close


def connect() -> Socket:
    link = Socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    link.settimeout(SEND_SECONDS)
    # The folder's own path may be too long for a socket's address.
    descriptor = os.open(os.path.dirname(os.path.dirname(__file__)), os.O_PATH)
    try:
        link.connect(f"/proc/self/fd/{descriptor}/socket")
    finally:
        os.close(descriptor)
    return link


def send(link: Socket, message: dict[str, Any]) -> None:
    # A file name may hold bytes that are not UTF-8.
    line = json.dumps(message, ensure_ascii=False).encode(errors="replace")
    link.sendall(line + b"\n", _socket.MSG_NOSIGNAL)


def report_start_up(**fields: Any) -> Socket:
    """Sends a StartUp on a connection of its own, which lasts while the caller keeps it."""
    link = connect()
    send(link, {"start_up": {"worker": RANK, **fields}})
    return link
