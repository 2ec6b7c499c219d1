"""`muster run` restarts workers after a failure, and when nodes leave or join an elastic job."""

import signal
import sys

import pytest

from support.launcher import await_up, final_error, launch, ranks, start_nodes
from support.processes import MUSTER, TIMEOUT, eventually


def test_restarts_are_counted_for_the_run(user, launch_waiting, tmp_path):
    launchers, _ = start_nodes(launch_waiting, user, 2, "--nnodes=2", "--max-restarts=2")
    for attempt, rank in [(1, 0), (2, 1), (3, 0)]:
        for launcher in launchers:
            await_up(launcher, attempt)
        (tmp_path / f"fail{rank}").touch()
    for launcher in launchers:
        assert "rank 0 " in final_error(launcher)
        assert "restart 2 of 2 follows" in launcher.err


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_elastic_job_shrinks_and_grows_and_keeps_its_nodes_in_order(
    network, launch_waiting, tmp_path, how
):
    nodes = [network.add() for _ in range(3)]
    flags = ["--addr", nodes[0].serve(bind=None).address, "--nnodes=1:2"]
    a, b = (launch_waiting(node, *flags) for node in nodes[1:])
    assert (await_up(a)[:2], await_up(b)[:2]) == ((0, 2), (1, 2))
    a.signal(how)
    assert await_up(b, 2)[:2] == (0, 1)
    newcomer = launch_waiting(nodes[0], *flags)
    assert (await_up(b, 3)[:2], await_up(newcomer, 3)[:2]) == ((0, 2), (1, 2))
    b.signal(how)
    assert await_up(newcomer, 4)[:2] == (0, 1)
    (tmp_path / "go").touch()
    newcomer.finish()


def test_a_spare_replaces_a_lost_node_and_an_unneeded_spare_exits_0(user, launch_waiting, tmp_path):
    launchers = [launch_waiting(user, "--nnodes=2") for _ in range(2)]
    lost_rank, _ = (await_up(launcher)[0] for launcher in launchers)
    used = launch_waiting(user, "--nnodes=2")
    used.expect("the job is already running")
    unused = launch_waiting(user, "--nnodes=2", "--timeout=1")
    eventually(
        lambda: user.run(MUSTER, "status", "--json").json["jobs"][0]["attempt"]["queued"] == 2
    )
    launchers[0].kill()
    assert await_up(used, 2)[:2] == (lost_rank, 2)
    (tmp_path / "go").touch()
    assert ranks([launchers[1], used])[1] == [f"{lost_rank}/2"]
    assert "without needing this spare node" in unused.finish().err


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("embedded", [False, True])
def test_a_rerun_straight_after_a_stop_succeeds(network, launch_waiting, embedded, how):
    nodes = [network.add() for _ in range(2)]
    where = (
        ["--master-addr", nodes[0].address]
        if embedded
        else ["--addr", nodes[1].serve(bind=None).address]
    )
    old = [
        launch_waiting(node, *where, "--nnodes=2", "--node-rank", i) for i, node in enumerate(nodes)
    ]
    for launcher in old:
        await_up(launcher)
    for launcher in old:
        launcher.signal(how)
    new = []
    for i, node in enumerate(nodes):
        old[i].popen.wait(TIMEOUT)
        new.append(launch(node, *where, "--nnodes=2", "--node-rank", i))
    assert ranks(new) == [["0/2"], ["1/2"]]


@pytest.mark.slow
def test_the_job_restarts_without_a_silent_node_and_takes_it_back_later(network, launch_waiting):
    head, *nodes = (network.add() for _ in range(3))
    flags = ["--nnodes=1:2", "--addr", head.serve(bind=None).address]
    launchers = [launch_waiting(node, *flags) for node in nodes]
    for launcher in launchers:
        await_up(launcher)
    nodes[1].firewall("drop")
    assert await_up(launchers[0], 2)[:2] == (0, 1)
    assert "answers neither the store nor its peers" in launchers[0].err
    nodes[1].firewall()
    assert await_up(launchers[1], 3)[:2] == (1, 2)


def test_a_worker_that_ends_its_own_attempt_gets_no_more_restarts_than_allowed(host):
    source = "import muster, time; c = muster.Client(); c.join(); c.end_attempt('bad data'); time.sleep(500)"
    launcher = launch(
        host, "--max-restarts=1", script=f'echo up; exec {sys.executable} -c "{source}"'
    )
    assert "bad data" in final_error(launcher)
    assert launcher.out == "up\nup\n"
