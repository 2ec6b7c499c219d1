"""Cuts, lossy links, a paused store and a wall clock that jumps."""

import signal

import pytest

from support.fake_clock import FakeClock
from support.processes import MUSTER, eventually, join_all


class Trio:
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
def test_a_cut_shorter_than_the_limit_is_invisible(network, flags, seconds):
    trio = Trio(network, *flags)
    trio.cut()
    trio.far.begin("add", key="n", delta=1)
    trio.near.begin("get", key="never", timeout=seconds).error("timed_out")
    trio.heal()
    assert trio.far.result() == 1
    trio.far.begin("barrier", name="b")
    assert trio.near.call("barrier", name="b") == trio.far.result()
    assert trio.near.call("get", key="n") == "1"
    assert "lost" not in trio.store.err


def test_a_longer_cut_names_the_member_and_it_learns_so_on_return(network):
    trio = Trio(network, "--silence-limit=5")
    trio.cut()
    told = trio.near.begin("barrier", name="b").error("peer_failed")
    assert f"rank 1 (node3, pid {trio.far.pid}) was lost" in told
    trio.heal()
    assert "dropped rank 1 at" in trio.far.begin("barrier", name="b").error("peer_failed")
    assert [member["attempt"] for member in join_all([trio.near, trio.far])] == [2, 2]


def test_an_add_whose_reply_is_lost_counts_once(network):
    trio = Trio(network, "--silence-limit=10")
    trio.nodes[1].firewall(f"ip saddr {trio.head.address} drop")
    trio.far.begin("add", key="n", delta=1)
    assert trio.near.call("get", key="n") == "1"
    eventually(lambda: "SYN-SENT" in trio.nodes[1].run("ss", "-tn").out, "the client to redial")
    trio.heal()
    assert (trio.far.result(), trio.near.call("get", key="n")) == (1, "1")


def test_a_tenth_of_all_packets_lost_changes_nothing_but_the_time(network):
    trio = Trio(network)
    for node in (trio.head, *trio.nodes):
        node.firewall("numgen random mod 10 == 0 counter drop")
    for lap in range(20):
        trio.far.begin("all_gather", name="g", value=f"far {lap}")
        assert trio.near.call("add", key="n", delta=1) == lap + 1
        gathered = trio.near.call("all_gather", name="g", value=f"near {lap}")
        assert gathered == trio.far.result() == [f"near {lap}", f"far {lap}"]
    assert "packets 0 " not in trio.head.run("nft", "list", "ruleset").out
    assert "lost" not in trio.store.err


def test_a_store_that_was_paused_loses_only_the_dead(host):
    store, clock = host.serve("--silence-limit=5"), host.serve()
    user = host.using(MUSTER_ADDR=store.address)
    *living, dead = members = [user.scripted_client() for _ in range(3)]
    join_all(members)
    living[0].begin("barrier", name="b", group=[0, 1])
    user.await_status("barrier `b`")
    store.freeze()
    dead.process.kill()
    host.run(MUSTER, "get", "never", "--timeout=12", "--addr", clock.address, code=3)
    store.signal(signal.SIGCONT)
    assert living[1].call("barrier", name="b", group=[0, 1]) == living[0].result()
    assert "rank 2 is gone" in living[0].begin("barrier", name="all").error("peer_failed")
    store.expect("(?s)the store did not run for.*was lost")
    assert store.err.count("was lost") == 1


@pytest.mark.unsanitized
@pytest.mark.parametrize("jump", ["+3d", "-3d"])
def test_setting_the_wall_clock_changes_nothing(host, tmp_path, jump):
    clock = FakeClock(tmp_path)
    faked = host.using(**clock.env, FAKETIME_DONT_FAKE_MONOTONIC=1)
    store = faked.serve("--silence-limit=5")
    a, b = members = [faked.scripted_client(MUSTER_ADDR=store.address) for _ in range(2)]
    join_all(members)
    a.begin("barrier", name="b", timeout=100)
    b.begin("get", key="never", timeout=8).process.expect("waiting")
    clock.set_offset(jump)
    assert faked.run("date", "+%F").out != host.run("date", "+%F").out
    assert "timed out after 8s" in b.error("timed_out")
    assert b.call("barrier", name="b") == a.result()
    assert "warning" not in store.err
