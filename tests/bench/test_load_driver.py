"""The benchmarks' load driver checks the answers that it gets, so a wrong server cannot win."""

import contextlib
import socketserver
import threading

import pytest

from support import tcpstore
from support.processes import BIN

pytestmark = pytest.mark.unsanitized


class WrongStore(socketserver.StreamRequestHandler):
    """A TCPStore server that releases every barrier at once, and answers reads with zeros."""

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
    server = cleanup.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), WrongStore))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cleanup.callback(server.shutdown)
    load = [BIN / "bench", "load", server.server_address[1], "job", 4, 1, "torch"]
    failed = host.run(*load, stdin=phases.encode(), code=1)
    assert any(complaint in failed.err for complaint in complaints), failed
