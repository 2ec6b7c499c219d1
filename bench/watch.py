"""Measures what watching costs a worker, and how soon a fault is named.

Run it with a Python that has PyTorch: `build/env/bin/python bench/watch.py [PART...]`. The parts
are step, start, diagnose and name. It fails if the wrong rank is named, and never for being slow.
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / "build" / "bin"
RUN = [str(BIN / "muster"), "run", "--standalone"]
ENVIRONMENT = os.environ | {"PYTHON_EXEC": sys.executable, "OMP_NUM_THREADS": "1"}
SIDES = {"watched": [], "--no-watch": ["--no-watch"]}
RUNS = 9
STALL_WARNING = 5
# These are the faults of the tests' script that stall a job, or that make a bystander fail.
FAULTS = [
    "sleep",
    "ccall",
    "poll",
    "spin",
    "stop",
    "gil",
    "loader",
    "op",
    "uneven_barrier",
    "recv",
    "skip",
    "skip_same",
    "size",
    "uneven",
]

# It prints the mean step's time, and the share of a core that the watcher used meanwhile. The
# hook's thread is the only new one that keeps Python's name.
STEPS = """
import os, statistics, sys, time, torch, torch.distributed as dist

def cpu_seconds(tasks):
    return sum(int(open(f"{task}/schedstat").read().split()[0]) for task in tasks) / 1e9

before = set(os.listdir("/proc/self/task"))
dist.init_process_group("gloo")
own = [f"/proc/self/task/{each}" for each in set(os.listdir("/proc/self/task")) - before]
layers = [torch.nn.Linear(256, 256) for _ in range(4)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, batch, times = torch.optim.SGD(model.parameters(), 0.01), torch.ones(128, 256), []
tasks = [each for each in own if "python" in open(f"{each}/comm").read()]
launcher = open(f"/proc/{os.getppid()}/stat").read().rpartition(")")[2].split()[1]
tasks += [f"/proc/{launcher}/task/{each}" for each in os.listdir(f"/proc/{launcher}/task")]
used, began = cpu_seconds(tasks), time.perf_counter()
for _ in range(600):
    started = time.perf_counter()
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
    times.append(time.perf_counter() - started)
share = (cpu_seconds(tasks) - used) / (time.perf_counter() - began)
if dist.get_rank() == 0:
    print(1000 * statistics.mean(times), 100 * share)
dist.destroy_process_group()
"""
# `import torch` varies by more than the hook costs, so only the parts that the hook adds to are
# timed: sitecustomize, the import of c10d and init_process_group.
START = """
import time, torch.distributed as dist
started = time.perf_counter()
dist.init_process_group("gloo")
print(1000 * (time.perf_counter() - started))
dist.destroy_process_group()
"""


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def run_sides(workers: int, *python: str) -> dict[str, list[subprocess.CompletedProcess[str]]]:
    """Runs Python under each side in turn."""
    results: dict[str, list[subprocess.CompletedProcess[str]]] = {side: [] for side in SIDES}
    for _ in range(RUNS):
        for side, flags in SIDES.items():
            words = [*RUN, f"--nproc-per-node={workers}", *flags, "--no-python", sys.executable]
            results[side].append(
                subprocess.run(
                    [*words, *python], env=ENVIRONMENT, capture_output=True, text=True, check=True
                )
            )
    return results


def step() -> None:
    for side, runs in run_sides(2, "-c", STEPS).items():
        times, shares = zip(*(map(float, run.stdout.split()) for run in runs), strict=True)
        print(
            f"step, {side}: {spread(list(times))} ms; "
            f"launcher and one hook: {spread(list(shares))}% of a core"
        )


def start() -> None:
    imports = r"\|\s+(\d+) \|\s+(?:sitecustomize|torch\.distributed\.distributed_c10d)$"
    for side, runs in run_sides(1, "-X", "importtime", "-c", START).items():
        # The hook imports any sitecustomize that it hides, and that is counted in its own time.
        times = [
            float(run.stdout) + sum(map(int, re.findall(imports, run.stderr, re.MULTILINE))) / 1000
            for run in runs
        ]
        print(f"start, {side}: {spread(times)} ms")


def diagnose() -> None:
    command = [str(BIN / "bench"), "diagnose", "100000"]
    runs = [json.loads(subprocess.check_output(command, timeout=600)) for _ in range(3)]
    for stall in runs[0]:
        print(f"diagnose 100,000 ranks, {stall}: {spread([run[stall] for run in runs])} s")


def seconds_to_name(fault: str, rank: int) -> float:
    script = ROOT / "tests/support/programs/faulty_training.py"
    flags = ["--nproc-per-node=4", f"--stall-warning={STALL_WARNING}", "--hang-timeout=60"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [*RUN, *flags, "--shutdown-timeout=1", str(script), fault, str(rank)],
            env=ENVIRONMENT,
            cwd=folder,
            stderr=subprocess.PIPE,
            text=True,
        ) as launcher,
    ):
        assert launcher.stderr is not None
        planted, named = None, None
        for line in launcher.stderr:
            if line.startswith("planted "):
                planted = float(line.split()[1])
            elif planted and line.startswith(("warning: ", "error: ")):
                named = time.time() - planted if f": rank {rank} (" in line else None
                break
        launcher.terminate()
        launcher.communicate(timeout=60)
    if named is None:
        sys.exit(f"error: `{fault}` in rank {rank} was not put down to that rank")
    return named


def name() -> None:
    for fault in FAULTS:
        seconds = seconds_to_name(fault, random.Random(fault).randrange(4))
        print(f"name, {fault}: {seconds:.1f} s, with --stall-warning {STALL_WARNING}s", flush=True)


PARTS = {"step": step, "start": start, "diagnose": diagnose, "name": name}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"error: there is no part named {min(unknown)}; choose from {', '.join(PARTS)}")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
