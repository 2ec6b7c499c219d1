"""`torchrun --rdzv-backend=muster`. Each agent joins as a node, and node 0 hosts a new TCPStore for
each attempt, which agents and workers share."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time
from datetime import timedelta
from typing import Any

from torch.distributed import TCPStore
from torch.distributed.elastic.rendezvous import api

from muster._client import Client
from muster._errors import MusterError, TimedOutError
from muster._types import Membership

_DIAL_SECONDS = 3
# How long the next roster waits for an agent to stop its workers, for which torchrun allows 30 s.
_HOLD_SECONDS = 60
# torchrun asks ten times a second whether to restart.
_POLL_SECONDS = 0.5


def _workers_command() -> list[str]:
    """The script and its arguments, without torchrun's own flags, which may differ by node."""
    if not sys.argv[0].endswith(("torchrun", "distributed/run.py")):
        return sys.argv
    from torch.distributed.run import parse_args

    arguments = parse_args(sys.argv[1:])
    # Nodes of different roles run different scripts.
    if arguments.role != "default":
        return []
    return [arguments.training_script, *arguments.training_script_args]


class Handler(api.RendezvousHandler):
    def __init__(self, parameters: Any) -> None:
        self._parameters = parameters
        self._timeout = float(parameters.get("join_timeout", 600))
        job = None if parameters.run_id == "none" else parameters.run_id
        self._client = Client(parameters.endpoint or None, job, command=_workers_command())
        self._closed = False
        self._next_poll = 0.0
        self._store: Any = None
        # For muster.share() and `muster://` in the workers, whose world is not the agents'.
        os.environ["MUSTER_ADDR"] = self._client.address
        os.environ["MUSTER_JOB"] = self._client.job + "/workers"
        # A worker's environment ends up in experiment trackers and crash reports.
        if token := self._client._bridge.job_token:
            os.environ["MUSTER_TOKEN"] = token

    def get_backend(self) -> str:
        return "muster"

    def get_run_id(self) -> str:
        return str(self._parameters.run_id)

    @property
    def use_agent_store(self) -> bool:
        return True

    def next_rendezvous(self) -> Any:
        try:
            if self._client.membership is not None:
                state = self._client.end_attempt(f"torchrun on {socket.gethostname()} restarted")
                if state.last:
                    raise api.RendezvousClosedError(state.cause)
            me = self._join()
            host, port = self._share_store(me)
        except TimedOutError as error:
            raise api.RendezvousTimeoutError(str(error)) from None
        except MusterError as error:
            raise api.RendezvousError(str(error)) from None
        # So that the workers do not see the keys of other attempts.
        os.environ["MUSTER_RUN_ID"] = me.run_id
        os.environ["MUSTER_AGENT_ATTEMPT"] = str(me.attempt)
        where = api.RendezvousStoreInfo(host, port)
        return api.RendezvousInfo(self._store, me.node_rank, me.node_count, where)

    def _join(self) -> Membership:
        return self._client.join(
            self._parameters.max_nodes,
            timeout=self._timeout,
            sized_in_nodes=True,
            world_size_min=self._parameters.min_nodes,
            last_call=float(self._parameters.get("last_call_timeout", 30)),
            world_size_source="--nnodes",
            hold_place=_HOLD_SECONDS,
        )

    def _share_store(self, me: Membership) -> tuple[str, int]:
        timeout = timedelta(seconds=self._timeout)
        announcement = ""
        if me.node_rank == 0:
            self._store = TCPStore("127.0.0.1", 0, is_master=True, timeout=timeout)
            announcement = f"{self._store.port} {self._parameters.local_addr or ''}"
        port, *hosts = self._client.broadcast("store", announcement, timeout).decode().split()
        if not hosts and me.node_count > 1:
            hosts = [*me.leader_addresses]
        host = _first_reachable(hosts or ["127.0.0.1"], int(port), me.leader_host)
        if me.node_rank != 0:
            self._store = TCPStore(host, int(port), timeout=timeout)
        return host, int(port)

    def num_nodes_waiting(self) -> int:
        """torchrun restarts its workers, at no cost to its allowance, if this is not zero."""
        me = self._client.membership
        if me is None or time.monotonic() < self._next_poll:
            return 0
        self._next_poll = time.monotonic() + _POLL_SECONDS
        try:
            state = self._client.watch_attempt(timeout=0)
        except MusterError:
            return 0  # Losing the store is no reason to stop training.
        if state.outcome is not None or state.lost:
            return max(state.queued, 1)
        return state.queued if me.node_count < self._parameters.max_nodes else 0

    def is_closed(self) -> bool:
        return self._closed

    def set_closed(self) -> None:
        self._closed = True

    def shutdown(self) -> bool:
        # torchrun calls this from a `finally`, so its failure, if any, is on its way out.
        if (failure := sys.exc_info()[1]) and self._client.membership is not None:
            with contextlib.suppress(MusterError):
                cause = f"torchrun on {socket.gethostname()} gave up: {type(failure).__name__}"
                self._client.end_attempt(cause, last=True, timeout=5)
        self._closed = True
        self._client.close()
        return True


def _first_reachable(hosts: list[str], port: int, leader: str) -> str:
    tries = []
    for host in hosts:
        try:
            socket.create_connection((host, port), _DIAL_SECONDS).close()
        except OSError as error:
            tries.append(f"\n  note: {host}, port {port}: {error.strerror or 'no answer'}")
        else:
            return host
    raise MusterError(
        f"cannot reach node 0 ({leader}){''.join(tries)}\n"
        "  hint: allow all TCP between the nodes, or give node 0 a --local-addr"
    )
