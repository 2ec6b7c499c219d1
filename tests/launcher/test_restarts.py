"""What launchers do once workers run: failures, restarts, signals, output and a lost store."""

import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from support.launcher import WAIT_FOR_GO, await_up, final_error, launch, ranks
from support.processes import MUSTER, TIMEOUT, clean_environment, eventually, is_alive


@pytest.fixture
def hold(tmp_path):
    """Starts a launcher whose workers wait for the files `go` or `failRANK`."""
    return lambda host, *flags, **more: launch(
        host, *flags, script=WAIT_FOR_GO, cwd=tmp_path, **more
    )


def numbered(hold, host, count, *flags):
    launchers = [hold(host, *flags, "--node-rank", i) for i in range(count)]
    return launchers, [await_up(launcher)[2] for launcher in launchers]


def test_s29_every_node_prints_the_same_first_failure(user, hold, tmp_path):
    launchers, pids = numbered(hold, user, 3, "--nnodes=3")
    (tmp_path / "fail1").touch()
    (error,) = {final_error(launcher) for launcher in launchers}
    assert re.fullmatch(
        rf"error: rank 1 \(\S+, pid {pids[1]}\) exited with code 7\n  note: stderr: oh no\n", error
    )
    assert not any(map(is_alive, pids))


def test_s29_a_signal_is_put_in_words(user, hold):
    launchers, pids = numbered(hold, user, 2, "--nnodes=2")
    os.kill(pids[0], signal.SIGKILL)
    assert "was killed by SIGKILL (by a person, a scheduler, or the kernel" in final_error(
        launchers[1]
    )


def test_a_casualty_that_exits_first_does_not_bury_the_cause(user, tmp_path):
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


def test_restarts_are_counted_for_the_run(user, hold, tmp_path):
    launchers, _ = numbered(hold, user, 2, "--nnodes=2", "--max-restarts=2")
    for attempt, rank in [(1, 0), (2, 1), (3, 0)]:
        for launcher in launchers:
            await_up(launcher, attempt)
        (tmp_path / f"fail{rank}").touch()
    for launcher in launchers:
        assert "rank 0 " in final_error(launcher)
        assert "restart 2 of 2 follows" in launcher.err


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_s26_an_elastic_job_shrinks_and_grows_in_order(network, hold, tmp_path, how):
    nodes = [network.add() for _ in range(3)]
    flags = ["--addr", nodes[0].serve(bind=None).address, "--nnodes=1:2"]
    a, b = (hold(node, *flags) for node in nodes[1:])
    assert (await_up(a)[:2], await_up(b)[:2]) == ((0, 2), (1, 2))
    a.signal(how)
    assert await_up(b, 2)[:2] == (0, 1)
    newcomer = hold(nodes[0], *flags)
    assert (await_up(b, 3)[:2], await_up(newcomer, 3)[:2]) == ((0, 2), (1, 2))
    b.signal(how)
    assert await_up(newcomer, 4)[:2] == (0, 1)
    (tmp_path / "go").touch()
    newcomer.finish()


def test_a_spare_steps_in_and_one_that_is_not_needed_goes_home(user, hold, tmp_path):
    launchers = [hold(user, "--nnodes=2") for _ in range(2)]
    for launcher in launchers:
        await_up(launcher)
    used = hold(user, "--nnodes=2")
    used.expect("the job is already running")
    unused = hold(user, "--nnodes=2", "--timeout=1")
    eventually(
        lambda: user.run(MUSTER, "status", "--json").json["jobs"][0]["attempt"]["queued"] == 2
    )
    launchers[0].kill()
    assert await_up(used, 2)[:2] == (1, 2)
    (tmp_path / "go").touch()
    assert ranks([launchers[1], used])[1] == ["1/2"]
    assert "without needing this spare node" in unused.finish().err


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("embedded", [False, True])
def test_a_rerun_straight_after_a_stop(network, hold, embedded, how):
    nodes = [network.add() for _ in range(2)]
    where = (
        ["--master-addr", nodes[0].address]
        if embedded
        else ["--addr", nodes[1].serve(bind=None).address]
    )
    old = [hold(node, *where, "--nnodes=2", "--node-rank", i) for i, node in enumerate(nodes)]
    for launcher in old:
        await_up(launcher)
    for launcher in old:
        launcher.signal(how)
    new = []
    for i, node in enumerate(nodes):
        old[i].popen.wait(TIMEOUT)
        new.append(launch(node, *where, "--nnodes=2", "--node-rank", i))
    assert ranks(new) == [["0/2"], ["1/2"]]


def test_a_killed_host_of_an_embedded_store_stops_the_others(network, hold):
    nodes = [network.add() for _ in range(3)]
    flags = ["--master-addr", nodes[0].address, "--nnodes=3"]
    launchers = [hold(node, *flags, "--node-rank", i) for i, node in enumerate(nodes)]
    for launcher in launchers:
        await_up(launcher)
    launchers[0].kill()
    for launcher in launchers[1:]:
        assert "the launcher of node 0 (node1) was killed or crashed" in final_error(launcher)


@pytest.mark.parametrize("victim", ["launcher", "keeper"])
def test_s27_nothing_outlives_a_kill(host, victim):
    script = """(setsid sh -c 'echo "pid $$ ."; exec sleep 500' &); echo "pid $$ . keeper $PPID ."; sleep 500"""
    launcher = launch(host, script=script, workers=2)
    launcher.expect(r"pid \d+ \.", count=4)
    pids = [int(pid) for pid in re.findall(r"(?:pid|keeper) (\d+)", launcher.out)]
    keeper = int(launcher.expect(r"keeper (\d+)")[1])
    os.kill(launcher.pid if victim == "launcher" else keeper, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)))
    launcher.finish(None)


def test_s28_warnings_pass_through_and_a_stop_has_its_grace(host):
    script = """
    for s in USR1 USR2 TERM; do trap "echo got $s" $s; done
    echo ready; while :; do sleep 0.05; done
    """
    launcher = launch(host, "--shutdown-timeout=3", script=script)
    launcher.expect("ready")
    for name in ("USR1", "USR2", "TERM"):
        launcher.signal(getattr(signal, f"SIG{name}"))
        launcher.expect(f"got {name}")
    launcher.expect("more to stop")
    assert "was stopped by SIGTERM" in final_error(launcher)
    assert launcher.out.count("got TERM") == 1


def test_a_second_ctrl_c_does_not_wait_for_the_grace(host):
    script = 'trap "echo got" INT; echo ready; while :; do sleep 0.05; done'
    launcher = launch(host, "--shutdown-timeout=1h", script=script)
    for text in ("ready", "got"):
        launcher.expect(text)
        launcher.signal(signal.SIGINT)
    launcher.finish(1)


def test_signals_work_while_waiting_for_the_store_and_for_nodes(host, user, port):
    for where, text in [(host.using(MUSTER_ADDR=f":{port}"), "refused"), (user, "1 of 2 nodes")]:
        launcher = launch(where, "--nnodes=2")
        launcher.expect(text)
        launcher.signal(signal.SIGUSR1)
        launcher.signal(signal.SIGTERM)
        assert "stopped by SIGTERM" in final_error(launcher)


def test_prefixed_lines_are_whole_and_none_is_lost(host, tmp_path):
    source = """import os, random
data = "".join(f"{os.environ['RANK']}:{i}:{'x' * (i % 9000)}\\n" for i in range(0, 90000, 97)).encode()[:-1]
while data: data = data[os.write(1, data[:random.randrange(1, 5000)]):]
os._exit(0)"""
    flags = ["--nproc-per-node=4", "--tee=1", "--log-dir", tmp_path, "--no-python"]
    lines = host.run(MUSTER, "run", *flags, sys.executable, "-c", source).out.splitlines()
    for rank in range(4):
        written = [f"{rank}:{i}:{'x' * (i % 9000)}" for i in range(0, 90000, 97)]
        assert [line[11:] for line in lines if line.startswith(f"[default{rank}]:")] == written
        assert next(tmp_path.glob(f"*/attempt_0/{rank}/stdout.log")).read_text() == "\n".join(
            written
        )


def test_workers_keep_a_terminal():
    ours, theirs = pty.openpty()
    command = [
        MUSTER,
        "run",
        "--no-python",
        "sh",
        "-c",
        "[ -t 0 -a -t 1 -a -t 2 ] && echo all ttys >&2",
    ]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    subprocess.run(command, env=clean_environment(), timeout=TIMEOUT, check=True, **streams)
    assert b"all ttys" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(("file", "code"), [("go", 0), ("fail1", 1)])
def test_training_outlives_its_store_and_ends_with_its_own_result(
    host, hold, tmp_path, how, file, code
):
    store = host.serve()
    launchers, pids = numbered(hold, host.using(MUSTER_ADDR=store.address), 2, "--nnodes=2")
    store.signal(how)
    for launcher in launchers:
        launcher.expect("lost contact with the store.*the workers carry on")
    assert all(map(is_alive, pids))
    (tmp_path / file).touch()
    for launcher in launchers:
        assert ("exited with code 7" in launcher.finish(code).err) == bool(code)


def test_a_store_that_restarts_empty_is_told_the_roster_and_no_second_world_forms(
    host, hold, tmp_path
):
    store = host.serve()
    user = host.using(MUSTER_ADDR=store.address)
    flags = ["--nnodes=2", "--max-restarts=1"]
    launchers, pids = numbered(hold, user, 2, *flags)
    spares = [hold(user, *flags) for _ in range(2)]
    for spare in spares:
        spare.expect("already running")
    store.kill()
    host.serve(port=store.port)
    for launcher in launchers:
        launcher.expect("has taken its place back")
    eventually(
        lambda: user.run(MUSTER, "status", "--json").json["jobs"][0]["attempt"]["queued"] == 2
    )
    assert all(map(is_alive, pids))
    (tmp_path / "fail0").touch()
    assert [await_up(launcher, 2)[0] for launcher in launchers] == [0, 1]
    (tmp_path / "go").touch()
    assert ranks(spares) == [[], []]


@pytest.mark.parametrize("heals", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_node_that_is_cut_off_from_the_store_keeps_training(network, hold, tmp_path, heals):
    head, *nodes = (network.add() for _ in range(3))
    store = head.serve(bind=None)
    launchers = [hold(node, "--nnodes=2", "--addr", store.address) for node in nodes]
    pids = [await_up(launcher)[2] for launcher in launchers]
    head.firewall(f"ip saddr {nodes[1].address} drop")
    launchers[0].expect(r"the store has lost the launcher of node 1 \(node3\), but it answers")
    assert all(map(is_alive, pids))
    if heals:
        store.expect("rank 1 .* was lost")
        head.firewall()
        launchers[1].expect("back in contact")
        store.expect("back in contact with rank 1")
    (tmp_path / "go").touch()
    assert ranks(launchers) == [["0/2"], ["1/2"]]


@pytest.mark.slow
def test_a_node_that_falls_silent_is_left_behind(network, hold):
    head, *nodes = (network.add() for _ in range(3))
    flags = ["--nnodes=1:2", "--addr", head.serve(bind=None).address]
    launchers = [hold(node, *flags) for node in nodes]
    for launcher in launchers:
        await_up(launcher)
    nodes[1].firewall("drop")
    assert await_up(launchers[0], 2)[:2] == (0, 1)
    assert "answers neither the store nor its peers" in launchers[0].err
    nodes[1].firewall()
    assert await_up(launchers[1], 3)[:2] == (1, 2)
