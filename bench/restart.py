"""Times a real DDP job of four workers from its command to its first step, and from a worker's
death to the first step of the next attempt."""

import os
import subprocess
import sys
import time
from pathlib import Path

from servers import MUSTER, require, scratch
from workloads import TINY, Samples, Sizes

JOB = Path(__file__).with_name("training_job.py")
START = "From the command to the first step"
# Each key is the job's arguments.
RESTARTS = {
    "killed 2": "From a worker's SIGKILL to the next step",
    "killed 0": "The same, killed in the fourth step",
    "raises 2": "From a worker's exception to the next step",
}
PRELOADED, TORCHRUN = "muster run --preload auto", "torchrun"
LAUNCHERS = {
    PRELOADED: [str(MUSTER), "run", "--preload=auto"],
    "muster run": [str(MUSTER), "run"],
    TORCHRUN: [sys.executable, "-m", "torch.distributed.run"],
}
JOB_SECONDS_MAX = 300


def run_job(launcher: list[str], death: str, workers: int, folder: Path) -> tuple[float, float]:
    """Returns the milliseconds that the start and the restart took."""
    notes = folder / "notes"
    notes.write_text("")
    variables = {"NOTES": str(notes), "XDG_CACHE_HOME": str(folder), "PYTHON_EXEC": sys.executable}
    # Otherwise torchrun leaves the first attempt's keys in its store, and the second may hang.
    if launcher is LAUNCHERS[TORCHRUN]:
        variables["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    flags = ["--standalone", f"--nproc-per-node={workers}", "--max-restarts=1"]
    began = time.monotonic()
    ran = subprocess.run(
        [*launcher, *flags, str(JOB), *death.split()],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=JOB_SECONDS_MAX,
    )
    words = notes.read_text().split()
    is_right = ran.returncode == 0 and words[::2] == ["step", "death", "step"]
    require(is_right, f"the job did not restart once and finish: {ran.stderr[-2000:]}")
    first_step, died, next_step = map(float, words[1::2])
    return (first_step - began) * 1000, (next_step - died) * 1000


def restart(sizes: Sizes) -> Samples:
    """A DDP job's start and restart under muster, with and without --preload, and torchrun."""
    workers = 2 if sizes == TINY else 4
    with scratch() as folder:
        # `auto` learns from this run.
        run_job(LAUNCHERS[PRELOADED], "killed 0", workers, Path(folder))
        for death, work in RESTARTS.items():
            for side, launcher in LAUNCHERS.items():
                start_ms, restart_ms = run_job(launcher, death, workers, Path(folder))
                yield START, side, {"wall_ms": start_ms}
                yield work, side, {"wall_ms": restart_ms}
