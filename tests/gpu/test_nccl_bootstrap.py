"""A user's program creates an NCCL communicator through the muster::nccl library, on the test
double of NCCL and on the real one."""

import ctypes.util
import re

import pytest

from support.gpu_doubles import with_gpus
from support.processes import BIN, MUSTER


def start_ranks(host, count, *words):
    return [
        host.start(BIN / "nccl_user", *words, env={"RANK": rank, "WORLD_SIZE": count})
        for rank in range(count)
    ]


def test_a_real_nccl_id_crosses_the_store_intact(user):
    if not ctypes.util.find_library("nccl"):
        pytest.skip("needs libnccl")
    ranks = start_ranks(user.using(NCCL_SOCKET_IFNAME="lo"), 3, "ids")
    outputs = [rank.finish().out for rank in ranks]
    made = re.search(r"made (\w{256})\n", outputs[0])[1]
    assert made.strip("0")
    for output in outputs:
        assert f"received {made}\n" in output
        assert "doubles" not in output


@pytest.mark.parametrize("mode", ["blocking", "non-blocking"])
@pytest.mark.parametrize(("ranks_per_id", "ids"), [(128, 1), (2, 3)])
def test_every_rank_gets_a_communicator_that_is_ready(user, tmp_path, mode, ranks_per_id, ids):
    for rank in start_ranks(with_gpus(user, tmp_path, 5), 5, "comm", mode, ranks_per_id, 60):
        assert rank.finish().out == "state 0\n"
    assert (tmp_path / "calls.log").read_text().count(f" ids={ids} ") == 5


@pytest.mark.parametrize("mode", ["blocking", "non-blocking"])
def test_an_init_that_hangs_fails_at_its_deadline(user, tmp_path, mode):
    gpus = with_gpus(user, tmp_path, 2, DOUBLE_FAULTS="init-hang@1")
    for rank in start_ranks(gpus, 2, "comm", mode, 128, 3):
        assert "NCCL's init did not finish" in rank.finish(3).err


def test_a_failure_on_one_rank_reaches_the_others(user, tmp_path):
    gpus = with_gpus(user, tmp_path, 2, DOUBLE_FAULTS="no-id@*")
    _, other = start_ranks(gpus, 2, "comm", "blocking", 128, 60)
    assert re.search(r"rank 0 \(.*\): ncclGetUniqueId failed", other.finish(1).err)


def test_ranks_that_share_a_gpu_are_named_before_init(user, tmp_path):
    for rank in start_ranks(with_gpus(user, tmp_path, 2), 4, "comm", "blocking", 128, 60):
        assert re.search(r"ranks 0,2 \(.*\) share GPU-", rank.finish(6).err)
    assert "init" not in "".join(log.read_text() for log in tmp_path.glob("calls.log"))


def test_comparing_ranks_leaves_no_keys_behind(user, tmp_path):
    for rank in start_ranks(with_gpus(user, tmp_path, 2), 2, "comm", "blocking", 128, 60):
        rank.finish()
    assert user.run(MUSTER, "list").out == ""


def start_across(nodes, nccl, store, *words, last=None):
    """Starts one rank on each node. `last` holds more variables for the last rank."""
    common = {"MUSTER_ADDR": store.address, "WORLD_SIZE": len(nodes), "NCCL_DEBUG": "INFO"}
    return [
        nccl.on(node).start(
            BIN / "nccl_user",
            "comm",
            *words,
            env=common | {"RANK": rank} | (last if last and node is nodes[-1] else {}),
        )
        for rank, node in enumerate(nodes)
    ]


@pytest.mark.parametrize("mode", ["blocking", "non-blocking"])
def test_ranks_on_three_hosts_swap_an_id_and_complete_init(network, nccl, mode):
    nodes = [network.add() for _ in range(3)]
    ranks = start_across(nodes, nccl, nodes[1].serve(bind=None), mode, 128, 100)
    for number, rank in enumerate(ranks):
        out = rank.finish().out
        assert "state 0\n" in out
        assert ("Destroy COMPLETE" in out) == (mode == "blocking")
        if nccl.is_real:
            assert re.search(rf"rank {number} nranks 3 .* Init COMPLETE", out)
            assert "via NET/Socket/0" in out


@pytest.mark.parametrize("mode", ["blocking", "non-blocking"])
def test_a_blocked_bootstrap_port_is_named_at_the_deadline(network, nccl, mode):
    nodes = [network.add() for _ in range(2)]
    nodes[0].firewall("tcp flags syn / syn,ack drop")
    for rank in start_across(nodes, nccl, nodes[1].serve(bind=None), mode, 128, 8):
        error = rank.finish(3).err
        assert "NCCL's init did not finish within the 8s allowed" in error
        assert re.search(r"NCCL on rank 0 listens at 10\.7\.0\.1:\d+", error)


def test_a_wrong_interface_shows_in_the_address_that_nccl_chose(network, nccl):
    nodes = [network.add(decoy="bridge0") for _ in range(2)]
    for rank in start_across(nodes, nccl, network.add("head").serve(bind=None), "blocking", 128, 8):
        error = rank.finish(3).err
        assert "NCCL on rank 0 listens at 172.17.0.1:" in error
        assert "set NCCL_SOCKET_IFNAME" in error


@pytest.mark.parametrize("mode", ["blocking", "non-blocking"])
def test_a_rank_that_dies_in_init_is_named_by_the_others(network, nccl, mode):
    nodes = [network.add() for _ in range(3)]
    death = {"DOUBLE_FAULTS": "die-in-init@*"}
    *others, _ = start_across(nodes, nccl, nodes[1].serve(bind=None), mode, 128, 100, last=death)
    for rank in others:
        assert re.search(r"rank 2 \(node3, pid \d+\)", rank.finish(1).err)
