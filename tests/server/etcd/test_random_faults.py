"""Stores and the members of a real three-member etcd are killed, paused and cut off while clients
write and pass barriers. What they saw must be linearizable, and no member may be lost."""

import collections
import contextlib
import random
import signal

import pytest

from support.etcd import SHORT_LEASE, Etcd, Stores
from support.planted_bugs import build_with_bug
from support.processes import MUSTER
from support.workload import Workload


class Cluster:
    """Three stores and three members of etcd, each on a host of its own. Each method that is a
    context manager causes one fault, and mends it afterwards."""

    def __init__(self, network, folder, muster=MUSTER):
        client_host = network.add()
        self.etcd = Etcd([network.add() for _ in range(3)], folder, admin=client_host).start()
        hosts = [network.add() for _ in range(3)]
        for host in hosts:
            host.muster = muster
        url = self.etcd.url(SHORT_LEASE, "compact=true")
        self.stores = Stores(hosts, url, client_host=client_host)
        # Each reader keeps to one store, and so goes on asking one that has been replaced.
        self.workload = Workload(self.stores.user, self.stores.addresses, self._check_stores)

    def _check_stores(self):
        for store in self.stores:
            assert (store.popen.poll() or 0) <= 0, f"a store gave up: {store.err[-500:]}"

    @staticmethod
    @contextlib.contextmanager
    def _paused(process):
        process.freeze()
        yield
        process.signal(signal.SIGCONT)

    @staticmethod
    @contextlib.contextmanager
    def _firewalled(node, rule):
        node.firewall(rule)
        yield
        node.firewall()

    @contextlib.contextmanager
    def kill_store(self, index):
        self.stores[index].kill()
        yield
        self.stores.start(index)

    @contextlib.contextmanager
    def stop_store(self, index):
        self.stores[index].signal(signal.SIGTERM)
        yield
        self.stores[index].finish()
        self.stores.start(index)

    def pause_store(self, index):
        return self._paused(self.stores[index])

    def cut_off_store(self, index):
        return self._firewalled(self.stores.hosts[index], "drop")

    def cut_store_from_etcd(self, index):
        members = ", ".join(host.address for host in self.etcd.hosts)
        return self._firewalled(self.stores.hosts[index], f"ip saddr {{ {members} }} drop")

    @contextlib.contextmanager
    def delete_active_key(self, _index):
        self.etcd.ctl("del", "/muster/control/active", code=None)
        yield

    @contextlib.contextmanager
    def kill_member(self, index):
        self.etcd.members[index].kill()
        yield
        self.etcd.start_member(index)

    def pause_member(self, index):
        return self._paused(self.etcd.members[index])

    def cut_off_member(self, index):
        return self._firewalled(self.etcd.hosts[index], "drop")

    def cut_member_from_peers(self, index):
        members = ", ".join(host.address for host in self.etcd.hosts)
        return self._firewalled(self.etcd.hosts[index], f"ip saddr {{ {members} }} drop")

    def lose_quorum(self, active, rng):
        """Takes two members away until the active store has given up."""
        store = self.stores[active]
        earlier = store.err.count("no longer the active one")
        with contextlib.ExitStack() as faults:
            for index in rng.sample(range(3), 2):
                faults.enter_context(rng.choice([self.kill_member, self.pause_member])(index))
            store.expect("no longer the active one", earlier + 1)


STORE_FAULTS = [
    Cluster.kill_store,
    Cluster.pause_store,
    Cluster.cut_off_store,
    Cluster.cut_store_from_etcd,
    Cluster.stop_store,
    Cluster.delete_active_key,
]
MEMBER_FAULTS = [
    Cluster.kill_member,
    Cluster.pause_member,
    Cluster.cut_off_member,
    Cluster.cut_member_from_peers,
]


def run_rounds(cluster, rounds, store_faults=STORE_FAULTS):
    """Each round harms the active store, and in most rounds etcd's leader or another member at the
    same time. The clients must get on before the faults are mended. Every tenth round loses the
    quorum."""
    rng, counts = random.Random(0), collections.Counter()
    with cluster.workload.running():
        for number in range(rounds):
            cluster.workload.await_laps(2)
            active, member = cluster.stores.active(), cluster.etcd.leader()
            if number % 10 == 9:
                cluster.lose_quorum(active, rng)
                counts["lose_quorum"] += 1
            else:
                chosen = [(store_faults[number % len(store_faults)], active)]
                if rng.random() < 0.7:
                    chosen.append(
                        (rng.choice(MEMBER_FAULTS), rng.choice([member, rng.randrange(3)]))
                    )
                rng.shuffle(chosen)
                counts.update(fault.__name__ for fault, _ in chosen)
                with contextlib.ExitStack() as faults:
                    for fault, index in chosen:
                        faults.enter_context(fault(cluster, index))
                    cluster.workload.await_laps(3)
                    cluster.workload.mark()
            cluster.etcd.await_health()
    print(dict(counts))
    cluster.workload.check()


@pytest.mark.timeout(2400)
@pytest.mark.parametrize("rounds", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_faults_lose_no_write_repeat_none_and_show_nothing_stale(network, tmp_path, rounds):
    run_rounds(Cluster(network, tmp_path), rounds)


# The text that each bug removes or replaces, and what the rounds must then complain of.
MISSING_FENCES = {
    "reads": (
        "return CheckControl(control, last);",
        "return absl::OkStatus();",
        "not linearizable",
    ),
    # A replaced store's write undoes its successor's commits, or damages the log.
    "writes": (
        "  RequireValue(txn, ActiveKey(url), self_.SerializeAsString());\n"
        "  RequireValue(txn, HeadKey(url), head_.SerializeAsString());\n",
        "",
        "not linearizable|gone back|damaged",
    ),
}


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("fence", MISSING_FENCES)
def test_the_rounds_catch_a_missing_fence(network, tmp_path, fence):
    old, new, complaint = MISSING_FENCES[fence]
    muster = build_with_bug("muster", "server/etcd/log_storage.cc", old, new, tmp_path)
    with pytest.raises(AssertionError, match=complaint) as caught:
        run_rounds(Cluster(network, tmp_path, muster), 9, [Cluster.pause_store])
    print(caught.value)
