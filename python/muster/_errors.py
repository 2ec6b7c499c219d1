"""The exceptions that a client raises. The text of each is a full diagnosis, ready to print."""

from __future__ import annotations

import base64

from muster._types import Json, RankReport, read_report


class MusterError(Exception):
    """The base class of muster's exceptions. Its attributes hold the diagnosis as data."""

    expected: int = 0
    """For a join or a collective: how many ranks, or nodes, were needed."""
    arrived: int = 0
    missing: tuple[RankReport, ...] = ()
    missing_keys: tuple[bytes, ...] = ()
    """For a wait on keys: the first 100 that do not exist."""
    queued: bool = False
    """For a join: whether it was only waiting for the job's running attempt to end."""

    @property
    def missing_ranks(self) -> list[int]:
        return sorted(rank for report in self.missing for rank in report.ranks)


class InvalidError(MusterError, ValueError):
    """An argument or a setting is not valid."""


class TimedOutError(MusterError, TimeoutError):
    """The other ranks did not arrive, or the keys were not set, before the timeout."""


class ConflictError(MusterError):
    """The request contradicts another process, or what is stored."""


class LimitError(MusterError):
    """The request would pass a limit, such as that on a value's size or a job's memory."""


class DeniedError(MusterError):
    """The store does not admit this caller."""


class PeerFailedError(MusterError):
    """A rank is gone, or the attempt is over. Join again or give up."""


class NoStoreError(MusterError):
    """No store answered, or it is shutting down."""


class StateLostError(MusterError):
    """The store restarted and lost its state. Make a new client."""


class CancelledError(MusterError):
    """The client was closed."""


class RunOverError(CancelledError):
    """The run that a spare waited on has finished. Only the torchrun backend waits as a spare."""


_BY_CODE: dict[str, type[MusterError]] = {
    "INVALID": InvalidError,
    "TIMED_OUT": TimedOutError,
    "CONFLICT": ConflictError,
    "LIMIT": LimitError,
    "DENIED": DeniedError,
    "PEER_FAILED": PeerFailedError,
    "NO_STORE": NoStoreError,
    "STATE_LOST": StateLostError,
    "CANCELLED": CancelledError,
    "RUN_OVER": RunOverError,
}


def read_error(problem: Json) -> MusterError:
    """Makes the exception for an error that the bridge sent as JSON."""
    lines = [problem["message"], *(f"  note: {note}" for note in problem["notes"])]
    if problem["hint"]:
        lines.append(f"  hint: {problem['hint']}")
    error = _BY_CODE.get(problem["code"], MusterError)("\n".join(lines))
    error.expected = problem["expected"]
    error.arrived = problem["arrived"]
    error.missing = tuple(map(read_report, problem["missing"]))
    error.missing_keys = tuple(map(base64.b64decode, problem["missing_keys"]))
    error.queued = problem["queued"]
    return error
