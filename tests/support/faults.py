"""Runs programs/faulty_training.py under `muster run`, and says what each fault should give."""

import re
import textwrap
from dataclasses import dataclass

from support.processes import MUSTER, PROGRAMS, ROOT
from support.training import ON_LOOPBACK, PYTHON

FAULTY_TRAINING = PROGRAMS / "faulty_training.py"
WORLD_SIZE = 4


@dataclass
class Fault:
    kind: str
    # What the diagnosis says after the culprit's name, as a regular expression.
    says: str
    # Whether a worker fails by itself. Otherwise the job stalls.
    fails: bool = False


DIFFERS = "differs from the others in collective"
FAULTS = {
    "sleep": Fault("MISSING_RANK", "holds up 3 ranks: it is idle"),
    "ccall": Fault("MISSING_RANK", "holds up 3 ranks: it is idle"),
    "poll": Fault("MISSING_RANK", "holds up 3 ranks: it is idle"),
    "spin": Fault("MISSING_RANK", "holds up 3 ranks: it is busy"),
    "stop": Fault("MISSING_RANK", "holds up 3 ranks: it is stopped by a signal"),
    "gil": Fault("MISSING_RANK", "holds up 3 ranks: it holds the GIL"),
    "loader": Fault("MISSING_RANK", "holds up 3 ranks: it waits for its DataLoader"),
    "before_init": Fault("MISSING_RANK", "holds up 3 ranks: .* in init_process_group, to make"),
    "before_new_group": Fault("MISSING_RANK", "holds up 3 ranks: .* in new_group, to make"),
    "op": Fault("MISMATCH", f"{DIFFERS} .* it called broadcast"),
    "uneven_barrier": Fault("MISMATCH", f"{DIFFERS} .* it called barrier"),
    "recv": Fault("CYCLE", "is in another call than the others.* in recv"),
    "irecv": Fault("CYCLE", "is in another call than the others.* in recv"),
    "send": Fault("CYCLE", "is in another call than the others.* in send"),
    "cycle": Fault("CYCLE", "wait for each other.* of group"),
    "no_exit": Fault("NOT_EXITING", "has not exited, although 3 others have: .* its threads"),
    "skip": Fault("MISMATCH", DIFFERS, fails=True),
    "size": Fault("MISMATCH", f"{DIFFERS} .* all_reduce of 4000 ", fails=True),
    "type": Fault("MISMATCH", f"{DIFFERS} .* of 4 (Double|float64) ", fails=True),
    "skip_same": Fault("LEFT_EARLY", "left the job before the others", fails=True),
    "uneven": Fault("LEFT_EARLY", "left the job before the others", fails=True),
    "quit": Fault("LEFT_EARLY", "left the job before the others", fails=True),
    "slow_cleanup": Fault("LEFT_EARLY", "left the job .* ValueError: a bad batch", fails=True),
    "timeout": Fault("MISSING_RANK", "holds up 3 ranks: it is idle", fails=True),
    "crash": Fault("FAILED_RANK", "exited with code 1.* a bad batch", fails=True),
    "segfault": Fault("FAILED_RANK", "was killed by SIGSEGV", fails=True),
}


def marked_line(fault, script=FAULTY_TRAINING):
    """Returns the number of the line whose comment names the fault, or None."""
    for number, line in enumerate(script.read_text().splitlines(), 1):
        if fault in line.partition("  # ")[2].split():
            return number
    return None


def run_watched(host, *words, workers=WORLD_SIZE, env=None, **options):
    """Starts `muster run` with the PyTorch under test."""
    env = {"PYTHON_EXEC": PYTHON, **ON_LOOPBACK, **(env or {})}
    return host.start(MUSTER, "run", "--nproc-per-node", workers, *words, env=env, **options)


def culprit_pattern(fault, rank):
    """Returns a regular expression for a headline that names the right rank."""
    return r"ranks 0-3 \(\S+\) " if fault == "cycle" else rf"rank {rank} \(\S+, pid \d+\) "


def await_stall(launcher, culprit):
    """Waits for a warning whose headline matches `culprit`, and returns it with its notes."""
    return launcher.expect(rf"warning: no progress since .{{12}}: ({culprit}.*\n(?:  .*\n)+)")[1]


def warnings_after_planting(launchers):
    """Returns the headlines that the culprit's own launcher printed once the fault had begun."""
    output = next(each.err for each in launchers if "planted" in each.err).partition("planted")[2]
    return re.findall(r"no progress since .{12}: (.*)", output)


def run_on_double(host, folder, source, *flags, wrapper=(), env=None, **options):
    """Runs `source` as train.py on the test double of PyTorch, which is installed in the folder's
    site-packages. The script has imported os, sys, time and torch.distributed as dist, and has
    `rank` and `idle()`. Its own lines are numbered from 3."""
    packages = folder / "site-packages"
    if not packages.exists():
        packages.symlink_to(ROOT / "tests/doubles/torch_double")
    (folder / "train.py").write_text(
        "import os, sys, time, torch.distributed as dist\n"
        "rank, idle = int(os.environ['RANK']), __import__('signal').pause\n"
        + textwrap.dedent(source).lstrip("\n")
    )
    env = {"PYTHONPATH": packages, "PYTHONDONTWRITEBYTECODE": 1, **(env or {})}
    words = [*flags, *wrapper, "train.py"]
    return run_watched(host, "--stall-warning=2s", *words, env=env, cwd=folder, **options)


def job_status(user):
    return user.run(MUSTER, "status", "--json").json["jobs"][0]
