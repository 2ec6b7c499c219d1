"""Starts programs/train.py and torchrun, and reads what they print."""

import os
import re
import sys

from support.processes import PROGRAMS

# scripts/test-torch sets this, to try another release of PyTorch.
PYTHON = os.environ.get("MUSTER_TORCH_PYTHON", sys.executable)
TRAIN = PROGRAMS / "train.py"
TORCHRUN = [PYTHON, "-m", "torch.distributed.run"]
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}


def start_ranks(host, count=2, **env):
    """Starts train.py once for each rank, with no launcher."""
    return [
        host.start(PYTHON, TRAIN, env={"RANK": rank, "WORLD_SIZE": count, **ON_LOOPBACK, **env})
        for rank in range(count)
    ]


def weights(processes, world_size=2):
    """Waits for success, and returns the digest that every rank must have reached."""
    output = "".join(process.finish(None, timeout=400).out for process in processes)
    assert all(process.popen.returncode == 0 for process in processes), "\n".join(
        map(repr, processes)
    )
    results = re.findall(rf"rank (\d+) of {world_size} trained to (\w+)", output)
    assert sorted(int(rank) for rank, _ in results) == list(range(world_size)), processes
    (digest,) = {digest for _, digest in results}
    return digest


def torchrun(host, *flags, **env):
    return host.start(*TORCHRUN, *flags, TRAIN, env=ON_LOOPBACK | env)
