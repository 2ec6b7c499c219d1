"""Starts the child process that serves a TCPStore to the workers of the torchrun backend.

PyTorch's own server would admit anyone, whereas this one admits only the job's nodes. The Handler
of node 0 owns it, and uses it from one thread. launcher/torchrun_worker_store.h describes the
protocol between the two processes.
"""

from __future__ import annotations

import json
import socket
import subprocess
import weakref

from muster._bridge import find_executable
from muster._errors import MusterError, read_error
from muster._sockets import child_socket_pair

_START_SECONDS = 30
_STOP_SECONDS = 5


class WorkerStore:
    """A running workers' store. It serves until this object is dropped or this process ends."""

    def __init__(self, job: str, hosts: list[str], users: list[int]) -> None:
        ours, theirs = child_socket_pair()
        with theirs:
            process = subprocess.Popen(
                [find_executable(), "python-worker-store"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                start_new_session=True,
            )
        # Do not kill it when Python exits: other nodes' agents may still be reading a last reply.
        weakref.finalize(self, _stop, process, ours).atexit = False  # type: ignore[misc]
        ours.settimeout(_START_SECONDS)
        try:
            ours.sendall(json.dumps({"job": job, "hosts": hosts, "users": users}).encode() + b"\n")
            with ours.makefile("rb") as lines:
                greeting = json.loads(lines.readline())
        except (OSError, ValueError):
            raise MusterError(f"the workers' store (pid {process.pid}) did not start") from None
        if "error" in greeting:
            raise read_error(greeting["error"])
        self.port: int = greeting["port"]


def _stop(process: subprocess.Popen[bytes], connection: socket.socket) -> None:
    process.kill()
    process.wait(_STOP_SECONDS)
    connection.close()
