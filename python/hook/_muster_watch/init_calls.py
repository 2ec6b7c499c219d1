"""Reports how a process first calls init_process_group, and whether anything serves its address.

watch/script_mistakes.cc compares the calls of the whole job, and words what is wrong.
"""

from __future__ import annotations

import os
import socket
import time
from types import FrameType
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlparse

from . import launcher
from .frames import site_of

# The script may have only just started a store of its own, which gets this long to listen.
LISTEN_SECONDS = 5.0
RETRY_SECONDS = 0.1
TEXT_MAX = 200


class InitCall(NamedTuple):
    rank: int
    world_size: int
    scheme: str
    # These two are for env:// and tcp://.
    host: str
    port: int
    # This one is for file://.
    path: str

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def store(self) -> str:
        """Names where the ranks meet. It is empty for the launcher's MASTER_PORT."""
        return self.path or ("" if self.port == launcher.MASTER_PORT else self.address)


def read_call(variables: dict[str, Any]) -> InitCall | None:
    """Reads the local variables of init_process_group as torch/distributed/rendezvous.py will.
    Returns None for a call that meets elsewhere, and may raise an error where PyTorch will."""
    if variables["store"] is not None or variables["backend"] in ("mpi", "fake"):
        return None
    url = urlparse(variables["init_method"])
    numbers: dict[str, Any] = dict(parse_qsl(url.query))
    for name in ("rank", "world_size"):
        if variables[name] != -1:
            numbers[name] = variables[name]
        elif url.scheme == "env" and name not in numbers:
            numbers[name] = os.environ[name.upper()]
    rank, size = int(numbers["rank"]), int(numbers["world_size"])
    if rank < 0 or size < 1:
        return None
    if url.scheme == "env":
        return InitCall(
            rank, size, "env", os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), ""
        )
    if url.scheme == "tcp" and url.hostname and url.port:
        return InitCall(rank, size, "tcp", url.hostname, url.port, "")
    return InitCall(rank, size, "file", "", 0, url.path) if url.scheme == "file" else None


def script_parent() -> int:
    """Returns the parent's pid if it runs this Python too, as under mp.spawn, and otherwise 0."""
    try:
        return (
            os.getppid() if os.path.samefile(f"/proc/{os.getppid()}/exe", "/proc/self/exe") else 0
        )
    except OSError:
        return 0


def is_this_host(host: str) -> bool:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(address)
    except OSError:
        return False
    return True


def comes_to_listen(call: InitCall) -> bool:
    deadline = time.monotonic() + LISTEN_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        try:
            socket.create_connection((call.host, call.port), left).close()
        except OSError:
            time.sleep(RETRY_SECONDS)
        else:
            return True
    return False


def find_why_unserved(call: InitCall) -> str | None:
    """Returns an UnservedAddress.Reason if the call is about to wait for a store that is not there.
    It takes time only in that case."""
    if call.scheme == "file" or (not call.store and call.host == launcher.MASTER_ADDR):
        return None
    is_as_started = (call.rank, call.world_size) == (launcher.RANK, launcher.WORLD_SIZE)
    # Under this variable rank 0 starts no store. Only rank 0 can tell that its script has none.
    if call.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        reason = "NOT_HOSTED" if is_this_host(call.host) else "NO_ANSWER"
    elif (
        is_as_started
        and os.environ.get("GROUP_RANK") != "0"
        and is_this_host(call.host)
        and not is_this_host(launcher.MASTER_ADDR)
    ):
        reason = "WRONG_HOST"
    else:
        return None
    return None if comes_to_listen(call) else reason


class InitCalls:
    def __init__(self) -> None:
        self.has_reported = False
        # While this is open, the launcher knows that the process is still in its first group.
        self.link: launcher.Socket | None = None
        # Whether the call returns only when more ranks have met than the launcher started.
        self.awaits_more_ranks = False

    def on_call(self, frame: FrameType) -> None:
        variables = frame.f_locals
        call = read_call(variables)
        if call is None:
            return
        facts = {"site": site_of(frame), "parent_pid": script_parent()}
        # A helper process may well ask for a world of its own.
        is_helper = facts["parent_pid"] and call.world_size == 1 and variables["rank"] == 0
        if not self.has_reported and not is_helper:
            self.has_reported = True
            self.awaits_more_ranks = (
                call.world_size > launcher.WORLD_SIZE and variables["backend"] == "gloo"
            )
            described = {
                "rank": call.rank,
                "world_size": call.world_size,
                "store": call.store[:TEXT_MAX],
            }
            self.link = launcher.report_start_up(call=described, **facts)
        if reason := find_why_unserved(call):
            unserved = {
                "reason": reason,
                "address": call.address[:TEXT_MAX],
                "is_from_variables": call.scheme == "env",
            }
            launcher.report_start_up(unserved=unserved, **facts)

    def on_default_group_changed(self, exists: bool) -> None:
        if not exists:
            self.link = None
        elif self.awaits_more_ranks:
            self.awaits_more_ranks = False
            launcher.report_start_up(has_met=True)

    def after_fork(self) -> None:
        self.link = None
        self.has_reported = self.awaits_more_ranks = False
