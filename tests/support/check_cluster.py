"""Runs `muster check` on every node of a cluster of network namespaces, and reads its report."""

import json

from support.gpu_doubles import add_infiniband, with_gpus
from support.processes import MUSTER


class Cluster:
    """Nodes to be checked, and one more host, `head`, which runs the store."""

    def __init__(self, network, count, size="1M", **options):
        """`count` is the number of nodes, or a list of their names. `size` is given to the check
        as --size, unless it is None."""
        self.network = network
        names = [None] * count if isinstance(count, int) else count
        self.nodes = [network.add(name, **options) for name in names]
        self.head = network.add("head")
        self.store = self.head.serve(bind=None)
        self.flags = ["--addr", self.store.address, "--json", *(["--size", size] if size else [])]

    def start(self, *flags, hosts=None, nodes=None):
        common = [*self.flags, "--nnodes", nodes or len(self.nodes)]
        return [host.start(MUSTER, "check", *common, *flags) for host in hosts or self.nodes]

    def check(self, *flags, **options):
        return report_of(self.start(*flags, **options))

    def limit(self, node, rate):
        """Limits the rate at which `node` can send, for example to "100mbit"."""
        node.run(
            "tc",
            "qdisc",
            "add",
            "dev",
            "eth0",
            "root",
            "tbf",
            "rate",
            rate,
            "burst",
            "16k",
            "latency",
            "1s",
        )


def report_of(checks):
    """Waits for the checks, and returns their report. Asserts that every node printed the same one,
    and exited with the code that goes with it."""
    (text,) = {check.finish(None, timeout=400).out for check in checks}
    assert text, checks
    report = json.loads(text)
    for check in checks:
        check.finish(0 if report["passed"] else 1)
    return report


def blamed(report):
    """Returns a tuple for each finding: its verdict, followed by the hosts that it names."""
    return [(finding["verdict"], *finding["hosts"]) for finding in report["findings"]]


def evidence(report):
    """Returns the notes and hints of all findings as one text."""
    return "\n".join(text for f in report["findings"] for text in [*f["notes"], f["hint"]])


def findings_text(report):
    return "\n".join(finding["message"] for finding in report["findings"]) + "\n" + evidence(report)


def on_gpus(cluster, folder, gpus=2, everywhere=None, **odd):
    """Returns the cluster's nodes with simulated GPUs. All of them get the variables in
    `everywhere`, and node3 also gets those in `odd`."""
    return [
        with_gpus(node, folder, gpus, **everywhere or {}).using(
            **(odd if node.name == "node3" else {})
        )
        for node in cluster.nodes
    ]


def on_infiniband(network, count, size="1M"):
    """Returns a cluster whose nodes have two active InfiniBand ports each."""
    cluster = Cluster(network, count, size)
    for node in cluster.nodes:
        add_infiniband(node, 2)
    return cluster
