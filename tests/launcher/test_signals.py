"""Commands that wait for their children work whatever signal settings they inherit."""

import pytest

from support.gpu_doubles import with_gpus
from support.launcher import final_error, launch
from support.processes import MUSTER, Host


@pytest.fixture
def ignoring(cleanup):
    return Host(cleanup, ["env", "--ignore-signal=CHLD"])


def test_a_launcher_that_inherits_an_ignored_sigchld_sees_its_workers_exit(ignoring):
    launch(ignoring, script="true", workers=2).finish()
    assert "exited with code 7" in final_error(launch(ignoring, script="exit 7"))


def test_a_check_that_inherits_an_ignored_sigchld_says_how_a_worker_died(ignoring, tmp_path):
    gpus = with_gpus(ignoring, tmp_path, 2, DOUBLE_FAULTS="crash@1")
    check = gpus.run(MUSTER, "check", "--size=64K", "--test-timeout=5s", code=1)
    assert "the worker was killed by SIG" in check.out
