"""Nodes behind NAT are told so by `muster run` and `muster check`, and other translated addresses
raise no alarm."""

import pytest

from support.check_cluster import blamed, findings_text, report_of
from support.launcher import final_error, launch
from support.processes import MUSTER
from support.raw_requests import torch_set

REMEDY = "use the host's network (`docker run --network host`) or an overlay network"
REFUSE = "tcp flags syn / syn,ack reject with tcp reset"


def static(address, rank):
    return ["--nnodes=2", "--master-addr", address, "--master-port=29500", "--node-rank", rank]


def check(nodes, flags):
    """`flags` is a function of the node rank."""
    command = [MUSTER, "check", "--json", "--size=1M"]
    return report_of([node.start(*command, *flags(rank)) for rank, node in enumerate(nodes)])


def containers(network, layout):
    """Returns two nodes, and a function from a node rank to the flags with which they meet."""
    first, second = network.add(), network.add()
    head = first if layout == "only node 1" else network.add_container(first, "box0", [29500])
    other = second if layout == "only node 0" else network.add_container(second, "box1")
    if layout != "served":
        return [head, other], lambda rank: static(first.address, rank)
    address = network.add("store").serve(bind=None).address
    return [head, other], lambda rank: ["--nnodes=2", "--addr", address, "--node-rank", rank]


@pytest.mark.parametrize("layout", ["both", "only node 0", "served"])
def test_a_run_whose_node_0_is_behind_nat_fails_with_the_remedy(network, layout):
    nodes, flags = containers(network, layout)
    for launcher in [launch(node, *flags(rank)) for rank, node in enumerate(nodes)]:
        error = final_error(launcher)
        assert "behind NAT" in error
        assert REMEDY in error
        assert "--local-addr" not in error


@pytest.mark.slow
def test_giving_the_outer_address_still_ends_with_the_remedy(network):
    nodes, flags = containers(network, "both")
    head = launch(nodes[0], *flags(0), "--local-addr=10.7.0.1")
    for launcher in [head, launch(nodes[1], *flags(1))]:
        assert REMEDY in final_error(launcher)


def test_a_run_warns_on_every_node_of_another_node_behind_nat(network):
    nodes, flags = containers(network, "only node 1")
    for launcher in [launch(node, *flags(rank)) for rank, node in enumerate(nodes)]:
        error = launcher.finish().err
        assert "warning: box1 is behind NAT" in error
        assert REMEDY in error


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("both", ["box0", "box1"]),
        ("served", ["box0", "box1"]),
        ("only node 0", ["box0"]),
        ("only node 1", ["box1"]),
    ],
)
def test_the_check_names_the_nodes_behind_nat_and_blames_no_host(network, layout, names):
    report = check(*containers(network, layout))
    assert [(verdict, sorted(hosts)) for verdict, *hosts in blamed(report)] == [
        ("BAD_SOFTWARE", names)
    ]
    assert report["bad_hosts"] == ""
    assert "behind NAT" in findings_text(report)
    assert REMEDY in findings_text(report)


def cloud(network, count):
    """Returns machines with private addresses. A router maps 203.0.113.N to each, one to one."""
    nodes = [network.add() for _ in range(count)]
    router = network.add("router")
    router.run("sh", "-c", "echo 0 | tee /proc/sys/net/ipv4/conf/*/send_redirects")
    numbers = range(1, count + 1)
    router.translate(
        [f"ip daddr 203.0.113.{n} dnat to 10.7.0.{n}" for n in numbers],
        [f"ip saddr 10.7.0.{n} snat to 203.0.113.{n}" for n in numbers],
    )
    for node in nodes:
        node.ip("route", "add", "default", "via", router.address)
    return [node.using(MUSTER_TOKEN="sesame") for node in nodes], nodes


@pytest.mark.parametrize("chosen", [[], ["--local-addr=203.0.113.1"]])
def test_machines_that_meet_at_their_public_addresses_raise_no_alarm(network, tmp_path, chosen):
    (head, other), _ = cloud(network, 2)
    script = 'echo "at $MASTER_ADDR:$MASTER_PORT ."; until [ -e go ]; do sleep 0.05; done'
    launchers = [
        launch(head, *static("203.0.113.1", 0), *chosen, script=script, cwd=tmp_path),
        launch(other, *static("203.0.113.1", 1), script=script, cwd=tmp_path),
    ]
    assert torch_set(other, launchers[1].expect(r"at (\S+) \.")[1], "k", "v")
    (tmp_path / "go").touch()
    for launcher in launchers:
        assert "warning" not in launcher.finish().err


def test_a_bad_machine_with_a_public_address_is_not_taken_for_nat(network):
    hosts, nodes = cloud(network, 3)
    nodes[2].firewall(REFUSE)
    report = check(hosts, lambda rank: [*static("203.0.113.1", rank), "--nnodes=3"])
    assert blamed(report) == [("BAD_NODE", "node3")]


def test_a_load_balancer_before_the_store_is_not_taken_for_nat(network):
    nodes = [network.add() for _ in range(2)]
    store, balancer = network.add("store"), network.add("balancer")
    port = store.serve(bind=None).port
    balancer.translate([f"tcp dport {port} dnat to {store.address}"], ["masquerade"])
    flags = ["--nnodes=2", f"--addr={balancer.address}:{port}"]
    for launcher in [launch(node, *flags) for node in nodes]:
        assert "warning" not in launcher.finish().err
    assert check(nodes, lambda _: flags)["passed"]

    for node in nodes:
        node.firewall(REFUSE)
    assert "NAT" not in findings_text(check(nodes, lambda _: flags))
    for launcher in [launch(node, *flags, "--job=shut") for node in nodes]:
        error = final_error(launcher)
        assert "cannot reach rank 0's host" in error
        assert "NAT" not in error
