"""gloo uses the network on which the launchers have met, whatever the hosts' names resolve to."""

import re

import pytest

from support.launcher import launch
from support.processes import MUSTER

ALL_REDUCE = """
import datetime, torch, torch.distributed as dist
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=90))
total = torch.ones(1)
dist.all_reduce(total)
print("sum", int(total), ".")
dist.destroy_process_group()
"""


def names_on_an_isolated_interface(network):
    nodes = [network.add() for _ in range(2)]
    for number, node in enumerate(nodes):
        node.add_bridge("mgmt0", f"192.168.{number}.1/24")
        node.resolve_own_name(f"192.168.{number}.1")
    return nodes, nodes[0].address, ["eth0", "eth0"]


def only_node_0_on_an_isolated_interface(network):
    nodes, address, _ = names_on_an_isolated_interface(network)
    nodes[1].resolve_own_name(nodes[1].address)
    return nodes, address, ["eth0", ""]


def one_name_on_docker0(network):
    nodes = [network.add("ubuntu", decoy="docker0") for _ in range(2)]
    for node in nodes:
        node.resolve_own_name("172.17.0.1")
    return nodes, nodes[0].address, ["eth0", "eth0"]


def a_name_on_an_interfaces_isolated_second_address(network):
    nodes = [network.add() for _ in range(2)]
    for number, node in enumerate(nodes):
        node.add_address(f"192.168.{number}.1/24")
        node.resolve_own_name(f"192.168.{number}.1")
    return nodes, nodes[0].address, ["eth0", "eth0"]


def ipv6_beside_an_isolated_ipv4(network):
    nodes, _, choices = names_on_an_isolated_interface(network)
    for number, node in enumerate(nodes, 1):
        node.ip("-4", "address", "flush", "dev", "eth0")
        node.add_address(f"fd00::{number}/64")
    return nodes, "fd00::1", choices


def one_name_with_both_families(network):
    nodes = [network.add() for _ in range(2)]
    nodes[0].add_address("2001:db8::1/64")
    nodes[0].resolve_own_name("2001:db8::1")
    return nodes, nodes[0].address, ["eth0", "eth0"]


def two_networks_of_which_the_user_names_the_second(network):
    nodes = [network.add() for _ in range(2)]
    nodes[0].connect(nodes[1], ("ib0", "10.8.0.1/24"), ("ib0", "10.8.0.2/24"))
    nodes[1].add_hosts_entry(nodes[0].name, "10.8.0.1")
    return nodes, nodes[0].name, ["ib0", "ib0"]


LAYOUTS = [
    names_on_an_isolated_interface,
    only_node_0_on_an_isolated_interface,
    one_name_on_docker0,
    a_name_on_an_interfaces_isolated_second_address,
    ipv6_beside_an_isolated_ipv4,
    one_name_with_both_families,
    two_networks_of_which_the_user_names_the_second,
]


def static(address, rank):
    return ["--nnodes=2", "--master-addr", address, "--node-rank", rank]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gloo_is_given_the_interface_on_which_the_launchers_met(network, layout):
    nodes, address, choices = layout(network)
    launchers = [launch(node, *static(address, rank)) for rank, node in enumerate(nodes)]
    assert [re.search(r"gloo=(\S*) ", each.finish().out)[1] for each in launchers] == choices


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_real_gloo_works_where_the_launchers_met(network, tmp_path, layout):
    nodes, address, _ = layout(network)
    (tmp_path / "train.py").write_text(ALL_REDUCE)
    launchers = [
        node.start(MUSTER, "run", *static(address, rank), tmp_path / "train.py")
        for rank, node in enumerate(nodes)
    ]
    for launcher in launchers:
        assert "sum 2 ." in launcher.finish(timeout=400).out


def test_an_address_that_gloo_cannot_be_given_is_named_with_a_remedy_that_works(network):
    nodes = [network.add(subnet=f"192.168.{number}") for number in range(2)]
    for number, node in enumerate(nodes, 1):
        node.add_address(f"10.8.0.{number}/24")

    def run():
        launchers = [launch(node, *static("10.8.0.1", rank)) for rank, node in enumerate(nodes)]
        return [launcher.finish() for launcher in launchers]

    for node, launcher in zip(nodes, run(), strict=True):
        node.resolve_own_name(re.search(rf"add the line `(\S+) {node.name}`", launcher.err)[1])
    assert all("GLOO" not in launcher.err and "gloo= ." in launcher.out for launcher in run())
