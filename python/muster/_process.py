"""share(), and the one client that a process uses for share() and for `muster://`.

Any thread may ask for that client. A forked child starts without one.
"""

from __future__ import annotations

import json
import os
import threading
from typing import TypeVar, cast

from muster._client import Client, Timeout
from muster._errors import InvalidError
from muster._types import Guest, Membership

T = TypeVar("T")

_client: Client | None = None
_lock = threading.Lock()


def _reset_after_fork() -> None:
    global _client, _lock
    _client, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_reset_after_fork)


def process_client(address: str | None = None, job: str | None = None) -> Client:
    """Returns the process's client. It makes a new one if there is none yet, or if `address` or
    `job` names another store or job."""
    global _client
    with _lock:
        if _client is None or address or job:
            wanted = Client(address, job)
            if _client and (_client.address, _client.job) == (wanted.address, wanted.job):
                wanted.close()
            else:
                _client = wanted
                _client._is_process_client = True
        return _client


def membership() -> Membership | None:
    """Returns this process's rank and attempt, or None until `muster://` or share() has joined."""
    return _client.membership if _client else None


def _variable(name: str) -> int | None:
    """Returns the whole number in an environment variable, or None if it is unset or empty."""
    text = os.environ.get(name, "").removeprefix("\ufeff").strip()
    if text and not (text.isascii() and text.isdigit()):
        raise InvalidError(f"{name} must be a whole number, not {text!r}")
    return int(text) if text else None


def share(value: T, name: str = "share", timeout: Timeout = None) -> T:
    """Returns rank 0's `value` on every rank. All must call it, in the same order.

    The value is bytes, or anything that `json` can encode. The ranks come from `muster://` or
    `muster run`, or else from RANK and WORLD_SIZE. A job of one process needs no store.
    """
    encoded = b"b" + value if isinstance(value, bytes) else b"j" + json.dumps(value).encode()
    rank, world_size = _variable("RANK"), _variable("WORLD_SIZE")
    if membership() is not None or (world_size or 1) > 1 or rank:
        client = process_client()
        guest = None
        if client.membership is None:
            if rank is None or client._is_launched_worker():
                client.join(timeout=timeout)
            else:
                guest = Guest(rank, world_size or 0)
        encoded = client.broadcast(name, encoded, timeout, guest=guest)
    return cast(T, encoded[1:] if encoded.startswith(b"b") else json.loads(encoded[1:]))
