"""Describes in detail what a rank waits for. The launcher asks only on a stall or a failure."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from types import FrameType
from typing import Any, Dict

from . import recorder
from .counters import ANY_RANK, Counters, Group
from .exceptions import current_exception, describe_exceptions, raising_frame
from .frames import (
    IMPLICIT,
    MAKERS_OF_GROUPS,
    blocking_call,
    callback_frame,
    calls_wait,
    maker_of_group,
    may_be_blocked,
    site_of,
    skip_hook,
    thread_frames,
)

GROUPS_MAX = 64
CALLS_OF_OTHER_GROUPS = 2
CHANNELS_MAX = 4096
TRANSFERS = ("send", "recv", "isend", "irecv", "batch_isend_irecv")
Json = Dict[str, Any]  # An object that is to be sent as JSON.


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


class Reader:
    """Builds one HookState."""

    def __init__(self, counters: Counters, frames: list[FrameType], reads_nccl: bool) -> None:
        self.counters = counters
        self.c10d = counters.c10d
        self.frames = frames
        # The threads that are inside PyTorch, with the name of the function.
        found = ((blocking_call(self.c10d, frame), skip_hook(frame)) for frame in frames)
        self.inside = [(name, frame) for name, frame in found if name]
        backends = {name for group in counters.groups.values() for name in group.sequence}
        # A script may end before its first poll.
        backends = backends or {"gloo"}
        self.recordings = {
            name: recorder.Recording(counters.native, counters.release, name)
            for name in backends
            if counters.has_recorder(name) and (reads_nccl or name == "gloo")
        }
        # A send or recv that the recorder shows, and whether it is certain that it is unfinished.
        self.recorded_transfer: tuple[recorder.Entry, bool] | None = None

    def groups(self) -> list[Json]:
        """Returns a GroupState for each backend of each group, the last used first."""
        states: list[Json] = []
        for name, group in list(self.counters.groups.items()):
            identity = {"name": name[:80], "members": to_strides(group.members)}
            # A group that is still being made has no backend yet.
            for backend in list(group.sequence) or ["gloo"]:
                describe = (
                    self.from_recorder if self.counters.has_recorder(backend) else self.from_frames
                )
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
            # Node 0 gets every rank's report, so groups that are not in use are kept short.
            if state is not states[0] and "pending_since" not in state:
                del state.get("calls", [])[:-CALLS_OF_OTHER_GROUPS]
            state.pop("used", None)
            state.pop("pending_since", None)
        newest = [
            each for each in states[GROUPS_MAX:] if each["name"] == self.counters.newest_group
        ]
        return states[:GROUPS_MAX] + newest

    def from_recorder(self, name: str, group: Group, backend: str) -> Json:
        recording = self.recordings.get(backend)
        if recording is None:
            return {"recorded": True}
        # With no call yet, any entries are those of an earlier group of this name.
        is_stale = self.counters.generation > 1 and not group.sequence.get(backend)
        entries, transfers = recorder.split([] if is_stale else recording.entries.get(name, []))
        if backend != "gloo" and (unfinished := recorder.unfinished_transfers(transfers)):
            self.recorded_transfer = (unfinished[0], True)
        elif backend not in ("gloo", "nccl") and transfers:
            # The second NCCL backend may mark the members of a batch as soon as they are issued.
            self.recorded_transfer = self.recorded_transfer or (transfers[-1], False)
        if not entries:
            # NCCL makes a communicator in a group's first call, before it records that call.
            is_first_call = backend != "gloo" and group.sequence.get(backend) == 1
            calls = (
                self.calls_in_frames(name, 1)
                if is_first_call and not recording.has_lost_entries
                else []
            )
            for call in calls:
                call.update(pending=True, implicit=False, makes_communicator=True)
            return {"recorded": True, "entered": len(calls), "calls": calls}
        pending = recording.unfinished_collectives(entries, bool(group.sent or group.received))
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
            if not (maker := maker_of_group(self.c10d, frame)):
                continue
            operation = maker.f_code.co_name.replace("_new_group_with_tag", "new_group")
            # A communicator that is split from another needs all the ranks of that one.
            parent = self.c10d._world.default_pg
            if operation == "split_group":
                parent = maker.f_locals.get("parent_pg") or parent
            elif operation != "new_group" or not getattr(parent, "bound_device_id", None):
                parent = None
            return {
                "group": (self.counters.newest_group or "")[:80],
                "parent": parent.group_name[:80] if parent is not None else "",
                "call": {"operation": operation, "site": site_of(frame)},
            }
        return None

    def transfer(self) -> Json | None:
        if self.counters.last_transfer is None:
            return None
        name, operation, peer = self.counters.last_transfer
        sites = [site_of(frame) for function, frame in self.inside if function in TRANSFERS]
        is_certain = bool(sites)
        if self.recorded_transfer is not None:
            sites.append(recorder.site_of_entry(self.recorded_transfer[0]))
            is_certain |= self.recorded_transfer[1]
        sites += [site_of(frame) for frame in self.frames if calls_wait(frame)]
        if not sites or name not in self.counters.groups:
            return None
        return {
            "call": {"operation": operation, "site": sites[0], "pending": is_certain},
            "group": name[:80],
            "peer": self.global_rank(self.counters.groups[name], peer),
        }

    def channels(self) -> list[Json]:
        groups = self.counters.groups.copy()
        keys = [
            (name, peer)
            for name, each in groups.items()
            for peer in {*each.sent.copy(), *each.received.copy()}
        ]
        latest = self.counters.last_transfer or ("", "", ANY_RANK)
        keys.sort(key=lambda key: key != (latest[0], latest[2]))
        return [
            {
                "group": name[:80],
                "peer": self.global_rank(groups[name], peer),
                "sent": groups[name].sent[peer],
                "received": groups[name].received[peer],
            }
            for name, peer in keys[:CHANNELS_MAX]
        ]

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
    raised = raising_frame(error) if isinstance(error, RuntimeError) else None
    if raised is not None:
        frames.append(raised)
    # A healthy job never has NCCL's recorder read, not even as it exits.
    reader = Reader(counters, frames, reads_nccl=not exiting or error is not None)
    groups = reader.groups()
    making = reader.making()
    # NCCL's calls hold up a rank's GPU whatever its threads do.
    is_on_gloo = (
        not exiting
        and all(
            each["backend"] in ("gloo", "monitored_barrier") or not each.get("entered")
            for each in groups
        )
        and reader.recorded_transfer is None
    )
    is_pending = any(call["pending"] for each in groups for call in each.get("calls", ()))
    works_meanwhile = is_on_gloo and raised is None and not may_be_blocked(frames[0])
    callback = callback_frame() if is_on_gloo and is_pending and not works_meanwhile else None
    return {
        "works_meanwhile": works_meanwhile,
        "callback": site_of(callback) if callback else None,
        "progress": progress,
        "generation": counters.generation,
        "groups_named": counters.groups_named,
        "groups": groups,
        "making": making,
        "transfer": reader.transfer(),
        "channels": reader.channels(),
        "exceptions": describe_exceptions(error),
        "has_left": making is None and counters.c10d._world.default_pg is None,
        "exiting": exiting,
    }
