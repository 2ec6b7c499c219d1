"""The Python half of the test double for PyTorch. The script says which of its calls finish."""

import os
import time
import types

import torch.version  # noqa: F401
from torch._C import ProcessGroup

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


def init_process_group():
    name = _process_group_name([], use_hashed_name=False)
    _world.default_pg = _register(name, list(range(int(os.environ["WORLD_SIZE"]))))


def _new_group_with_tag(ranks):
    return _register(_process_group_name(ranks, use_hashed_name=False), ranks)


def new_group(ranks):
    return _new_group_with_tag(ranks)


def finish(entry):
    entry.update(state="completed", retired=True)


def all_reduce(elements, group=None, dtype="Float", finishes=True, title="all_reduce"):
    group = group or _world.default_pg
    group.collectives += 1
    entry = group.record(title, [elements], dtype)
    if finishes:
        finish(entry)


def broadcast(elements, group=None):
    """Is a group's first call, whose communicator is never made, so that it leaves no record."""
    (group or _world.default_pg).collectives += 1
    time.sleep(86400)


def batch_isend_irecv(sends, receives, finishes=True):
    """The members of a batch have no events and are never retired. One more entry closes it."""
    group = _world.default_pg
    for peer in sends:
        group.send([], peer, 0)
    for peer in receives:
        group.recv([], peer, 0)
    entry = group.record("coalesced", is_p2p=True)
    if finishes:
        finish(entry)
