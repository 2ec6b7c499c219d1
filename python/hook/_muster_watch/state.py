"""Describes in detail what a rank waits for. The launcher asks only on a stall or a failure."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Sequence
from types import FrameType
from typing import Any

from . import recorder
from .counters import ANY_RANK, Counters, Group
from .frames import (
    IMPLICIT,
    blocking_call,
    callers,
    calls_wait,
    choose_site,
    site_of,
    skip_hook,
    thread_frames,
)

GROUPS_MAX = 64
CHANNELS_MAX = 256
MAKERS_OF_GROUPS = ("init_process_group", "new_group", "_new_group_with_tag", "split_group")
TRANSFERS = ("send", "recv", "isend", "irecv", "batch_isend_irecv")
Json = dict  # An object that is to be sent as JSON.


def to_strides(ranks: Sequence[int]) -> list[Json]:
    if isinstance(ranks, range):
        return [{"first": 0, "count": len(ranks), "step": 1}]
    strides: list[Json] = []
    for rank in sorted(ranks):
        last = strides[-1] if strides else None
        if last and last["count"] == 1:
            last.update(count=2, step=rank - last["first"])
        elif last and rank == last["first"] + last["count"] * last["step"]:
            last["count"] += 1
        else:
            strides.append({"first": rank, "count": 1, "step": 1})
    return strides


def current_exception(exiting: bool) -> BaseException | None:
    """Returns the exception that the main thread is handling, or that has ended it."""
    ended: BaseException | None = getattr(sys, "last_value", None)
    if ended is not None or exiting or not hasattr(sys, "_current_exceptions"):
        return ended
    handled: Any = sys._current_exceptions().get(threading.main_thread().ident)
    error = handled[1] if isinstance(handled, tuple) else handled
    return error if isinstance(error, (Exception, SystemExit)) else None


def raising_frame(error: BaseException) -> FrameType | None:
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return trace.tb_frame if trace else None


def describe_exceptions(error: BaseException | None) -> list[Json]:
    """Returns the chain that led to `error`, oldest first."""
    chain: list[Json] = []
    while error is not None and len(chain) < 4:
        # str() would run the script's own code on this thread.
        words = [each[:400] for each in error.args if type(each) is str]
        frames = []
        trace = error.__traceback__
        while trace is not None:
            code = trace.tb_frame.f_code
            frames.append((code.co_filename, trace.tb_lineno or 0, code.co_name))
            trace = trace.tb_next
        text = ": ".join([type(error).__name__, *words[:1]])
        chain.insert(0, {"text": text, "site": choose_site(reversed(frames))})
        error = error.__cause__ or error.__context__
    return chain


class Reader:
    """Builds one HookState."""

    def __init__(self, counters: Counters, frames: list[FrameType]) -> None:
        self.counters = counters
        self.c10d = counters.c10d
        self.frames = frames
        # The threads that are inside PyTorch, with the name of the function.
        found = ((blocking_call(self.c10d, frame), skip_hook(frame)) for frame in frames)
        self.inside = [(name, frame) for name, frame in found if name]
        backends = {name for group in counters.groups.values() for name in group.sequence}
        # A script may end before its first poll.
        backends = backends or {"gloo"}
        self.recorded = {
            name: recorder.by_group(recorder.read_entries(counters.native, counters.release, name))
            for name in backends
            if counters.has_recorder(name)
        }
        self.pending_transfer: recorder.Entry | None = None

    def groups(self) -> list[Json]:
        """Returns a GroupState for each backend of each group, the last used first."""
        states = []
        for name, group in list(self.counters.groups.items()):
            identity = {"name": name[:80], "members": to_strides(group.members)}
            # A group that is still being made has no backend yet.
            for backend in list(group.sequence) or ["gloo"]:
                describe = self.from_recorder if backend in self.recorded else self.from_frames
                states.append({**identity, "backend": backend, **describe(name, group, backend)})
            if group.monitored_barriers:
                calls = self.calls_in_frames(name, group.monitored_barriers, monitored=True)
                entered = {"entered": group.monitored_barriers, "calls": calls}
                states.append({**identity, "backend": "monitored_barrier", **entered})
        # A GPU starts a rank's calls in order, so those behind an unfinished one have not begun.
        on_gpu = [each for each in states if "pending_since" in each and each["backend"] != "gloo"]
        for state in sorted(on_gpu, key=lambda each: each["pending_since"])[1:]:
            state["queued"] = True
        states.sort(key=lambda each: ("pending_since" in each, each.get("used", 0)), reverse=True)
        for state in states:
            state.pop("used", None)
            state.pop("pending_since", None)
        return states[:GROUPS_MAX]

    def from_recorder(self, name: str, group: Group, backend: str) -> Json:
        # With no call yet, any entries are those of an earlier group of this name.
        entries = self.recorded[backend].get(name, []) if group.sequence.get(backend, 1) else []
        if self.counters.generation > 1 and not group.sequence:
            entries = []
        if backend != "gloo":
            for entry in recorder.unfinished(recorder.transfers(entries), backend)[:1]:
                self.pending_transfer = entry
        entries = recorder.collectives(entries)
        if not entries:
            # NCCL makes a communicator in a group's first call, before it records that call.
            is_first_call = backend != "gloo" and group.sequence.get(backend) == 1
            calls = self.calls_in_frames(name, 1) if is_first_call else []
            for call in calls:
                call.update(pending=True, implicit=False, makes_communicator=True)
            return {"recorded": True, "entered": len(calls), "calls": calls}
        pending = recorder.unfinished(entries, backend)
        state = {
            "recorded": True,
            "entered": entries[-1]["collective_seq_id"],
            "calls": recorder.describe_calls(entries, pending),
            "used": entries[-1]["time_created_ns"],
        }
        if pending:
            state["pending_since"] = pending[0]["time_created_ns"]
        return state

    def from_frames(self, name: str, group: Group, backend: str) -> Json:
        entered = max(group.sequence.get(backend, 0) - group.uncounted[backend], 0)
        if backend != "gloo" and (group.sent or group.received):
            # Whether send and recv count here differs from release to release.
            return {"count_is_unknown": True}
        calls = self.calls_in_frames(name, entered) if entered else []
        state: Json = {"entered": entered, "calls": calls}
        if any(call["pending"] for call in calls):
            state["used"] = time.time_ns()
        return state

    def calls_in_frames(self, name: str, number: int, monitored: bool = False) -> list[Json]:
        """Returns the Call in this group that some thread is inside, if one is."""
        for function, frame in self.inside:
            call = {"number": number, "operation": function, "site": site_of(frame)}
            if function == IMPLICIT and not monitored:
                return [{**call, "pending": False, "implicit": True}]
            if function in (*TRANSFERS, *MAKERS_OF_GROUPS, "destroy_process_group", IMPLICIT):
                continue
            variables = frame.f_locals
            group = variables.get("group") or self.c10d._world.default_pg
            # A script that has failed may have destroyed its groups since.
            own = group.group_name if group is not None else next(iter(self.counters.groups))
            if own != name or monitored != (function == "monitored_barrier"):
                continue
            tensor = variables.get("tensor")
            if function in recorder.EVEN_OPERATIONS and type(tensor) is sys.modules["torch"].Tensor:
                call.update(elements=tensor.numel(), type=str(tensor.dtype).partition(".")[2])
            return [{**call, "pending": True}]
        return []

    def making(self) -> Json | None:
        for frame in self.frames:
            for each in callers(frame):
                name = each.f_code.co_name
                if each.f_globals is vars(self.c10d) and name in MAKERS_OF_GROUPS:
                    call = {"operation": name.replace("_new_group_with_tag", "new_group")}
                    group = self.counters.newest_group or ""
                    return {"group": group[:80], "call": {**call, "site": site_of(frame)}}
        return None

    def transfer(self) -> Json | None:
        if self.counters.last_transfer is None:
            return None
        name, operation, peer = self.counters.last_transfer
        sites = [site_of(frame) for function, frame in self.inside if function in TRANSFERS]
        if self.pending_transfer is not None:
            sites.append(recorder.site_of_entry(self.pending_transfer))
        is_certain = bool(sites)
        sites += [site_of(frame) for frame in self.frames if calls_wait(frame)]
        if not sites or name not in self.counters.groups:
            return None
        return {
            "call": {"operation": operation, "site": sites[0], "pending": is_certain},
            "group": name[:80],
            "peer": self.global_rank(self.counters.groups[name], peer),
        }

    def channels(self) -> list[Json]:
        channels = [
            {
                "group": name[:80],
                "peer": self.global_rank(group, peer),
                "sent": group.sent[peer],
                "received": group.received[peer],
            }
            for name, group in list(self.counters.groups.items())
            for peer in {*group.sent.copy(), *group.received.copy()}
        ]
        return channels if len(channels) <= CHANNELS_MAX else []

    @staticmethod
    def global_rank(group: Group, peer: int) -> int:
        return group.members[peer] if 0 <= peer < len(group.members) else ANY_RANK


def describe_state(counters: Counters, exiting: bool = False) -> Json:
    """Returns a HookState."""
    # Reaching its end is progress too.
    progress = counters.sample()["progress"] ^ exiting
    error = current_exception(exiting)
    frames = [] if exiting else thread_frames()
    # If a call to PyTorch has raised an error, the rank is described as it was then.
    if isinstance(error, RuntimeError) and (raised := raising_frame(error)):
        frames.append(raised)
    reader = Reader(counters, frames)
    groups = reader.groups()
    making = reader.making()
    return {
        "progress": progress,
        "generation": counters.generation,
        "groups": groups,
        "making": making,
        "transfer": reader.transfer(),
        "channels": reader.channels(),
        "exceptions": describe_exceptions(error),
        "has_left": making is None and counters.c10d._world.default_pg is None,
        "exiting": exiting,
    }
