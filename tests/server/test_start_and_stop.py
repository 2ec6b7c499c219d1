"""How the store tells systemd and its clients that it starts or stops, and `--exit-when-done`."""

import os
import signal
import socket

from support.launcher import launch, ranks
from support.processes import (
    MUSTER,
    TIMEOUT,
)


def test_a_store_that_gets_sigterm_tells_the_clients_that_wait(user, store):
    key = user.start(MUSTER, "get", "k")
    barrier = user.start(MUSTER, "barrier", "b", "--rank", 0, "--world-size", 2)
    user.await_status("key `k`")
    user.await_status("barrier `b`")
    store.signal(signal.SIGTERM)
    store.finish(0)
    for waiter in (key, barrier):
        assert "the store is shutting down" in waiter.finish(4).err


def test_systemd_is_told_when_the_store_is_ready_and_when_it_stops(host):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"muster-test-{os.getpid()}"
        systemd.bind("\0" + name)
        systemd.settimeout(TIMEOUT)
        store = host.using(NOTIFY_SOCKET="@" + name).serve()
        assert systemd.recv(100) == b"READY=1"
        store.signal(15)
        assert systemd.recv(100) == b"STOPPING=1"


def test_exit_when_done_outlasts_a_check_and_ends_with_the_run(host, tmp_path):
    earlier = host.serve("--exit-when-done", "--state", tmp_path)
    assert ranks([launch(host, "--addr", earlier.address)]) == [["0/1"]]
    earlier.finish()
    store = host.serve("--exit-when-done", "--state", tmp_path)
    user = host.using(MUSTER_ADDR=store.address)
    user.run(MUSTER, "check", "--backend=tcp")
    # A pause that is longer than the store takes to conclude that its jobs are done. It waits at
    # another store, so that this one sees no activity.
    pause = f"muster get never --timeout=4 --addr {host.serve().address}"
    user.run("sh", "-c", pause, code=3)
    assert ranks([launch(user, script=f"{pause}; muster list && echo rank=0/1")]) == [["0/1"]]
    assert "stopping, since its jobs are done" in store.finish().err
