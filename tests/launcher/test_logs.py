"""`muster logs`."""

import shlex

import pytest

from support.launcher import WAIT_FOR_GO, await_up, launch, start_nodes
from support.processes import MIB, MUSTER, eventually


def logs(user, *flags, **options):
    return user.run(MUSTER, "logs", *flags, **options)


def test_logs_prints_one_ranks_two_streams_in_any_attempt(user, launch_waiting, tmp_path):
    flags = ["--nnodes", 2, "--max-restarts", 1]
    launchers = [launch_waiting(user, *flags, "--node-rank", i, workers=2) for i in range(2)]
    await_up(launchers[1], count=2)
    (tmp_path / "fail3").touch()
    await_up(launchers[1], 2, count=2)
    first, last = logs(user, "--rank", 3, "--attempt", 1).out.splitlines()
    assert (first.partition(" pid")[0], last) == ("up rank=3/4 node=1 attempt=1", "oh no")
    assert logs(user, "--rank", 2).out.partition(" pid")[0] == "up rank=2/4 node=1 attempt=2"
    assert "it has ranks 0-3" in logs(user, "--rank", 4, code=2).err
    assert "it knows of attempts 1-2" in logs(user, "--rank", 0, "--attempt", 3, code=2).err
    assert "needs --rank" in logs(user, code=2).err
    (tmp_path / "go").touch()
    launchers[1].finish()
    assert "no launcher has the output" in logs(user, "--rank", 3, code=1).err


@pytest.mark.parametrize("flags", [["--redirects", 3], ["--tee", 3], ["--local-ranks-filter", 1]])
def test_logs_has_the_output_wherever_else_it_goes(user, launch_waiting, tmp_path, flags):
    launch_waiting(user, "--log-dir", tmp_path, *flags)
    user.await_status("attempt 1 is running")
    eventually(lambda: logs(user, "--rank", 0).out.startswith("up rank=0/1"))


def test_an_excluded_node_still_has_the_output_of_its_failures(on, user, launch_waiting):
    launchers = [launch_waiting(on(name), "--nnodes", "1:2") for name in "ab"]
    await_up(launchers[0])
    user.run(MUSTER, "exclude", "a")
    assert logs(user, "--rank", 0, "--attempt", 1, "--json").json["host"] == "a"
    assert logs(user, "--rank", 0, "--json").json["host"] == "b"


@pytest.mark.parametrize("is_hosted", [False, True])
def test_follow_goes_through_restarts_to_the_jobs_last_line(host, store, port, tmp_path, is_hosted):
    address = f"127.0.0.1:{port}" if is_hosted else store.address
    flags = ["--rdzv-backend", "c10d", "--rdzv-endpoint" if is_hosted else "--addr", address]
    flags += ["--job", "llama", "--nnodes", 2, "--max-restarts", 1]
    script = WAIT_FOR_GO + "echo the end"
    launchers, _ = start_nodes(
        lambda *words: launch(*words, script=script, cwd=tmp_path), host, 2, *flags
    )
    follower = host.start(
        MUSTER, "logs", "--addr", address, "--job", "llama", "--rank", 1, "--follow"
    )
    await_up(follower)
    (tmp_path / "fail1").touch()
    await_up(follower, 2)
    (tmp_path / "go").touch()
    lines = follower.finish().out.splitlines()
    assert (len(lines), lines[1], lines[3]) == (4, "oh no", "the end")
    for launcher in launchers:
        launcher.finish()


def test_a_reader_that_has_stopped_holds_no_worker_up_and_is_told_what_it_missed(user, tmp_path):
    script = WAIT_FOR_GO + f"yes | head -c {20 * MIB}; echo the end; touch done; sleep 100"
    launch(user, "--redirects", 1, "--log-dir", tmp_path / "logs", script=script, cwd=tmp_path)
    user.await_status("attempt 1 is running")
    follower = user.start(MUSTER, "logs", "--rank", 0, "--follow")
    await_up(follower)
    follower.freeze()
    (tmp_path / "go").touch()
    eventually((tmp_path / "done").exists)
    follower.signal(18)
    follower.expect("the end\n")
    assert "no longer has" in follower.err
    assert len(logs(user, "--rank", 0).out) == MIB


def test_output_cannot_control_the_readers_terminal(user):
    text = r"\033[31mred\033[0m\t\033[2J\033]0;title\a\377\n"
    launch(user, script=f"printf '{text}'; sleep 100").expect("title")
    assert logs(user, "--rank", 0).out_bytes == b"\x1b[31mred\x1b[0m\t\x1b[2J\x1b]0;title\a\xff\n"
    shown = user.run(
        "script", "-qec", shlex.join([str(MUSTER), "logs", "--rank", "0"]), "/dev/null"
    )
    assert shown.out == "red\t\\x1b[2J\\x1b]0;title\\x07\\xff\r\n"


def test_a_worker_still_learns_that_the_launchers_stdout_has_closed(host):
    assert "SIGPIPE" in host.run("sh", "-c", f"{MUSTER} run --no-python yes | head -n 1").err


def test_a_stdout_that_blocks_does_not_hold_up_stderr(host):
    worker = "yes & sleep 0.5; echo still here >&2; sleep 100"
    host.start("sh", "-c", f"{MUSTER} run --no-python sh -c '{worker}' | sleep 100").expect(
        "still here"
    )


def test_a_stdout_that_blocks_hides_no_failure_and_loses_no_output(host, tmp_path):
    run = f"{MUSTER} run --max-restarts 1 --no-python sh -c 'head -c 60000 /dev/zero; exit 3'"
    reader = "until [ -e go ]; do sleep 0.05; done; wc -c"
    pipeline = host.start("sh", "-c", f"{run} | ({reader})", cwd=tmp_path)
    pipeline.expect("(?s)restart 1 of 1.*exited with code 3.*the reader of stdout has yet to take")
    (tmp_path / "go").touch()
    assert pipeline.finish().out == "120000\n"


def test_follow_goes_on_through_a_store_that_has_lost_its_state(host, port, tmp_path):
    store = host.serve(port=port)
    user = host.using(MUSTER_ADDR=store.address)
    launcher = launch(user, script=WAIT_FOR_GO + "echo the end; sleep 100", cwd=tmp_path)
    await_up(launcher)
    follower = user.start(MUSTER, "logs", "--rank", 0, "--follow")
    await_up(follower)
    store.kill()
    host.serve(port=port)
    launcher.expect("taken its place back")
    (tmp_path / "go").touch()
    follower.expect("the end")
    assert len(follower.out.splitlines()) == 2
