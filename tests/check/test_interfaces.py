"""`muster check` tests the network interfaces that NCCL and gloo would choose, and says when they
are the wrong ones."""

import pytest

from support.check_cluster import Cluster, blamed, evidence, on_gpus
from support.check_local import JSON_CHECK
from support.gpu_doubles import (
    write_nccl_conf,
)


def test_one_nodes_wrong_interface_is_a_fault_of_software(network, tmp_path):
    cluster = Cluster(network, 3, decoy="docker0")
    report = cluster.check(hosts=on_gpus(cluster, tmp_path, 1, NCCL_SOCKET_IFNAME="docker0"))
    assert (blamed(report), report["bad_hosts"]) == ([("BAD_SOFTWARE", "node3")], "")


def second_interface_in_the_conf_file(node):
    node.add_bridge("eth1", "10.8.0.1/24")
    write_nccl_conf(node, "NCCL_SOCKET_IFNAME=eth1\n")
    return "eth1", "10.8.0.1"


def infiniband_with_only_a_link_local_address(node):
    node.ip("link", "add", "ib0", "type", "veth", "peer", "far")
    node.ip("link", "set", "ib0", "addrgenmode", "none")
    node.ip("address", "add", "fe80::5/64", "dev", "ib0", "nodad")
    for link in ("ib0", "far"):
        node.ip("link", "set", link, "up")
    return "ib0", "fe80::5"


@pytest.mark.parametrize(
    "layout", [second_interface_in_the_conf_file, infiniband_with_only_a_link_local_address]
)
def test_the_interface_is_the_one_that_nccl_chose(network, nccl, layout):
    node = network.add()
    expected = layout(node)
    first = nccl.on(node).run(*JSON_CHECK, *nccl.flags).json["nodes"][0]["interfaces"][0]
    assert (first["name"], first["address"]) == expected


def test_a_management_port_that_nccl_prefers_is_named_with_the_remedy(network, nccl):
    cluster = Cluster(network, 2)
    for node in cluster.nodes:
        node.add_bridge("usb0", "169.254.3.1/24")
        # Interfaces are listed by index, so eth0 has to be made again to come second.
        node.ip("address", "flush", "dev", "eth0")
        node.ip("link", "add", "bond0", "up", "type", "bridge")
        node.ip("link", "set", "eth0", "addrgenmode", "none", "master", "bond0")
        node.ip("address", "add", f"{node.address}/24", "dev", "bond0")
    report = cluster.check(*nccl.flags, hosts=[nccl.on(node) for node in cluster.nodes])
    assert "at 169.254.3.1 (usb0)" in evidence(report)
    assert "set NCCL_SOCKET_IFNAME=bond0" in evidence(report)


def test_an_interface_in_nccl_conf_that_does_not_exist_is_a_fault_of_software(network, nccl):
    node = network.add()
    write_nccl_conf(node, "NCCL_SOCKET_IFNAME=eth7\n")
    report = nccl.on(node).run(*JSON_CHECK, *nccl.flags, code=1).json
    assert report["verdict"] == "BAD_SOFTWARE"
    assert "NCCL_SOCKET_IFNAME is `eth7`" in evidence(report)


def test_gloos_interface_is_tested_too(network):
    cluster = Cluster(network, 2, decoy="docker0")
    report = cluster.check(hosts=[n.using(GLOO_SOCKET_IFNAME="docker0") for n in cluster.nodes])
    assert "at 172.17.0.1 (docker0, for gloo)" in evidence(report)
    report = cluster.check(
        hosts=[cluster.nodes[0], cluster.nodes[1].using(GLOO_SOCKET_IFNAME="lo")]
    )
    assert (blamed(report), report["bad_hosts"]) == ([("BAD_SOFTWARE", "node2")], "")
