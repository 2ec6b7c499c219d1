"""Implements `init_process_group(init_method="muster://HOST:PORT/JOB")`.

The host, the port and the job may each be left out. PyTorch calls rendezvous() on the thread that
called init_process_group().
"""

from __future__ import annotations

import collections
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from torch.distributed import PrefixStore, TCPStore

from muster._errors import InvalidError
from muster._process import process_client

# How many process groups each attempt has set up, by its key prefix. Under `muster run`, a second
# init_process_group() is in the same attempt as the first, and must not see its keys.
_uses: collections.Counter[str] = collections.Counter()


def _pop_number(query: dict[str, str], name: str) -> int | None:
    text = query.pop(name, "-1")
    if not text.removeprefix("-").isdecimal():
        raise InvalidError(f"{name} must be a whole number, not {text!r}")
    return None if int(text) == -1 else int(text)


def rendezvous(
    url: str, timeout: timedelta | None = None, **_: Any
) -> Iterator[tuple[Any, int, int]]:
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    rank, world_size = _pop_number(query, "rank"), _pop_number(query, "world_size")
    if query:
        raise InvalidError(
            f"unknown parameter {next(iter(query))!r} in {url}\n"
            "  hint: the form is muster://HOST:PORT/JOB"
        )
    timeout = timeout or timedelta(minutes=30)
    client = process_client(parts.netloc, unquote(parts.path.strip("/")))
    me = client.join(
        world_size, rank, timeout, world_size_source="init_process_group", fail_on_conflict=True
    )
    prefix = (client._membership_json or {})["torch_prefix"]
    _uses[prefix] += 1

    if client._is_launched_worker():
        if world_size not in (None, me.world_size):
            raise InvalidError(
                f"init_process_group was given a world size of {world_size}, "
                f"but `muster run` started {me.world_size} ranks"
            )
        client.barrier("init_process_group", timeout)
        # Use the store that the launcher serves, so that training survives losing the main store.
        host, port = os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]
        prefix = f"use-{_uses[prefix]}"
    else:
        host, _colon, port = client._own_bridge().active_address().rpartition(":")
    store = PrefixStore(prefix, TCPStore(host.strip("[]"), int(port), timeout=timeout))
    # The store learns which attempt a connection belongs to from the prefix of its first key.
    store.add("connected", 1)
    yield store, me.rank, me.world_size
