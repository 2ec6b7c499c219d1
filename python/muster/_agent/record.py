"""The job's record, and the rules for starting an attempt after the one that it names.

Everything here is pure: the caller reads the store and the clock.
"""

from __future__ import annotations

import enum
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

# The keeper kills the workers this long after the lease ends, if the agent has not done so.
KEEPER_DELAY_SECONDS = 1.0
# Two hosts' clocks are taken to differ in rate by less than this factor.
_CLOCK_DRIFT = 1.05
# A process is taken to have stopped this long after the keeper's deadline.
_KILL_SECONDS = 1.0
# Every agent reads the record twice a second, so its size is limited.
_WORKS_MAX = 256


@dataclass(frozen=True)
class Record:
    """Describes the job's latest attempt that was allowed to start workers."""

    # Random. Unlike `number`, it is never used again, even by a store that was emptied.
    attempt_id: str
    run_id: str
    number: int
    node_count: int
    lease_seconds: float
    # Digests of the commands that the nodes run.
    works: tuple[str, ...] = ()
    # Whether a later attempt is about to start. A closed record renews no lease.
    closed: bool = False
    # "finished" or "failed" once the run is over, and empty until then.
    outcome: str = ""
    cause: str = ""

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def decode(text: str | bytes) -> Record:
        fields = json.loads(text)
        return Record(**{**fields, "works": tuple(fields["works"])})

    def seconds_until_workers_are_gone(self) -> float:
        """Returns how long after the last renewal of a lease its workers are certainly gone.

        No renewal is later than the moment when the record is closed and one node has stopped, so
        the next attempt counts this time from then.
        """
        return (self.lease_seconds + KEEPER_DELAY_SECONDS + _KILL_SECONDS) * _CLOCK_DRIFT


@dataclass(frozen=True)
class Gone:
    """The node ranks of an attempt that have said that their workers are gone."""

    # These stopped their workers early, so that attempt can no longer succeed.
    stopped: frozenset[int] = frozenset()
    # These had workers that succeeded, which does not show that the others have stopped.
    finished: frozenset[int] = frozenset()

    def covers(self, record: Record) -> bool:
        return len(self.stopped | self.finished) >= record.node_count


class Verdict(enum.Enum):
    """What the record means for a node that is waiting to run workers."""

    GO_ON = enum.auto()
    FINISHED = enum.auto()
    FINISHED_OTHER_WORK = enum.auto()
    FAILED = enum.auto()
    OTHER_RUN = enum.auto()


class RunMemory:
    """What one agent knows about its run. It outlasts a store that is emptied."""

    def __init__(self, work: str, record: Record | None, is_running: bool) -> None:
        """`record` is the first that the agent read, and `is_running` is whether the store was then
        in contact with a running attempt. If it was not, the agent is not part of that run."""
        self._work = work
        is_over = record is not None and (bool(record.outcome) or not is_running)
        self._earlier_id = record.attempt_id if record and is_over else None
        # The latest record of this agent's run, or None until it has been a member or a spare.
        self.known: Record | None = None
        self.observe(record)

    def observe(self, record: Record | None) -> Verdict:
        if record is None or record.attempt_id == self._earlier_id:
            return Verdict.GO_ON
        if self.known and self.known.run_id != record.run_id:
            return Verdict.OTHER_RUN
        self.known = record
        if record.outcome == "finished":
            return Verdict.FINISHED if self._work in record.works else Verdict.FINISHED_OTHER_WORK
        return Verdict.FAILED if record.outcome else Verdict.GO_ON


def latest(records: Iterable[Record | None]) -> Record | None:
    return max(filter(None, records), key=lambda record: record.number, default=None)


def may_continue(previous: Record, is_stored: bool, gone: Gone) -> bool:
    """Returns whether nodes that were in the run of `previous` may start its next attempt.

    Nodes that reach each other keep training without the store, so silence proves nothing. If one
    of them has stopped, the others' leases will end. If the store has lost the record, a later
    attempt may have run, and only word from every node makes that unlikely.
    """
    return bool(gone.stopped) and (is_stored or gone.covers(previous))


def next_record(
    continued: Record | None,
    *,
    attempt_id: str,
    store_run_id: str,
    store_number: int,
    lease_seconds: float,
    works: list[str],
) -> Record:
    """Returns the record of a new attempt. `works` has an entry for each node. The store's own run
    id and attempt number start afresh when it is emptied, so those of `continued` come first."""
    return Record(
        attempt_id=attempt_id,
        run_id=continued.run_id if continued else store_run_id,
        number=max(store_number, continued.number + 1 if continued else 0),
        node_count=len(works),
        lease_seconds=lease_seconds,
        works=tuple(sorted(set(works))[:_WORKS_MAX]),
    )
