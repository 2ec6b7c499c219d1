"""Implements `torchrun --rdzv-backend=muster`.

Each torchrun agent joins the job as one node. For each attempt, node 0 starts a new TCPStore
server, which the agents and their workers share. torchrun makes one Handler, and calls it from its
main thread.
"""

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

_CONNECT_SECONDS = 3
# How long the next attempt keeps a node's place while its agent stops its workers. torchrun allows
# the workers 30 s to stop.
_HOLD_SECONDS = 60
# torchrun asks ten times a second whether to restart. The store is asked only this often.
_POLL_SECONDS = 0.5


def _describe_work() -> dict[str, str]:
    """Returns what the nodes of an unnamed job must agree on: a digest of the user, the script, its
    arguments and the working folder.

    torchrun's own flags are left out, since they may differ by node. Only nodes of the same role
    are compared, since other roles run other scripts.
    """
    role, command = "default", sys.argv
    if sys.argv[0].endswith(("torchrun", "distributed/run.py")):
        from torch.distributed.run import parse_args

        arguments = parse_args(sys.argv[1:])
        role, command = arguments.role, [arguments.training_script, *arguments.training_script_args]
    user = str(os.geteuid())
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(os.geteuid()).pw_name
    work = [user, os.path.realpath(command[0]), *command[1:], os.getcwd()]
    # Send only a digest: arguments may hold secrets, and the store shows the value if it refuses.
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
        # The workers inherit these, for muster.share() and `muster://`. They get their own job,
        # since their ranks and world size differ from the agents'.
        os.environ["MUSTER_ADDR"] = self._client.address
        os.environ["MUSTER_JOB"] = self._client.job + "/workers"
        # A worker's environment ends up in experiment trackers and crash reports, so the workers
        # get a token for this job alone.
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
        # These tell the workers' clients their attempt, so that they do not see the keys of others.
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
        """Starts the attempt's TCPStore on node 0, connects to it, and returns its host and
        port."""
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
        """Returns all nodes' addresses, and the user ids of the nodes that are on this host."""
        bridge = self._client._bridge
        given = [self._parameters.local_addr] if self._parameters.local_addr else []
        mine = {"hosts": bridge.host_addresses + given, "net": bridge.network, "uid": os.geteuid()}
        nodes = [*map(json.loads, self._client.all_gather("nodes", json.dumps(mine), timeout))]
        hosts = [host for node in nodes for host in node["hosts"]]
        return hosts, [node["uid"] for node in nodes if node["net"] == bridge.network]

    def num_nodes_waiting(self) -> int:
        """If this returns more than zero, torchrun restarts its workers, and does not count that
        against --max-restarts."""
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
        # torchrun calls this from a `finally`, so sys.exc_info() holds its failure, if it failed.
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
            socket.create_connection((host, port), _CONNECT_SECONDS).close()
        except OSError as error:
            tries.append(f"\n  note: {host}, port {port}: {error.strerror or 'no answer'}")
        else:
            return host
    raise MusterError(
        f"cannot reach node 0 ({leader}){''.join(tries)}\n"
        "  hint: allow all TCP between the nodes, or give node 0 a --local-addr"
    )
