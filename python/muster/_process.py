"""The client that stands for this whole process, which `muster://` and share() use."""

from __future__ import annotations

import json
import os
import threading
from typing import TypeVar, cast

from muster._client import Client, Timeout, launched, variable
from muster._types import Guest, Membership

T = TypeVar("T")

_client: Client | None = None
_lock = threading.Lock()


def _forget() -> None:
    global _client, _lock
    _client, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget)


def process_client(address: str | None = None, job: str | None = None) -> Client:
    """The one there is, unless it is for another store or job than those given."""
    global _client
    with _lock:
        if _client is None or address or job:
            wanted = Client(address, job)
            if _client and (_client.address, _client.job) == (wanted.address, wanted.job):
                wanted.close()
            else:
                _client = wanted
        return _client


def membership() -> Membership | None:
    """This process's place, once `muster://` or share() has joined for it."""
    return _client.membership if _client else None


def share(value: T, name: str = "share", timeout: Timeout = None) -> T:
    """Returns rank 0's `value` on every rank. All must call it, in the same order.

    The value is bytes, or anything that `json` can carry. The ranks are those of `muster://` or
    `muster run`, else RANK and WORLD_SIZE. In a process that is alone, it needs no store.
    """
    encoded = b"b" + value if isinstance(value, bytes) else b"j" + json.dumps(value).encode()
    rank, world_size = variable("RANK"), variable("WORLD_SIZE")
    if membership() is not None or (world_size or 1) > 1 or rank:
        client = process_client()
        guest = None
        if client.membership is None:
            if rank is None or launched(client.job):
                client.join(timeout=timeout)
            else:
                guest = Guest(rank, world_size or 0)
        encoded = client.broadcast(name, encoded, timeout, guest=guest)
    return cast(T, encoded[1:] if encoded.startswith(b"b") else json.loads(encoded[1:]))
