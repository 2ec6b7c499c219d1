"""Launches two trivial workers with `muster run` and with torchrun, and compares time and memory.

Run it with a Python that has PyTorch: `build/env/bin/python bench/launch.py`.
"""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

MUSTER = Path(__file__).resolve().parents[1] / "build" / "bin" / "muster"
LAUNCHERS = {
    "muster run": [str(MUSTER), "run"],
    "torchrun": [sys.executable, "-m", "torch.distributed.run"],
}
FLAGS = ["--standalone", "--nproc-per-node=2", "--no-python"]
RUNS = 9


def seconds(launcher: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run([*launcher, *FLAGS, "true"], check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started


def resident_mib(launcher: list[str]) -> float:
    """Returns the memory of the launcher and the workers' parent together, while workers run."""
    command = [*launcher, *FLAGS, "sh", "-c", "echo $PPID; exec cat"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        pids = {process.pid, int(process.stdout.readline()), int(process.stdout.readline())}
        reports = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
        process.communicate(timeout=60)
    return sum(map(int, re.findall(r"VmRSS:\s+(\d+)", reports))) / 1024


def main() -> None:
    times: dict[str, list[float]] = {name: [] for name in LAUNCHERS}
    for _ in range(RUNS):
        for name, launcher in LAUNCHERS.items():
            times[name].append(seconds(launcher) * 1000)
    for name, taken in times.items():
        print(
            f"{name}: {statistics.median(taken):.0f} ms ({min(taken):.0f} to {max(taken):.0f}), "
            f"{resident_mib(LAUNCHERS[name]):.1f} MiB"
        )


if __name__ == "__main__":
    main()
