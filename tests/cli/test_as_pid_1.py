"""Commands stop on a signal even as a container's first process, which Linux shields from every
signal that it does not handle."""

import os
import signal
from pathlib import Path

from support.processes import MUSTER

COMMANDS = [
    ["wait", "never"],
    ["barrier", "b", "--rank=0", "--world-size=2"],
    ["check", "--nnodes=2", "--backend=tcp"],
]


def start_as_pid_1(user, *command):
    """Returns `unshare`, which exits as its child does, and a function that signals that child."""
    parent = user.start("unshare", "--pid", "--fork", "--kill-child", MUSTER, *command)
    children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
    return parent, lambda number: os.kill(int(children.read_text()), number)


def test_a_waiting_command_stops(privileged, user):
    started = [
        (number, *start_as_pid_1(user, *command, f"--job={command[0]}-{number}"))
        for command in COMMANDS
        for number in (signal.SIGTERM, signal.SIGINT)
    ]
    for number, process, send in started:
        process.expect("waiting: ")
        send(number)
        process.finish(128 + number)


def test_serve_still_stops_cleanly(privileged, host):
    process, send = start_as_pid_1(host, "serve", "--bind=127.0.0.1", "--port=0")
    process.expect("export MUSTER_ADDR")
    send(signal.SIGTERM)
    assert "stopping on SIGTERM" in process.finish(0).err


def test_run_still_lets_its_workers_save(privileged, host):
    worker = "trap 'echo saved; exit' TERM; echo started; sleep 1000 & wait"
    process, send = start_as_pid_1(
        host, "run", "--nproc-per-node=1", "--no-python", "sh", "-c", worker
    )
    process.expect("started\n")
    send(signal.SIGTERM)
    assert "saved" in process.finish(None).out
