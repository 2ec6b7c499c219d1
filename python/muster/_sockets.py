"""Makes the sockets between this package and its child processes. Any thread may call it."""

from __future__ import annotations

import os
import socket


def child_socket_pair(kind: int = socket.SOCK_STREAM) -> tuple[socket.socket, socket.socket]:
    """Returns this process's end of a new connection, and the end to hand to a child."""
    ours, theirs = socket.socketpair(type=kind)
    # After socket.setdefaulttimeout(), or under gevent, Python makes every descriptor non-blocking.
    # The child would then take "nothing to read yet" for the end of its input.
    os.set_blocking(theirs.fileno(), True)
    return ours, theirs
