"""Joins the job, waits until its next attempt may safely start, and sets that attempt up.

torchrun's thread owns the Rendezvous, and uses it only while no Attempt is open.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

from muster._agent.monitor import Ending
from muster._agent.record import Record, RunMemory, Verdict, latest, may_continue, next_record
from muster._agent.store_link import StoreLink, gone_key
from muster._errors import (
    ConflictError,
    MusterError,
    NoStoreError,
    PeerFailedError,
    RunOverError,
    StateLostError,
    TimedOutError,
)
from muster._types import Json, Membership, read_attempt
from muster._worker_store import WorkerStore

T = TypeVar("T")

# Raise this whenever agents of two releases could misunderstand each other.
_PROTOCOL = 1
_CONNECT_SECONDS = 3
# How long the next attempt keeps a node's place while its agent stops its workers. torchrun allows
# the workers 30 s to stop.
_HOLD_SECONDS = 60
_POLL_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Settings:
    nodes_min: int
    nodes_max: int
    join_seconds: float
    last_call_seconds: float
    lease_seconds: float
    local_address: str
    # A digest of this node's command.
    work: str
    # What all nodes must state alike.
    agree: dict[str, str]


@dataclasses.dataclass(frozen=True)
class Start:
    """An attempt whose workers may start."""

    me: Membership
    record: Record
    # The workers' TCPStore is at `host` and `port`. This agent reaches it through `route`.
    host: str
    route: str
    port: int
    # A time at which the record was still open, from which the first lease runs.
    open_at: float


class RunFinishedError(Exception):
    """Other nodes have run this node's command to the end, so there is nothing left to do."""


class _MayStillRunError(Exception):
    """The nodes of this roster cannot tell that the attempt before theirs has stopped."""


def say(text: str) -> None:
    sys.stderr.write(f"muster: {text}\n")


class Rendezvous:
    def __init__(self, settings: Settings, link: StoreLink) -> None:
        self._settings = settings
        self._link = link
        self._job = link.bridge.job
        self._memory = RunMemory(settings.work, None, is_running=False)
        self._has_looked = False
        self._last_started_id = ""
        # What this node still has to tell the store about the attempts that it has left.
        self._ending: Ending | None = None
        self._gone_keys: list[str] = []
        # Node 0 keeps this until the next attempt is set up, for agents that still read from it.
        self._hosted: WorkerStore | None = None
        self._request = {
            "world": {
                "unit": "NODES",
                "min": settings.nodes_min,
                "max": settings.nodes_max,
                "last_call": f"{settings.last_call_seconds:.6f}s",
                "source": "--nnodes",
            },
            "agree": {**settings.agree, "the torchrun backend's protocol": str(_PROTOCOL)},
            "hold_place": f"{_HOLD_SECONDS}s",
            "supervises": True,
        }

    def note_ending(self, ending: Ending | None, key: str | None) -> None:
        self._ending = ending
        self._gone_keys = [key] if key else []

    def next_attempt(self) -> Start:
        deadline = time.monotonic() + self._settings.join_seconds
        timeout = self._settings.join_seconds
        must_wait = False
        while True:
            try:
                self._prepare(timeout)
                if must_wait:
                    self._await_stop(deadline)
                must_wait = False
                me = self._join(timeout)
                try:
                    return self._set_up(me)
                except PeerFailedError as error:
                    if time.monotonic() >= deadline:
                        raise
                    say(f"joining again: {error}")
            except _MayStillRunError:
                self._ending = Ending("failed", "an earlier attempt may still be running")
                must_wait = True
            except StateLostError:
                say("the store has forgotten this node, which is joining again")
                self._link.reconnect()
            except (NoStoreError, RunOverError):
                # Only the record shows whether a run that the store calls over has succeeded.
                if time.monotonic() >= deadline:
                    raise
                time.sleep(_POLL_SECONDS)
            timeout = max(math.ceil(deadline - time.monotonic()), 1)

    def report_leaving(self) -> None:
        """Tells the store what it has yet to learn from this node, if it can be reached."""
        with contextlib.suppress(MusterError):
            self._report()

    def _report(self) -> None:
        # The store would count an attempt that all its nodes merely left as a success.
        if self._link.place and self._ending:
            self._link.end(self._ending)
        for key in self._gone_keys:
            self._link.say_gone(key)

    def _prepare(self, timeout: float) -> None:
        link = self._link
        if not self._has_looked:
            is_running = link.is_running(timeout)
            self._memory = RunMemory(self._settings.work, link.read_record(), is_running)
            self._has_looked = True
        else:
            link.await_store(timeout)
        record = self._look()
        if not link.place and (record is None or record.attempt_id == self._last_started_id):
            # An emptied store thereby learns the run's id, its restart count and this node's rank.
            link.restore_place()
        self._report()

    def _look(self) -> Record | None:
        """Reads the record, and raises an exception if this node's run is over."""
        record = self._link.read_record()
        self._obey(self._memory.observe(record))
        return record

    def _obey(self, verdict: Verdict) -> None:
        job = f"job `{self._job}`"
        if verdict is Verdict.FINISHED:
            raise RunFinishedError(f"{job} has finished without this node")
        if verdict is Verdict.FINISHED_OTHER_WORK:
            raise ConflictError(
                f"{job} has finished, but this node's command was not run\n"
                "  note: no node that finished had the same role, user, program, arguments and "
                "working folder\n"
                "  hint: if these are two jobs, name each with --rdzv-id, and start this one again"
            )
        if verdict is Verdict.FAILED and self._memory.known:
            raise ConflictError(f"{job} has failed: {self._memory.known.cause}")
        if verdict is Verdict.OTHER_RUN:
            raise ConflictError(
                f"another run of {job} has started, so this node cannot learn whether its own run "
                "finished\n  hint: start this node again to have it join the new run"
            )

    def _await_stop(self, deadline: float) -> None:
        """Waits outside the store's queue, so that the earlier nodes can take their places back."""
        waits_for = self._memory.known
        if waits_for is None:
            return
        self._link.leave()
        doubt = (
            f"attempt {waits_for.number} of job `{self._job}` may still be running, or may have "
        )
        doubt += "finished"
        say(f"{doubt}; waiting to hear from its nodes")
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            record = self._look()
            if record and record.attempt_id != waits_for.attempt_id:
                return
            if may_continue(waits_for, record is not None, self._link.read_gone(waits_for)):
                return
        raise TimedOutError(
            f"{doubt}, so this node did not start\n"
            "  note: its nodes have not said that their workers are gone\n"
            "  hint: if they are gone and the work is not done, start the job again"
        )

    def _join(self, timeout: float) -> Membership:
        me = self._await(lambda: self._link.join(self._request, timeout), self._look)
        self._ending = Ending("failed", f"torchrun on {socket.gethostname()} could not set up")
        self._look()
        return me

    def _await(self, call: Callable[[], T], meanwhile: Callable[[], object]) -> T:
        """Makes a call on another thread, and calls `meanwhile` from time to time."""
        future: futures.Future[T] = futures.Future()

        def run() -> None:
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        while not futures.wait([future], _POLL_SECONDS).done:
            # The call itself fails if the store stays away or has forgotten this node.
            with contextlib.suppress(NoStoreError, StateLostError):
                meanwhile()
        return future.result()

    def _end_if_a_node_is_lost(self) -> bool:
        """Returns whether the attempt has ended. The store leaves it to agents to act on a loss."""
        state = read_attempt(self._link.watch())
        if state.lost and not state.outcome:
            hosts = ", ".join(host for report in state.lost for host in report.hosts)
            self._link.end(Ending("failed", f"lost contact with {hosts} during set-up"))
        return bool(state.lost or state.outcome)

    def _together(self, collective: Callable[..., T], *arguments: str) -> T:
        """Makes a collective call, which fails if a node is lost meanwhile."""
        timeout = self._settings.join_seconds + 2 * self._settings.lease_seconds
        return self._await(lambda: collective(*arguments, timeout), self._end_if_a_node_is_lost)

    def _set_up(self, me: Membership) -> Start:
        link = self._link
        nodes = self._gather_nodes()
        self._hosted = None
        plan: Json = {}
        previous = None
        if me.node_rank == 0:
            previous, plan = self._plan(me, nodes)
        plan = json.loads(self._together(link.broadcast, "plan", json.dumps(plan)))
        if not plan:
            raise _MayStillRunError
        record = Record.decode(plan["record"])
        self._gone_keys.append(gone_key(record, me.node_rank))
        host = self._find_node_0(me, plan)
        if me.node_rank == 0:
            self._replace_record(previous, record)
            link.clear_gone()
        # Each node leaves this barrier while the attempt runs, and so before the record is closed.
        open_at = time.monotonic()
        self._together(link.barrier, "ready")
        self._memory.observe(record)
        self._last_started_id = record.attempt_id
        link.remember_place(self._request, me, [node["name"] for node in nodes])
        route = "127.0.0.1" if me.node_rank == 0 else host
        return Start(me, record, host, route, plan["port"], open_at)

    def _find_node_0(self, me: Membership, plan: Json) -> str:
        hosts = [plan["host"]] if plan["host"] else []
        if not hosts and me.node_count > 1:
            hosts = [*me.leader_addresses]
        try:
            return _first_reachable(hosts or ["127.0.0.1"], plan["port"], me.leader_host)
        except MusterError:
            if self._end_if_a_node_is_lost():
                raise PeerFailedError("a node left during set-up") from None
            raise

    def _gather_nodes(self) -> list[Json]:
        bridge, settings, known = self._link.bridge, self._settings, self._memory.known
        mine = {
            "protocol": _PROTOCOL,
            "name": socket.gethostname(),
            "hosts": [*bridge.host_addresses, *filter(None, [settings.local_address])],
            "net": bridge.network,
            "uid": os.geteuid(),
            "work": settings.work,
            "known": known and dataclasses.replace(known, works=()).encode(),
        }
        nodes = [*map(json.loads, self._together(self._link.all_gather, "nodes", json.dumps(mine)))]
        if any(node.get("protocol") != _PROTOCOL for node in nodes):
            raise ConflictError(
                f"a node of job `{self._job}` has an older version of the torchrun backend\n"
                "  hint: install the same muster on every node"
            )
        return nodes

    def _plan(self, me: Membership, nodes: list[Json]) -> tuple[Record | None, Json]:
        """Runs on node 0. Waits until the earlier workers are gone, and starts the TCPStore.

        Returns the record that the store holds, and the plan, which is empty if the attempt must
        not start.
        """
        stored = self._link.read_record()
        known = latest(node["known"] and Record.decode(node["known"]) for node in nodes)
        previous = stored or known
        if previous and known:
            gone = self._link.read_gone(previous)
            if previous.outcome or not may_continue(previous, stored is not None, gone):
                return stored, {}
        if previous and previous.outcome != "finished":
            closed = dataclasses.replace(previous, closed=True)
            self._replace_record(stored, closed)
            stored = closed
            self._await_leases(closed)
        record = next_record(
            previous if known else None,
            attempt_id=secrets.token_hex(8),
            store_run_id=me.run_id,
            store_number=me.attempt,
            lease_seconds=self._settings.lease_seconds,
            works=[node["work"] for node in nodes],
        )
        self._hosted = WorkerStore(
            self._job,
            [host for node in nodes for host in node["hosts"]],
            [node["uid"] for node in nodes if node["net"] == self._link.bridge.network],
        )
        where = {"host": self._settings.local_address, "port": self._hosted.port}
        return stored, {"record": record.encode(), **where}

    def _replace_record(self, old: Record | None, new: Record) -> None:
        if not self._link.replace_record(old, new):
            raise PeerFailedError("a node of an earlier attempt came back during set-up")

    def _await_leases(self, previous: Record) -> None:
        seconds = previous.seconds_until_workers_are_gone()
        started = time.monotonic()
        has_said = False
        while time.monotonic() < started + seconds:
            if self._link.read_gone(previous).covers(previous):
                return
            if self._end_if_a_node_is_lost():
                raise PeerFailedError("a node left during set-up")
            if not has_said and time.monotonic() >= started + 1:
                has_said = True
                say(
                    f"a node of attempt {previous.number} has not said that its workers are gone; "
                    f"waiting up to {seconds:.0f}s for its lease to end"
                )
            time.sleep(_POLL_SECONDS / 2)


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
