"""`muster check` on hosts with InfiniBand or EFA: dead ports, GPUDirect, and NCCL falling back to
TCP sockets."""

import pytest

from support.check_cluster import Cluster, blamed, evidence, on_gpus, on_infiniband
from support.check_local import JSON_CHECK
from support.gpu_doubles import (
    add_infiniband,
    add_rdma_port,
    write_nccl_conf,
)


@pytest.mark.parametrize("setting", [{"NCCL_NET": "socket"}, {"NCCL_IB_DISABLE": 1}])
def test_sockets_pass_where_the_user_asked_for_them(network, tmp_path, setting):
    cluster = on_infiniband(network, 2)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, everywhere=setting))
    assert (report["passed"], report["nodes"][0]["network"]) == (True, "Socket")


def test_one_node_on_another_network_is_a_fault_of_software(network, tmp_path):
    cluster = on_infiniband(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, NCCL_IB_DISABLE=1))
    assert (blamed(report), report["bad_hosts"]) == ([("BAD_SOFTWARE", "node3")], "")


@pytest.mark.parametrize(
    ("state", "efa", "env", "text"),
    [
        ("2: INIT", False, {}, "start the subnet manager"),
        (
            "4: ACTIVE",
            True,
            {"DOUBLE_PLUGIN": "ofi", "DOUBLE_FAULTS": "no-efa@*"},
            "provider is tcp",
        ),
    ],
)
def test_tcp_in_place_of_rdma_fails_on_inactive_ports_and_on_efa(
    network, tmp_path, state, efa, env, text
):
    cluster = Cluster(network, 2)
    for node in cluster.nodes:
        add_rdma_port(node, "rdma0", state, efa=efa)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, everywhere=env))
    assert blamed(report) == [("BAD_SOFTWARE", "node1", "node2")]
    assert text in evidence(report)


def test_a_dead_rail_is_not_hidden_by_a_spare_port_or_by_another_nodes(network, tmp_path):
    cluster = on_infiniband(network, 3)
    add_rdma_port(cluster.nodes[0], "mlx5_0", "1: DOWN")
    add_rdma_port(cluster.nodes[1], "mlx5_1", "1: DOWN")
    add_rdma_port(cluster.nodes[1], "mlx5_2")
    report = cluster.check(hosts=on_gpus(cluster, tmp_path))
    assert blamed(report) == [("BAD_NODE", "node1"), ("BAD_NODE", "node2")]
    assert "mlx5_1:1 is DOWN" in evidence(report)


def test_a_port_that_nccl_uses_on_no_node_blames_nobody(network, tmp_path):
    cluster = on_infiniband(network, 3)
    for node in cluster.nodes[1:]:
        add_rdma_port(node, "mlx5_2", gigabits=25)
    hosts = on_gpus(cluster, tmp_path, everywhere={"NCCL_IB_HCA": "=mlx5_0,mlx5_1"})
    assert cluster.check(hosts=hosts)["passed"]


def test_gpudirect_that_is_off_on_one_node_is_a_fault_of_software(network, tmp_path):
    cluster = on_infiniband(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, DOUBLE_FAULTS="no-gpudirect@*"))
    assert (blamed(report), report["bad_hosts"]) == ([("BAD_SOFTWARE", "node3")], "")
    assert "nvidia-peermem" in evidence(report)


def test_sockets_on_a_host_with_active_ports_fail(network, nccl):
    node = network.add()
    add_infiniband(node, 2)
    gpus = nccl.on(node, DOUBLE_FAULTS="no-verbs@*")
    report = gpus.run(*JSON_CHECK, *nccl.flags, code=1).json
    assert (blamed(report), report["bad_hosts"]) == ([("BAD_SOFTWARE", "node1")], "")
    assert "install rdma-core" in evidence(report)
    write_nccl_conf(node, "NCCL_IB_DISABLE=1\n")
    gpus.run(*JSON_CHECK, *nccl.flags)


def test_an_nccl_net_that_does_not_exist_is_a_fault_of_software(network, nccl):
    report = nccl.on(network.add(), NCCL_NET="IB").run(*JSON_CHECK, *nccl.flags, code=1).json
    assert (report["verdict"], report["bad_hosts"]) == ("BAD_SOFTWARE", "")
