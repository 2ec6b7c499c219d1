"""Turns the entries of PyTorch's flight recorder into the Calls of watch/report.proto."""

from __future__ import annotations

import contextlib
import math
import pickle
import sys
import threading
from collections.abc import Iterator
from typing import Any

from .frames import choose_site

Entry = dict  # One of a dump's "entries".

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


@without_lazy_imports()
def read_entries(native: Any, release: tuple[int, ...], backend: str) -> list[Entry]:
    """Returns what one backend has recorded, oldest first."""
    dumps = []
    if backend == "gloo":
        dumps.append(native._dump_fr_trace(True, True, False))
    elif hasattr(native, "_dump_nccl_trace"):
        dumps.append(native._dump_nccl_trace(True, True, False))
    # PyTorch's second NCCL backend has a recorder of its own.
    if backend != "gloo" and release >= (2, 14) and "backend:" in native._dump_fr_trace.__doc__:
        dumps.append(native._dump_fr_trace(True, True, False, backend))
    # Only this form has the call sites. PyTorch has just made it, in this process.
    return [entry for dump in dumps for entry in pickle.loads(dump).get("entries", ())]


def by_group(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Sorts entries by group name. Where a name was used again, the latest group's are kept."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        kept = groups.setdefault(entry["process_group"][0], [])
        if kept and kept[-1]["pg_id"] != entry["pg_id"]:
            kept.clear()
        kept.append(entry)
    return groups


def is_transfer(entry: Entry) -> bool:
    return bool(entry["is_p2p"])


def unfinished(entries: list[Entry], backend: str) -> list[Entry]:
    if backend == "gloo":
        return [entry for entry in entries if not entry["retired"]]
    # The members of a coalesced batch are never marked, but NCCL finishes its calls in order.
    done = [i for i, each in enumerate(entries) if each["retired"] or each["state"] == "completed"]
    return entries[done[-1] + 1 :] if done else entries


def collectives(entries: list[Entry]) -> list[Entry]:
    """Leaves out send and recv, and the entries with which NCCL closes a batch of those."""
    kept: list[Entry] = []
    for before, entry in zip([None, *entries], entries, strict=False):
        closes_batch = entry["profiling_name"].endswith(":coalesced")
        if not is_transfer(entry) and not (closes_batch and before and is_transfer(before)):
            kept.append(entry)
    return kept


def transfers(entries: list[Entry]) -> list[Entry]:
    others = {id(entry) for entry in collectives(entries)}
    return [entry for entry in entries if id(entry) not in others]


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
