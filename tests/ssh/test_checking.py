"""`muster check --ssh` gives one report, on the local machine."""

import os
import signal

import pytest

from support.launcher import final_error
from support.processes import eventually

pytestmark = pytest.mark.slow


def test_an_unreachable_host_is_missing_and_the_others_are_tested(cluster):
    cluster.add(3)
    cluster.hosts[0].sshd.kill()
    files = ["--report", "page.html", "--good-hosts", "good", "--bad-hosts", "bad"]
    # Neither this folder, nor the files in it, are on the hosts.
    (cluster.laptop.home / "here").mkdir()
    (cluster.laptop.home / "here/list").write_text("vm1\nvm2\nother@vm3\n")
    enter = ["env", "-C", cluster.home / "here"]
    report = cluster.start("check", "--json", *files, hosts="list", through=enter).finish(1).json
    (finding,) = report["findings"]
    assert (report["verdict"], finding["hosts"]) == ("MISSING", ["vm1"])
    assert "Connection refused" in finding["notes"][0]
    assert (report["links_tested"], report["world_size"]) == (1, 2)
    here = cluster.laptop.home / "here"
    assert (here / "bad").read_text() == "vm1\n"
    assert "Connection refused" in (here / "page.html").read_text()
    assert (here / "good").read_text() == "other@vm3,vm2\n"
    assert "2 ranks" in cluster.start("check", hosts="good", through=enter).finish().out


def test_a_check_that_reaches_no_host_still_lists_them_as_bad(cluster):
    check = cluster.start("check", "--bad-hosts", "bad", "--report", "r.html", hosts="vm[1-20]")
    assert "vm[1-20]: ssh could not log in" in check.finish(1).out
    assert (cluster.work / "bad").read_text() == "vm[1-20]\n"


def test_a_host_that_is_cut_off_gets_the_blame_although_it_is_listed_first(cluster):
    cluster.add(3)
    cluster.hosts[0].firewall(f"ip saddr != {cluster.laptop.address} drop")
    report = cluster.start("check", "--json").finish(1).json
    assert (report["good_hosts"], report["bad_hosts"]) == ("vm[2-3]", "vm1")
    assert report["findings"][0]["message"] == "vm1: cannot reach vm2"


def test_neither_of_two_hosts_that_cannot_reach_each_other_is_blamed(cluster):
    cluster.add(2).firewall(f"ip saddr != {cluster.laptop.address} drop")
    for name in ("good", "bad"):
        (cluster.work / name).write_text("vm[1-2]\n")
    error = final_error(cluster.start("check", "--good-hosts", "good", "--bad-hosts", "bad"))
    assert "too few hosts reach each other to tell which are at fault" in error
    assert "NAT" not in error
    assert not list(cluster.work.iterdir())


def start_long_check(cluster, hosts):
    cluster.add(hosts)
    check = cluster.start("check", "--json", "--iterations", 1_000_000, "--test-timeout", 10)
    last = cluster.hosts[-1]
    eventually(lambda: any("worker" in c for c in cluster.processes(last).values()), "a test")
    return check


def test_ctrl_c_ends_the_check_everywhere(cluster):
    check = start_long_check(cluster, 2)
    check.signal(signal.SIGINT)
    assert final_error(check) == "error: stopped by SIGINT\n"
    cluster.await_idle()


def test_a_host_that_is_lost_during_the_check_is_missing(cluster):
    check = start_long_check(cluster, 2)
    os.kill(cluster.pid_of(cluster.hosts[1], "trainer@notty"), signal.SIGKILL)
    report = check.finish(1).json
    assert report["verdict"] == "MISSING"
    assert report["findings"][0]["hosts"] == ["vm2"]
    cluster.await_idle()
