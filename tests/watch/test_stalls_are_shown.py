"""A stall or a straggler shows in `muster status`, its JSON, the metrics and the store's log."""

import re
import sys

import pytest

from support.faults import FAULTY_TRAINING, await_stall, job_status, run_on_double, run_watched
from support.launcher import launch
from support.processes import MUSTER, eventually
from support.raw_requests import http_get

PAUSE = """
dist.init_process_group()
if rank != 2: dist.all_reduce(4, finishes=False)
while not os.path.exists("go"): time.sleep(0.05)
while True: dist.all_reduce(4); time.sleep(0.05)
"""


def test_every_place_shows_the_same_stall_until_the_job_moves_again(store, user, tmp_path):
    launchers = [run_on_double(user, tmp_path, PAUSE, "--nnodes=2", workers=2) for _ in range(2)]
    (headline,) = {await_stall(each, "rank 2 .* up 3").split("\n")[0] for each in launchers}
    user.await_status(headline)
    stall = job_status(user)["stall"]
    assert (stall["message"], stall["waiting"]) == (headline, "0-1,3")
    store.expect(r"job `default`: no progress since .*: rank 2 ")
    metrics = http_get(store, "/metrics")
    assert 'muster_stalled_jobs{diagnosis="missing_rank"} 1\n' in metrics
    assert "muster_culprit_ranks 1\n" in metrics

    (tmp_path / "go").touch()
    for launcher in launchers:
        launcher.expect("the job is making progress again")
    eventually(lambda: "stall" not in job_status(user), "the stall to be cleared")
    assert "muster_culprit_ranks 0\n" in http_get(store, "/metrics")


def test_a_store_that_restarts_empty_learns_of_the_stall(host, port, tmp_path):
    store, user = host.serve(port=port), host.using(MUSTER_ADDR=f"127.0.0.1:{port}")
    run_on_double(user, tmp_path, PAUSE)
    user.await_status("holds up 3 ranks")
    store.kill()
    host.serve(port=port)
    user.await_status("holds up 3 ranks")


def test_a_straggler_is_named_with_its_share_and_is_left_running(store, user):
    launcher = run_watched(user, "--hang-timeout=60s", FAULTY_TRAINING, "slow", 1, workers=2)
    shown = user.await_status("keeps the others waiting")
    own, typical = re.search(
        r"rank 1 \(\S+\) keeps .* spends (\d+)% .* rank (\d+)%", shown
    ).groups()
    assert int(own) + 25 <= int(typical)
    assert [each["rank"] for each in job_status(user)["stragglers"]] == [1]
    assert "muster_straggler_ranks 1\n" in http_get(store, "/metrics")
    assert launcher.running


def test_nodes_must_be_given_the_same_limits(user):
    first = launch(user, "--nnodes=2", "--hang-timeout=1h")
    first.expect("1 of 2 nodes")
    error = launch(user, "--nnodes=2").finish(6).err
    assert "--hang-timeout 1h" in error


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--stall-warning=0"], "--stall-warning: the time must be at least 1s"),
        (["--hang-timeout=soon"], "--hang-timeout: "),
        (["--no-watch", "--hang-timeout=5m"], "--no-watch contradicts --hang-timeout"),
    ],
)
def test_a_bad_limit_is_refused(host, flags, cause):
    assert cause in host.run(MUSTER, "run", *flags, "--no-python", "true", code=2).err


@pytest.mark.slow
def test_the_first_warning_has_the_culprits_cpu_use_on_a_host_with_many_processes(host, tmp_path):
    crowd = "import os\nfor _ in range(3000): os.fork() or (os.read(0, 1), os._exit(0))\n"
    others = host.start(sys.executable, "-uc", crowd + "print('ready'); os.read(0, 1)", stdin=None)
    others.until(lambda: "ready" in others.out, "the other processes")
    script = "dist.init_process_group(); dist.all_reduce(4)\n"
    script += "if rank != 2: dist.all_reduce(4, finishes=False)\nidle()"
    warning = await_stall(run_on_double(host, tmp_path, script), "rank 2 ")
    assert "it is idle at" in warning
    assert "0% CPU" in warning
