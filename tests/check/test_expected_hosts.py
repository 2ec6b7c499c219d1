"""Which nodes `muster check` waits for, given `--hosts`, and which names it reports them by."""

import pytest

from support.check_cluster import Cluster, blamed, evidence, report_of
from support.gpu_doubles import with_gpus
from support.processes import MUSTER, eventually

REFUSE = "tcp flags syn / syn,ack reject with tcp reset"


def check_listed(cluster, hosts, *flags):
    """Runs the check without --nnodes, so that --hosts alone says how many nodes there are."""
    command = [MUSTER, "check", *cluster.flags, "--hosts", hosts, *flags]
    return report_of([node.start(*command) for node in cluster.nodes])


def test_a_host_file_says_which_nodes_to_wait_for(network, tmp_path):
    cluster = Cluster(network, 3)
    cluster.nodes[2].firewall(REFUSE)
    path = tmp_path / "hosts.txt"
    path.write_bytes(
        b"\xef\xbb\xbf# rack 1\r\nNODE1 slots=8\r\nnode2.rack1:8\r\nnode1\r\n10.7.0.3\r\n"
    )
    report = check_listed(cluster, path)
    assert (blamed(report), report["good_hosts"]) == ([("BAD_NODE", "node3")], "node[1-2]")


def test_a_listed_host_is_reported_missing_even_if_another_came(network):
    report = check_listed(Cluster(network, 2), "node1,node7")
    assert (blamed(report), report["bad_hosts"]) == ([("MISSING", "node7")], "node7")
    assert "node2 came, but was not expected" in evidence(report)


def test_one_listed_host_is_not_taken_for_this_one(network):
    assert blamed(check_listed(Cluster(network, 1), "gpu-07")) == [("MISSING", "gpu-07")]


def test_a_node_may_be_listed_under_another_name_of_its_address(network):
    cluster = Cluster(network, 2)
    cluster.nodes[1].add_hosts_entry("worker-1", cluster.nodes[1].address)
    assert check_listed(cluster, "localhost,worker-1")["passed"]


@pytest.mark.parametrize("command", [["check"], ["run", "train.py"]])
@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("hosts.txt", None, "cannot read `hosts.txt`: no such file"),
        ("mine", "a slots=8\nb c\n", "`mine`: line 2: `c` follows the host `b`"),
        ("mine", "# nothing\n", "it names no host"),
    ],
)
def test_a_bad_host_file_is_a_usage_error(host, tmp_path, command, name, text, error):
    if text:
        (tmp_path / name).write_text(text)
    words = [MUSTER, command[0], "--hosts", name, *command[1:]]
    assert error in host.run(*words, cwd=tmp_path, code=2).err


def test_nodes_with_one_name_are_told_apart_by_address(network):
    cluster = Cluster(network, ["ubuntu"] * 3)
    cluster.nodes[1].firewall(REFUSE)
    report = cluster.check()
    assert (report["good_hosts"], report["bad_hosts"]) == ("10.7.0.[1,3]", "10.7.0.2")
    assert "these are all called `ubuntu`" in report["warnings"][0]


def test_the_good_and_bad_host_lists_use_the_schedulers_names(network):
    cluster = Cluster(network, 3)
    cluster.nodes[1].firewall(REFUSE)
    hosts = [node.using(SLURMD_NODENAME=f"gpu-{i}") for i, node in enumerate(cluster.nodes)]
    report = cluster.check("--hosts=gpu-[0-3]", "--timeout=4", hosts=hosts, nodes=4)
    assert (report["good_hosts"], report["bad_hosts"]) == ("gpu-[0,2]", "gpu-[1,3]")


def test_a_schedulers_name_that_was_copied_to_every_node_is_not_used(network):
    cluster = Cluster(network, 2)
    report = cluster.check(hosts=[node.using(SLURMD_NODENAME="gpu-0") for node in cluster.nodes])
    assert (report["good_hosts"], report["warnings"]) == ("node[1-2]", [])


def test_a_node_that_dies_while_it_probes_is_listed_once_by_the_schedulers_name(network, tmp_path):
    cluster = Cluster(network, 2)
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/probing; exec sleep 500\n")
    python.chmod(0o755)
    hosts = [
        with_gpus(n, tmp_path, 1, SLURMD_NODENAME=f"s{i}") for i, n in enumerate(cluster.nodes)
    ]
    victim, survivor = cluster.start(
        "--hosts=s[0-1]", hosts=[hosts[0].using(PYTHON_EXEC=python), hosts[1]]
    )
    eventually((tmp_path / "probing").exists)
    victim.kill()
    report = report_of([survivor])
    assert (blamed(report), report["bad_hosts"]) == ([("MISSING", "s0")], "s0")


def test_no_node_is_both_good_and_bad(network):
    cluster = Cluster(network, 1)
    cluster.nodes[0].add_hosts_entry("node1.a", cluster.nodes[0].address)
    report = check_listed(cluster, "node1.a,node1.b,10.7.0.1", "--timeout=2")
    assert (report["good_hosts"], report["bad_hosts"]) == ("node1", "node1.b")


def test_missing_hosts_are_named_where_they_are_listed(network):
    node = network.add("gpu-01")
    where = node.using(MUSTER_ADDR=node.serve().address)
    report = where.run(MUSTER, "check", "--hosts", "gpu-[01-04]", "--timeout", 1, code=1).out
    assert "missing: gpu-[02-04]: never came" in report


def test_missing_hosts_that_differ_only_in_domain_stay_apart(network):
    report = check_listed(Cluster(network, 1), "node1,g2.a,g2.b,g3.b", "--timeout=1")
    assert (report["good_hosts"], report["bad_hosts"]) == ("node1", "g2.a,g2.b,g3.b")
