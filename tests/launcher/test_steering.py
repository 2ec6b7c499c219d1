"""`muster stop`, `muster restart` and `muster exclude`."""

import json
import os
import re

import pytest

from support.launcher import await_up, final_error, history, launch, start_nodes
from support.processes import MUSTER, is_alive

SAVES_SLOWLY = """
trap 'sleep 0.5; touch saved$RANK; exit 0' TERM
echo "up rank=$RANK/$WORLD_SIZE node=$GROUP_RANK attempt=$MUSTER_ATTEMPT pid=$$ ."
while true; do sleep 0.05; done
"""


@pytest.fixture(params=["served", "hosted", "file"])
def where(request, host, port, tmp_path):
    """Returns the launchers' flags and the commands' flags, for each way to find the store."""
    if request.param == "hosted":
        flags = ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{port}", "--job", "llama"]
        return flags, ["--addr", f"127.0.0.1:{port}", "--job", "llama"]
    address = host.serve().address if request.param == "served" else f"file://{tmp_path}/meet"
    return (["--addr", address, "--job", "llama"],) * 2


def test_restart_and_stop_return_once_they_are_done(host, where, tmp_path):
    flags, target = where
    flags = [*flags, "--nnodes", 2, "--result", tmp_path / "result.json"]
    launchers = [launch(host, *flags, script=SAVES_SLOWLY, cwd=tmp_path) for _ in range(2)]
    pids = [await_up(launcher)[2] for launcher in launchers]
    assert (
        "attempt 2 of job `llama` has started with 2 ranks"
        in host.run(MUSTER, "restart", *target).out
    )
    assert not any(map(is_alive, pids))
    pids = [await_up(launcher, 2)[2] for launcher in launchers]
    assert (
        "up rank=1/2 node=1 attempt=1"
        in host.run(MUSTER, "logs", *target, "--rank", 1, "--attempt", 1).out
    )
    assert history(host, *target)["restart_count"] == 0
    for rank in (0, 1):
        (tmp_path / f"saved{rank}").unlink()

    assert "stopped job `llama` in attempt 2" in host.run(MUSTER, "stop", *target).out
    assert not any(map(is_alive, pids))
    assert sorted(path.name for path in tmp_path.glob("saved*")) == ["saved0", "saved1"]
    for launcher in launchers:
        assert "stopped by `muster stop`" in final_error(launcher)
    assert json.loads((tmp_path / "result.json").read_text())["outcome"] == "stopped"


def test_a_job_of_one_node_says_where_its_store_is(host, launch_waiting, tmp_path):
    # Its user has no token yet.
    newcomer = host.using(XDG_CONFIG_HOME=tmp_path)
    launcher = launch_waiting(newcomer, "--max-restarts", 1)
    target = launcher.expect(r"reach it with (.*)")[1].split()
    await_up(launcher)
    newcomer.run(MUSTER, "stop", *target)
    launcher.finish(1)


def test_stop_sends_spares_and_joining_nodes_away(user, launch_waiting, tmp_path):
    start_nodes(launch_waiting, user, 2, "--nnodes", 2)
    spare = launch_waiting(user, "--nnodes", 2, "--result", tmp_path / "result.json")
    joining = launch_waiting(user, "--nnodes", 2, "--job", "early")
    user.await_status("queued")
    user.await_status("1 of 2")
    user.run(MUSTER, "stop")
    assert "stopped 1 launcher of job `early`" in user.run(MUSTER, "stop", "--job", "early").out
    for launcher in (spare, joining):
        assert "stopped by `muster stop`" in final_error(launcher)
    assert json.loads((tmp_path / "result.json").read_text())["outcome"] == "stopped"
    assert "had already ended" in user.run(MUSTER, "stop").out
    assert "is not running" in user.run(MUSTER, "restart", code=1).err


def test_stop_reaches_nodes_that_wait_for_their_first_check(user, launch_waiting, tmp_path):
    launcher = launch_waiting(user, "--nnodes", 2, "--check", "--result", tmp_path / "result.json")
    user.await_status("1 of 2")
    assert "stopped 1 launcher" in user.run(MUSTER, "stop").out
    assert "stopped by `muster stop`" in final_error(launcher)
    assert json.loads((tmp_path / "result.json").read_text())["outcome"] == "stopped"
    # One that is started afterwards is a new launch.
    await_up(launch_waiting(user))


def test_stop_reaches_a_node_in_the_middle_of_its_first_check(user, launch_waiting, tmp_path):
    # The check cannot load this driver until the test has opened it for writing.
    os.mkfifo(tmp_path / "libcuda.so.1")
    launcher = launch_waiting(user.using(LD_LIBRARY_PATH=tmp_path), "--check")
    user.await_status("attempt 1 is running")
    assert "stopped 1 launcher" in user.run(MUSTER, "stop").out
    with (tmp_path / "libcuda.so.1").open("w"):
        (tmp_path / "libcuda.so.1").unlink()
    assert "stopped by `muster stop`" in final_error(launcher)


def test_stop_and_restart_warn_of_a_worker_that_had_to_be_killed(user):
    launcher = launch(
        user, "--shutdown-timeout", "200ms", script="trap '' TERM; echo up; sleep 100"
    )
    launcher.expect("up\n")
    assert "killed rank 0" in user.run(MUSTER, "restart").err
    launcher.expect("up\n", 2)
    assert "killed rank 0" in user.run(MUSTER, "stop").err


def test_stop_does_not_report_success_while_a_launcher_has_not_heard(user, launch_waiting):
    launcher = launch_waiting(user)
    await_up(launcher)
    launcher.freeze()
    assert "may still have workers" in user.run(MUSTER, "stop", "--timeout", 1, code=3).err


def test_exclude_restarts_without_the_host_and_undo_brings_it_back(on, user, launch_waiting):
    names = ["gpu-1.cluster", "gpu-2.cluster", "gpu-3.cluster"]
    launchers = [launch_waiting(on(name), "--nnodes", "2:3") for name in names]
    pids = [await_up(launcher)[2] for launcher in launchers]

    def refusal(*words, code=2):
        return user.run(MUSTER, "exclude", *words, code=code).err

    assert re.search("has no host `gpu-4`.*it has .*gpu-3", refusal("gpu-1", "gpu-4"), re.DOTALL)
    assert "has no host `gpu-1.elsewhere`" in refusal("gpu-1.elsewhere")
    assert "needs 2 nodes, and would have 1" in refusal("gpu-[1-2]", code=6)
    assert "is not excluded" in refusal("gpu-1", "--undo")
    assert "excludes no host" in user.run(MUSTER, "exclude").out
    assert all(map(is_alive, pids))

    assert (
        "attempt 2 of job `default` has started with 2 ranks"
        in user.run(MUSTER, "exclude", "GPU-1").out
    )
    assert not is_alive(pids[0])
    assert user.run(MUSTER, "exclude").out.startswith("gpu-1.cluster is excluded: `muster exclude`")
    # A launcher that is started again on that host stays out too.
    launchers[0].kill()
    again = launch_waiting(on(names[0]), "--nnodes", "2:3")
    again.expect("this host is excluded")
    user.run(MUSTER, "exclude", "gpu-1", "--undo")
    assert await_up(again, 3)[1] == 3


def test_an_exclusion_does_not_hold_up_the_jobs_next_run(on, user, launch_waiting):
    launchers = [launch_waiting(on(name), "--nnodes", "1:2") for name in "ab"]
    await_up(launchers[0])
    user.run(MUSTER, "exclude", "a")
    for launcher in launchers:
        launcher.kill()
    launchers = [
        launch_waiting(on(name), "--nnodes", 2, "--node-rank", i) for i, name in enumerate("ba")
    ]
    assert [await_up(launcher, 3)[0] for launcher in launchers] == [0, 1]


@pytest.mark.parametrize(
    "command", [["stop"], ["restart"], ["exclude", "a"], ["history"], ["logs", "--rank", 0]]
)
def test_each_command_needs_the_jobs_token_and_names_the_jobs_that_exist(
    user, launch_waiting, command
):
    launcher = launch_waiting(user, "--job", "llama")
    pid = await_up(launcher)[2]
    assert "it has `llama`" in user.run(MUSTER, *command, "--job", "lama", code=2).err
    other = user.using(MUSTER_TOKEN=user.run(MUSTER, "token", "--job", "other").out.strip())
    other.run(MUSTER, *command, "--job", "llama", code=6)
    assert "llama" not in other.run(MUSTER, *command, code=2).err
    user.using(MUSTER_TOKEN="x" * 40).run(MUSTER, *command, "--job", "llama", code=6)
    assert is_alive(pid)
