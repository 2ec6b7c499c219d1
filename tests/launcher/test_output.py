"""The workers' output: line prefixes, log files and terminals."""

import os
import pty
import subprocess
import sys

from support.files import mode_of
from support.processes import MUSTER, TIMEOUT, clean_environment


def test_only_the_user_can_enter_a_runs_log_folder(host_with_umask_022, tmp_path):
    host_with_umask_022.run(
        MUSTER, "run", "--tee=3", "--log-dir", tmp_path / "a/b", "--no-python", "true"
    )
    (folder,) = (tmp_path / "a/b").iterdir()
    assert (mode_of(folder), mode_of(folder.parent)) == (0o700, 0o755)


def test_prefixed_lines_are_whole_and_none_is_lost(host, tmp_path):
    source = """import os, random
data = "".join(f"{os.environ['RANK']}:{i}:{'x' * (i % 9000)}\\n" for i in range(0, 90000, 97)).encode()[:-1]
while data: data = data[os.write(1, data[:random.randrange(1, 5000)]):]
os._exit(0)"""
    flags = ["--nproc-per-node=4", "--tee=1", "--log-dir", tmp_path, "--no-python"]
    lines = host.run(MUSTER, "run", *flags, sys.executable, "-c", source).out.splitlines()
    for rank in range(4):
        written = [f"{rank}:{i}:{'x' * (i % 9000)}" for i in range(0, 90000, 97)]
        assert [line[11:] for line in lines if line.startswith(f"[default{rank}]:")] == written
        assert next(tmp_path.glob(f"*/attempt_0/{rank}/stdout.log")).read_text() == "\n".join(
            written
        )


def test_workers_keep_a_terminal():
    ours, theirs = pty.openpty()
    command = [
        MUSTER,
        "run",
        "--no-python",
        "sh",
        "-c",
        "[ -t 0 -a -t 1 -a -t 2 ] && echo all ttys >&2",
    ]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    subprocess.run(command, env=clean_environment(), timeout=TIMEOUT, check=True, **streams)
    assert b"all ttys" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
