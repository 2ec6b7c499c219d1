"""The keeper: a process that kills an agent's workers if the agent is killed or paused.

torchrun does not tell a backend which processes it starts, so they are found by a variable in their
environment. The agent sends the keeper a message in JSON whenever the deadline moves. Both read the
same monotonic clock.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from muster._agent.store_link import MARK_VARIABLE, StoreLink
from muster._errors import MusterError
from muster._sockets import child_socket_pair
from muster._types import Json

# The agent's forked children keep its socket open, so the keeper also checks its parent this often.
_POLL_SECONDS = 0.2
_START = "import sys; sys.path[:] = sys.argv[4:]; import muster._agent.keeper as k; k.main()"


def _find_workers(mark: str) -> set[int]:
    wanted = f"{MARK_VARIABLE}={mark}".encode()
    found = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            # Under --run-path, the agent itself needs the tracker that starts with its workers.
            if (
                wanted in (folder / "environ").read_bytes().split(b"\0")
                and b"multiprocessing.resource_tracker" not in (folder / "cmdline").read_bytes()
            ):
                found.add(int(folder.name))
    return found


def kill_workers(mark: str) -> None:
    """Sends SIGKILL to every process that has the mark, and to any process group that it leads."""
    killed: set[int] = set()
    while found := _find_workers(mark) - killed:
        for pid in found:
            for kill in (os.killpg, os.kill):
                with contextlib.suppress(OSError):
                    kill(pid, signal.SIGKILL)
        killed |= found


class Keeper:
    """The agent's end of its keeper. One thread at a time may call it, and no call blocks."""

    def __init__(self, address: str, job: str) -> None:
        self._socket, theirs = child_socket_pair(socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(os.getpid()), address, job, *sys.path],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._socket.setblocking(False)

    def guard(self, mark: str, gone_key: str, deadline: float) -> None:
        """Has the keeper kill the marked processes and set `gone_key`, at the deadline or when this
        process dies."""
        self._send({"mark": mark, "gone_key": gone_key, "deadline": deadline})

    def release(self) -> None:
        self._send({})

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()

    def _send(self, order: Json) -> None:
        # If someone has killed the keeper, the agent still enforces the lease by itself.
        with contextlib.suppress(OSError):
            self._socket.send(json.dumps(order).encode())


def _report(address: str, job: str, gone_key: str) -> bool:
    with contextlib.suppress(MusterError), contextlib.closing(StoreLink(address, job)) as link:
        link.say_gone(gone_key)
        return True
    return False


def main() -> None:
    # Schedulers signal every process of a job. The agent alone decides how to react.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    agent, address, job = int(sys.argv[1]), sys.argv[2], sys.argv[3]
    order: Json = {}
    reported = ""
    agent_lives = True
    while agent_lives:
        if not select.select([0], [], [], _POLL_SECONDS)[0]:
            agent_lives = os.getppid() == agent
        elif message := os.read(0, 4096):
            order = json.loads(message)
            continue
        else:
            agent_lives = False
        if order and (not agent_lives or time.monotonic() >= order["deadline"]):
            # This repeats, since an agent that was paused may yet start workers.
            kill_workers(order["mark"])
            if reported != order["gone_key"] and _report(address, job, order["gone_key"]):
                reported = order["gone_key"]
