"""`muster check` with its default size, on imitations of the clusters that people train on. Each
kind is tested healthy, and then with one fault at a time."""

import resource
import shutil
from dataclasses import dataclass

import pytest

from support.check_cluster import Cluster, blamed, findings_text
from support.gpu_doubles import add_ethernet, add_infiniband, add_rdma_port, with_gpus

# These tests start many workers, so they take turns with the tests that compare real bandwidths.
pytestmark = [pytest.mark.unsanitized, pytest.mark.xdist_group("cluster")]


def infiniband(node, _):
    add_infiniband(node, 8)
    return 8, {}


def efa(node, _):
    for number in range(8):
        add_rdma_port(node, f"rdmap{number}s0", efa=True)
    return 8, {"DOUBLE_PLUGIN": "ofi"}


def pcie_on_ethernet(node, _):
    node.add_bridge("docker0", "172.17.0.1/16")
    add_ethernet(node, 25_000)
    return 2, {"DOUBLE_NVLINKS": 0, "DOUBLE_NETWORK_SHARE": 60}


def two_racks(node, index):
    """Within a rack, all-reduce is almost four times as fast as between the two."""
    add_infiniband(node, 2)
    return 2, {"DOUBLE_CLIQUE": 1 if index < 3 else 2}


def mig(node, _):
    add_ethernet(node, 100_000)
    return 1, {"DOUBLE_MIG": 1}


def container(node, _):
    """A container that sees two of the host's GPUs, and all of the host's RDMA ports."""
    add_infiniband(node, 2)
    for number in range(8):
        folder = node.bind_mount("pci", "/sys/bus") / f"pci/devices/0000:1{number}:00.0"
        folder.mkdir(parents=True)
        (folder / "vendor").write_text("0x10de\n")
        (folder / "class").write_text("0x030200\n")
    return 2, {}


# How many nodes there are, and the network and GPUDirect RDMA that the report should show.
KINDS = {
    infiniband: (3, "IB", True),
    efa: (3, "Libfabric", True),
    pcie_on_ethernet: (3, "Socket", False),
    two_racks: (5, "IB", True),
    mig: (3, "Socket", False),
    container: (3, "IB", True),
}


def with_double_faults(faults):
    return lambda node: {"DOUBLE_FAULTS": faults}


def without_port(name):
    return lambda node: shutil.rmtree(node.folder / "class/infiniband" / name)


@dataclass
class Fault:
    name: str
    kind: object
    # A function that puts the fault in a node. It may return environment variables for that node.
    inject: object
    verdict: str
    cause: str
    # Whether every node has the fault, or only node2.
    everywhere: bool = False


FAULTS = [
    Fault("lost GPU", infiniband, lambda node: {"DOUBLE_GPUS": 7}, "BAD_NODE",
         "7 usable GPUs, where other nodes of its model have 8\nit has none at 0000:17:00.0"),
    Fault("dead rail", infiniband, lambda node: add_rdma_port(node, "mlx5_3", "1: DOWN"),
         "BAD_NODE", "7 active RDMA ports, where other nodes of its model have 8\nmlx5_3:1 is DOWN"),
    Fault("no plugin", efa, lambda node: {"DOUBLE_PLUGIN": "", "NCCL_IB_DISABLE": 1}, "BAD_SOFTWARE",
         "fell back to TCP sockets, although the host has 8 active RDMA ports"),
    Fault("slow card", pcie_on_ethernet, with_double_faults("slow@remote"), "SLOW", "slow with every partner"),
    Fault("dead adapter in a rack", two_racks, with_double_faults("link-error@remote"), "BAD_NODE",
         "Got completion from peer"),
    Fault("NVLinks down", two_racks, with_double_faults("nvlink@1"), "BAD_NODE", "0000:11:00.0) has 16 of 18"),
    Fault("bad memory", mig, with_double_faults("ecc@0"), "BAD_NODE",
         "GPU 0 (MIG-6e6f6465-3200-0000-0000-000000000000, 0000:10:00.0), ECC: 3 uncorrected"),
    Fault("no rdma-core", container, with_double_faults("no-verbs@*"), "BAD_SOFTWARE",
         "NCCL says: Failed to open libibverbs", everywhere=True),
    Fault("one port hidden", container, lambda node: {"NCCL_IB_HCA": "mlx5_0"}, "BAD_SOFTWARE",
         "NCCL found 1 network adapter, where it finds 2"),
    Fault("missing adapter", container, without_port("mlx5_1"), "BAD_NODE", "it has no mlx5_1:1"),
    Fault("half-speed cable", container, lambda node: add_rdma_port(node, "mlx5_1", gigabits=200),
         "BAD_NODE", "mlx5_1:1 runs at 200 Gb/s instead of 400"),
    Fault("slow fabric", container, lambda node: {"DOUBLE_NETWORK_SHARE": 15}, "SLOW",
         "where the links that NCCL used are rated for 100.00 GB/s", everywhere=True),
]  # fmt: skip


def check(network, folder, kind, fault=None):
    cluster = Cluster(network, KINDS[kind][0], size=None)
    hosts = []
    for index, node in enumerate(cluster.nodes):
        gpus, env = kind(node, index)
        if fault and (fault.everywhere or node.name == "node2"):
            env |= fault.inject(node) or {}
        hosts.append(with_gpus(node, folder, gpus, **env))
    return cluster.check(hosts=hosts)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_healthy_cluster_passes_without_a_warning(network, tmp_path, kind):
    report = check(network, tmp_path, kind)
    assert (report["verdict"], report["speed_judged"]) == ("HEALTHY", True)
    # The nodes inherit this machine's limit on locked memory, which may really be too low.
    limited = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] != resource.RLIM_INFINITY
    assert [w for w in report["warnings"] if not (limited and "locked memory" in w)] == []
    assert {(node["network"], node["gpudirect_rdma"]) for node in report["nodes"]} == {
        KINDS[kind][1:]
    }
    assert "GPU health" not in {p["name"] for node in report["nodes"] for p in node["probes"]}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.kind.__name__}, {fault.name}")
def test_one_fault_in_a_healthy_cluster_is_reported_with_its_node_and_cause(
    network, tmp_path, fault
):
    report = check(network, tmp_path, fault.kind, fault)
    names = [node["host"] for node in report["nodes"]] if fault.everywhere else ["node2"]
    assert blamed(report) == [(fault.verdict, *names)]
    assert fault.cause in findings_text(report)
    is_hardware = fault.verdict != "BAD_SOFTWARE" and not fault.everywhere
    assert report["bad_hosts"] == ("node2" if is_hardware else "")
    assert [node["host"] for node in report["nodes"] if not node["usable"]] == names
