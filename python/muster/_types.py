"""The values that a client takes and returns, and how they are read from the store's JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Membership:
    """What join() returns. The process holds `rank_count` consecutive ranks, from `rank` on."""

    rank: int
    rank_count: int
    world_size: int
    local_rank: int
    local_world_size: int
    node_rank: int
    node_count: int
    attempt: int
    run_id: str
    """Names the run. It stays the same through restarts, and is safe as a folder name."""
    restart_count: int
    leader_host: str
    leader_addresses: tuple[str, ...]
    """The addresses of rank 0's host, with the one most likely to be reachable first."""


@dataclass(frozen=True)
class Guest:
    """Lets a process take part in a collective without joining. Guests meet only other guests."""

    rank: int
    world_size: int = 0
    """Zero means the store's default."""


@dataclass(frozen=True)
class RankReport:
    """What the store knows about a group of ranks that are all in the same state."""

    ranks: tuple[int, ...]
    """This is empty if the store knows which host is missing, but not its ranks."""
    presence: str
    """One of "alive", "exited", "lost", "not_seen" and "withdrawn". When very many collectives
    are open at once, "not_seen" may mean only that the ranks have not come to this one."""
    hosts: tuple[str, ...]
    pid: int | None
    waiting: str
    """What a live process waits for, such as "at barrier `load`"."""


@dataclass(frozen=True)
class AttemptState:
    number: int
    version: int
    """Rises whenever one of the fields below changes."""
    outcome: str | None
    """None while the attempt runs; then "finished", "failed" or "resized"."""
    cause: str | None
    last: bool
    """Whether the run ends with this attempt."""
    lost: tuple[RankReport, ...]
    queued: int
    """How many processes are waiting to join the next attempt."""


def read_membership(data: Json) -> Membership:
    numbers = {
        name: int(data[name])
        for name, kind in Membership.__annotations__.items()
        if kind == "int"  # `from __future__ import annotations` makes annotations strings.
    }
    return Membership(
        **numbers,
        run_id=data["run_id"],
        leader_host=data["leader"]["host"],
        leader_addresses=tuple(data["leader"]["addresses"]),
    )


def read_report(data: Json) -> RankReport:
    ranges = [part.split("-") for part in data["ranks"].split(",") if part]
    return RankReport(
        ranks=tuple(rank for ends in ranges for rank in range(int(ends[0]), int(ends[-1]) + 1)),
        presence=data["presence"].lower(),
        hosts=tuple(data["hosts"]),
        pid=data["pid"] or None,
        waiting=data["waiting"],
    )


def read_attempt(data: Json) -> AttemptState:
    ending = data.get("ending", {})
    return AttemptState(
        number=int(data["number"]),
        version=int(data["version"]),
        outcome=ending["outcome"].lower() if ending else None,
        cause=ending.get("cause"),
        last=ending.get("last", False),
        lost=tuple(map(read_report, data["lost"])),
        queued=data["queued"],
    )
