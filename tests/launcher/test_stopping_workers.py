"""A worker that is told to stop gets the chance to save, and the user learns if it was killed."""

import os
import re
import signal
import sys

from support.launcher import WAIT_FOR_GO, await_up, launch
from support.processes import MUSTER, eventually, is_alive, state_of

# On SIGTERM this script needs its child, as a script with a DataLoader does, in order to save.
SAVES_WITH_A_CHILD = """
import multiprocessing, os, signal

def serve(pipe):
    def stop(*_):
        print("child stopped", "after" if os.path.exists("saved") else "before", "the save")
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    pipe.send("ready")
    while True:
        pipe.send(pipe.recv())

ours, theirs = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=serve, args=(theirs,)).start()
theirs.close()
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
print(ours.recv())
signal.sigwait({signal.SIGTERM})
ours.send("checkpoint")
state = ours.recv()
with open("saved", "w") as file:
    file.write(state)
os._exit(0)
"""


def test_a_worker_that_is_killed_at_the_shutdown_timeout_is_named(host):
    def stop(on_sigterm, timeout):
        script = f"""
        if [ $RANK = 1 ]; then trap '{on_sigterm}' TERM; else trap 'exit 0' TERM; fi
        echo ready; while :; do sleep 0.05; done 2>/dev/null
        """
        launcher = launch(host, f"--shutdown-timeout={timeout}", script=script, workers=2)
        launcher.expect("ready", count=2)
        launcher.signal(signal.SIGTERM)
        return launcher.finish(1).err.splitlines()

    saved, killed = stop("exit 0", "1h"), stop(":", "1")
    assert any(re.search(r"\brank 1\b", x) and "--shutdown-timeout" in x for x in killed), killed
    assert not any(re.search(r"\brank 0 \(", x) and "--shutdown-timeout" in x for x in killed)
    # Process ids and times differ between any two runs.
    assert re.sub(r"\d+", "", killed[-1]) != re.sub(r"\d+", "", saved[-1])


def test_a_paused_worker_is_resumed_so_that_it_can_save(host, tmp_path):
    script = f"trap 'touch saved; exit' TERM; {WAIT_FOR_GO}"
    launcher = launch(host, "--shutdown-timeout=1h", script=script, cwd=tmp_path)
    pid = await_up(launcher)[2]
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: state_of(pid) == "T", "the worker to stop")
    launcher.signal(signal.SIGTERM)
    launcher.finish(1)
    assert (tmp_path / "saved").exists()


def test_a_paused_worker_does_not_delay_a_restart(host, launch_waiting, tmp_path):
    launcher = launch_waiting(host, "--shutdown-timeout=1h", "--max-restarts=1", workers=2)
    rank, _, pid = await_up(launcher, count=2)
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: state_of(pid) == "T", "the worker to stop")
    (tmp_path / f"fail{1 - rank}").touch()
    await_up(launcher, attempt=2, count=2)
    assert not is_alive(pid)


def test_a_python_workers_children_are_signalled_only_once_it_has_exited(host, tmp_path):
    (tmp_path / "train.py").write_text(SAVES_WITH_A_CHILD)
    command = [MUSTER, "run", "--nproc-per-node=1", "--shutdown-timeout=1h", "train.py"]
    launcher = host.start(*command, env={"PYTHON_EXEC": sys.executable}, cwd=tmp_path)
    launcher.expect("ready")
    launcher.signal(signal.SIGTERM)
    assert "child stopped after the save" in launcher.finish(1).out, launcher


def test_without_python_a_workers_children_are_signalled_with_it(host):
    # Like many wrapper scripts, this one does not pass the signal on, and waits for its child.
    script = """
    trap : TERM
    sh -c 'trap "echo child saved; exit" TERM; echo ready; while :; do sleep 0.05; done'
    echo wrapper done
    """
    launcher = launch(host, "--shutdown-timeout=1h", script=script)
    launcher.expect("ready")
    launcher.signal(signal.SIGTERM)
    assert launcher.finish(1).out == "ready\nchild saved\nwrapper done\n"
