"""Starts a real etcd, and stores that keep their state in it."""

import base64
import signal

from support.external_tools import need
from support.processes import MUSTER, eventually, reserve_port

# The shortest that etcd grants. A test that must not see a needless failover takes a longer one.
SHORT_LEASE = "lease=2"


class Etcd:
    """A cluster with one member on each of `hosts`, which are nodes of a network or this machine.
    etcdctl runs on `admin`, by default the first of them."""

    def __init__(self, hosts, folder, *flags, admin=None, scheme="http"):
        need("etcd", "etcdctl")
        self.hosts, self.folder, self.flags, self.scheme = hosts, folder, flags, scheme
        self.admin = admin or hosts[0]
        self.addresses = [self._address(host, 2379) for host in hosts]
        self.peers = [f"http://{self._address(host, 2380)}" for host in hosts]
        self.members = [None] * len(hosts)

    @staticmethod
    def _address(host, port):
        if hasattr(host, "address"):
            return f"{host.address}:{port}"
        return f"127.0.0.1:{reserve_port(host.cleanup)}"

    def _identity(self, index):
        cluster = ",".join(f"m{i}={peer}" for i, peer in enumerate(self.peers))
        return [
            f"--name=m{index}",
            f"--data-dir={self.folder}/m{index}",
            f"--initial-cluster={cluster}",
            f"--initial-advertise-peer-urls={self.peers[index]}",
        ]

    def start_member(self, index):
        url = f"{self.scheme}://{self.addresses[index]}"
        self.members[index] = self.hosts[index].start(
            "etcd",
            *self._identity(index),
            f"--listen-peer-urls={self.peers[index]}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            *self.flags,
        )

    def start(self):
        for index in range(len(self.hosts)):
            self.start_member(index)
        self.await_health()
        return self

    def await_health(self):
        def is_healthy():
            return self.ctl("endpoint", "health", code=None).popen.returncode == 0

        eventually(is_healthy, "every member of etcd")

    def ctl(self, *words, **options):
        endpoints = ",".join(f"{self.scheme}://{address}" for address in self.addresses)
        return self.admin.run("etcdctl", f"--endpoints={endpoints}", *words, **options)

    def url(self, *settings, prefix="muster"):
        query = "?" + "&".join(settings) if settings else ""
        return f"etcd://{','.join(self.addresses)}/{prefix}{query}"

    def keys(self, prefix=""):
        """Returns every key that starts with `prefix`, with its value and its last revision."""
        found = self.ctl("get", "--prefix", prefix, "-w", "json").json.get("kvs", [])
        return {
            base64.b64decode(each["key"]).decode(): (
                base64.b64decode(each.get("value", "")),
                each["mod_revision"],
            )
            for each in found
        }

    def statuses(self):
        return [each["Status"] for each in self.ctl("endpoint", "status", "-w", "json").json]

    def leader(self):
        def look():
            statuses = enumerate(self.statuses())
            return [i for i, each in statuses if each.get("leader") == each["header"]["member_id"]]

        return eventually(look, "a leader of etcd")[0]

    def restore(self, snapshot):
        """Stops every member, and starts them again from `snapshot`."""
        for index, member in enumerate(self.members):
            member.kill()
            self.admin.run("rm", "-r", self.folder / f"m{index}")
            self.admin.run("etcdctl", "snapshot", "restore", snapshot, *self._identity(index))
        self.start()


def refusal_to_serve(host, state, code, **options):
    """Returns the error of a store that exits with `code` instead of serving `state`."""
    serve = [MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state", state]
    refused = host.run(*serve, code=code, **options)
    assert refused.out == ""
    return refused.err


class Stores:
    """Stores that share the state at `url`, one on each of `hosts`. The first starts as the active
    one. `user` is `client_host` with MUSTER_ADDR set to them all."""

    def __init__(self, hosts, url, *flags, client_host=None):
        self.hosts, self.url, self.flags = hosts, url, flags
        self.addresses = [Etcd._address(host, 29400) for host in hosts]
        self.user = (client_host or hosts[0]).using(MUSTER_ADDR=",".join(self.addresses))
        self.processes = [None] * len(hosts)
        for index in range(len(hosts)):
            self.start(index)

    def __getitem__(self, index):
        return self.processes[index]

    def start(self, index):
        bind, _, port = self.addresses[index].rpartition(":")
        store = self.hosts[index].serve("--state", self.url, *self.flags, bind=bind, port=port)
        store.address = self.addresses[index]
        self.processes[index] = store
        return store

    def status(self):
        return self.user.run(MUSTER, "status", "--json", "--timeout=100").json

    def active(self):
        return self.addresses.index(self.status()["replication"]["active"])

    def stop(self):
        for store in self.processes:
            store.signal(signal.SIGTERM)
        for store in self.processes:
            store.finish()

    def events(self):
        """Returns what the stores that are running have logged."""
        return "".join(store.err for store in self.processes)
