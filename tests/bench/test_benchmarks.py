"""Every benchmark still runs and fills in its figures. Nothing here asserts a timing."""

import json
import os
import re
import sys
from xml.etree import ElementTree

import pytest

from support.processes import BIN, ROOT, TIMEOUT

pytestmark = pytest.mark.unsanitized

SIDES = {
    "startup": {"muster, by node", "muster, TCPStore protocol", "bare epoll", "TCPStore"},
    "per-rank": {"muster", "bare gRPC", "TCPStore", "Redis", "etcd"},
    "gather": {"muster", "TCPStore", "TCPStore, append and get"},
    "wire": {"muster, TCPStore protocol", "bare epoll", "TCPStore"},
    "meet": {"muster", "c10d"},
    "durable": {"muster", "etcd"},
    "failover": {"the store is killed", "its host goes silent", "a clean stop"},
    "replicated": {"muster on etcd", "etcd"},
    "scale": {"muster, by node", "bare gRPC, by node"},
    "idle": {"muster, by node", "bare gRPC, by node"},
    "quiet": {"muster"},
    "neighbour": {"muster"},
    "fairness": {"muster"},
    "growth": {"n", "10 n"},
    "launchers": set(),
    "check": set(),
    "sizes": {"a tenth", "full size"},
    "restart": {"muster run --preload auto", "muster run", "torchrun"},
    "recovery": {"node 0", "another node"},
    "curve": {"muster, by node", "TCPStore"},
}


@pytest.mark.slow
def test_every_benchmark_runs_at_a_tiny_size(privileged, host, tmp_path):
    host.run(ROOT / "bench/fetch_redis_and_etcd.sh", env=dict(os.environ))
    figures, page = tmp_path / "figures.json", tmp_path / "performance.md"
    published = (ROOT / "docs/performance.md").read_text()
    page.write_text(published)
    command = [sys.executable, ROOT / "bench/main.py", "--tiny", "--json", figures, "--page", page]
    host.start(*command, env={"MUSTER_BUILD": BIN.parent}).finish(timeout=4 * TIMEOUT)

    records = json.loads(figures.read_text())
    assert {record["benchmark"] for record in records} == set(SIDES)
    for benchmark, sides in SIDES.items():
        assert sides <= {record["side"] for record in records if record["benchmark"] == benchmark}
    runs = [run for record in records for run in record["runs"]]
    assert all(run["cpu_ms" if "cpu_ms" in run else "wall_ms"] > 0 for run in runs)
    assert all(f"`scripts/bench {name} --runs 1`" in page.read_text() for name in SIDES)
    assert re.findall("^#.*", page.read_text(), re.M) == re.findall("^#.*", published, re.M)
    assert len(ElementTree.parse(tmp_path / "startup.svg").findall("{*}polyline")) == 5
