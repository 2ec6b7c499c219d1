"""No store waits for its log, whichever command runs it."""

import json
import os
import re
import signal

import pytest

from support import wire
from support.blocked_log import BlockedLog
from support.processes import MUSTER, Host, accepts_connections, eventually
from support.raw_requests import http_get
from support.tcpstore import RawTorchClient


@pytest.fixture
def log(cleanup, tmp_path):
    return BlockedLog(cleanup, tmp_path / "log")


def dropped_lines(store):
    metrics = http_get(store, "/metrics")
    return int(re.search(r"^muster_dropped_log_lines_total (\d+)", metrics, re.M)[1])


def test_a_store_serves_and_stops_although_its_log_is_blocked(log, host):
    store = log.host.serve()
    user = host.using(MUSTER_ADDR=store.address)
    user.run(MUSTER, "reset")
    assert user.run(MUSTER, "add", "n", 1).out == "1\n"
    store.signal(signal.SIGTERM)
    store.finish()


def test_a_store_stops_although_its_stdout_is_blocked_too(cleanup, tmp_path, host, port):
    log = BlockedLog(cleanup, tmp_path / "log", '>"$0" 2>&1')
    store = log.host.start(MUSTER, "serve", "--bind=127.0.0.1", "--port", port)
    host.run(MUSTER, "set", "k", "v", "--addr", f"127.0.0.1:{port}")
    store.signal(signal.SIGTERM)
    store.finish()


def test_a_store_that_cannot_start_exits_although_its_log_is_blocked(log, store):
    log.host.run(MUSTER, "serve", "--bind=127.0.0.1", "--port", store.port, code=5)


@pytest.mark.slow
def test_every_line_is_either_written_or_counted_as_dropped(log):
    store = log.host.serve("--log-format=json")
    resets = 0
    with wire.open_channel(store.address) as channel:

        def reset_jobs():
            nonlocal resets
            for _ in range(200):
                # JSON takes six bytes for each of these characters.
                wire.call(channel, "Reset", wire.field(1, "\x01" * 256))
                resets += 1
            return dropped_lines(store)

        dropped = eventually(reset_jobs, "lines to be dropped")
    eventually(lambda: re.search("dropped .*\n", log.read()), "the log to say so")
    lines = [json.loads(line) for line in log.read().splitlines()]
    assert lines[-1]["event"] == "store_problem"
    assert lines[-1]["message"].startswith(f"dropped {dropped} line")
    assert sum(line["event"] == "job_reset" for line in lines) + dropped == resets
    assert dropped_lines(store) == dropped


def test_lines_that_stderr_refuses_are_counted(cleanup):
    store = Host(cleanup, ["sh", "-c", 'exec "$@" 2>/dev/full', "sh"]).serve()
    eventually(lambda: dropped_lines(store) >= 3)


@pytest.mark.parametrize(
    "command", [["check"], ["run", "--no-python", "true"]], ids=["check", "run"]
)
def test_a_hosted_store_serves_although_its_log_is_blocked(log, port, command):
    """gRPC is made to log as well, which it would do from the threads that serve the sockets."""
    flags = ["--nnodes=2", "--node-rank=0", "--master-addr=127.0.0.1", f"--master-port={port}"]
    node = log.host.start(MUSTER, command[0], *flags, *command[1:], env={"GRPC_VERBOSITY": "debug"})
    eventually(lambda: not node.running or accepts_connections(port))
    # The store warns of each of these.
    for operation in (98, 99):
        assert RawTorchClient(port).send(operation).is_closed()
    eventually(lambda: "unknown operation, 99" in log.read())


def test_the_workers_store_of_torchrun_serves_although_its_log_is_blocked(log):
    store = log.host.start(MUSTER, "python-worker-store", stdin=None)
    store.send(json.dumps({"job": "j", "users": [os.getuid()]}))
    port = int(store.expect(r'"port":(\d+)')[1])
    for operation in (98, 99):
        assert RawTorchClient(port).send(operation).is_closed()
    eventually(lambda: "unknown operation, 99" in log.read())
