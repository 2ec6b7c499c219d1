"""What `muster run` does with the processes that workers leave running, such as a checkpoint's
upload."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
import sys

import pytest

from support.launcher import launch
from support.processes import MUSTER, TIMEOUT, clean_environment, eventually, is_alive

# Waits for the file `go`, then writes more than a pipe holds to each stream.
UPLOAD = """
echo $$ > pid
until [ -e go ]; do sleep 0.05; done
seq 30000 && echo "sent out" && seq 30000 >&2 && echo "sent err" >&2 && touch uploaded
"""
# After SIGTERM, this script still waits for the file `go` before it exits.
SLOW_TO_STOP = """
trap 'echo told; until [ -e go ]; do sleep 0.05; done; touch saved; exit' TERM
echo $$ > pid
while :; do sleep 0.05; done
"""


@pytest.fixture
def leftover(tmp_path, cleanup):
    """A function that returns a worker's script. That script starts `source` in the background, and
    waits until it is running."""

    def kill():
        with contextlib.suppress(OSError, ValueError):
            if os.path.samefile(f"/proc/{(pid := pid_in(tmp_path))}/cwd", tmp_path):
                os.kill(pid, signal.SIGKILL)

    def script(source, how="sh leftover.sh --token=hunter2"):
        (tmp_path / "leftover.sh").write_text(source)
        return f"{how} & until [ -s pid ]; do sleep 0.01; done"

    cleanup.callback(kill)
    return script


def pid_in(folder):
    return int((folder / "pid").read_text())


@pytest.mark.parametrize("how", ["sh", "setsid sh"])
def test_after_success_an_upload_is_named_and_finishes_with_its_output(
    host, leftover, tmp_path, how
):
    script = leftover(UPLOAD, f"{how} leftover.sh --token=hunter2")
    launcher = launch(host, script=f"echo keeper $PPID; {script}", cwd=tmp_path)
    assert launcher.popen.wait(TIMEOUT) == 0
    assert is_alive(pid_in(tmp_path))
    launcher.expect(rf"the workers left `sh` \(pid {pid_in(tmp_path)}\)")
    (tmp_path / "go").touch()
    launcher.finish()
    assert (tmp_path / "uploaded").exists()
    assert launcher.out.endswith("\n30000\nsent out\n")
    assert launcher.err.endswith("\n30000\nsent err\n")
    assert "hunter2" not in launcher.err
    keeper = int(launcher.expect(r"keeper (\d+)")[1])
    eventually(lambda: not is_alive(keeper), "the keeper to exit")


def test_an_uploads_output_still_gets_its_prefix_log_and_filter(host, leftover, tmp_path):
    flags = ["--tee=3", "--log-dir=logs", "--duplicate-stderr-filters=absent,sent"]
    launcher = launch(host, *flags, script=leftover(UPLOAD), cwd=tmp_path)
    assert launcher.popen.wait(TIMEOUT) == 0
    (tmp_path / "go").touch()
    assert launcher.finish().out.endswith("[default0]:sent out\n")
    (attempt,) = tmp_path.glob("logs/*/attempt_0")
    assert (attempt / "0/stderr.log").read_text().endswith("\n30000\nsent err\n")
    assert (attempt / "filtered_stderr.log").read_text() == "[default0]:sent err\n"


def test_an_uploads_output_still_reaches_a_terminal(leftover, tmp_path, cleanup):
    ours, theirs = pty.openpty()
    cleanup.callback(os.close, ours)
    cleanup.callback(os.close, theirs)
    command = [MUSTER, "run", "--no-python", "sh", "-c", leftover(UPLOAD)]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    subprocess.run(
        command, env=clean_environment(), cwd=tmp_path, timeout=TIMEOUT, check=True, **streams
    )
    (tmp_path / "go").touch()
    shown = bytearray()

    def has_shown_all():
        while select.select([ours], [], [], 0.01)[0]:
            shown.extend(os.read(ours, 65536))
        return b"sent err" in shown

    assert eventually(has_shown_all, "the upload's last line")


def test_a_daemon_that_has_its_own_output_does_not_hold_the_launchers_open(
    host, leftover, tmp_path
):
    script = leftover(UPLOAD, "setsid sh leftover.sh >/dev/null 2>&1 </dev/null")
    pipeline = '"$0" run --no-python sh -c "$1" 2>&1 | cat'
    assert "the workers left" in host.run("sh", "-c", pipeline, MUSTER, script, cwd=tmp_path).out
    assert is_alive(pid_in(tmp_path))


def test_child_processes_that_end_with_their_worker_are_not_mentioned(host):
    source = """import multiprocessing, muster, os, subprocess
client = muster.Client()
client.add("steps", 1)
lock = multiprocessing.get_context("spawn").Lock()
tee = subprocess.Popen(["tee", "/dev/null"], stdin=subprocess.PIPE)
os.dup2(tee.stdin.fileno(), 1)
print("trained")"""
    launcher = host.run(
        MUSTER, "run", "--nproc-per-node=1", "--no-python", sys.executable, "-c", source
    )
    assert (launcher.out, launcher.err) == ("trained\n", "")


def test_as_a_containers_first_process_the_launcher_waits_for_an_upload(
    privileged, host, leftover, tmp_path
):
    container = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    run = [MUSTER, "run", "--shutdown-timeout=1h", "--no-python", "sh", "-c", leftover(UPLOAD)]
    launcher = host.start(*container, *run, cwd=tmp_path)
    launcher.expect("the container ends with this launcher")
    (tmp_path / "go").touch()
    launcher.finish()
    assert (tmp_path / "uploaded").exists()


def test_a_restart_waits_for_a_leftover_that_was_told_to_stop(host, leftover, tmp_path):
    start = leftover(SLOW_TO_STOP, "setsid sh leftover.sh")
    script = f"[ $MUSTER_ATTEMPT = 2 ] && exec ls saved; {start}; exit 7"
    launcher = launch(
        host, "--max-restarts=1", "--shutdown-timeout=1h", script=script, cwd=tmp_path
    )
    launcher.expect("told")
    launcher.expect(rf"`sh` \(pid {pid_in(tmp_path)}\).*SIGTERM")
    (tmp_path / "go").touch()
    assert launcher.finish().out == "told\nsaved\n"


@pytest.mark.parametrize("how", ["sh", "setsid sh"])
def test_after_a_stop_signal_a_leftover_is_told_once_and_may_finish(host, leftover, tmp_path, how):
    script = leftover(SLOW_TO_STOP, f"{how} leftover.sh") + "; echo ready; wait"
    launcher = launch(host, "--shutdown-timeout=1h", script=script, cwd=tmp_path)
    launcher.expect("ready")
    launcher.signal(signal.SIGTERM)
    launcher.expect("SIGKILL follows")
    (tmp_path / "go").touch()
    assert launcher.finish(1).out == "ready\ntold\n"
    assert (tmp_path / "saved").exists()


def test_a_leftover_is_killed_and_named_when_the_shutdown_timeout_runs_out(
    host, leftover, tmp_path
):
    script = leftover(SLOW_TO_STOP) + "; exit 7"
    launcher = launch(host, "--shutdown-timeout=2", script=script, cwd=tmp_path).finish(1)
    assert re.search(rf"warning: killed `sh` \(pid {pid_in(tmp_path)}\)", launcher.err)
    assert not is_alive(pid_in(tmp_path))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_or_a_kill_ends_the_wait_for_a_leftover_and_the_leftover(
    host, leftover, tmp_path, how
):
    script = leftover(SLOW_TO_STOP) + "; exit 7"
    launcher = launch(host, "--shutdown-timeout=1h", script=script, cwd=tmp_path)
    launcher.expect("told")
    launcher.signal(how)
    launcher.finish(None)
    assert eventually(lambda: not is_alive(pid_in(tmp_path)), "the leftover to die")
