"""`muster check` compares nodes with each other. It blames a node that differs, but not nodes that
all share a fault."""

import pytest

from support.check_cluster import Cluster, blamed, evidence, findings_text, on_gpus, on_infiniband
from support.check_local import QUICK_CHECK, failure_text
from support.gpu_doubles import add_rdma_port, with_gpus


def test_only_the_nodes_that_differ_from_the_majority_are_printed(network, tmp_path):
    cluster = Cluster(network, 4)
    odd = {"NCCL_BUFFSIZE": 8, "DOUBLE_DRIVER": "570.2"}
    warnings = "\n".join(cluster.check(hosts=on_gpus(cluster, tmp_path, **odd))["warnings"])
    assert "in NCCL_BUFFSIZE\n  note: node3: `8`\n  note: 3 other nodes: none" in warnings
    assert "node3: 570.2" in warnings
    assert "node1" not in warnings
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, DOUBLE_NCCL_VERSION=22703))
    assert (blamed(report), report["bad_hosts"]) == ([("BAD_SOFTWARE", "node3")], "")
    assert "node3: 2.27.3\n3 other nodes: 2.28.9" in evidence(report)


def test_allow_uneven_accepts_nodes_that_are_meant_to_differ(network, tmp_path):
    cluster = on_infiniband(network, 4)
    add_rdma_port(cluster.nodes[0], "mlx5_1", "1: DOWN")
    hosts = on_gpus(cluster, tmp_path, DOUBLE_GPUS=1, DOUBLE_FAULTS="nvlink@0")
    assert blamed(cluster.check(hosts=hosts)) == [("BAD_NODE", "node3"), ("BAD_NODE", "node1")]
    report = cluster.check("--allow-uneven", hosts=hosts)
    assert report["passed"]
    assert "differ" not in "".join(report["warnings"])


def test_a_smaller_allocation_fails_but_blames_no_host(network, tmp_path):
    cluster = Cluster(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, CUDA_VISIBLE_DEVICES="1"))
    assert (blamed(report), report["bad_hosts"]) == ([("BAD_SOFTWARE", "node3")], "")


def test_a_slower_model_of_gpu_is_not_called_slow(network, tmp_path):
    cluster = on_infiniband(network, 4, "64M")
    older = {"DOUBLE_MODEL": "Older Double", "DOUBLE_NVLINKS": 2}
    assert cluster.check(hosts=on_gpus(cluster, tmp_path, **older))["passed"]


def test_nodes_that_all_fail_alike_are_not_all_drained(network, tmp_path):
    cluster = Cluster(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, {"DOUBLE_FAULTS": "init-error@*"}))
    assert (blamed(report), report["bad_hosts"]) == (
        [("CANNOT_TELL", "node1", "node2", "node3")],
        "",
    )
    assert "ibv_reg_mr_iova2" in findings_text(report)


@pytest.mark.parametrize(("count", "slow"), [(3, ["node3"]), (4, ["node1", "node4"])])
def test_slow_nodes_of_a_small_cluster_are_found_in_every_pairing(network, tmp_path, count, slow):
    cluster = on_infiniband(network, count)
    hosts = [
        with_gpus(node, tmp_path, 1, DOUBLE_NETWORK_SHARE=10 if node.name in slow else 90)
        for node in cluster.nodes
    ]
    report = cluster.check(hosts=hosts)
    assert blamed(report) == [("SLOW", name) for name in slow]
    assert report["links_tested"] == report["links_possible"]


def test_nvlinks_that_are_down_on_most_nodes_fail_each_of_them(network, tmp_path):
    cluster = Cluster(network, 3)
    hosts = on_gpus(cluster, tmp_path, everywhere={"DOUBLE_FAULTS": "nvlink@1"}, DOUBLE_FAULTS="")
    assert cluster.check(hosts=hosts)["bad_hosts"] == "node[1-2]"
    assert "has 16 of 18" in "".join(cluster.check("--allow-uneven", hosts=hosts)["warnings"])


def test_most_nodes_having_fewer_gpus_than_one_is_not_healthy(network, tmp_path):
    cluster = Cluster(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, DOUBLE_GPUS=2))
    assert (blamed(report), report["bad_hosts"]) == ([("CANNOT_TELL", "node1", "node2")], "")


@pytest.mark.parametrize(
    ("everywhere", "odd", "bad"),
    [
        ({"DOUBLE_FAULTS": "init-error@*"}, {"DOUBLE_FAULTS": "crash@1"}, "node3"),
        ({"DOUBLE_FAULTS": "fabric@*"}, {}, ""),
        ({"DOUBLE_CUINIT": 802}, {}, ""),
    ],
)
def test_a_fault_that_nodes_share_drains_none_of_them(network, tmp_path, everywhere, odd, bad):
    cluster = Cluster(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 2, everywhere, **odd))
    assert (report["passed"], report["good_hosts"], report["bad_hosts"]) == (False, "", bad)


def test_the_report_says_what_an_nvlink_clique_leaves_untested(network, tmp_path):
    cluster = on_infiniband(network, 3)
    rack = {"DOUBLE_CLIQUE": 1}
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, rack))
    assert "no network adapter was tested" in "".join(report["caveats"])
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, rack, DOUBLE_CLIQUE=0))
    assert "in NVLink to other nodes\n  note: node3: none" in "".join(report["warnings"])


@pytest.mark.parametrize(
    ("odd", "finding"),
    [
        ({"DOUBLE_GPUS": 0}, "node2: no GPU, though other nodes have them"),
        ({"DOUBLE_NCCL_VERSION": 22703}, "2.27.3"),
        ({"DOUBLE_HOST": "node1"}, "the same GPU"),
    ],
)
def test_a_node_that_differs_fails_the_check_on_every_node(network, tmp_path, odd, finding):
    nodes = [network.add() for _ in range(2)]
    flags = ["--addr", nodes[0].serve(bind=None).address, "--nnodes", 2, "--json"]
    checks = [
        with_gpus(node, tmp_path, 1, DOUBLE_HOST=node.name).start(*QUICK_CHECK, *flags, env=env)
        for node, env in zip(nodes, [{}, odd], strict=True)
    ]
    for check in checks:
        assert finding in failure_text(check)
