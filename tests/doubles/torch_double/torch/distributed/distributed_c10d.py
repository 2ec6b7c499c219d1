"""The Python half of the test double for PyTorch. The script says which of its calls finish."""

import os
import time
import types

import torch.version  # noqa: F401
from torch._C import ProcessGroup, status

_world = types.SimpleNamespace(default_pg=None, pg_names={}, pg_group_ranks={}, group_count=0)


def _process_group_name(ranks, use_hashed_name):
    _world.group_count += 1
    return str(_world.group_count - 1)


def _register(name, ranks):
    rank = int(os.environ["RANK"])
    if rank not in ranks:
        return None
    group = ProcessGroup(name, ranks.index(rank), len(ranks))
    _world.pg_names[group] = name
    _world.pg_group_ranks[group] = {each: i for i, each in enumerate(ranks)}
    return group


def init_process_group(device_id=None):
    name = _process_group_name([], use_hashed_name=False)
    _world.default_pg = _register(name, list(range(int(os.environ["WORLD_SIZE"]))))
    _world.default_pg.bound_device_id = device_id


def _new_group_with_tag(ranks):
    name = _process_group_name(ranks, use_hashed_name=False)
    if _world.default_pg.bound_device_id:
        time.sleep(86400)  # Members and others alike split the communicator, which never finishes.
    return _register(name, ranks)


def split_group(ranks):
    _process_group_name(ranks, use_hashed_name=True)
    time.sleep(86400)


def new_group(ranks):
    return _new_group_with_tag(ranks)


def finish(entry):
    entry.update(state="completed", retired=True)


def all_reduce(elements, group=None, dtype="Float", finishes=True, title="all_reduce"):
    group = group or _world.default_pg
    entry = captured_collective(elements, group, dtype, title)
    counts = status.setdefault(str(group.id), {"last_completed_collective": -1})
    counts["last_enqueued_collective"] = group.collectives
    if finishes:
        finish(entry)
        counts["last_completed_collective"] = group.collectives


def captured_collective(elements, group=None, dtype="Float", title="all_gather_coalesced"):
    """Is a call that a CUDA graph captures, which is recorded but never enqueued."""
    group = group or _world.default_pg
    group.collectives += 1
    return group.record(title, [elements], dtype)


def isend(peer):
    return _world.default_pg.send([], peer, 0)


def irecv(peer):
    return _world.default_pg.recv([], peer, 0)


def broadcast(elements, group=None):
    """Is a group's first call, whose communicator is never made, so that it leaves no record."""
    (group or _world.default_pg).collectives += 1
    time.sleep(86400)


def batch_isend_irecv(sends, receives, finishes=True):
    """The members of a batch have no events and are never retired. One more entry closes it."""
    group = _world.default_pg
    group.transfers += 1
    group.is_batching = True
    for peer in sends:
        group.send([], peer, 0)
    for peer in receives:
        group.recv([], peer, 0)
    group.is_batching = False
    entry = group.record("coalesced", is_p2p=True)
    if finishes:
        finish(entry)
