"""What `muster run` and its workers do on Ctrl-C, SIGTERM, SIGKILL and other signals."""

import os
import re
import signal
from pathlib import Path

import pytest

from support.launcher import final_error, launch
from support.processes import eventually, is_alive


def test_a_launcher_that_inherits_an_ignored_sigchld_sees_its_workers_exit(host_ignoring_sigchld):
    launch(host_ignoring_sigchld, script="true", workers=2).finish()
    assert "exited with code 7" in final_error(launch(host_ignoring_sigchld, script="exit 7"))


@pytest.mark.parametrize("victim", ["launcher", "keeper"])
def test_no_process_outlives_a_killed_launcher_or_keeper(host, victim):
    script = """(setsid sh -c 'echo "pid $$ ."; exec sleep 500' &); echo "pid $$ . keeper $PPID ."; sleep 500"""
    launcher = launch(host, script=script, workers=2)
    launcher.expect(r"pid \d+ \.", count=4)
    pids = [int(pid) for pid in re.findall(r"(?:pid|keeper) (\d+)", launcher.out)]
    keeper = int(launcher.expect(r"keeper (\d+)")[1])
    os.kill(launcher.pid if victim == "launcher" else keeper, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)))
    launcher.finish(None)


def test_signals_reach_the_workers_and_sigterm_allows_the_grace_period(host):
    script = """
    for s in USR1 USR2 TERM; do trap "echo got $s" $s; done
    echo ready; while :; do sleep 0.05; done
    """
    launcher = launch(host, "--shutdown-timeout=3", script=script)
    launcher.expect("ready")
    for name in ("USR1", "USR2", "TERM"):
        launcher.signal(getattr(signal, f"SIG{name}"))
        launcher.expect(f"got {name}")
    launcher.expect("more to stop")
    assert "was stopped by SIGTERM" in final_error(launcher)
    assert launcher.out.count("got TERM") == 1


def test_a_signal_that_comes_while_other_workers_start_reaches_a_running_worker(host):
    # Rank 0 signals its launcher, which is its keeper's parent, while the later ranks still start.
    script = """
    [ $RANK = 0 ] || exit 0
    trap 'echo got USR1; exit' USR1
    trap : TERM
    read -r _ _ _ launcher _ </proc/$PPID/stat
    kill -USR1 $launcher
    while :; do sleep 0.05; done
    """
    launcher = launch(host, script=script, workers=64)
    launcher.expect("got USR1")
    launcher.finish(None)


def test_a_second_ctrl_c_skips_the_grace_period(host):
    script = 'trap "echo got" INT; echo ready; while :; do sleep 0.05; done'
    launcher = launch(host, "--shutdown-timeout=1h", script=script)
    for text in ("ready", "got"):
        launcher.expect(text)
        launcher.signal(signal.SIGINT)
    launcher.finish(1)


def test_signals_work_while_waiting_for_the_store_and_for_nodes(host, user, port):
    for where, text in [(host.using(MUSTER_ADDR=f":{port}"), "refused"), (user, "1 of 2 nodes")]:
        launcher = launch(where, "--nnodes=2")
        launcher.expect(text)
        launcher.signal(signal.SIGUSR1)
        launcher.signal(signal.SIGTERM)
        assert "stopped by SIGTERM" in final_error(launcher)


def test_a_wrapper_scripts_child_dies_even_if_the_launcher_and_keeper_are_killed_together(host):
    launcher = launch(
        host, script="""sh -c 'echo "child $$ keeper $0 ."; exec sleep 500' $PPID; :"""
    )
    child, keeper = map(int, launcher.expect(r"child (\d+) keeper (\d+) \.").groups())
    launcher.freeze()
    os.kill(keeper, signal.SIGKILL)
    launcher.kill()
    assert eventually(lambda: not is_alive(child), "the child to die")


def test_one_ctrl_c_for_every_node_lets_all_workers_save(user, tmp_path):
    script = """trap 'echo saving; until [ -e go ]; do sleep 0.02; done; echo saved; exit' INT TERM
echo up; while :; do sleep 0.02; done"""
    early, late = (launch(user, "--nnodes=2", script=script, cwd=tmp_path) for _ in range(2))
    for launcher in early, late:
        launcher.expect("(?m)^up")
    early.signal(signal.SIGINT)
    late.expect("saving")
    late.signal(signal.SIGINT)
    status = Path(f"/proc/{late.pid}/status")
    eventually(lambda: "ShdPnd:\t0000000000000000" in status.read_text(), "the signal to be taken")
    user.status()  # The launcher acts on a signal well within one command's time.
    (tmp_path / "go").touch()
    assert "saved" in late.finish(1).out
