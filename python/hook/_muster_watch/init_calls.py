"""Reports how a process first calls init_process_group.

watch/script_mistakes.cc compares the calls of the whole job, and words what is wrong.
"""

from __future__ import annotations

import hashlib
import os
from types import FrameType
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlparse

from . import launcher
from .frames import site_of

TEXT_MAX = 200


class InitCall(NamedTuple):
    rank: int
    world_size: int
    # The address or the file at which the ranks meet. It is empty for the launcher's MASTER_PORT.
    store: str


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def shorten(text: str) -> str:
    """Returns a short text that keeps both ends, and differs for different texts."""
    data = text.encode(errors="backslashreplace")
    text = data.decode()
    if len(text) <= TEXT_MAX:
        return text
    return f"{text[:80]}...{hashlib.sha256(data).hexdigest()[:16]}...{text[-80:]}"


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
    if url.scheme == "file":
        return InitCall(rank, size, shorten(os.path.abspath(url.path)))
    if url.scheme == "env":
        host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    elif url.scheme == "tcp" and url.hostname and url.port:
        host, port = url.hostname, url.port
    else:
        return None
    store = "" if port == launcher.MASTER_PORT else shorten(join_address(host, port))
    return InitCall(rank, size, store)


def script_parent() -> int:
    """Returns the parent's pid if it runs this Python too, as under mp.spawn, and otherwise 0."""
    try:
        return (
            os.getppid() if os.path.samefile(f"/proc/{os.getppid()}/exe", "/proc/self/exe") else 0
        )
    except OSError:
        return 0


class InitCalls:
    def __init__(self) -> None:
        self.has_reported = False
        self.has_reported_lone_world = False
        # While this is open, the launcher knows that the process is still in its first group.
        self.link: launcher.Socket | None = None
        # Whether the call returns only when more ranks have met than the launcher started.
        self.awaits_more_ranks = False

    def on_call(self, frame: FrameType) -> None:
        variables = frame.f_locals
        call = read_call(variables)
        if call is None or self.has_reported:
            return
        parent = script_parent()
        # A child's world of 1 may be only a helper's, so its next world is reported too.
        if parent and call.world_size == 1:
            if self.has_reported_lone_world:
                return
            self.has_reported_lone_world = True
        else:
            self.has_reported = True
        self.awaits_more_ranks = (
            call.world_size > launcher.WORLD_SIZE and variables["backend"] == "gloo"
        )
        self.link = launcher.report_start_up(
            call=call._asdict(), site=site_of(frame), parent_pid=parent
        )

    def on_default_group_changed(self, exists: bool) -> None:
        if not exists:
            self.link = None
        elif self.awaits_more_ranks:
            self.awaits_more_ranks = False
            launcher.report_start_up(has_met=True)

    def after_fork(self) -> None:
        self.link = None
        self.has_reported = self.has_reported_lone_world = self.awaits_more_ranks = False
