"""Runs `muster check` on every node of a cluster of network namespaces, and reads its report."""

import json

from support.processes import MUSTER


class Cluster:
    def __init__(self, network, count, size="1M", **options):
        """`count` may be a list of names. A `size` of None leaves the default."""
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
    """The one report that every node printed, with the exit code that goes with it."""
    (text,) = {check.finish(None, timeout=400).out for check in checks}
    assert text, checks
    report = json.loads(text)
    for check in checks:
        check.finish(0 if report["passed"] else 1)
    return report


def blamed(report):
    return [(finding["verdict"], *finding["hosts"]) for finding in report["findings"]]


def evidence(report):
    return "\n".join(text for f in report["findings"] for text in [*f["notes"], f["hint"]])


def findings_text(report):
    return "\n".join(finding["message"] for finding in report["findings"]) + "\n" + evidence(report)
