"""The flags that say when to restart, and the file of --result."""

import json
import os
import signal

import pytest

from support.launcher import await_up, final_error, history, launch, start_nodes
from support.processes import MUSTER, eventually, is_alive


@pytest.fixture
def result(tmp_path):
    return tmp_path / "result.json"


def read(path, *names):
    written = json.loads(path.read_text())
    return tuple(written[name] for name in names)


def test_quick_failures_pause_for_longer_each_time_up_to_the_cap(user):
    flags = ["--max-restarts", 3, "--restart-delay-cap", "1.5s"]
    error = launch(user, *flags, script="exit 7").finish(1).err
    assert [line.partition("follows")[2] for line in error.splitlines() if "follows" in line] == [
        "",
        " after a pause of 1s",
        " after a pause of 1.5s",
    ]
    story = history(user)
    assert float(story["duration"][:-1]) - float(story["time_in_attempts"][:-1]) >= 2.5


def test_healthy_running_refills_the_restarts(host):
    script = (
        'echo "count $TORCHELASTIC_RESTART_COUNT"; [ $MUSTER_ATTEMPT = 2 ] && sleep 1.2; exit 7'
    )
    flags = ["--max-restarts", 1, "--refill-restarts-after", 1, "--restart-delay-cap", 0]
    assert launch(host, *flags, script=script).finish(1).out.split()[1::2] == ["0", "1", "2"]


def test_a_fatal_exit_code_ends_the_job_at_once(host, result):
    flags = ["--max-restarts", 5, "--fatal-exit-codes", "2, 64-78", "--result", result]
    launcher = launch(host, *flags, script="[ $MUSTER_ATTEMPT = 1 ] && exit 3; exit 70")
    assert "among --fatal-exit-codes" in final_error(launcher)
    outcome, culprit, attempt = read(result, "outcome", "culprit", "attempt")
    assert (outcome, culprit["ranks"], culprit["exit_code"], attempt) == ("failed", "0", 70, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fatal-exit-codes", "0"], "from 1 to 255"),
        (["--fatal-exit-codes", "9-3"], "from 9 to 255"),
        (["--fatal-exit-codes", ""], "no exit code"),
        (["--refill-restarts-after", "1h"], "needs --max-restarts"),
        (["--check-interval", "1m"], "needs --check"),
        (["--result", "/no/such/folder/result.json"], "--result: cannot write"),
        (["--result", "/tmp"], "is a folder"),
    ],
)
def test_a_bad_flag_is_refused_before_any_worker_starts(host, flags, message):
    launcher = launch(host, *flags).finish(2)
    assert message in launcher.err
    assert launcher.out == ""


def test_nodes_with_different_restart_flags_are_refused(user, launch_waiting):
    launch_waiting(user, "--nnodes", 2)
    user.await_status("1 of 2")
    assert "--fatal-exit-codes 3" in final_error(
        launch_waiting(user, "--nnodes", 2, "--fatal-exit-codes", 3), 6
    )


def test_an_earlier_result_never_outlives_the_start_of_a_run(host, result, launch_waiting):
    launch(host, "--result", result).finish()
    assert read(result, "outcome", "exit_code", "culprit") == ("succeeded", 0, None)
    launcher = launch_waiting(host, "--result", result)
    await_up(launcher)
    launcher.kill()
    assert not result.exists()


def test_a_file_that_holds_something_else_is_not_replaced(host, result):
    result.write_text("print('hello')")
    assert "is not an earlier result" in launch(host, "--result", result).finish(2).err
    assert result.read_text() == "print('hello')"


def test_a_result_on_stdout_is_added_to_the_log(host, tmp_path):
    run = f"echo before; {MUSTER} run --result /dev/stdout --no-python true"
    host.run("sh", "-c", f"({run}) >log", cwd=tmp_path)
    before, _, written = (tmp_path / "log").read_text().partition("\n")
    assert (before, json.loads(written)["outcome"]) == ("before", "succeeded")


def test_an_error_before_any_worker_starts_is_a_failure(host, result):
    host.run(MUSTER, "run", "--result", result, "missing.py", code=2)
    assert read(result, "outcome", "exit_code", "attempt") == ("failed", 2, 0)


@pytest.mark.parametrize(
    ("number", "outcome"), [(signal.SIGTERM, "preempted"), (signal.SIGINT, "stopped")]
)
def test_every_node_reports_one_nodes_signal(user, launch_waiting, tmp_path, number, outcome):
    files = [tmp_path / f"result{i}" for i in range(2)]
    launchers = [launch_waiting(user, "--nnodes", 2, "--result", path) for path in files]
    for launcher in launchers:
        await_up(launcher)
    launchers[0].signal(number)
    for launcher, path in zip(launchers, files, strict=True):
        launcher.finish(1)
        assert read(path, "outcome", "culprit") == (outcome, None)


def test_a_preempted_node_that_is_never_replaced_still_counts_as_preemption(
    user, launch_waiting, result
):
    flags = ["--nnodes", 2, "--max-restarts", 1]
    leaves = launch_waiting(user, *flags)
    user.await_status("1 of 2")
    stays = launch_waiting(user, *flags, "--timeout", 1, "--result", result)
    await_up(stays)
    leaves.signal(signal.SIGTERM)
    stays.finish(3)
    assert read(result, "outcome", "exit_code") == ("preempted", 3)


def test_a_killed_node_is_the_culprit(user, launch_waiting, result):
    launchers, _ = start_nodes(launch_waiting, user, 2, "--nnodes", 2, "--result", result)
    launchers[1].kill()
    launchers[0].finish(1)
    outcome, culprit = read(result, "outcome", "culprit")
    assert (outcome, culprit["ranks"], len(culprit["hosts"])) == ("failed", "", 1)


def test_a_hang_has_its_own_outcome(host, result):
    flags = ["--hang-timeout", 1, "--shutdown-timeout", 1, "--result", result]
    launch(host, *flags, script="kill -STOP $$").finish(1)
    outcome, culprit = read(result, "outcome", "culprit")
    assert (outcome, culprit["ranks"], culprit["exit_code"]) == ("hung", "0", None)


def test_an_earlier_success_does_not_outlast_a_wrong_command_line(host, result):
    launch(host, "--result", result).finish()
    launch(host, "--hang-timout", 3, f"--result={result}").finish(2)
    assert read(result, "outcome", "exit_code") == ("failed", 2)


def test_it_is_preemption_even_if_the_worker_gets_sigterm_before_its_launcher(
    user, launch_waiting, result
):
    launchers, pids = start_nodes(launch_waiting, user, 2, "--nnodes", 2, "--result", result)
    os.kill(pids[1], signal.SIGTERM)
    eventually(lambda: not is_alive(pids[1]))
    launchers[1].signal(signal.SIGTERM)
    for launcher in launchers:
        launcher.finish(1)
    assert read(result, "outcome", "culprit") == ("preempted", None)


def test_history_knows_of_a_signal_during_the_pause(user):
    launcher = launch(user, "--max-restarts", 9, script="exit 1")
    launcher.expect("after a pause")
    launcher.signal(signal.SIGTERM)
    launcher.finish(1)
    assert history(user)["result"] == "PREEMPTED"
    assert "had already ended" in user.run(MUSTER, "stop").out


def test_a_fatal_exit_code_may_be_the_shells_for_a_signal(host):
    flags = ["--max-restarts", 1, "--fatal-exit-codes", 139]
    assert "code 139, which is among" in final_error(launch(host, *flags, script="kill -SEGV $$"))
