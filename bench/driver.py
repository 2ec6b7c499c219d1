"""Runs the load driver (`bench load`, in C++) against a server, and measures the server's CPU time
and memory through each phase. Use a Driver from one thread."""

import contextlib
import json
import select
import subprocess
from collections.abc import Iterator

from servers import BENCH, TIMEOUT, Server, require, warm_memory

# Measurements by name. Each name ends in its unit, as `cpu_ms` does.
Figures = dict[str, float]
# How much memory to touch before a phase (see warm_memory): about what the kernel, the server and
# the driver will use for each client, up to a maximum for all clients together.
WARM_BYTES = {"start": 128 << 10, "gather": 8 << 20}
WARM_BYTES_MAX = 2 << 30


class Program:
    """A running subcommand of the `bench` executable. It answers each line of input with a line."""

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
        require(bool(select.select([output], [], [], TIMEOUT)[0]), "`bench` does not answer")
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
        server.wait_until_idle()
        server.reset_peak_memory()
        self._resting_mib = server.memory_mib("VmRSS")

    def run(self, phase: str) -> Figures:
        """Runs one of the phases that bench/load/driver.cc lists, and returns its measurements. The
        figures for memory are peaks since the Driver was made."""
        if each := WARM_BYTES.get(phase.split(maxsplit=1)[0]):
            warm_memory(min(each * self._clients, WARM_BYTES_MAX))
        self._server.wait_until_idle()
        cpu_before = self._server.cpu_ms()
        self._program.send(phase)
        figures = self._collect()
        self._server.wait_until_idle()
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
