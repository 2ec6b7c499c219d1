"""Implements `torchrun --rdzv-backend=muster`.

Each torchrun agent joins the job as one node. For each attempt, node 0 starts a new TCPStore
server, which the agents and their workers share. torchrun makes one Handler, and calls it from its
main thread. This file only adapts torchrun's calls; _agent/__init__.py describes the protocol.
"""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import json
import os
import pwd
import socket
import sys
from datetime import timedelta
from typing import Any

from torch.distributed import TCPStore
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.elastic.rendezvous import api

from muster._agent.attempt import Attempt
from muster._agent.keeper import Keeper
from muster._agent.monitor import Ending
from muster._agent.rendezvous import Rendezvous, RunFinishedError, Settings, say
from muster._agent.store_link import MARK_VARIABLE, StoreLink
from muster._client import _seconds
from muster._errors import InvalidError, MusterError, TimedOutError

_LEASE_SECONDS = 15
# Word from the other nodes is up to two seconds old when it renews a lease.
_LEASE_MIN_SECONDS = 5
# The agents use the TCPStore just after they have all passed a barrier, so no wait there is long.
_TCPSTORE_TIMEOUT = timedelta(seconds=60)
# A node that has finished waits this long for the others before it says so.
_QUIET_SECONDS = 2
_EXIT_BARRIER_PREFIX = "torchelastic/agent/terminal_state"


def _describe_work() -> tuple[str, str]:
    """Returns this node's role, and a digest of that, the user, the script, its arguments and the
    working folder.

    torchrun's own flags are left out, since they may differ by node.
    """
    role, command = "default", sys.argv
    if sys.argv[0].endswith(("torchrun", "distributed/run.py")):
        from torch.distributed.run import parse_args

        arguments = parse_args(sys.argv[1:])
        role, command = arguments.role, [arguments.training_script, *arguments.training_script_args]
    user = str(os.geteuid())
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(os.geteuid()).pw_name
    work = [role, user, os.path.realpath(command[0]), *command[1:], os.getcwd()]
    # Send only a digest: arguments may hold secrets, and the store shows the value if it refuses.
    return role, hashlib.sha256(json.dumps(work).encode()).hexdigest()[:16]


def _read_settings(parameters: Any, job_is_named: bool) -> Settings:
    lease = _seconds(parameters.get("lease", _LEASE_SECONDS))
    if lease < _LEASE_MIN_SECONDS:
        raise InvalidError(f"`lease` must be at least {_LEASE_MIN_SECONDS} seconds, not {lease:g}")
    role, work = _describe_work()
    # Only nodes of the same role are compared, since other roles run other scripts.
    subject = f"the user, the program, its arguments or the working folder of role {role!a}"
    return Settings(
        nodes_min=parameters.min_nodes,
        nodes_max=parameters.max_nodes,
        join_seconds=_seconds(parameters.get("join_timeout", 600)),
        last_call_seconds=_seconds(parameters.get("last_call_timeout", 30)),
        lease_seconds=lease,
        local_address=parameters.local_addr or "",
        work=work,
        agree={} if job_is_named else {subject: work},
    )


class _StoreWithoutExitBarrier:
    """The TCPStore as torchrun's agent sees it, in which its exit barrier passes at once.

    That barrier cannot be interrupted, gives up after five minutes, and lets torchrun exit 0
    whatever happens. Handler.shutdown() waits for the other nodes instead.
    """

    def __init__(self, store: Any) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._store, name)
        if name not in ("add", "set", "get", "wait"):
            return method

        def call(keys: Any, *arguments: Any) -> Any:
            key = keys if isinstance(keys, str) else keys[0]
            return 0 if key.startswith(_EXIT_BARRIER_PREFIX) else method(keys, *arguments)

        return call


class Handler(api.RendezvousHandler):
    def __init__(self, parameters: Any) -> None:
        self._run_id = str(parameters.run_id).strip()
        job = "" if self._run_id == "none" else self._run_id
        self._link = StoreLink(parameters.endpoint or "", job or "")
        bridge = self._link.bridge
        self._settings = _read_settings(parameters, bridge.job_is_named)
        self._rendezvous = Rendezvous(self._settings, self._link)
        self._keeper = Keeper(bridge.address, bridge.job)
        self._attempt: Attempt | None = None
        self._store_is_away = False
        self._closed = False
        self._name = f"torchrun on {socket.gethostname()}"
        self._owner = os.getpid()
        # torchrun does not call shutdown() after a signal.
        atexit.register(self._leave, Ending("failed", f"{self._name} was stopped"))
        # The workers inherit these, for muster.share() and `muster://`. They get their own job,
        # since their ranks and world size differ from the agents'.
        os.environ["MUSTER_ADDR"] = bridge.address
        os.environ["MUSTER_JOB"] = bridge.job + "/workers"
        # A worker's environment ends up in experiment trackers and crash reports, so the workers
        # get a token for this job alone.
        if bridge.job_token:
            os.environ["MUSTER_TOKEN"] = bridge.job_token

    def get_backend(self) -> str:
        return "muster"

    def get_run_id(self) -> str:
        return self._run_id

    @property
    def use_agent_store(self) -> bool:
        return True

    def next_rendezvous(self) -> Any:
        ending = self._close_attempt(Ending("failed", f"a worker of {self._name} failed"))
        if ending and ending.last:
            raise api.RendezvousClosedError(ending.cause)
        try:
            start = self._rendezvous.next_attempt()
        except RunFinishedError as finished:
            say(str(finished))
            # After a RendezvousGracefulExitError, torchrun crashes on the result that it lacks.
            raise SystemExit(0) from None
        except TimedOutError as error:
            raise api.RendezvousTimeoutError(str(error)) from None
        except MusterError as error:
            raise api.RendezvousError(str(error)) from None
        self._attempt = Attempt(start, self._settings.nodes_max, self._link, self._keeper)
        self._store_is_away = False
        store = TCPStore(start.route, start.port, timeout=_TCPSTORE_TIMEOUT)
        os.environ[MARK_VARIABLE] = self._attempt.mark
        # These tell the workers' clients their attempt, so that they do not see the keys of others.
        os.environ["MUSTER_RUN_ID"] = start.record.run_id
        os.environ["MUSTER_AGENT_ATTEMPT"] = str(start.record.number)
        return api.RendezvousInfo(
            _StoreWithoutExitBarrier(store),
            start.me.node_rank,
            start.me.node_count,
            api.RendezvousStoreInfo(start.host, start.port),
        )

    def num_nodes_waiting(self) -> int:
        """If this returns more than zero, torchrun restarts its workers, and does not count that
        against --max-restarts."""
        if self._attempt is None:
            return 0
        if ending := self._attempt.poll():
            say(f"stopping this node's workers: {ending.cause}")
            return 1
        error = self._attempt.store_error
        if error and not self._store_is_away:
            say(f"training goes on without the store while the nodes reach each other: {error}")
        elif self._store_is_away and not error:
            say("the store answers again")
        self._store_is_away = error is not None
        return 0

    def is_closed(self) -> bool:
        return self._closed

    def set_closed(self) -> None:
        self._closed = True

    def shutdown(self) -> bool:
        # torchrun calls this from a `finally`, so sys.exc_info() holds its failure, if it failed.
        failure = sys.exc_info()[1]
        self._closed = True
        if failure is None and self._attempt is not None:
            self._await_success(self._attempt)
        # A node that is out of restarts ends the job. Any other trouble costs only this node.
        cause = f"{self._name} gave up: {type(failure).__name__}"
        self._leave(Ending("failed", cause, last=isinstance(failure, ChildFailedError)))
        return True

    def _await_success(self, attempt: Attempt) -> None:
        """Returns once every node's workers have succeeded. Raising here makes torchrun exit 1."""
        try:
            attempt.finish()
            if not (ending := attempt.await_ending(_QUIET_SECONDS)):
                say("this node's workers have succeeded; waiting for the other nodes")
            patience = max(self._settings.join_seconds, self._settings.lease_seconds)
            while not ending and attempt.seconds_without_news() < patience:
                ending = attempt.await_ending(_QUIET_SECONDS)
        finally:
            self._leave(Ending("failed", f"{self._name}, which is node 0, left"))
        if ending is None:
            raise api.RendezvousError(
                "this node's workers succeeded, but it cannot learn whether the others' did\n"
                "  note: it has lost contact with the store and with the other nodes"
            )
        if ending.outcome != "finished":
            hint = "\n  hint: torchrun cannot restart workers that succeeded; start this node again"
            raise api.RendezvousError(
                f"this node's workers succeeded, but the attempt did not: {ending.cause}"
                + ("" if ending.last else hint)
            )

    def _close_attempt(self, own_ending: Ending) -> Ending | None:
        """Returns how the attempt ended, or None if there was none or it goes on."""
        attempt, self._attempt = self._attempt, None
        if attempt is None:
            return None
        os.environ.pop(MARK_VARIABLE, None)
        ending, gone_key = attempt.close(own_ending)
        self._rendezvous.note_ending(ending, gone_key)
        return ending

    def _leave(self, ending: Ending) -> None:
        if self._owner != os.getpid():
            return  # This is a forked child, or the agent has left already.
        self._owner = 0
        atexit.unregister(self._leave)
        self._close_attempt(ending)
        self._rendezvous.report_leaving()
        self._keeper.close()
        self._link.close()
