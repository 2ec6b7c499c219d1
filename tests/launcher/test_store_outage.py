"""What running workers and their launchers do when the store stops, restarts or cannot be
reached."""

import signal

import pytest

from support.launcher import await_up, final_error, ranks, start_nodes
from support.processes import MUSTER, eventually, is_alive


def test_killing_the_node_that_hosts_the_store_stops_the_others(network, launch_waiting):
    nodes = [network.add() for _ in range(3)]
    flags = ["--master-addr", nodes[0].address, "--nnodes=3"]
    launchers = [launch_waiting(node, *flags, "--node-rank", i) for i, node in enumerate(nodes)]
    for launcher in launchers:
        await_up(launcher)
    launchers[0].kill()
    for launcher in launchers[1:]:
        assert "the launcher of node 0 (node1) was killed or crashed" in final_error(launcher)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(("file", "code"), [("go", 0), ("fail1", 1)])
def test_training_outlives_its_store_and_ends_with_its_own_result(
    host, port, launch_waiting, tmp_path, how, file, code
):
    # The port stays reserved, so that another test's store cannot answer there afterwards.
    store = host.serve(port=port)
    launchers, pids = start_nodes(
        launch_waiting, host.using(MUSTER_ADDR=store.address), 2, "--nnodes=2"
    )
    store.signal(how)
    for launcher in launchers:
        launcher.expect("lost contact with the store.*the workers carry on")
    assert all(map(is_alive, pids))
    (tmp_path / file).touch()
    for launcher in launchers:
        assert ("exited with code 7" in launcher.finish(code).err) == bool(code)


def test_a_store_that_restarts_empty_is_told_the_roster_and_no_second_world_forms(
    host, launch_waiting, tmp_path
):
    store = host.serve()
    user = host.using(MUSTER_ADDR=store.address)
    flags = ["--nnodes=2", "--max-restarts=1"]
    launchers, pids = start_nodes(launch_waiting, user, 2, *flags)
    spares = [launch_waiting(user, *flags) for _ in range(2)]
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
def test_a_node_that_is_cut_off_from_the_store_keeps_training(
    network, launch_waiting, tmp_path, heals
):
    head, *nodes = (network.add() for _ in range(3))
    store = head.serve(bind=None)
    launchers = [launch_waiting(node, "--nnodes=2", "--addr", store.address) for node in nodes]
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
