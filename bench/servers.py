"""Starts a fresh server for each measurement (muster, or one that it is compared with), and reads
the server's CPU time and memory from the kernel. Use it from one thread."""

import contextlib
import ctypes
import http.client
import itertools
import json
import mmap
import multiprocessing
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / os.environ.get("MUSTER_BUILD", "build")
MUSTER = BUILD / "bin" / "muster"
BENCH = BUILD / "bin" / "bench"
PEERS = ROOT / "build" / "unpacked-peers"
HOST = "127.0.0.1"
# In seconds. No healthy step takes nearly this long: the timeout only turns a hang into a failure.
TIMEOUT = 240
# A quiet server uses at most QUIET_CPU_MS in QUIET_SECONDS.
QUIET_CPU_MS, QUIET_SECONDS = 1, 0.1

# Processes that are started from this context have PyTorch imported already.
TORCH_PROCESSES = multiprocessing.get_context("forkserver")
TORCH_PROCESSES.set_forkserver_preload(["torch.distributed.run"])

# These ports are free: the benchmark has its own network namespace, and the kernel gives clients
# higher ones.
_ports = itertools.cycle(range(10000, 30000))


class BenchError(Exception):
    """A measurement could not be made, or its result was wrong."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise BenchError(otherwise)


def holds_within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def peer_command(name: str) -> list[str]:
    """Returns the command that runs Redis or etcd: the copy that bench/fetch_redis_and_etcd.sh has
    unpacked, or else the one on PATH."""
    path = shutil.which(name, path=f"{PEERS}/usr/bin:{os.environ['PATH']}")
    require(path is not None, f"`{name}` is missing; bench/fetch_redis_and_etcd.sh fetches it")
    libraries = ":".join(map(str, PEERS.glob("usr/lib/*-linux-*")))
    return ["env", f"LD_LIBRARY_PATH={libraries}", str(path)]


def warm_memory(size: int) -> None:
    """Touches and frees `size` bytes. A virtual machine hands idle memory back to its host, and the
    next process to use it stalls. This keeps that stall out of the measurement."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    mmap.mmap(-1, size, flags).close()


def scratch() -> AbstractContextManager[str]:
    """Makes a temporary folder on the checkout's disk, since /tmp may be held in memory."""
    return tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD)


class Server:
    def __init__(self, pid: int, port: int) -> None:
        self.pid = pid
        self.port = port
        self._proc = Path(f"/proc/{pid}")
        clock = ctypes.c_int()
        require(ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0, "no clock")
        self._clock = clock.value

    def cpu_ms(self) -> float:
        """Returns the user and system time of all the server's threads."""
        return time.clock_gettime(self._clock) * 1000

    def wait_until_idle(self) -> None:
        """Waits for the server to finish the work that follows its last reply, for at most a
        second."""
        holds_within(1, self._is_idle)

    def wait_until_quiet(self) -> None:
        """Waits for work that is done in slices, between which the server is idle for a moment."""

        def is_quiet() -> bool:
            before = self.cpu_ms()
            return not holds_within(QUIET_SECONDS, lambda: self.cpu_ms() > before + QUIET_CPU_MS)

        require(holds_within(TIMEOUT, is_quiet), "the server stayed busy")

    def memory_mib(self, field: str) -> float:
        status = (self._proc / "status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024

    def reset_peak_memory(self) -> None:
        (self._proc / "clear_refs").write_text("5")

    def _is_idle(self) -> bool:
        try:
            stats = [path.read_text() for path in self._proc.glob("task/*/stat")]
        except OSError:  # A thread has just ended.
            return False
        return all(stat.rpartition(")")[2].split()[0] != "R" for stat in stats)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _answers(path: str, port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=TIMEOUT)) as probe:
        try:
            probe.request("GET", path)
            return probe.getresponse().status == 200
        except OSError:
            return False


@contextlib.contextmanager
def _serve(
    port: int, *command: object, ready: Callable[[int], bool] = _listens
) -> Iterator[Server]:
    """Runs a server, and at the end kills it with SIGKILL, so that only what it had already written
    survives."""
    words = list(map(str, command))
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            answered = holds_within(TIMEOUT, lambda: process.poll() is not None or ready(port))
            require(answered and process.poll() is None, "the server did not start")
            yield Server(process.pid, port)
        except BenchError as error:
            log.seek(0)
            said = log.read()[-2000:]
            raise BenchError(f"{error}\n  note: `{' '.join(words)}` said:\n{said}") from None
        finally:
            process.kill()


def muster(state: str | None = None, *flags: str) -> AbstractContextManager[Server]:
    port = next(_ports)
    durable = ["--state", state] if state else []
    command = [MUSTER, "serve", "--bind", HOST, "--port", port, *durable, *flags]
    # A store on etcd listens before it knows whether it is the active one.
    on_etcd = state is not None and state.startswith("etcd://")
    return _serve(port, *command, ready=_knows_its_role if on_etcd else _listens)


def _knows_its_role(port: int) -> bool:
    command = [str(MUSTER), "status", f"--addr={HOST}:{port}"]
    return subprocess.run(command, capture_output=True, timeout=TIMEOUT).returncode == 0


def await_closed(server: Server) -> None:
    require(holds_within(TIMEOUT, lambda: not _listens(server.port)), "the server still listens")


def await_ready(store: Server) -> None:
    require(holds_within(TIMEOUT, partial(_answers, "/readyz", store.port)), "no store is active")


def bare_epoll() -> AbstractContextManager[Server]:
    port = next(_ports)
    return _serve(port, BENCH, "epoll", port)


def bare_grpc() -> AbstractContextManager[Server]:
    port = next(_ports)
    return _serve(port, BENCH, "echo", port)


def redis() -> AbstractContextManager[Server]:
    port = next(_ports)
    settings = ["--save", "", "--appendonly", "no", "--tcp-backlog", "65535"]
    return _serve(port, *peer_command("redis-server"), "--bind", HOST, "--port", port, *settings)


def _etcd_command(folder: str, port: int, peer: str, *flags: str) -> list[str]:
    return [
        *peer_command("etcd"),
        f"--data-dir={folder}",
        f"--listen-client-urls=http://{HOST}:{port}",
        f"--advertise-client-urls=http://{HOST}:{port}",
        f"--listen-peer-urls={peer}",
        "--logger=zap",
        "--log-level=error",
        *flags,
    ]


@contextlib.contextmanager
def etcd(state: str | None = None) -> Iterator[Server]:
    """Runs etcd. Without `state` it does not sync to disk, since the servers that it is then
    compared with keep nothing on disk."""
    port, peer = next(_ports), f"http://{HOST}:{next(_ports)}"
    with scratch() as folder:
        command = _etcd_command(
            state or folder, port, peer, *([] if state else ["--unsafe-no-fsync"])
        )
        with _serve(port, *command, ready=partial(_answers, "/health")) as server:
            yield server


def _leads_etcd(member: Server) -> bool:
    with contextlib.closing(http.client.HTTPConnection(HOST, member.port, timeout=TIMEOUT)) as call:
        call.request("POST", "/v3/maintenance/status", "{}")
        status = json.load(call.getresponse())
    return bool(status["leader"] == status["header"]["member_id"])


@contextlib.contextmanager
def etcd_cluster() -> Iterator[list[Server]]:
    """Runs three members of etcd, which sync to disk. The leader comes first."""
    peers = {f"m{index}": f"http://{HOST}:{next(_ports)}" for index in range(3)}
    cluster = "--initial-cluster=" + ",".join(f"{name}={peer}" for name, peer in peers.items())
    with scratch() as folder, contextlib.ExitStack() as stack:
        members = []
        for name, peer in peers.items():
            port = next(_ports)
            flags = [f"--name={name}", cluster, f"--initial-advertise-peer-urls={peer}"]
            command = _etcd_command(f"{folder}/{name}", port, peer, *flags)
            members.append(stack.enter_context(_serve(port, *command)))
        for member in members:
            is_healthy = partial(_answers, "/health", member.port)
            require(holds_within(TIMEOUT, is_healthy), "etcd elected no leader")
        yield sorted(members, key=_leads_etcd, reverse=True)


def _host_tcpstore(port: int, pipe: Connection) -> None:
    from torch.distributed import TCPStore

    store = TCPStore(HOST, port, is_master=True, wait_for_workers=False, use_libuv=True)
    pipe.send(store.libuvBackend)
    pipe.poll(None)  # Serve until the benchmark closes the pipe.


@contextlib.contextmanager
def tcpstore() -> Iterator[Server]:
    port = next(_ports)
    ours, theirs = TORCH_PROCESSES.Pipe()
    process = TORCH_PROCESSES.Process(target=_host_tcpstore, args=(port, theirs), daemon=True)
    process.start()
    try:
        wait([ours, process.sentinel], TIMEOUT)
        require(ours.poll() and ours.recv(), "PyTorch's libuv TCPStore did not start")
        assert process.pid is not None
        yield Server(process.pid, port)
    finally:
        process.kill()
        process.join(TIMEOUT)
