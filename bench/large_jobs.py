"""Measures what a large check costs, and how the CPU time of other work grows with its size."""

import json
import os
import subprocess
from typing import Any

import servers
from servers import MUSTER
from workloads import RANKS_PER_NODE, Samples, Sizes

SMALL, LARGE = "a tenth", "full size"
CHECK = "A check of healthy nodes"
# The faults that simulate_check plants, each in one node of sixteen.
JUDGED = {
    "none": "Judging a check of {nodes:,} healthy nodes",
    "alone,pairs,slow,links,ports": "Judging a check of {nodes:,} nodes with five kinds of fault",
    "cliques,deep,pairs": "Judging a check of {nodes:,} nodes in NVLink cliques, with `--deep`",
}
LAUNCHED = {
    "waiting": "Half of {nodes:,} launchers wait 10 s for the rest",
    "spares": "Spares come to {nodes:,} launchers, one for every 13",
    "exclude": "One in 13 of {nodes:,} hosts is excluded",
    "restarts": "A job of 8 nodes restarts {restarts:,} times",
}
OTHERS = {
    "hosts": "Reading and folding a file of {nodes:,} hosts",
    "rank_sets": "Sets of every other one of {ranks:,} ranks",
    "stall_ranks": "Diagnosing a stall of {ranks:,} ranks",
    "stall_groups": "Diagnosing a stall of 1,024 ranks in {groups:,} groups each",
    "stacks": "Grouping {ranks:,} different stacks",
    "ssh_run": "`run --ssh` on {nodes:,} hosts that each fail in their own way",
    "ssh_check": "`check --ssh` on {nodes:,} such hosts",
    "ssh_line": "`--ssh` passes on one line in {nodes:,} pieces",
}


def run_program(name: str, *arguments: object, env: dict[str, str] | None = None) -> Any:
    command = [str(MUSTER.with_name(name)), *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=env, timeout=600))


def check_sides(sizes: Sizes) -> dict[str, int]:
    """Returns the numbers of nodes, by the names of their sides."""
    nodes = max(sizes.connections_max // RANKS_PER_NODE, 20)
    return {f"{each * RANKS_PER_NODE:,} ranks": each for each in (nodes // 10, nodes)}


def check(sizes: Sizes) -> Samples:
    """A check of simulated nodes with eight GPUs, over real clients and a real store."""
    for side, nodes in check_sides(sizes).items():
        with servers.muster() as server:
            env = os.environ | {
                "MUSTER_ADDR": f"{servers.HOST}:{server.port}",
                "MUSTER_JOB": "check",
            }
            result = run_program("simulate_check", "store", nodes, "none", env=env)
            servers.require(not result["errors"] and not result["findings"], "the check failed")
            figures = {
                "cpu_ms": server.cpu_ms(),
                "judge_cpu_ms": result["cpu_seconds_by_node"][-1] * 1000,
                "total_mb": sum(result["bytes_by_node"]) / 1e6,
                "other_node_kb": result["bytes_by_node"][-2] / 1e3,
            }
        yield CHECK, side, figures


def other_work(sizes: Sizes) -> Samples:
    """The check's judging, launchers, the watcher, lists of hosts and --ssh, at two sizes."""
    full = max(sizes.huge // RANKS_PER_NODE, 200)
    counts = {"nodes": full, "ranks": full * RANKS_PER_NODE, "groups": full // 64}
    counts["restarts"] = full // 25 + 1
    for side, nodes in ((SMALL, full // 10), (LARGE, full)):
        launched = run_program("simulate_launchers", "--growth", nodes)
        others = run_program("measure_growth", nodes)
        seconds = {
            work: run_program("simulate_check", "judge", nodes, faults)["cpu_seconds"]
            for faults, work in JUDGED.items()
        }
        seconds |= {work: launched[name]["cpu_seconds"] for name, work in LAUNCHED.items()}
        seconds |= {work: others[name] for name, work in OTHERS.items()}
        for work, value in seconds.items():
            # The clock counts whole microseconds.
            yield work.format(**counts), side, {"cpu_ms": max(value, 1e-6) * 1000}
