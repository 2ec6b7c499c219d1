"""`muster check` on several hosts with real faults: the right node or link is named."""

import re
import signal
from html.parser import HTMLParser

import pytest

from support.check_cluster import Cluster, blamed, evidence, report_of
from support.launcher import PRINT_RANK, final_error, ranks
from support.processes import MUSTER

# Bandwidths are compared, so these take turns.
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture
def eight(network):
    return Cluster(network, 8)


@pytest.mark.parametrize("runs", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_a_healthy_cluster_blames_nobody(eight, runs):
    for _ in range(runs):
        report = eight.check("--size=4M")
        assert (blamed(report), report["good_hosts"]) == ([], "node[1-8]")
        assert (report["links_possible"], report["links_dialled"], report["group_size"]) == (
            28,
            28,
            8,
        )


def test_s11_a_node_behind_a_firewall_that_drops(eight, tmp_path):
    eight.nodes[4].firewall("tcp flags syn / syn,ack drop")
    report = eight.check("--bad-hosts", tmp_path / "bad", "--good-hosts", tmp_path / "good")
    assert blamed(report) == [("BAD_NODE", "node5")]
    assert "cannot reach node5 at 10.7.0.5 (eth0): no answer, so packets are dropped" in evidence(
        report
    )
    assert [(tmp_path / n).read_text() for n in ("bad", "good")] == ["node5\n", "node[1-4,6-8]\n"]
    assert report["group_size"] == 7


def test_s11_one_link_that_refuses(eight):
    eight.nodes[1].firewall(
        f"ip saddr {eight.nodes[5].address} tcp flags syn / syn,ack reject with tcp reset"
    )
    report = eight.check()
    assert blamed(report) == [("BAD_LINK", "node2", "node6")]
    assert "node6 cannot reach node2 at 10.7.0.2 (eth0): refused" in evidence(report)
    assert report["bad_hosts"] in ("node2", "node6")


def test_an_mtu_mismatch(eight):
    # The store's own link is narrow, so that only the nodes' traffic suffers.
    eight.head.ip("link", "set", "eth0", "mtu", 1000)
    eight.network.set_port_mtu(3, 1200)
    report = eight.check()
    assert blamed(report) == [("BAD_NODE", "node3")]
    assert "small packets pass, but large ones do not" in evidence(report)


@pytest.mark.unsanitized
def test_a_slow_node(eight):
    eight.limit(eight.nodes[6], "100mbit")
    report = eight.check("--iterations=1")
    assert blamed(report) == [("SLOW", "node7")]
    assert re.search(r"0\.01\d\d GB/s, where others reach", evidence(report))


@pytest.mark.unsanitized
def test_a_slow_link_is_found_by_all_pairs(eight):
    node, peer = eight.nodes[0], eight.nodes[3]
    node.run("sh", "-c", f"""
        tc qdisc add dev eth0 root handle 1: htb &&
        tc class add dev eth0 parent 1: classid 1:1 htb rate 100mbit &&
        tc filter add dev eth0 parent 1: protocol ip u32 match ip dst {peer.address} flowid 1:1""")  # fmt: skip
    report = eight.check("--all-pairs", "--iterations=1")
    assert blamed(report) == [("SLOW", "node1", "node4")]
    assert report["links_tested"] == 28


def test_a_floor_shows_a_cluster_that_is_slow_throughout(network):
    report = Cluster(network, 2).check("--min-busbw=5000")
    assert blamed(report) == [("SLOW", "node1", "node2")]
    assert "where --min-busbw is 5000.00 GB/s" in evidence(report)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_node_that_vanishes_midway(eight, how):
    checks = eight.start("--test-timeout=10s", "--size=4M")
    victim = checks.pop(2)
    victim.expect("round 1")
    victim.signal(how)
    report = report_of(checks)
    assert (blamed(report), report["group_size"]) == ([("MISSING", "node3")], 7)


def test_at_the_deadline_it_tests_those_that_came(network):
    report = Cluster(network, 2).check("--hosts=node[1-4]", "--timeout=4", nodes=4)
    assert (blamed(report), report["group_size"]) == ([("MISSING", "node3", "node4")], 2)
    assert (report["good_hosts"], report["bad_hosts"]) == ("node[1-2]", "node[3-4]")


def test_s10_a_shared_address_and_the_interface_that_works(network):
    cluster = Cluster(network, 2, decoy="bridge0")
    report = cluster.check()
    assert blamed(report) == [("CANNOT_TELL", "node1", "node2")]
    assert "set NCCL_SOCKET_IFNAME=eth0 GLOO_SOCKET_IFNAME=eth0" in evidence(report)
    assert "node[1-2] all have the address 172.17.0.1 (bridge0)" in "".join(report["warnings"])
    assert cluster.check(hosts=[n.using(NCCL_SOCKET_IFNAME="eth") for n in cluster.nodes])["passed"]


def test_the_page_is_self_contained_and_host_names_stay_text(network, tmp_path):
    cluster = Cluster(network, 3)
    evil = network.add('<script>"&')
    evil.firewall("tcp flags syn / syn,ack reject with tcp reset")
    cluster.check("--report", tmp_path / "report.html", hosts=[*cluster.nodes, evil], nodes=4)
    tags, attributes, texts = [], set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, found):
            tags.append(tag)
            attributes.update(name for name, _ in found)

        def handle_data(self, data):
            texts.append(data)

    Reader().feed((tmp_path / "report.html").read_text())
    assert "svg" in tags
    assert "script" not in tags
    assert not attributes & {"src", "href"}
    assert any(text.startswith('bad node: <script>"&: fails') for text in texts)


def run_checked(cluster, *flags, hosts=None):
    command = ["--check", *flags, "--no-python", "sh", "-c", PRINT_RANK]
    return [node.start(MUSTER, "run", *command) for node in hosts or cluster.nodes]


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


def test_run_check_tests_the_links_while_someone_waits_for_a_key(network):
    cluster = Cluster(network, 2)
    observer = cluster.head.using(MUSTER_ADDR=cluster.store.address)
    observer.start(MUSTER, "get", "done")
    observer.await_status("`done`")
    flags = ["--addr", cluster.store.address, "--nnodes=2"]
    for launcher in run_checked(cluster, *flags):
        assert "healthy: 2 ranks on 2 nodes" in launcher.finish().err


def test_run_check_states_the_sizes_that_the_user_gave(network):
    cluster = Cluster(network, 2)
    flags = ["--addr", cluster.store.address, "--nnodes=3:4", "--timeout=3"]
    for launcher in run_checked(cluster, *flags):
        assert "2 of 4 nodes arrived; the minimum is 3" in launcher.finish(3).err
