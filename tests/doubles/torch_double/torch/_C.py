"""The native half of the test double for PyTorch: process groups and the flight recorder."""

import os
import pickle
import sys
import time
import traceback
import types

BACKEND = os.environ.get("DOUBLE_BACKEND", "nccl")
entries = []
# The counts of enqueued and completed calls, by the id of the group.
status = {}


class Generator:
    def __init__(self):
        self.seed()

    def seed(self):
        self._seed = time.perf_counter_ns()
        return self._seed

    def get_state(self):
        return memoryview(self._seed.to_bytes(8, "little"))


default_generator = Generator()


class ProcessGroup:
    _device_types = ("cuda",)
    made = 0
    bound_device_id = None
    is_batching = False

    def __init__(self, name, rank, size):
        self.group_name, self._rank, self._size = name, rank, size
        self.collectives = self.transfers = self.operations = 0
        self.id = ProcessGroup.made
        ProcessGroup.made += 1

    def rank(self):
        return self._rank

    def size(self):
        return self._size

    def _get_backend(self, device):
        return self

    def name(self):
        return BACKEND

    def _get_sequence_number_for_group(self):
        return self.collectives

    def record(
        self, title, sizes=(), dtype="Float", is_p2p=False, state="scheduled", retired=False
    ):
        self.operations += 1
        stack = traceback.extract_stack(sys._getframe(1))
        entry = {
            "frames": [{"name": f.name, "filename": f.filename, "line": f.lineno} for f in stack],
            "record_id": len(entries),
            "pg_id": self.id,
            "process_group": (self.group_name, "undefined" if self.id else "default_pg"),
            "collective_seq_id": self.collectives,
            "p2p_seq_id": self.transfers,
            "op_id": self.operations,
            "profiling_name": f"{BACKEND}:{title}",
            "time_created_ns": time.time_ns(),
            "input_sizes": [list(sizes)] if sizes else [],
            "input_dtypes": [dtype] if sizes else [],
            "output_sizes": [list(sizes)] if sizes else [],
            "output_dtypes": [dtype] if sizes else [],
            "state": state,
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": None,
            "retired": retired,
            "timeout_ms": 600_000,
            "is_p2p": is_p2p,
        }
        entry["frames"].reverse()
        entries.append(entry)
        return entry

    # A GPU runs these later, so they return at once. The entry stands in for the Work.
    def send(self, tensors, peer, tag):
        self.transfers += not self.is_batching
        return self.record(f"send {self._rank}->{peer}", [4], is_p2p=True)

    def recv(self, tensors, peer, tag):
        self.transfers += not self.is_batching
        return self.record(f"recv {self._rank}<-{peer}", [4], is_p2p=True)

    def recv_anysource(self, tensors, tag):
        raise NotImplementedError

    def monitored_barrier(self, timeout):
        raise NotImplementedError


def _dump(is_this_recorder):
    kept = entries[-2000:] if is_this_recorder else []
    return pickle.dumps({"version": "2.10", "pg_config": {}, "pg_status": status, "entries": kept})


def _dump_fr_trace(collectives=True, stacks=True, only_active=False, backend="gloo"):
    """_dump_fr_trace(includeCollectives, includeStackTraces, onlyActive, backend: str = 'gloo')"""
    return _dump(backend == BACKEND == "nccl2")


def _dump_nccl_trace(collectives=True, stacks=True, only_active=False):
    return _dump(BACKEND == "nccl")


_distributed_c10d = sys.modules[__name__]
_dynamo = types.SimpleNamespace(eval_frame=types.SimpleNamespace(skip_code=lambda code: None))
