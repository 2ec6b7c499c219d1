"""Counts what a rank has asked of its process groups, cheaply enough to be polled all the time.

It keeps no reference to a group, a tensor or a frame, so everything is freed when it would be.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections import Counter
from typing import Any

from .frames import blocking_call, maker_of_group, thread_frames

ANY_RANK = -1
# Polls of the flight recorder take at most this share of the time.
RECORDER_SHARE_MAX = 0.002
# A rank that has destroyed its groups is still described by them, up to this many.
DESTROYED_GROUPS_MAX = 64


class Group:
    def __init__(self, members: list[int] | range) -> None:
        self.members = members
        # The sequence number of each of its backends, by name, as last seen.
        self.sequence: dict[str, int] = {}
        # How much of those came from send, recv and monitored_barrier, which ranks call unequally.
        self.uncounted: Counter[str] = Counter()
        # By the other side's rank within the group.
        self.sent: Counter[int] = Counter()
        self.received: Counter[int] = Counter()
        self.monitored_barriers = 0


class Counters:
    def __init__(
        self, c10d: Any, release: tuple[int, ...], rank: int, world_size: int, recorder_is_on: bool
    ) -> None:
        self.c10d = c10d
        self.native = sys.modules["torch"]._C._distributed_c10d
        self.release = release
        self.rank = rank
        self.world_size = world_size
        self.recorder_is_on = recorder_is_on
        # How often init_process_group has been called. Names of groups start again each time.
        self.generation = 0
        # The groups that this rank belongs to, or did, by name.
        self.groups: dict[str, Group] = {}
        self.newest_group: str | None = None
        self.groups_named = 0
        # The group, operation and other side of the latest send or recv.
        self.last_transfer: tuple[str, str, int] | None = None
        self.transfers = 0
        self.next_recorder_poll = 0.0
        # How many backends had been used, and how many groups named, at the last poll.
        self.settled = (0, 0)
        for operation in ("send", "recv", "recv_anysource", "monitored_barrier"):
            self._count_calls(operation)

    def note_group(self, name: str, ranks: list[int], caller: str) -> None:
        self.groups_named += 1
        self.newest_group = name
        if caller == "init_process_group":
            self.generation += 1
            self.groups = {name: Group(range(self.world_size))}
        elif caller == "_new_group_with_tag" and self.rank in ranks:
            self.groups[name] = Group(list(ranks))

    def _count_calls(self, operation: str) -> None:
        """Wraps a method whose calls gloo's flight recorder does not show."""
        method = getattr(self.native.ProcessGroup, operation)

        def counted(process_group: Any, *arguments: Any, **options: Any) -> Any:
            peer = arguments[1] if len(arguments) > 1 else ANY_RANK
            self._note_call(process_group, operation, peer)
            return method(process_group, *arguments, **options)

        # pybind11 goes by the caller's name to tell that a subclass is calling its base.
        counted.__code__ = counted.__code__.replace(co_name=operation)
        _hide_from_compiler(counted)
        _hide_from_compiler(Counters._note_call)
        setattr(self.native.ProcessGroup, operation, counted)

    def _note_call(self, process_group: Any, operation: str, peer: Any) -> None:
        name = self.c10d._world.pg_names.get(process_group)
        group = self.groups.get(name)
        if group is None or not isinstance(peer, int):
            return
        self.transfers += 1
        if operation == "monitored_barrier":
            group.monitored_barriers += 1
            # The first rank exchanges two messages with each of the others.
            is_first = group.members[0] == self.rank
            group.uncounted["gloo"] += 2 * (len(group.members) - 1 if is_first else 1)
            return
        peer = ANY_RANK if operation == "recv_anysource" else peer
        (group.sent if operation == "send" else group.received)[peer] += 1
        group.uncounted["gloo"] += 1
        self.last_transfer = (name, "send" if operation == "send" else "recv", peer)

    def has_recorder(self, backend: str) -> bool:
        if not self.recorder_is_on:
            return False
        if backend == "gloo":
            return self.release >= (2, 8)
        # With a blocking wait, PyTorch never marks an entry as finished. Its calls then block, so
        # the stack shows them.
        waits = {
            os.environ.get(name, "0") for name in ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")
        }
        return backend.startswith("nccl") and self.release >= (2, 6) and waits == {"0"}

    def refresh(self) -> None:
        """Reads the sequence numbers of the groups that exist."""
        world = self.c10d._world
        default = world.default_pg
        if default is not None and (default.rank(), default.size()) != (self.rank, self.world_size):
            raise ValueError(
                f"the script made itself rank {default.rank()} of {default.size()}, but was "
                f"started as rank {self.rank} of {self.world_size}"
            )
        names, groups = world.pg_names.copy(), self.groups
        if len(groups) > len(names) + DESTROYED_GROUPS_MAX:
            for name in set(list(groups)[1:-1]) - set(names.values()):
                del groups[name]
        for process_group, name in names.items():
            if name not in groups:
                if not (members := world.pg_group_ranks.get(process_group)):
                    continue
                groups[name] = Group(list(members))
            group = groups[name]
            for device in process_group._device_types:
                try:
                    backend = process_group._get_backend(device)
                    group.sequence[backend.name()] = backend._get_sequence_number_for_group()
                except RuntimeError:
                    # Backends such as MPI keep no count. The group may also be half destroyed.
                    continue

    def sample(self) -> dict[str, Any]:
        """Returns a HookSample."""
        self.refresh()
        groups = list(self.groups.values())
        calls = sum(sum(group.sequence.values()) for group in groups)
        has_group = self.c10d._world.default_pg is not None
        progress = hash((calls, self.transfers, self.groups_named, has_group)) & 0xFFFFFFFF
        sample: dict[str, Any] = {"progress": progress}
        used = [backend for group in groups for backend, count in group.sequence.items() if count]
        # The recorder is read without a lock, and a new group or a group's first call adds to it.
        settled = self.settled == (len(used), self.groups_named)
        self.settled = (len(used), self.groups_named)
        # NCCL's calls return before they finish, and its recorder is not read while a job moves.
        is_due = settled and time.monotonic() >= self.next_recorder_poll
        if has_group and set(used) == {"gloo"} and is_due:
            sample["waiting"] = self._waits_on_gloo()
        return sample

    def _waits_on_gloo(self) -> bool:
        if not self.has_recorder("gloo"):
            return any(blocking_call(self.c10d, frame) for frame in thread_frames())
        if any(maker_of_group(self.c10d, frame) for frame in thread_frames()):
            return True
        began = time.thread_time()
        status = json.loads(self.native._dump_fr_trace_json(False, False))["pg_status"]
        cost = time.thread_time() - began
        self.next_recorder_poll = time.monotonic() + cost / RECORDER_SHARE_MAX
        return any(
            each["last_enqueued_collective"] != each["last_completed_collective"]
            for each in status.values()
        )


def _hide_from_compiler(function: Any) -> None:
    """Keeps torch.compile from compiling `function`, and what it calls, after a graph break."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    else:
        frames.skip_code(function.__code__)
