"""Decides, for one node of a running attempt, how long its lease lasts and when the attempt ends.

Everything here is pure: the caller passes in what it has heard, and the time. A Monitor is not
thread-safe.

Nodes hear of each other in numbered rounds. Each node publishes a Word that answers the latest
round, and node 0 publishes a Summary, which opens the next round once every unfinished node has
answered. A node that answered round R at time T and then sees round R + 2 therefore knows that all
unfinished nodes were still running after T, without comparing clocks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from muster._agent.record import Gone, Record
from muster._types import AttemptState

# A round takes well under a second. If one takes this long, some node is out of reach.
_STALL_SECONDS = 3.0


@dataclass(frozen=True)
class Ending:
    # "finished", "failed" or "resized".
    outcome: str
    cause: str
    # Whether the run ends with this attempt.
    last: bool = False


SUCCESS = Ending("finished", "every node's workers succeeded", last=True)


@dataclass(frozen=True)
class Word:
    round: int = 0
    finished: bool = False
    ending: Ending | None = None


@dataclass(frozen=True)
class Summary:
    round: int = 1
    any_finished: bool = False
    ending: Ending | None = None
    # Whether every node knows of the ending, so that node 0 may go.
    all_told: bool = False


def summarize(previous: Summary, words: Sequence[Word]) -> Summary:
    """Returns node 0's next summary of all nodes' words."""
    ending = previous.ending or next((word.ending for word in words if word.ending), None)
    if ending is None and all(word.finished for word in words):
        ending = SUCCESS
    answered = all(word.finished or word.round == previous.round for word in words)
    return Summary(
        round=previous.round + (1 if answered and ending is None else 0),
        any_finished=any(word.finished for word in words),
        ending=ending,
        all_told=all(word.ending for word in words),
    )


class Monitor:
    def __init__(self, record: Record, host: str, nodes_max: int, started: float) -> None:
        """`started` is a time at which the record was still open."""
        self._record = record
        self._host = host
        self._nodes_max = nodes_max
        self._round = 0
        self._round_seen_at = started
        # When this node first answered each of the latest rounds.
        self._answered_at: dict[int, float] = {}
        self._any_finished = False
        self._restored = False
        self.lease_end = started + record.lease_seconds
        # Whether the workers must be killed without grace. It never turns false again.
        self.revoked = False
        self.finished = False
        self.ending: Ending | None = None

    def end(self, ending: Ending, now: float) -> None:
        """Ends the attempt. The first cause is kept."""
        self.on_time(now)
        self.ending = self.ending or ending

    def on_time(self, now: float) -> None:
        if now >= self.lease_end and not self.finished:
            self._revoke(
                f"torchrun on {self._host} heard from neither the store nor all other nodes for "
                f"{self._record.lease_seconds:g}s"
            )

    def on_workers_succeeded(self, now: float) -> None:
        self.on_time(now)
        self.finished = self._any_finished = True

    def word(self, now: float) -> Word:
        self.on_time(now)
        self._answered_at.setdefault(self._round, now)
        return Word(self._round, self.finished, self.ending)

    def on_summary(self, summary: Summary, now: float) -> None:
        self.on_time(now)
        self._any_finished |= summary.any_finished
        if summary.ending:
            self.end(summary.ending, now)
        # A node that is stopping answers no more rounds, so that the others' leases end.
        if self.ending or summary.round <= self._round:
            return
        self._round, self._round_seen_at = summary.round, now
        for number in [each for each in self._answered_at if each <= summary.round - 2]:
            self._renew(self._answered_at.pop(number))

    def on_record(self, record: Record, asked_at: float, now: float) -> None:
        """Takes the record that the store held at some time after `asked_at`."""
        self.on_time(now)
        if record.attempt_id != self._record.attempt_id or record.closed:
            self._revoke(f"the job has moved on without torchrun on {self._host}")
            return
        self._renew(asked_at)
        if record.outcome:
            self.end(Ending(record.outcome, record.cause, last=True), now)

    def may_restore_record(self, now: float) -> bool:
        """Returns whether this node can be sure that its attempt is still the latest."""
        return now < self.lease_end and not self.revoked and (not self.ending or self.ending.last)

    def on_restored(self) -> None:
        self._restored = True

    def on_attempt(self, state: AttemptState, now: float) -> None:
        """Takes the store's view of an attempt that it has not abandoned."""
        if state.outcome:
            self.end(Ending(state.outcome, state.cause or "", state.last), now)
        elif state.lost and self.is_stalled(now):
            hosts = ", ".join(host for report in state.lost for host in report.hosts)
            self.end(Ending("failed", f"lost contact with {hosts}"), now)
        elif self._restored and now - self._round_seen_at >= self._record.lease_seconds:
            # The store does not list a node as lost if it has not seen it since the restore.
            self.end(Ending("failed", f"torchrun on {self._host} lost contact with a node"), now)
        elif state.queued and self._record.node_count < self._nodes_max and not self._any_finished:
            # torchrun cannot start a finished node's workers again, so such a job does not grow.
            self.end(Ending("resized", "more nodes have arrived"), now)

    def on_gone(self, gone: Gone, now: float) -> None:
        if gone.stopped:
            self.end(Ending("failed", f"the workers of node {min(gone.stopped)} were stopped"), now)

    def is_stalled(self, now: float) -> bool:
        """Returns whether word from the other nodes has stopped coming."""
        return now - self._round_seen_at >= _STALL_SECONDS

    def _renew(self, since: float) -> None:
        if not self.revoked:
            self.lease_end = max(self.lease_end, since + self._record.lease_seconds)

    def _revoke(self, cause: str) -> None:
        self.revoked = True
        self.ending = self.ending or Ending("failed", cause)
