"""`muster check` names the right node or link when a network of namespaces has real faults:
firewalls, a wrong MTU, slow links and lost nodes."""

import re
import signal

import pytest

from support.check_cluster import Cluster, blamed, evidence, report_of
from support.processes import MUSTER

# These tests compare real bandwidths, so they run one at a time.
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture
def eight_nodes(network):
    return Cluster(network, 8)


@pytest.mark.parametrize("runs", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_a_healthy_cluster_blames_nobody(eight_nodes, runs):
    for _ in range(runs):
        report = eight_nodes.check("--size=4M")
        assert (blamed(report), report["good_hosts"]) == ([], "node[1-8]")
        assert (report["links_possible"], report["links_dialled"], report["group_size"]) == (
            28,
            28,
            8,
        )


def test_a_node_whose_firewall_drops_packets_is_blamed(eight_nodes, tmp_path):
    eight_nodes.nodes[4].firewall("tcp flags syn / syn,ack drop")
    report = eight_nodes.check("--bad-hosts", tmp_path / "bad", "--good-hosts", tmp_path / "good")
    assert blamed(report) == [("BAD_NODE", "node5")]
    assert "cannot reach node5 at 10.7.0.5 (eth0): no answer, so packets are dropped" in evidence(
        report
    )
    assert [(tmp_path / n).read_text() for n in ("bad", "good")] == ["node5\n", "node[1-4,6-8]\n"]
    assert report["group_size"] == 7


def test_one_link_that_refuses_connections_is_blamed(eight_nodes):
    eight_nodes.nodes[1].firewall(
        f"ip saddr {eight_nodes.nodes[5].address} tcp flags syn / syn,ack reject with tcp reset"
    )
    report = eight_nodes.check()
    assert blamed(report) == [("BAD_LINK", "node2", "node6")]
    assert "node6 cannot reach node2 at 10.7.0.2 (eth0): refused" in evidence(report)
    assert report["bad_hosts"] in ("node2", "node6")


def test_a_node_with_an_mtu_mismatch_is_blamed(eight_nodes):
    # The store's host sends only small packets, so that only traffic between nodes is dropped.
    eight_nodes.head.ip("link", "set", "eth0", "mtu", 1000)
    eight_nodes.network.set_port_mtu(3, 1200)
    report = eight_nodes.check()
    assert blamed(report) == [("BAD_NODE", "node3")]
    assert "small packets pass, but large ones do not" in evidence(report)


def check_with_a_small_mtu(network, count, number):
    """Checks nodes of which the first hosts the store, and returns their processes."""
    nodes = [network.add() for _ in range(count)]
    network.set_port_mtu(number, 1200)
    flags = ["--nnodes", count, "--master-addr", nodes[0].address, "--size=1M", "--json"]
    return [node.start(MUSTER, "check", *flags) for node in nodes]


def assert_left_for_its_mtu(check):
    errors = check.finish(4, timeout=120).err
    assert "but large ones do not" in errors
    assert "one MTU" in errors


@pytest.mark.slow
def test_a_small_mtu_at_the_stores_host_blames_no_healthy_node(network):
    host, *others = check_with_a_small_mtu(network, 3, 1)
    report = report_of([host])
    assert blamed(report) == [("CANNOT_TELL", "node1", "node2", "node3")]
    assert (report["good_hosts"], report["bad_hosts"]) == ("", "")
    assert "between node[2-3] and the store on node1" in report["findings"][0]["message"]
    assert "suspect the store's host" in evidence(report)
    assert "one MTU" in evidence(report)
    for check in others:
        assert_left_for_its_mtu(check)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "verdict", "good", "bad"),
    [(3, "CANNOT_TELL", "node[1-2]", ""), (4, "BAD_NODE", "node[1-3]", "node4")],
)
def test_a_small_mtu_between_one_node_and_the_store_is_named(network, count, verdict, good, bad):
    *others, blocked = check_with_a_small_mtu(network, count, count)
    report = report_of(others)
    assert blamed(report) == [(verdict, f"node{count}")]
    assert (report["good_hosts"], report["bad_hosts"]) == (good, bad)
    assert "one MTU" in evidence(report)
    assert_left_for_its_mtu(blocked)


@pytest.mark.slow
def test_a_small_mtu_at_muster_serve_gives_no_verdict(network):
    cluster = Cluster(network, 2)
    network.set_port_mtu(3, 1200)
    for check in cluster.start():
        assert_left_for_its_mtu(check)


@pytest.mark.unsanitized
def test_a_slow_node_is_blamed(eight_nodes):
    eight_nodes.limit(eight_nodes.nodes[6], "100mbit")
    report = eight_nodes.check("--iterations=1")
    assert blamed(report) == [("SLOW", "node7")]
    assert re.search(r"0\.01\d\d GB/s, where others reach", evidence(report))


@pytest.mark.unsanitized
def test_a_slow_node_among_three_is_blamed(network):
    cluster = Cluster(network, 3)
    cluster.limit(cluster.nodes[1], "100mbit")
    report = cluster.check("--iterations=1")
    assert (blamed(report), report["links_tested"]) == ([("SLOW", "node2")], 3)


@pytest.mark.unsanitized
def test_a_slow_link_is_found_by_all_pairs(eight_nodes):
    node, peer = eight_nodes.nodes[0], eight_nodes.nodes[3]
    node.run("sh", "-c", f"""
        tc qdisc add dev eth0 root handle 1: htb &&
        tc class add dev eth0 parent 1: classid 1:1 htb rate 100mbit &&
        tc filter add dev eth0 parent 1: protocol ip u32 match ip dst {peer.address} flowid 1:1""")  # fmt: skip
    report = eight_nodes.check("--all-pairs", "--iterations=1")
    assert blamed(report) == [("SLOW", "node1", "node4")]
    assert report["links_tested"] == 28


def test_min_busbw_fails_a_cluster_that_is_slow_throughout(network):
    report = Cluster(network, 2).check("--min-busbw=5000")
    assert blamed(report) == [("SLOW", "node1", "node2")]
    assert "where --min-busbw is 5000.00 GB/s" in evidence(report)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_node_that_vanishes_midway_is_reported_missing(eight_nodes, how):
    checks = eight_nodes.start("--test-timeout=10s", "--size=4M")
    victim = checks.pop(2)
    victim.expect("round 1")
    victim.signal(how)
    report = report_of(checks)
    assert (blamed(report), report["group_size"]) == ([("MISSING", "node3")], 7)


@pytest.mark.slow
def test_the_others_reach_a_verdict_if_the_judging_node_is_killed(eight_nodes):
    judge, *others = eight_nodes.start("--test-timeout=10s", "--size=4M")
    judge.expect("round 2")
    judge.signal(signal.SIGKILL)
    report = report_of(others)
    assert (blamed(report), report["group_size"]) == ([("MISSING", "node1")], 7)


def test_at_the_deadline_the_nodes_that_came_are_tested(network):
    report = Cluster(network, 2).check("--hosts=node[1-4]", "--timeout=4", nodes=4)
    assert (blamed(report), report["group_size"]) == ([("MISSING", "node3", "node4")], 2)
    assert (report["good_hosts"], report["bad_hosts"]) == ("node[1-2]", "node[3-4]")


def test_an_address_that_nodes_share_is_reported_with_the_interface_that_works(network):
    cluster = Cluster(network, 2, decoy="bridge0")
    report = cluster.check()
    assert blamed(report) == [("CANNOT_TELL", "node1", "node2")]
    assert "set NCCL_SOCKET_IFNAME=eth0 GLOO_SOCKET_IFNAME=eth0" in evidence(report)
    assert "node[1-2] all have the address 172.17.0.1 (bridge0)" in "".join(report["warnings"])
    assert cluster.check(hosts=[n.using(NCCL_SOCKET_IFNAME="eth") for n in cluster.nodes])["passed"]
