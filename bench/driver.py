"""Runs the native load driver against a server, and measures the server through each phase."""

import contextlib
import json
import select
import subprocess
from collections.abc import Iterator

from servers import BENCH, PATIENCE, Server, require, warm_memory

# By name, which ends in its unit.
Figures = dict[str, float]
# About what the kernel, a server and the driver take for each client, and at most for all.
WARM_BYTES = {"start": 128 << 10, "gather": 8 << 20}
WARM_BYTES_MAX = 2 << 30


class Program:
    """One of `bench`'s programs, which answers each line with a line."""

    def __init__(self, cleanup: contextlib.ExitStack, *arguments: object) -> None:
        pipe = subprocess.PIPE
        command = [str(word) for word in (BENCH, *arguments)]
        self._process = cleanup.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)
        )
        cleanup.callback(self._process.kill)
        self.expect("ready")

    def send(self, line: str) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(f"{line}\n".encode())

    def receive(self) -> str:
        output = self._process.stdout
        assert output is not None
        require(bool(select.select([output], [], [], PATIENCE)[0]), "`bench` does not answer")
        line: bytes = output.readline()
        require(line.endswith(b"\n"), "`bench` failed")
        return line.decode().strip()

    def expect(self, line: str) -> None:
        require(self.receive() == line, f"`bench` did not say `{line}`")


class Driver:
    def __init__(self, program: Program, server: Server, clients: int) -> None:
        self._program = program
        self._server = server
        self._clients = clients
        server.settle()
        server.forget_peak()
        self._resting_mib = server.memory_mib("VmRSS")

    def run(self, phase: str) -> Figures:
        """bench/load/driver.cc lists the phases. Memory is the peak since the driver began."""
        if each := WARM_BYTES.get(phase.split(maxsplit=1)[0]):
            warm_memory(min(each * self._clients, WARM_BYTES_MAX))
        self._server.settle()
        cpu_before = self._server.cpu_ms()
        self._program.send(phase)
        figures = self._collect()
        self._server.settle()
        figures["cpu_ms"] = self._server.cpu_ms() - cpu_before
        figures["peak_mib"] = self._server.memory_mib("VmHWM")
        figures["added_mib"] = max(figures["peak_mib"] - self._resting_mib, 0)
        return figures

    def start_probe(self) -> None:
        self._program.send("probe")
        self._program.expect("probing")

    def stop_probe(self) -> float:
        """Returns the latency of the slowest request since start_probe(), in milliseconds."""
        self._program.send("stop")
        return self._collect()["latency_ms"]

    def _collect(self) -> Figures:
        figures: Figures = json.loads(self._program.receive())
        sockets = figures["sockets"]
        require(sockets == self._clients, f"{self._clients} clients had {sockets} connections")
        return figures


@contextlib.contextmanager
def drive(
    server: Server, recipe: str, clients: int, ranks_each: int = 1, job: str = "bench"
) -> Iterator[Driver]:
    with contextlib.ExitStack() as cleanup:
        program = Program(cleanup, "load", server.port, job, clients, ranks_each, recipe)
        yield Driver(program, server, clients)
