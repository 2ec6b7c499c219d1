"""`muster run --check`, which checks the nodes before it starts the workers."""

import pytest

from support.check_cluster import Cluster, on_gpus
from support.gpu_doubles import add_infiniband, with_gpus
from support.launcher import PRINT_RANK, final_error, ranks
from support.processes import MUSTER


def run_checked(cluster, *flags, hosts=None):
    command = ["--check", *flags, "--no-python", "sh", "-c", PRINT_RANK]
    return [node.start(MUSTER, "run", *command) for node in hosts or cluster.nodes]


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize("nodes", ["4", "3:4", "3"])
def test_run_check_refuses_a_bad_node_or_goes_on_without_it(network, nodes):
    cluster = Cluster(network, 4)
    cluster.nodes[0].firewall("tcp flags syn / syn,ack reject with tcp reset")
    bad, *good = run_checked(cluster, "--addr", cluster.store.address, "--nnodes", nodes)
    if nodes == "4":
        for launcher in [bad, *good]:
            assert "it needs 4 nodes, and 3 passed the check" in final_error(launcher)
            assert launcher.out == ""
    else:
        assert ranks(good) == [["0/3"], ["1/3"], ["2/3"]]
        assert "the job goes on without it" in final_error(bad)
    assert "bad node: node1" in good[0].err


@pytest.mark.xdist_group("cluster")
def test_run_check_checks_a_latecomer_alone(network):
    cluster = Cluster(network, 2)
    flags = [
        "--check",
        "--addr",
        cluster.store.address,
        "--nnodes=1:2",
        "--rdzv-conf=last_call_timeout=1",
    ]
    script = [
        "--no-python",
        "sh",
        "-c",
        'echo "size $WORLD_SIZE"; [ $WORLD_SIZE = 2 ] || sleep 500',
    ]
    first = cluster.nodes[0].start(MUSTER, "run", *flags, *script)
    first.expect("size 1")
    late = cluster.nodes[1].start(MUSTER, "run", *flags, *script)
    assert (first.finish().out, late.finish().out) == ("size 1\nsize 2\n", "size 2\n")
    assert "healthy: 1 rank on 1 node" in late.err


@pytest.mark.xdist_group("cluster")
def test_run_check_tests_the_links_while_someone_waits_for_a_key(network):
    cluster = Cluster(network, 2)
    observer = cluster.head.using(MUSTER_ADDR=cluster.store.address)
    observer.start(MUSTER, "get", "done")
    observer.await_status("`done`")
    flags = ["--addr", cluster.store.address, "--nnodes=2"]
    for launcher in run_checked(cluster, *flags):
        assert "healthy: 2 ranks on 2 nodes" in launcher.finish().err


@pytest.mark.xdist_group("cluster")
def test_run_check_states_the_sizes_that_the_user_gave(network):
    cluster = Cluster(network, 2)
    flags = ["--addr", cluster.store.address, "--nnodes=3:4", "--timeout=3"]
    for launcher in run_checked(cluster, *flags):
        assert "2 of 4 nodes arrived; the minimum is 3" in launcher.finish(3).err


def test_run_check_takes_allow_uneven(network, tmp_path):
    cluster = Cluster(network, 3)
    flags = ["--check", "--allow-uneven", "--addr", cluster.store.address, "--nnodes=3"]
    command = [MUSTER, "run", *flags, "--no-python", "sh", "-c", PRINT_RANK]
    launchers = [host.start(*command) for host in on_gpus(cluster, tmp_path, DOUBLE_GPUS=1)]
    assert ranks(launchers) == [["0/5", "1/5"], ["2/5", "3/5"], ["4/5"]]


def test_a_job_on_one_node_is_only_warned_of_sockets(network, tmp_path):
    node = network.add()
    add_infiniband(node, 1)
    gpus = with_gpus(node, tmp_path, 1, DOUBLE_FAULTS="no-verbs@*")
    assert "fell back to TCP" in gpus.run(MUSTER, "run", "--check", "--no-python", "true").err
