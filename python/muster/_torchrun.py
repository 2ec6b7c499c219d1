"""`torchrun --rdzv-backend=muster`. Each agent joins as a node, and node 0 hosts a new store for
each attempt, which agents and workers share."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import pwd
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
from muster._worker_store import WorkerStore

_DIAL_SECONDS = 3
# How long the next roster waits for an agent to stop its workers, for which torchrun allows 30 s.
_HOLD_SECONDS = 60
# torchrun asks ten times a second whether to restart.
_POLL_SECONDS = 0.5


def _describe_work() -> dict[str, str]:
    """What the nodes of a job without a name must agree on. It leaves out torchrun's own flags,
    which may differ by node, and is for one role, since other roles run other scripts."""
    role, command = "default", sys.argv
    if sys.argv[0].endswith(("torchrun", "distributed/run.py")):
        from torch.distributed.run import parse_args

        arguments = parse_args(sys.argv[1:])
        role, command = arguments.role, [arguments.training_script, *arguments.training_script_args]
    user = str(os.geteuid())
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(os.geteuid()).pw_name
    work = [user, os.path.realpath(command[0]), *command[1:], os.getcwd()]
    # Arguments may hold secrets, and a refusal shows the value.
    digest = hashlib.sha256(json.dumps(work).encode()).hexdigest()[:16]
    return {f"the user, the program, its arguments or the working folder of role {role!a}": digest}


class Handler(api.RendezvousHandler):
    def __init__(self, parameters: Any) -> None:
        self._parameters = parameters
        self._timeout = float(parameters.get("join_timeout", 600))
        job = None if parameters.run_id == "none" else parameters.run_id
        self._client = Client(parameters.endpoint or None, job, command=[])
        self._work = {} if self._client._bridge.job_is_named else _describe_work()
        self._closed = False
        self._next_poll = 0.0
        self._store: Any = None
        self._hosted: WorkerStore | None = None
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
            agree=self._work,
            hold_place=_HOLD_SECONDS,
        )

    def _share_store(self, me: Membership) -> tuple[str, int]:
        timeout = timedelta(seconds=self._timeout)
        announcement = ""
        addresses, users = self._gather_nodes(timeout)
        self._hosted = None
        if me.node_rank == 0:
            self._hosted = WorkerStore(self._client.job, addresses, users)
            announcement = f"{self._hosted.port} {self._parameters.local_addr or ''}"
        port, *hosts = self._client.broadcast("store", announcement, timeout).decode().split()
        if not hosts and me.node_count > 1:
            hosts = [*me.leader_addresses]
        host = _first_reachable(hosts or ["127.0.0.1"], int(port), me.leader_host)
        own_route = "127.0.0.1" if me.node_rank == 0 else host
        self._store = TCPStore(own_route, int(port), timeout=timeout)
        return host, int(port)

    def _gather_nodes(self, timeout: timedelta) -> tuple[list[str], list[int]]:
        """Every node's addresses, and the users of the nodes that are on this host."""
        bridge = self._client._bridge
        given = [self._parameters.local_addr] if self._parameters.local_addr else []
        mine = {"hosts": bridge.host_addresses + given, "net": bridge.network, "uid": os.geteuid()}
        nodes = [*map(json.loads, self._client.all_gather("nodes", json.dumps(mine), timeout))]
        hosts = [host for node in nodes for host in node["hosts"]]
        return hosts, [node["uid"] for node in nodes if node["net"] == bridge.network]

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
