"""The hosts form one job, or the command says what keeps them apart."""

import json

import pytest

from support.launcher import PRINT_RANK, final_error, ranks

pytestmark = pytest.mark.slow

REJECT = "meta l4proto tcp reject with tcp reset"


def test_nothing_starts_unless_the_hosts_share_the_rendezvous_file(cluster):
    cluster.add(2, prepare="mount -t tmpfs own /mnt")
    job = cluster.launch(PRINT_RANK, "--nnodes", "1:2", "--addr", "file:///mnt/rdzv")
    error = final_error(job)
    assert "`/mnt/rdzv` is not shared" in error
    assert "vm2 cannot see a file that vm1 made" in error
    assert job.out == ""

    job = cluster.launch(PRINT_RANK, "--addr", f"file://{cluster.work}/rdzv")
    assert ranks([job]) == [["0/2", "1/2"]]
    assert not list(cluster.work.glob(".muster-*"))


def test_hosts_that_reach_different_stores_do_not_succeed(cluster):
    for _ in range(2):
        node = cluster.add()
        node.serve(bind=node.address, port=7000)
        node.add_hosts_entry("store", node.address)
    flags = ["--nnodes", "1:2", "--rdzv-conf", "last_call_timeout=1", "--result", "result.json"]
    job = cluster.launch(PRINT_RANK, "--addr", "store:7000", *flags)
    assert "the hosts ran 2 separate jobs" in final_error(job)
    assert json.loads((cluster.work / "result.json").read_text())["outcome"] == "failed"


def test_the_largest_group_trains_although_the_first_hosts_are_cut_off(cluster):
    cluster.add(5)
    for node in cluster.hosts[:3]:
        node.firewall(f"ip saddr {cluster.laptop.address} accept", REJECT)
    job = cluster.launch("hostname", "--nnodes", "1:5").finish()
    assert sorted(job.out.split()) == ["node4", "node5"]


def test_nat_is_named_when_it_keeps_the_hosts_apart(cluster):
    for _ in range(2):
        cluster.add_container()
    error = final_error(cluster.launch(PRINT_RANK))
    assert "both have the address 172.17.0.2, so they are behind NAT" in error
    assert "overlay network" in error


def test_an_error_that_names_the_host_at_fault_does_not_start_with_the_others(cluster):
    cluster.add(3)
    cluster.hosts[0].firewall("ct state established,related accept", "tcp dport 22 accept", REJECT)
    error = final_error(cluster.launch(PRINT_RANK))
    assert error.startswith(("error: node 0 (node1): ", "error: vm1: ")), error


def test_neither_ssh_settings_nor_a_hosts_variables_keep_it_out(cluster):
    (cluster.add(2).home / ".bashrc").write_text("export PET_STANDALONE=1")
    cluster.configure("vm*", "StdinNull yes", "ForkAfterAuthentication yes", "SessionType none")
    assert ranks([cluster.launch(PRINT_RANK)]) == [["0/2", "1/2"]]
