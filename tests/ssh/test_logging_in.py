"""How --ssh reaches a host, and gets muster running there."""

import hashlib
import re
import signal

import pytest

from support.launcher import PRINT_RANK, final_error, ranks
from support.processes import MUSTER, eventually
from support.training import PYTHON, TRAIN, weights

pytestmark = pytest.mark.slow


def copies(node):
    return [path for path in node.home.glob(".cache/muster/**/*") if path.is_file()]


def test_one_command_checks_three_bare_hosts_and_one_trains_on_them(cluster):
    cluster.add(3)
    cluster.install_on_laptop_alone()
    (cluster.work / "hosts.txt").write_bytes(b"\xef\xbb\xbfvm1 slots=8\r\nvm2 \r\nvm3\r\n")

    check = cluster.start("check", hosts="hosts.txt").finish()
    assert check.out.count("healthy: 3 ranks on 3 nodes met") == 1
    (copy,) = copies(cluster.hosts[0])
    assert copy.read_bytes() == MUSTER.read_bytes()
    assert all(path.stat().st_mode & 0o077 == 0 for path in [copy, *copy.parents[:2]])
    before = copy.stat()

    job = cluster.start("run", TRAIN, hosts="hosts.txt", env={"PYTHON_EXEC": PYTHON})
    weights([job], world_size=3)
    assert (copy.stat().st_ino, copy.stat().st_ctime_ns) == (before.st_ino, before.st_ctime_ns)
    cluster.await_idle()


def test_a_host_that_has_this_build_gets_no_copy(cluster):
    node = cluster.add()
    assert ranks([cluster.launch(PRINT_RANK)]) == [["0/1"]]
    assert not copies(node)


def test_another_build_is_never_run_and_a_damaged_copy_is_replaced(cluster):
    node = cluster.add()
    cluster.install_on_laptop_alone()
    digest = hashlib.sha256(MUSTER.read_bytes()).hexdigest()
    damaged = node.home / ".cache/muster" / digest[:16] / "muster"
    damaged.parent.mkdir(parents=True)
    for path in (node.home / "muster", damaged):
        path.write_text(f"#!/bin/sh\ntouch {cluster.work}/ran\n")
        path.chmod(0o700)
    assert ranks([cluster.launch(PRINT_RANK)]) == [["0/1"]]
    assert not (cluster.work / "ran").exists()
    assert copies(node) == [damaged]
    assert damaged.read_bytes() == MUSTER.read_bytes()


def test_hosts_that_share_a_home_end_up_with_one_copy(cluster):
    cluster.add(3, prepare=f"mount --bind {cluster.work} {cluster.home}")
    cluster.install_on_laptop_alone()
    assert ranks([cluster.launch(PRINT_RANK)]) == [["0/3", "1/3", "2/3"]]
    assert [path.name for path in cluster.work.glob(".cache/muster/*/*")] == ["muster"]


@pytest.mark.parametrize(
    ("mount", "headline", "reason"),
    [
        ("ro", "muster cannot be copied there", "Read-only file system"),
        ("size=2m", "muster cannot be copied there", "No space left on device"),
        ("noexec", "the copy of muster cannot run there", "Permission denied"),
    ],
)
def test_a_home_that_cannot_take_the_copy_is_named(cluster, mount, headline, reason):
    cluster.add(prepare=f"mount -t tmpfs -o {mount} home {cluster.home}")
    cluster.install_on_laptop_alone()
    error = final_error(cluster.launch(PRINT_RANK))
    assert f"vm1: {headline}" in error
    assert reason in error
    assert "XDG_CACHE_HOME" in error
    cluster.await_idle()


def test_a_host_of_another_architecture_is_named(cluster):
    cluster.add(prepare='set -- linux32 "$@"')
    error = final_error(cluster.launch(PRINT_RANK))
    assert re.search(r"vm1: its system is Linux \w+, but this muster is for Linux \w+", error)


def test_an_interrupted_copy_leaves_no_file(cluster):
    node = cluster.add()
    cluster.install_on_laptop_alone()
    node.firewall("ct bytes > 3000000 limit rate over 100 kbytes/second drop")
    job = cluster.launch(PRINT_RANK)
    eventually(lambda: any(path.stat().st_size for path in copies(node)), "the copy to begin")
    job.signal(signal.SIGINT)
    assert "stopped by SIGINT" in final_error(job)
    node.firewall()
    cluster.await_idle()
    assert not copies(node)


def test_the_users_config_applies_but_for_what_is_meant_for_a_terminal(cluster):
    jump = cluster.add(port=2222)
    behind = cluster.add()
    behind.firewall(f"ip saddr {cluster.laptop.address} drop")
    cluster.configure("vm2", f"HostName {behind.address}", "ProxyJump vm1")
    cluster.configure("vm*", "RequestTTY force", "RemoteCommand false", "EscapeChar A")
    job = cluster.launch('echo "$RANK $USER $(hostname)"', hosts="other@vm2,vm1").finish()
    assert sorted(job.out.splitlines()) == ["0 other node2", f"1 trainer {jump.name}"]
    cluster.await_idle()


@pytest.mark.parametrize("through_jump", [False, True], ids=["directly", "through a jump host"])
def test_an_unknown_host_key_is_refused_without_a_prompt(cluster, through_jump):
    cluster.add(2)
    if through_jump:
        cluster.configure("vm1", f"HostName {cluster.hosts[0].address}", "ProxyJump vm2")
    (known := cluster.ssh_folder / "known_hosts").write_text("")
    (asker := cluster.work / "ask").write_text("#!/bin/sh\necho yes\n")
    asker.chmod(0o700)
    env = {"SSH_ASKPASS": asker, "SSH_ASKPASS_REQUIRE": "force"}
    error = final_error(cluster.launch(PRINT_RANK, hosts="vm1", env=env))
    assert "vm1: ssh could not log in" in error
    assert "Host key verification failed" in error
    assert known.read_text() == ""


def test_hosts_that_cannot_be_reached_are_named_with_sshs_reasons(cluster):
    cluster.add(2).sshd.kill()
    result = cluster.work / "result.json"
    job = cluster.launch("touch started", "--result", result, hosts="vm[1-3]")
    error = final_error(job)
    assert "vm[2-3]: ssh could not log in" in error
    assert "Connection refused" in error
    assert "Could not resolve hostname vm3" in error
    assert '"outcome": "failed"' in result.read_text()
    cluster.await_idle()
    assert not (cluster.work / "started").exists()


def test_a_host_that_drops_packets_is_given_up(cluster):
    cluster.add().firewall("drop")
    error = final_error(cluster.launch(PRINT_RANK, "--timeout", "1s"))
    assert "vm1: ssh got no answer in 1s" in error


def test_an_elastic_job_goes_on_without_the_first_host(cluster):
    cluster.add(3)
    cluster.hosts[0].sshd.kill()
    job = cluster.launch(PRINT_RANK, "--nnodes", "2:3")
    assert ranks([job]) == [["0/2", "1/2"]]
    assert "warning: vm1: ssh could not log in" in job.err


def test_two_names_of_one_host_are_refused(cluster):
    node = cluster.add()
    error = final_error(cluster.launch(PRINT_RANK, hosts=f"vm1,{node.address}"), code=2)
    assert f"names one host twice: `vm1` and `{node.address}` both lead to node1" in error


def test_hosts_meet_by_an_address_that_the_laptop_does_not_use(cluster):
    """The hosts have one name, are reached over a network on which they cannot call each other or
    the laptop, and prefer an interface that has the same address on each."""
    cluster.add(2, name="ubuntu", decoy="a0")
    cluster.laptop.firewall("ct state new drop")
    for number, node in enumerate(cluster.hosts, 1):
        node.ip("route", "add", "default", "dev", "a0")
        node.ip("address", "add", f"10.8.0.{number}/24", "dev", "eth0")
        node.firewall(f"ip saddr != {cluster.laptop.address} ip daddr {node.address} reject")
    job = cluster.launch(PRINT_RANK)
    assert ranks([job]) == [["0/2", "1/2"]]
    assert job.out.count("master=10.8.0.1:") == 2


def test_the_local_machine_may_be_one_of_the_hosts(cluster):
    cluster.add()
    cluster.start_sshd(cluster.laptop, "127.0.0.1")
    job = cluster.launch('echo "$RANK $(hostname)"', hosts="127.0.0.1,vm1").finish()
    assert sorted(job.out.splitlines()) == ["0 laptop", "1 node1"]


def test_a_jump_host_is_not_sent_more_logins_at_once_than_it_takes(cluster):
    cluster.add(31)
    cluster.configure("vm* !vm1", "ProxyJump vm1")
    job = cluster.launch(PRINT_RANK, hosts="vm[2-31]")
    assert ranks([job]) == [sorted(f"{rank}/30" for rank in range(30))]
