"""`muster check` across hosts with pretended GPUs: who is compared with whom, and who is blamed."""

import pytest

from support.check_cluster import Cluster, blamed, evidence, findings_text
from support.gpu_doubles import add_ethernet, add_infiniband, add_rdma_port, with_gpus
from support.launcher import PRINT_RANK, ranks
from support.processes import MUSTER


def on_gpus(cluster, folder, gpus=2, everywhere=None, **odd):
    """`odd` is node3's environment."""
    return [
        with_gpus(node, folder, gpus, **everywhere or {}).using(
            **(odd if node.name == "node3" else {})
        )
        for node in cluster.nodes
    ]


def on_infiniband(network, count, size="1M"):
    cluster = Cluster(network, count, size)
    for node in cluster.nodes:
        add_infiniband(node, 2)
    return cluster


@pytest.mark.parametrize(
    ("faults", "verdict", "gpus"),
    [
        ("wrong-allreduce@remote", "BAD_NODE", []),
        ("init-error@remote", "BAD_NODE", []),
        ("freeze@remote", "BAD_NODE", []),
        ("slow@remote", "SLOW", []),
        ("slow@1", "SLOW", []),
        ("crash@1", "BAD_NODE", [1]),
        ("ecc@0", "BAD_NODE", [0]),
    ],
)
def test_the_same_verdicts_come_out_of_the_nccl_path(network, tmp_path, faults, verdict, gpus):
    cluster = Cluster(network, 4)
    hosts = on_gpus(cluster, tmp_path, DOUBLE_FAULTS=faults)
    report = cluster.check("--test-timeout", "8s" if "freeze" in faults else "60s", hosts=hosts)
    assert (report["backend"], blamed(report)) == ("nccl", [(verdict, "node3")])
    assert (report["findings"][0]["gpus"], report["group_size"]) == (gpus, 6)


def test_a_failed_infiniband_completion_is_the_first_note_with_one_gpu_a_node(network, tmp_path):
    cluster = on_infiniband(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, DOUBLE_FAULTS="link-error@remote"))
    assert blamed(report) == [("BAD_NODE", "node3")]
    assert "NCCL error 6" in report["findings"][0]["notes"][0]
    assert "hca mlx5_1" in report["findings"][0]["notes"][0]


def test_only_the_odd_ones_out_are_printed(network, tmp_path):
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


def test_run_check_takes_allow_uneven(network, tmp_path):
    cluster = Cluster(network, 3)
    flags = ["--check", "--allow-uneven", "--addr", cluster.store.address, "--nnodes=3"]
    command = [MUSTER, "run", *flags, "--no-python", "sh", "-c", PRINT_RANK]
    launchers = [host.start(*command) for host in on_gpus(cluster, tmp_path, DOUBLE_GPUS=1)]
    assert ranks(launchers) == [["0/5", "1/5"], ["2/5", "3/5"], ["4/5"]]


def test_a_smaller_allocation_fails_but_blames_no_host(network, tmp_path):
    cluster = Cluster(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, CUDA_VISIBLE_DEVICES="1"))
    assert (blamed(report), report["bad_hosts"]) == ([("BAD_SOFTWARE", "node3")], "")


def test_a_slower_model_of_gpu_is_not_called_slow(network, tmp_path):
    cluster = on_infiniband(network, 4, "64M")
    older = {"DOUBLE_MODEL": "Older Double", "DOUBLE_NVLINKS": 2}
    assert cluster.check(hosts=on_gpus(cluster, tmp_path, **older))["passed"]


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
def test_tcp_fails_in_its_other_guises(network, tmp_path, state, efa, env, text):
    cluster = Cluster(network, 2)
    for node in cluster.nodes:
        add_rdma_port(node, "rdma0", state, efa=efa)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, everywhere=env))
    assert blamed(report) == [("BAD_SOFTWARE", "node1", "node2")]
    assert text in evidence(report)


@pytest.mark.unsanitized
def test_nvswitch_servers_without_gpudirect_are_held_to_their_adapters(network, tmp_path):
    cluster = Cluster(network, 2, "128M")
    for node in cluster.nodes:
        for name in ("mlx5_0", "mlx5_1"):
            add_rdma_port(node, name, gigabits=800)
    hosts = on_gpus(cluster, tmp_path, everywhere={"DOUBLE_FAULTS": "no-gpudirect@*"})
    report = cluster.check(hosts=hosts)
    assert (blamed(report), report["bad_hosts"]) == ([("SLOW", "node1", "node2")], "")
    assert "GPUDirect RDMA is off" in evidence(report)
    assert cluster.check("--min-busbw=30", hosts=hosts)["passed"]


def test_a_slow_network_is_measured_at_a_smaller_size_and_does_not_time_out(network, tmp_path):
    cluster = Cluster(network, 2, size=None)
    for node in cluster.nodes:
        add_ethernet(node, 1000)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1))
    assert (report["passed"], report["speed_judged"]) == (True, True)
    assert "too slow for 20 runs of 512 MiB, so 6 of 32 MiB were timed" in "".join(
        report["caveats"]
    )


def test_a_virtual_interface_gives_no_rating(network, tmp_path):
    cluster = Cluster(network, 2, "64M")
    for node in cluster.nodes:
        node.write_sysfs("net/eth0", speed=10_000)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, {"DOUBLE_NETWORK_SHARE": 10}))
    assert (report["passed"], report["speed_judged"]) == (True, False)


def test_nodes_that_all_fail_alike_are_not_all_drained(network, tmp_path):
    cluster = Cluster(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, {"DOUBLE_FAULTS": "init-error@*"}))
    assert (blamed(report), report["bad_hosts"]) == (
        [("CANNOT_TELL", "node1", "node2", "node3")],
        "",
    )
    assert "ibv_reg_mr_iova2" in findings_text(report)


def test_only_pairs_are_forced_onto_the_ring(network, tmp_path):
    cluster = Cluster(network, 2)
    cluster.check(hosts=on_gpus(cluster, tmp_path, 1, {"NCCL_ALGO": "Ring,Tree"}))
    lines = (tmp_path / "calls.log").read_text().splitlines()
    algorithms = [line.rpartition("=")[2] for line in lines]
    assert algorithms == ["Ring,Tree"] * 2 + ["Ring"] * 2 + ["Ring,Tree"] * 2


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


def test_a_dead_rail_is_not_hidden_by_a_spare_port_or_by_another_nodes(network, tmp_path):
    cluster = on_infiniband(network, 3)
    add_rdma_port(cluster.nodes[0], "mlx5_0", "1: DOWN")
    add_rdma_port(cluster.nodes[1], "mlx5_1", "1: DOWN")
    add_rdma_port(cluster.nodes[1], "mlx5_2")
    report = cluster.check(hosts=on_gpus(cluster, tmp_path))
    assert blamed(report) == [("BAD_NODE", "node1"), ("BAD_NODE", "node2")]
    assert "mlx5_1:1 is DOWN" in evidence(report)


def test_a_port_that_nccl_is_kept_off_everywhere_convicts_nobody(network, tmp_path):
    cluster = on_infiniband(network, 3)
    for node in cluster.nodes[1:]:
        add_rdma_port(node, "mlx5_2", gigabits=25)
    hosts = on_gpus(cluster, tmp_path, everywhere={"NCCL_IB_HCA": "=mlx5_0,mlx5_1"})
    assert cluster.check(hosts=hosts)["passed"]


def test_most_nodes_having_fewer_gpus_than_one_is_not_healthy(network, tmp_path):
    cluster = Cluster(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, DOUBLE_GPUS=2))
    assert (blamed(report), report["bad_hosts"]) == ([("CANNOT_TELL", "node1", "node2")], "")


def test_gpudirect_that_is_off_on_one_node_is_a_fault_of_software(network, tmp_path):
    cluster = on_infiniband(network, 3)
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, DOUBLE_FAULTS="no-gpudirect@*"))
    assert (blamed(report), report["bad_hosts"]) == ([("BAD_SOFTWARE", "node3")], "")
    assert "nvidia-peermem" in evidence(report)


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


def test_one_nodes_wrong_interface_is_a_fault_of_software(network, tmp_path):
    cluster = Cluster(network, 3, decoy="docker0")
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, NCCL_SOCKET_IFNAME="docker0"))
    assert (blamed(report), report["bad_hosts"]) == ([("BAD_SOFTWARE", "node3")], "")


def test_the_report_says_what_a_clique_leaves_out(network, tmp_path):
    cluster = on_infiniband(network, 3)
    rack = {"DOUBLE_CLIQUE": 1}
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, rack))
    assert "no network adapter was tested" in "".join(report["caveats"])
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, rack, DOUBLE_CLIQUE=0))
    assert "in NVLink to other nodes\n  note: node3: none" in "".join(report["warnings"])
