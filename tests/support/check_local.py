"""Command lines that run a small `muster check` on one host, and a reader for its findings."""

from support.processes import MUSTER

QUICK_CHECK = [MUSTER, "check", "--size", "64K", "--iterations", 2]
COLLECTIVES = ["all-reduce", "all-gather", "reduce-scatter", "broadcast"]
JSON_CHECK = [MUSTER, "check", "--size=64K", "--json"]


def failure_text(process):
    """Waits for a check with --json to fail, and returns its findings' messages and notes."""
    report = process.finish(1).json
    assert not report["passed"]
    return "\n".join(line for f in report["findings"] for line in [f["message"], *f["notes"]])
