"""Several hosts on one machine: network namespaces, each with its own name and hosts file."""

import secrets
import subprocess

from support.processes import Host

# Mounts the node's own files over the machine's, sets the host name, and then runs the command.
ENTER = """
while read -r name target; do mount --bind "$1/$name" "$target" || exit; done < "$1/mounts" &&
echo "$2" > /proc/sys/kernel/hostname && shift 2 && exec "$@"
"""


def ip(*words):
    subprocess.run(["ip", *map(str, words)], check=True, capture_output=True, timeout=60)


def namespaces_work():
    probe = ["unshare", "--net", "--uts", "--mount", "ip", "link", "add", "br0", "type", "bridge"]
    try:
        return subprocess.run(probe, capture_output=True, timeout=60).returncode == 0
    except OSError:
        return False


class Node(Host):
    """A host whose processes run in its network namespace, under its host name."""

    def __init__(self, cleanup, folder, namespace, name):
        folder.mkdir()
        enter = ["unshare", "--uts", "--mount", "sh", "-c", ENTER, "sh", folder, name]
        super().__init__(cleanup, ["nsenter", f"--net=/run/netns/{namespace}", *enter])
        self.folder = folder
        self.namespace = namespace
        self.name = name
        self.address = None
        # The hosts file is like Debian's. No name server runs, so other names fail at once.
        self.bind_mount("hosts", "/etc/hosts").write_text(
            f"127.0.0.1 localhost\n::ffff:127.0.0.1 localhost\n127.0.1.1 {name}\n"
        )
        self.bind_mount("resolv.conf", "/etc/resolv.conf").write_text("nameserver 127.0.0.53\n")

    def bind_mount(self, name, target):
        """Returns the path of a file or folder that this host's processes see at `target`."""
        if not (self.folder / name).exists():
            with (self.folder / "mounts").open("a") as mounts:
                mounts.write(f"{name} {target}\n")
        return self.folder / name

    def write_sysfs(self, folder, **files):
        """Imitates files of /sys/class, which then holds nothing else."""
        path = self.bind_mount("class", "/sys/class") / folder
        path.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (path / name).write_text(f"{text}\n")

    def ip(self, *words):
        ip("-n", self.namespace, *words)

    def add_hosts_entry(self, name, address):
        with (self.folder / "hosts").open("a") as hosts:
            hosts.write(f"{address} {name}\n")

    def add_bridge(self, name, address):
        """Adds an interface that leads to no other host, like docker0."""
        self.ip("link", "add", name, "type", "bridge")
        self.ip("link", "add", f"{name}a", "master", name, "type", "veth", "peer", f"{name}b")
        self.ip("address", "add", address, "dev", name)
        for link in (name, f"{name}a", f"{name}b"):
            self.ip("link", "set", link, "up")

    def add_address(self, address, link="eth0"):
        # Without nodad, an IPv6 address cannot be used for the first second.
        self.ip("address", "add", address, "dev", link, *(["nodad"] if ":" in address else []))

    def connect(self, other, near, far):
        """Lays a cable to `other`. `near` and `far` are each end's name and address."""
        self.ip("link", "add", near[0], "type", "veth", "peer", far[0], "netns", other.namespace)
        for node, (link, address) in [(self, near), (other, far)]:
            node.add_address(address, link)
            node.ip("link", "set", link, "up")

    def translate(self, destinations=(), sources=()):
        """Makes this host a router, with these nftables rules for NAT."""
        self.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        chains = [
            f"chain {hook} {{ type nat hook {hook} priority 0; {'; '.join([*rules, ''])} }}; "
            for hook, rules in [("prerouting", destinations), ("postrouting", sources)]
        ]
        self.run("nft", "-f", "-", stdin=f"table ip nat {{ {''.join(chains)} }}\n".encode())

    def resolve_own_name(self, *addresses):
        """Makes this host's name resolve to `addresses` there, in place of 127.0.1.1."""
        lines = ["127.0.0.1 localhost", *(f"{address} {self.name}" for address in addresses), ""]
        (self.folder / "hosts").write_text("\n".join(lines))

    def firewall(self, *rules):
        """Replaces the nftables rules for incoming packets."""
        chain = "type filter hook input priority 0; iif lo accept; " + "; ".join([*rules, ""])
        script = f"flush ruleset\ntable inet test {{ chain input {{ {chain} }}; }}\n"
        self.run("nft", "-f", "-", stdin=script.encode())


class Network:
    """Nodes on one switch. Nothing in it has a route to the machine or beyond."""

    def __init__(self, cleanup, folder):
        self.cleanup = cleanup
        self.folder = folder
        self.tag = f"muster-{secrets.token_hex(4)}"
        self.switch = self._namespace("switch")
        self.count = 0
        ip("-n", self.switch, "link", "add", "br0", "up", "type", "bridge")

    def _namespace(self, name):
        namespace = f"{self.tag}-{name}"
        ip("netns", "add", namespace)
        self.cleanup.callback(ip, "netns", "delete", namespace)
        ip("-n", namespace, "link", "set", "lo", "up")
        return namespace

    def add(self, name=None, subnet="10.7.0", decoy=None):
        """Adds a node, by default node1 at 10.7.0.1, then node2 at 10.7.0.2, and so on.

        `decoy` names an extra interface that is listed before eth0, leads nowhere, and has the same
        address on every node, as docker0 does.
        """
        self.count += 1
        name = name or f"node{self.count}"
        folder = self.folder / f"host{self.count}"
        node = Node(self.cleanup, folder, self._namespace(self.count), name)
        if decoy:
            node.add_bridge(decoy, "172.17.0.1/16")
        node.address = f"{subnet}.{self.count}"
        port = f"port{self.count}"
        peer = ["peer", "eth0", "netns", node.namespace]
        ip("-n", self.switch, "link", "add", port, "up", "master", "br0", "type", "veth", *peer)
        node.ip("address", "add", f"{node.address}/24", "dev", "eth0")
        node.ip("link", "set", "eth0", "up")
        return node

    def add_container(self, host, name, ports=()):
        """Adds a container at 172.17.0.2 behind NAT on `host`, as on Docker's default network, and
        publishes `ports`."""
        self.count += 1
        folder = self.folder / f"host{self.count}"
        container = Node(self.cleanup, folder, self._namespace(self.count), name)
        container.address = "172.17.0.2"
        host.connect(container, ("docker0", "172.17.0.1/16"), ("eth0", "172.17.0.2/16"))
        container.ip("route", "add", "default", "via", "172.17.0.1")
        published = [f"iif eth0 tcp dport {port} dnat to 172.17.0.2" for port in ports]
        host.translate(published, ["oif eth0 ip saddr 172.17.0.0/16 masquerade"])
        return container

    def set_port_mtu(self, number, mtu):
        """Lowers the MTU on the switch's side of a node's link, where the node cannot see it."""
        ip("-n", self.switch, "link", "set", f"port{number}", "mtu", mtu)
        ip("-n", self.switch, "link", "set", f"port{number}", "gso_max_segs", 1)
        # Otherwise the kernel passes large segments along whole, whatever the MTU.
        for each in range(1, self.count + 1):
            ip("-n", f"{self.tag}-{each}", "link", "set", "eth0", "gso_max_segs", 1)
