"""When a worker fails, every node reports the same first cause."""

import os
import re
import signal

import pytest

from support.launcher import WAIT_FOR_GO, final_error, launch, start_nodes
from support.processes import is_alive


def test_every_node_prints_the_same_first_failure(user, launch_waiting, tmp_path):
    launchers, pids = start_nodes(launch_waiting, user, 3, "--nnodes=3")
    (tmp_path / "fail1").touch()
    (error,) = {final_error(launcher) for launcher in launchers}
    assert re.fullmatch(
        rf"error: rank 1 \(\S+, pid {pids[1]}\) exited with code 7\n  note: stderr: oh no\n"
        "  note: rank 1 was only the first to fail; nothing shows whether it was the cause\n",
        error,
    )
    assert not any(map(is_alive, pids))


def test_the_signal_that_killed_a_worker_is_explained(user, launch_waiting):
    launchers, pids = start_nodes(launch_waiting, user, 2, "--nnodes=2")
    os.kill(pids[0], signal.SIGKILL)
    assert "was killed by SIGKILL (by a person, a scheduler, or the kernel" in final_error(
        launchers[1]
    )


def test_a_worker_that_fails_because_of_another_is_not_reported_as_the_cause(user, tmp_path):
    script = """
    if [ $RANK = 0 ]; then echo "Connection closed by peer" >&2; echo $$ > casualty; exit 1; fi
    until [ -s casualty ] && ! kill -0 $(cat casualty) 2>/dev/null; do sleep 0.01; done; echo cause >&2; exit 3
    """
    for launcher in [launch(user, "--nnodes=2", script=script, cwd=tmp_path) for _ in range(2)]:
        assert final_error(launcher).startswith("error: rank 1 ")


def test_a_node_that_has_finished_still_reports_anothers_failure(user, tmp_path):
    script = f"[ $RANK = 0 ] && exit; {WAIT_FOR_GO}"
    done, other = (
        launch(user, "--nnodes=2", "--node-rank", i, script=script, cwd=tmp_path) for i in (0, 1)
    )
    done.expect("waiting for the other nodes")
    (tmp_path / "fail1").touch()
    assert final_error(done) == final_error(other)


@pytest.mark.parametrize("name", ["ALRM", "XCPU", "TERM", "USR1", "SEGV", "KILL"])
def test_only_a_signal_that_no_wait_can_cause_makes_its_rank_the_cause(host, name):
    script = f"[ $RANK = 1 ] && exec sleep 500; ulimit -c 0; kill -{name} $$"
    error = final_error(launch(host, "--nproc-per-node=2", script=script))
    assert f"was killed by SIG{name}" in error
    assert ("only the first to fail" not in error) == (name in ("SEGV", "KILL"))
