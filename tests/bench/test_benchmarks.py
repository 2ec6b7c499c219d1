"""The benchmark still runs, and its checks catch a wrong server. Nothing here asserts a timing."""

import contextlib
import json
import os
import re
import socketserver
import sys
import threading
from xml.etree import ElementTree

import pytest

from support import tcpstore
from support.processes import BIN, ROOT, TIMEOUT

pytestmark = pytest.mark.unsanitized

SIDES = {
    "startup": {"muster, by node", "muster, PyTorch's wire", "bare epoll", "TCPStore"},
    "per-rank": {"muster", "bare gRPC", "TCPStore", "Redis", "etcd"},
    "gather": {"muster", "TCPStore", "TCPStore, append and get"},
    "wire": {"muster, PyTorch's wire", "bare epoll", "TCPStore"},
    "meet": {"muster", "c10d"},
    "durable": {"muster", "etcd"},
    "scale": {"muster, by node", "bare gRPC, by node"},
    "idle": {"muster, by node", "bare gRPC, by node"},
    "quiet": {"muster"},
    "neighbour": {"muster"},
    "curve": {"muster, by node", "TCPStore"},
}


def test_every_benchmark_runs_at_a_tiny_size(privileged, host, tmp_path):
    host.run(ROOT / "bench/peers.sh", env=dict(os.environ))
    figures, page = tmp_path / "figures.json", tmp_path / "performance.md"
    published = (ROOT / "docs/performance.md").read_text()
    page.write_text(published)
    command = [sys.executable, ROOT / "bench/main.py", "--tiny", "--json", figures, "--page", page]
    host.start(*command, env={"MUSTER_BUILD": BIN.parent}).finish(timeout=4 * TIMEOUT)

    records = json.loads(figures.read_text())
    assert {record["benchmark"] for record in records} == set(SIDES)
    for benchmark, sides in SIDES.items():
        assert sides <= {record["side"] for record in records if record["benchmark"] == benchmark}
    assert all(run["cpu_ms"] > 0 for record in records for run in record["runs"])
    assert all(f"`scripts/bench {name} --runs 1`" in page.read_text() for name in SIDES)
    assert re.findall("^#.*", page.read_text(), re.M) == re.findall("^#.*", published, re.M)
    assert len(ElementTree.parse(tmp_path / "startup.svg").findall("{*}polyline")) == 5


class CarelessStore(socketserver.StreamRequestHandler):
    """Holds nobody at a barrier, and answers every other question with zeros."""

    def blob(self):
        return self.rfile.read(int.from_bytes(self.rfile.read(8), "little"))

    def handle(self):
        with contextlib.suppress(ConnectionError):
            self.answer_all()

    def answer_all(self):
        self.rfile.read(len(tcpstore.VALIDATE))
        while op := self.rfile.read(1):
            match op[0]:
                case tcpstore.PING:
                    self.wfile.write(self.rfile.read(4))
                case tcpstore.SET:
                    self.blob(), self.blob()
                case tcpstore.WAIT:
                    self.rfile.read(8), self.blob()
                    self.wfile.write(bytes(1))
                case tcpstore.GET:
                    self.blob()
                    self.wfile.write((128).to_bytes(8, "little") + bytes(128))
                case tcpstore.ADD | tcpstore.BARRIER:
                    self.blob(), self.rfile.read(8)
                    self.wfile.write(bytes(8 if op[0] == tcpstore.ADD else 1))


@pytest.mark.parametrize(
    ("phases", "complaints"),
    [
        ("connect\nbarriers 1000\n", ["a barrier released early"]),
        ("connect\nadd 1\n", ["is not the running sum"]),
        ("connect\ngloo\n", ["is not a rank's address"]),
        ("start\n", ["is not the ID", "a barrier released early"]),
    ],
)
def test_the_driver_refuses_a_wrong_result(host, cleanup, phases, complaints):
    server = cleanup.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), CarelessStore))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cleanup.callback(server.shutdown)
    load = [BIN / "bench", "load", server.server_address[1], "job", 4, 1, "torch"]
    failed = host.run(*load, stdin=phases.encode(), code=1)
    assert any(complaint in failed.err for complaint in complaints), failed
