"""A slow store or a blocked console neither silences a launcher nor holds it up."""

import contextlib
import os
import queue
import signal
import socket
import threading
import time

import pytest

from support.heartbeats import ENDLESS_SILENCE_LIMIT, SILENCE_LIMIT, Job, kill_launchers
from support.processes import Host


class DelayingProxy:
    """Forwards connections to a loopback port. Data arrives `delay` seconds late each way."""

    def __init__(self, cleanup, port):
        self.delay = 0
        self._target = ("127.0.0.1", port)
        self._listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        cleanup.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._in_background(self._accept)

    @staticmethod
    def _in_background(work, *arguments):
        def until_a_socket_fails():
            with contextlib.suppress(OSError):
                work(*arguments)

        thread = threading.Thread(target=until_a_socket_fails, daemon=True)
        thread.start()
        return thread

    def _accept(self):
        while True:
            self._in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, socket.create_connection(self._target) as server:
            threads = []
            for source, sink in (client, server), (server, client):
                in_flight = queue.SimpleQueue()
                threads.append(self._in_background(self._receive, source, in_flight))
                threads.append(self._in_background(self._deliver, in_flight, sink))
            for thread in threads:
                thread.join()

    def _receive(self, source, in_flight):
        try:
            while data := source.recv(1 << 16):
                in_flight.put((time.monotonic() + self.delay, data))
        finally:
            in_flight.put(None)

    @staticmethod
    def _deliver(in_flight, sink):
        for due, data in iter(in_flight.get, None):
            time.sleep(max(0, due - time.monotonic()))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@pytest.mark.slow
def test_the_job_restarts_when_the_store_takes_two_seconds_to_answer(
    host, store, cleanup, tmp_path
):
    proxy = DelayingProxy(cleanup, store.port)
    job = Job(cleanup, tmp_path, "--nnodes=3", "--max-restarts=1", f"--addr={proxy.address}")
    first = job.await_training(job.launch_on([host] * 3))
    proxy.delay = 1
    job.fail(first.workers[1])
    assert job.await_training(first.launchers, after=first).restarts == 1
    assert all("exited with code 7" in launcher.err for launcher in first.launchers), job
    job.finish(first.launchers)


def test_a_workers_failure_is_printed_while_the_store_is_paused(host, cleanup, tmp_path):
    store = host.serve(f"--silence-limit={ENDLESS_SILENCE_LIMIT}s")
    job = Job(cleanup, tmp_path, "--nnodes=2", "--max-restarts=1", f"--addr={store.address}")
    first = job.await_training(job.launch_on([host] * 2))
    store.freeze()
    job.fail(first.workers[1])
    first.launchers[1].expect("exited with code 7")
    store.signal(signal.SIGCONT)
    job.await_training(first.launchers, after=first)
    job.finish(first.launchers)


def test_a_launcher_whose_stderr_is_full_restarts_its_workers_and_obeys_sigterm(
    host, store, cleanup, tmp_path
):
    os.mkfifo(tmp_path / "console")
    console = os.open(tmp_path / "console", os.O_RDWR | os.O_NONBLOCK)
    cleanup.callback(os.close, console)
    blocked_host = Host(cleanup, ["sh", "-c", 'exec "$@" 2> console', "sh"])
    flags = ["--max-restarts=1", "--redirects=3", "--log-dir=logs", f"--addr={store.address}"]
    job = Job(cleanup, tmp_path, "--nnodes=2", *flags)
    blocked, other = job.launch(blocked_host, "--node-rank=0"), job.launch(host, "--node-rank=1")
    first = job.await_training([blocked, other])
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(console, b".")
    job.fail(first.workers[0])
    second = job.await_training([blocked, other], after=first)
    blocked.signal(signal.SIGTERM)
    assert job.exit_codes([blocked]) == [1], job
    job.await_stopped(second.workers)


def rerun_after_a_power_cut(durable, cleanup, folder, silence_limit, timeout):
    """Kills a job and its store at once, and starts both again. Returns the new job."""

    def start(job):
        user = durable.start(f"--silence-limit={silence_limit}s")
        return [job.launch(user, f"--node-rank={rank}") for rank in range(2)]

    old = Job(cleanup, folder, "--nnodes=2")
    attempt = old.await_training(start(old))
    durable.process.kill()
    kill_launchers(attempt.workers, keepers_too=True)
    old.await_stopped(attempt.workers)
    new = Job(cleanup, folder, "--nnodes=2", f"--timeout={timeout}")
    start(new)
    return new


def test_a_rerun_that_times_out_behind_its_killed_predecessor_does_not_blame_the_store(
    durable, cleanup, tmp_path
):
    job = rerun_after_a_power_cut(durable, cleanup, tmp_path, ENDLESS_SILENCE_LIMIT, timeout=6)
    assert job.exit_codes(job.launchers) == [3, 3], job
    assert all("waiting:" in launcher.err for launcher in job.launchers), job


@pytest.mark.slow
def test_a_rerun_says_that_it_waits_for_its_killed_predecessor_and_then_runs(
    durable, cleanup, tmp_path
):
    job = rerun_after_a_power_cut(durable, cleanup, tmp_path, 2 * SILENCE_LIMIT, timeout="1h")
    job.await_training(job.launchers)
    assert all("waiting:" in launcher.err for launcher in job.launchers), job
    job.finish(job.launchers)
