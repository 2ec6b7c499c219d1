"""An agent's session with the muster store: its place in the job, and the keys that agents share.

While an attempt runs, only its store thread uses the link, and otherwise only torchrun's thread.
The exception is a join or a collective, which waits on a thread of its own.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from dataclasses import asdict

from muster._agent.monitor import Ending
from muster._agent.record import Gone, Record
from muster._bridge import Bridge
from muster._errors import ConflictError, PeerFailedError, TimedOutError
from muster._types import Json, Membership, read_membership

# Every worker has this variable, with a value that only its own agent's attempt uses.
MARK_VARIABLE = "MUSTER_AGENT_MARK"
# The agent sets these for its workers. They do not apply to a bridge that it starts afterwards.
_WORKERS_VARIABLES = [MARK_VARIABLE, "MUSTER_RUN_ID", "MUSTER_AGENT_ATTEMPT"]
_RECORD_KEY = "torchrun/record"
_GONE_PREFIX = "torchrun/gone/"
# The timeout of a call that the store answers at once.
_CALL_SECONDS = 3.0


def gone_key(record: Record, node_rank: int, finished: bool = False) -> str:
    """Returns the key by which a node says that its workers of that attempt are gone."""
    return f"{_GONE_PREFIX}{record.attempt_id}/{'finished' if finished else 'stopped'}/{node_rank}"


def _values(reply: Json) -> list[str]:
    return [value.decode(errors="replace") for value in reply["values"]]


def _print_progress(text: str) -> None:
    sys.stderr.write(f"waiting: {text}\n")


def _ignore_progress(_text: str) -> None:
    pass


class StoreLink:
    def __init__(self, address: str, job: str) -> None:
        self.bridge = self._start_bridge(address, job, job_is_unnamed=False)
        # The store's number for the attempt in which this session has a place, if it has one.
        self.place: int | None = None
        # The request that takes back the place that this agent had last.
        self._restore_request: Json | None = None

    @staticmethod
    def _start_bridge(address: str, job: str, job_is_unnamed: bool) -> Bridge:
        settings = {"command": [], "all_attempts": True, "job_is_unnamed": job_is_unnamed}
        return Bridge(address, job, dict.fromkeys(_WORKERS_VARIABLES, ""), settings)

    def reconnect(self) -> None:
        """Starts a new session, after the store has forgotten this one."""
        old, self.place = self.bridge, None
        self.bridge = self._start_bridge(old.address, old.job, not old.job_is_named)
        old.close()

    def close(self) -> None:
        self.bridge.close()

    def _call(
        self,
        operation: str,
        fields: Json,
        timeout: float = _CALL_SECONDS,
        on_progress: Callable[[str], None] = _ignore_progress,
    ) -> Json:
        return self.bridge.call(operation, fields, timeout, on_progress)

    def _wait_for(self, operation: str, fields: Json, timeout: float) -> Json:
        """Makes a call that may wait for long, and prints why it waits."""
        return self._call(operation, fields, timeout, _print_progress)

    # The place in the job

    def await_store(self, timeout: float) -> None:
        self._wait_for("list", {"prefix": _RECORD_KEY.encode()}, timeout)

    def is_running(self, timeout: float) -> bool:
        """Waits for the store, and returns whether it is in contact with a running attempt."""
        jobs = self._wait_for("status", {}, timeout)["status"]["jobs"]
        attempt = jobs[0].get("attempt") if jobs else None
        if not attempt or "ending" in attempt:
            return False
        return any(member["presence"] == "ALIVE" for member in jobs[0]["members"])

    def join(self, request: Json, timeout: float) -> Membership:
        me = read_membership(self._wait_for("join", request, timeout)["membership"])
        self.place = me.attempt
        return me

    def remember_place(self, request: Json, me: Membership, hosts: list[str]) -> None:
        roster = {
            "attempt": me.attempt,
            "run_id": me.run_id,
            "restart_count": me.restart_count,
            "nodes": [{"host": host, "rank_count": 1} for host in hosts],
        }
        self._restore_request = {**request, "position": me.node_rank, "restore": roster}

    def restore_place(self) -> None:
        """Takes back the remembered place, unless another attempt is in the way."""
        if self._restore_request:
            with contextlib.suppress(ConflictError, PeerFailedError):
                self.place = int(self._call("join", self._restore_request)["membership"]["attempt"])

    def leave(self) -> None:
        self._call("leave", {})
        self.place = None

    def watch(self) -> Json:
        """Returns the AttemptState of this session's attempt."""
        state: Json = self._call("watch", {})["attempt"]
        return state

    def end(self, ending: Ending) -> None:
        fields = {**asdict(ending), "outcome": ending.outcome.upper()}
        self._call("end", {"attempt": self.place, "ending": fields})

    def report_exit(self, node_rank: int) -> None:
        self._call("report_exit", {"rank": node_rank})

    def all_gather(self, name: str, value: str, timeout: float) -> list[str]:
        fields = {"name": name, "values": [value.encode()]}
        return _values(self._wait_for("all_gather", fields, timeout))

    def broadcast(self, name: str, value: str, timeout: float) -> str:
        fields = {"name": name, "values": [value.encode()]}
        return _values(self._wait_for("broadcast", fields, timeout))[0]

    def barrier(self, name: str, timeout: float) -> None:
        self._wait_for("barrier", {"name": name}, timeout)

    # Keys

    def _list(self, prefix: str) -> list[str]:
        return _values(self._call("list", {"prefix": prefix.encode()}))

    def read_record(self) -> Record | None:
        # A `get` would wait for a key that does not exist.
        if _RECORD_KEY not in self._list(_RECORD_KEY):
            return None
        try:
            (text,) = _values(self._call("get", {"keys": [_RECORD_KEY.encode()]}))
            return Record.decode(text)
        except TimedOutError:
            return None  # The job was reset between the two calls.
        except (ValueError, TypeError, KeyError):
            raise ConflictError(
                f"key `{_RECORD_KEY}` of job `{self.bridge.job}` was not written by this version "
                "of the torchrun backend\n"
                "  hint: install the same muster on every node, and run `muster reset` on the job"
            ) from None

    def replace_record(self, old: Record | None, new: Record) -> bool:
        """Writes `new` if the store still holds `old`, and returns whether it did."""
        fields = {"key": _RECORD_KEY.encode(), "desired": bytes(new.encode(), "utf-8")}
        if old is not None:
            fields["expected"] = bytes(old.encode(), "utf-8")
        return bool(self._call("compare_set", fields)["written"])

    def say_gone(self, key: str) -> None:
        entries = {"entries": [key.encode(), b""]}
        try:
            self._call("set", entries)
        except PeerFailedError:
            self.leave()  # A member of an attempt that has been replaced may not write.
            self._call("set", entries)

    def read_gone(self, record: Record) -> Gone:
        said = [key.split("/")[-2:] for key in self._list(f"{_GONE_PREFIX}{record.attempt_id}/")]
        return Gone(
            stopped=frozenset(int(rank) for how, rank in said if how == "stopped"),
            finished=frozenset(int(rank) for how, rank in said if how == "finished"),
        )

    def clear_gone(self) -> None:
        if keys := self._list(_GONE_PREFIX):
            self._call("delete", {"keys": [key.encode() for key in keys]})
