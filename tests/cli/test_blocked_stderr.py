"""A stderr that takes nothing holds up no work, and delays an exit only for a while."""

import pytest

from support.blocked_log import BlockedLog
from support.processes import MUSTER, eventually

# The worker writes more than a pipe holds.
PRINTS_AND_FAILS = "head -c 100000 /dev/zero | tr '\\0' o; echo why >&2; exit 3"


def test_a_command_succeeds_although_its_message_cannot_be_written(cleanup, tmp_path, store):
    BlockedLog(cleanup, tmp_path / "log").host.run(MUSTER, "reset", "--addr", store.address)


def test_a_reader_that_comes_late_gets_the_error(cleanup, tmp_path, store):
    log = BlockedLog(cleanup, tmp_path / "log")
    get = log.host.start(MUSTER, "get", "k", "--timeout=0", "--json", "--addr", store.address)
    get.expect('{"error":')
    eventually(lambda: "error: " in log.read())
    get.finish(3)


@pytest.mark.slow
def test_every_command_ends_and_no_result_is_lost(cleanup, tmp_path, store, user, port):
    host = BlockedLog(cleanup, tmp_path / "log").host.using(MUSTER_ADDR=store.address)
    shared = BlockedLog(cleanup, tmp_path / "both", '>"$0" 2>&1')
    worker = ["--no-python", "sh", "-c", PRINTS_AND_FAILS]
    # The watcher's warning about a worker that waits to write would split its long line.
    on_one_console = shared.host.start(MUSTER, "run", "--no-watch", *worker)
    run = host.start(MUSTER, "run", *worker)
    logged = host.start(MUSTER, "run", "--redirects=1", "--log-dir", tmp_path / "logs", *worker)
    get = host.start(MUSTER, "get", "k", "--timeout=1h")
    codes = {
        run: 1,
        logged: 1,
        host.start(MUSTER, "get", "none", "--timeout=4"): 3,
        host.start(MUSTER, "barrier", "b", "--rank=0", "--world-size=2", "--timeout=4"): 3,
        host.start(MUSTER, "run", "--job=w", "--nnodes=2", "--timeout=4", *worker): 3,
        host.start(MUSTER, "check", f"--addr=127.0.0.1:{port}", "--nnodes=2", "--timeout=3"): 4,
        shared.host.start(MUSTER, "run", "--no-python", "false"): 1,
    }
    for command, code in codes.items():
        command.finish(code)
    assert run.out == next(tmp_path.glob("logs/**/stdout.log")).read_text() == "o" * 100_000
    # By now these two have been blocked for longer than any command waits for stderr.
    user.run(MUSTER, "set", "k", "v")
    assert get.finish().out == "v"
    eventually(lambda: "o" * 100_000 + "why\n" in shared.read() and "code 3" in shared.read())
    on_one_console.finish(1)
