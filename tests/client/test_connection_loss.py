"""A client's session survives network partitions and lost packets, up to the store's silence
limit."""

import pytest

from support.processes import eventually, join_all


class ThreeHosts:
    """A store and two members, on three hosts."""

    def __init__(self, network, *flags):
        self.head, *self.nodes = (network.add() for _ in range(3))
        self.store = self.head.serve(*flags, bind=None)
        self.near, self.far = (
            node.scripted_client(MUSTER_ADDR=self.store.address) for node in self.nodes
        )
        join_all([self.near, self.far])

    def cut(self):
        self.head.firewall(f"ip saddr {self.nodes[1].address} drop")
        self.nodes[1].firewall(f"ip saddr {self.head.address} drop")

    def heal(self):
        self.head.firewall()
        self.nodes[1].firewall()


@pytest.mark.parametrize(
    ("flags", "seconds"),
    [
        (["--silence-limit=10"], 2),
        (["--silence-limit=10"], 8),
        pytest.param([], 28, marks=pytest.mark.slow),
    ],
)
def test_a_partition_shorter_than_the_silence_limit_goes_unnoticed(network, flags, seconds):
    hosts = ThreeHosts(network, *flags)
    hosts.cut()
    hosts.far.begin("add", key="n", delta=1)
    hosts.near.begin("get", key="never", timeout=seconds).error("timed_out")
    hosts.heal()
    assert hosts.far.result() == 1
    hosts.far.begin("barrier", name="b")
    assert hosts.near.call("barrier", name="b") == hosts.far.result()
    assert hosts.near.call("get", key="n") == "1"
    assert "lost" not in hosts.store.err


def test_a_longer_partition_loses_the_member_which_is_told_when_it_returns(network):
    hosts = ThreeHosts(network, "--silence-limit=5")
    hosts.cut()
    told = hosts.near.begin("barrier", name="b").error("peer_failed")
    assert f"rank 1 (node3, pid {hosts.far.pid}) was lost" in told
    hosts.heal()
    assert "dropped rank 1 at" in hosts.far.begin("barrier", name="b").error("peer_failed")
    assert [member["attempt"] for member in join_all([hosts.near, hosts.far])] == [2, 2]


def test_an_add_whose_reply_is_lost_counts_once(network):
    hosts = ThreeHosts(network, "--silence-limit=10")
    hosts.nodes[1].firewall(f"ip saddr {hosts.head.address} drop")
    hosts.far.begin("add", key="n", delta=1)
    assert hosts.near.call("get", key="n") == "1"
    eventually(lambda: "SYN-SENT" in hosts.nodes[1].run("ss", "-tn").out, "the client to redial")
    hosts.heal()
    assert (hosts.far.result(), hosts.near.call("get", key="n")) == (1, "1")


def test_a_tenth_of_all_packets_lost_changes_nothing_but_the_time(network):
    hosts = ThreeHosts(network)
    for node in (hosts.head, *hosts.nodes):
        node.firewall("numgen random mod 10 == 0 counter drop")
    for lap in range(20):
        hosts.far.begin("all_gather", name="g", value=f"far {lap}")
        assert hosts.near.call("add", key="n", delta=1) == lap + 1
        gathered = hosts.near.call("all_gather", name="g", value=f"near {lap}")
        assert gathered == hosts.far.result() == [f"near {lap}", f"far {lap}"]
    assert "packets 0 " not in hosts.head.run("nft", "list", "ruleset").out
    assert "lost" not in hosts.store.err
