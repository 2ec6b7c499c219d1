"""Measures what a large job costs `muster run`, in the simulator of whole clusters.

One process runs every launcher's agent and the store's core, so the CPU time is that of all their
decisions together, and leaves out sockets and gRPC.
"""

import json
import subprocess

from servers import MUSTER
from workloads import Samples, Sizes

RANKS_PER_NODE = 8
STEPS = {"start": "Start", "restart": "Restart", "node_0_killed": "Restart after node 0 is killed"}


def side(ranks: int) -> str:
    return f"{max(ranks // RANKS_PER_NODE, 3):,} launchers"


def launchers(sizes: Sizes) -> Samples:
    """Simulated launchers from their start to their workers', and through two restarts."""
    for ranks in (sizes.medium, sizes.huge):
        nodes = max(ranks // RANKS_PER_NODE, 3)
        command = [str(MUSTER.with_name("simulate_launchers")), "--scale", str(nodes)]
        result = json.loads(subprocess.check_output(command, timeout=600))
        for step, work in STEPS.items():
            figures = {
                "cpu_ms": result[step]["cpu_seconds"] * 1000,
                "messages_each": result[step]["messages"] / nodes,
                "bytes_each": result[step]["bytes"] / nodes,
                "most_calls": result["most_calls_by_one_node"],
            }
            yield work, side(ranks), figures
