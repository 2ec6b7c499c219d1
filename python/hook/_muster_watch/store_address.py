"""Looks at the address at which PyTorch is about to connect to a TCPStore.

Another name of this host is led to the launcher's store, and an address that nothing serves is
reported.
"""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time
from types import FrameType
from typing import Any

from . import launcher
from .frames import callers, site_of
from .init_calls import join_address, script_parent, shorten

# The script may have only just started a store of its own, which gets this long to listen.
LISTEN_SECONDS = 5.0
RETRY_SECONDS = 0.1
CHECKED_CALLERS = ("init_process_group", "init_rpc")


def is_this_host(host: str) -> bool:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(address)
    except OSError:
        return False
    return True


def means_launchers_store(host: str, port: int) -> bool:
    """torchrun's store listens on all of a host's addresses, and the launcher's may not."""
    is_its_port = launcher.HOSTS_STORE and port == launcher.MASTER_PORT
    return is_its_port and is_this_host(host) and is_this_host(launcher.MASTER_ADDR)


def comes_to_listen(host: str, port: int) -> bool:
    deadline = time.monotonic() + LISTEN_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        try:
            socket.create_connection((host, port), left).close()
        except OSError:
            time.sleep(RETRY_SECONDS)
        else:
            return True
    return False


def find_why_unserved(host: str, port: int, rank: int, world_size: int) -> str | None:
    """Returns an UnservedAddress.Reason if the call is about to wait for a store that is not there.
    It takes time only in that case."""
    # Under this variable rank 0 starts no store. Only rank 0 can tell that its script has none.
    if rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        reason = "NOT_HOSTED" if is_this_host(host) else "NO_ANSWER"
    elif (
        (rank, world_size) == (launcher.RANK, launcher.WORLD_SIZE)
        and os.environ.get("GROUP_RANK") != "0"
        and is_this_host(host)
        and not is_this_host(launcher.MASTER_ADDR)
    ):
        reason = "WRONG_HOST"
    else:
        return None
    return None if comes_to_listen(host, port) else reason


def report_if_unserved(frame: FrameType) -> None:
    functions = {each.f_code.co_name for each in callers(frame)}
    if functions.isdisjoint(CHECKED_CALLERS):
        return
    host, port, rank, size = (
        frame.f_locals[name] for name in ("hostname", "port", "rank", "world_size")
    )
    if reason := find_why_unserved(host, port, rank, size):
        unserved = {
            "reason": reason,
            "address": shorten(join_address(host, port)),
            "is_from_variables": "_env_rendezvous_handler" in functions,
        }
        launcher.report_start_up(unserved=unserved, site=site_of(frame), parent_pid=script_parent())


def lead_to_launcher(rendezvous: Any, address: tuple[str, int]) -> None:
    make_store = rendezvous.TCPStore

    def make_store_at_launcher(host_name: str, port: int, *arguments: Any, **options: Any) -> Any:
        host_name = launcher.MASTER_ADDR if (host_name, port) == address else host_name
        return make_store(host_name, port, *arguments, **options)

    rendezvous.TCPStore = make_store_at_launcher


def install(rendezvous: Any) -> None:
    """`rendezvous` is the module torch.distributed.rendezvous. This wraps a function that
    _create_c10d_store() calls just before it connects, so that no traceback gains a frame."""
    uses_agent_store = rendezvous._torchelastic_use_agent_store
    known = {(launcher.MASTER_ADDR, launcher.MASTER_PORT)}

    def look_at_address() -> Any:
        # PyTorch itself says what is wrong with an address that cannot be read.
        with contextlib.suppress(Exception):
            frame = sys._getframe(1)
            address = (frame.f_locals["hostname"], frame.f_locals["port"])
            if address not in known and means_launchers_store(*address):
                known.add(address)
                lead_to_launcher(rendezvous, address)
            if address not in known:
                report_if_unserved(frame)
        return uses_agent_store()

    rendezvous._torchelastic_use_agent_store = look_at_address
