"""The workers' output: line prefixes, log files and terminals."""

import contextlib
import os
import pty
import re
import select
import subprocess
import sys
import termios

import pytest

from support.files import mode_of
from support.processes import MUSTER, TIMEOUT, Host, clean_environment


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


def python_worker(source):
    return ["--no-python", sys.executable, "-c", source]


@pytest.fixture
def merged(cleanup):
    """This machine, where each command's stderr goes to its stdout."""
    return Host(cleanup, ["sh", "-c", 'exec "$@" 2>&1', "sh"])


@pytest.mark.parametrize("sink", ["file", "pipe", "terminal"])
def test_each_workers_lines_reach_one_console_whole_and_in_the_order_written(tmp_path, sink):
    source = """import os
for i in range(2000): os.write(1 + i % 2, f"<{os.environ['RANK']} {i} {'x' * 90}>\\n".encode())"""
    log = tmp_path / "log"
    ours, theirs = {"pipe": os.pipe, "terminal": pty.openpty}.get(
        sink, lambda: (None, os.open(log, os.O_WRONLY | os.O_CREAT))
    )()
    command = [MUSTER, "run", "--nproc-per-node=2", *python_worker(source)]
    output = b""
    with subprocess.Popen(command, env=clean_environment(), stdout=theirs, stderr=theirs) as run:
        os.close(theirs)
        with contextlib.suppress(OSError):  # A terminal ends with EIO.
            while (
                ours
                and select.select([ours], [], [], TIMEOUT)[0]
                and (part := os.read(ours, 65536))
            ):
                output += part
        assert run.wait(TIMEOUT) == 0
    lines = (output if ours else log.read_bytes()).decode().splitlines()
    for rank in range(2):
        written = [f"<{rank} {i} {'x' * 90}>" for i in range(2000)]
        assert [line for line in lines if line.startswith(f"<{rank} ")] == written
    if ours:
        os.close(ours)


def test_a_failure_is_quoted_from_the_shared_stream(merged):
    run = merged.run(MUSTER, "run", *python_worker("print('step 1', flush=True); 1 / 0"), code=1)
    assert "note: output: ZeroDivisionError" in run.out


def test_a_prompt_is_shown_before_its_answer_under_tee(merged, tmp_path):
    script = tmp_path / "debugged.py"
    script.write_text("answer = 6 * 7\nbreakpoint()\npass\n")
    run = merged.start(MUSTER, "run", "--tee=3", "--log-dir", tmp_path, script, stdin=None)
    run.expect(r"\[default0\]:\(Pdb\) ")
    run.send("p answer\ncontinue")
    assert "[default0]:(Pdb) 42\n" in run.finish().out


def test_a_progress_bar_is_drawn_with_its_prefix_and_other_lines_keep_clear_of_it(merged, tmp_path):
    script = """
await() { until [ -e $1 ]; do sleep 0.02; done; }
if [ $RANK = 0 ]; then printf '\\r10%%' >&2; await second; printf '\\r20%%' >&2; await end
else await first; echo loss; fi"""
    flags = ["--nproc-per-node=2", "--tee=3", "--log-dir=logs", "--no-python"]
    run = merged.start(MUSTER, "run", *flags, "sh", "-c", script, cwd=tmp_path)
    for shown, name in [("10%", "first"), ("loss", "second"), ("20%", "end")]:
        run.expect(shown)
        (tmp_path / name).touch()
    assert run.finish().out.endswith("\r[default0]:10%\n[default1]:loss\n\r[default0]:20%\n")
    assert next(tmp_path.glob("logs/*/*/0/stderr.log")).read_bytes() == b"\r10%\r20%"


@pytest.mark.parametrize("flags", [[], ["--tee=3", "--log-dir=logs"], ["--max-restarts=1"]])
@pytest.mark.parametrize("fd", [1, 2])
def test_our_messages_start_a_line_after_a_progress_bar(host, merged, tmp_path, flags, fd):
    worker = python_worker(f"import os; os.write({fd}, b'\\r 37%|###'); os._exit(1)")
    for place in [merged, host] if fd == 2 else [merged]:
        run = place.run(MUSTER, "run", *flags, *worker, cwd=tmp_path, code=1)
        assert re.search("(?m)^error: rank 0", run.out + run.err)
        assert not re.search("###[^\n]", run.out + run.err)


def test_output_that_is_not_text_is_passed_on_unchanged(merged):
    data = bytes(range(256)) * 1000 + b"no end"
    worker = python_worker(
        "import sys; sys.stdout.buffer.write(bytes(range(256)) * 1000 + b'no end')"
    )
    assert merged.run(MUSTER, "run", *worker).out_bytes.endswith(data)


def test_stdout_that_cannot_be_written_is_no_success(cleanup):
    full = Host(cleanup, ["sh", "-c", 'exec "$@" >/dev/full', "sh"])
    run = full.run(MUSTER, "run", "--no-python", "echo", "result", code=1)
    assert "some of their stdout was lost: no space left" in run.err


def test_a_workers_terminal_follows_a_resize():
    ours, theirs = pty.openpty()
    script = "exec 3>&1; echo ready; until stty size <&3 | grep -q '40 60'; do printf .; sleep 0.02; done"
    command = [MUSTER, "run", "--standalone", "--no-python", "sh", "-c", script]
    with subprocess.Popen(command, env=clean_environment(), stdout=theirs) as run:
        try:
            assert select.select([ours], [], [], TIMEOUT)[0]
            termios.tcsetwinsize(ours, (40, 60))
            assert run.wait(TIMEOUT) == 0
        finally:
            run.kill()
            os.close(ours)
            os.close(theirs)
