"""Turns the entries of PyTorch's flight recorder into the Calls of watch/report.proto."""

from __future__ import annotations

import contextlib
import math
import pickle
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Dict

from .frames import choose_site

Entry = Dict[str, Any]  # One of a dump's "entries".

# How many of a group's calls are reported before and from its first unfinished one.
CALLS_BEFORE, CALLS_FROM = 6, 3
# Every rank must pass these the same number of elements. Others may differ by rank.
EVEN_OPERATIONS = (
    "all_reduce",
    "broadcast",
    "reduce",
    "all_gather_base",
    "reduce_scatter_base",
    "all_gather_into_tensor",
    "reduce_scatter_tensor",
)


@contextlib.contextmanager
def without_lazy_imports() -> Iterator[None]:
    """Keeps `torch` from importing its parts for this thread. A dump asks for torch._inductor, and
    importing that here would break the script's own import of it, if that is under way."""
    names = vars(sys.modules["torch"])
    import_part, thread = names["__getattr__"], threading.get_ident()

    def import_part_for_others(name: str) -> Any:
        if threading.get_ident() == thread:
            raise AttributeError(name)
        return import_part(name)

    names["__getattr__"] = import_part_for_others
    try:
        yield
    finally:
        names["__getattr__"] = import_part


class Recording:
    """What one backend has recorded."""

    @without_lazy_imports()
    def __init__(self, native: Any, release: tuple[int, ...], backend: str) -> None:
        self.backend = backend
        dumps = []
        if backend == "gloo":
            dumps.append(native._dump_fr_trace(True, True, False))
        elif hasattr(native, "_dump_nccl_trace"):
            dumps.append(native._dump_nccl_trace(True, True, False))
        # PyTorch's second NCCL backend has a recorder of its own.
        if backend != "gloo" and release >= (2, 14) and "backend:" in native._dump_fr_trace.__doc__:
            dumps.append(native._dump_fr_trace(True, True, False, backend))
        # By group name, oldest first. Where a name was used again, the latest group's are kept.
        self.entries: dict[str, list[Entry]] = {}
        self.status: dict[str, dict[str, int]] = {}
        self.has_lost_entries = False
        # Only this form has the call sites. PyTorch has just made it, in this process.
        for dump in map(pickle.loads, dumps):
            self.status.update(dump["pg_status"])
            entries = dump.get("entries", [])
            self.has_lost_entries |= bool(entries and entries[0]["record_id"] > 0)
            for entry in entries:
                kept = self.entries.setdefault(entry["process_group"][0], [])
                if kept and kept[-1]["pg_id"] != entry["pg_id"]:
                    kept.clear()
                kept.append(entry)

    def unfinished_collectives(self, entries: list[Entry], has_transfers: bool) -> list[Entry]:
        if self.backend == "gloo":
            return [entry for entry in entries if not entry["retired"]]
        # A call that a CUDA graph has captured may be recorded, but is never enqueued. The counts
        # show that, unless send and recv have written theirs there too.
        status = self.status.get(str(entries[-1]["pg_id"]))
        is_counted = status is not None and self.backend == "nccl" and not has_transfers
        if (
            status
            and is_counted
            and status["last_enqueued_collective"] == status["last_completed_collective"]
        ):
            return []
        # The members of a batch are never marked, but a group's collectives finish in order.
        return after_last(entries, is_finished)


def is_finished(entry: Entry) -> bool:
    return bool(entry["retired"] or entry["state"] == "completed")


def closes_batch(entry: Entry) -> bool:
    return bool(entry["profiling_name"].endswith(":coalesced"))


def after_last(entries: list[Entry], matches: Callable[[Entry], bool]) -> list[Entry]:
    last = max((i for i, entry in enumerate(entries) if matches(entry)), default=-1)
    return entries[last + 1 :]


def split(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Returns the entries of collectives, and those of send and recv."""
    collectives: list[Entry] = []
    transfers: list[Entry] = []
    was_transfer = True
    for entry in entries:
        was_transfer = entry["is_p2p"] or (closes_batch(entry) and was_transfer)
        (transfers if was_transfer else collectives).append(entry)
    return collectives, transfers


def unfinished_transfers(transfers: list[Entry]) -> list[Entry]:
    """On NCCL, a single send or recv may overtake another. A batch has its state in the entry that
    closes it, and has no such entry if a CUDA graph has captured it."""
    recent = after_last(transfers, lambda entry: closes_batch(entry) and is_finished(entry))
    sizes = Counter(entry["p2p_seq_id"] for entry in recent)
    judged = (each for each in recent if closes_batch(each) or sizes[each["p2p_seq_id"]] == 1)
    return [entry for entry in judged if not is_finished(entry)]


def site_of_entry(entry: Entry) -> dict[str, Any]:
    frames = entry.get("frames", ())
    return choose_site((each["filename"], each["line"], each["name"]) for each in frames)


def describe_calls(entries: list[Entry], pending: list[Entry]) -> list[dict[str, Any]]:
    """Returns the Calls around the first of `pending`, or else the last few."""
    # The members of a batch share a number, and the last stands for them all.
    numbered = {entry["collective_seq_id"]: entry for entry in entries}
    waits = {entry["collective_seq_id"] for entry in pending}
    numbers = list(numbered)
    first = numbers.index(min(waits)) if waits else len(numbers)
    calls = []
    for number in numbers[max(first - CALLS_BEFORE, 0) : first + CALLS_FROM]:
        entry = numbered[number]
        operation = entry["profiling_name"].partition(":")[2].lstrip("_")[:80]
        call = {"number": number, "operation": operation, "site": site_of_entry(entry)}
        call["pending"] = number in waits
        is_even = operation in EVEN_OPERATIONS or entry["profiling_name"] == "gloo:all_gather"
        if is_even and entry["input_sizes"]:
            call["elements"] = sum(map(math.prod, entry["input_sizes"]))
            call["type"] = entry["input_dtypes"][0]
        calls.append(call)
    return calls
