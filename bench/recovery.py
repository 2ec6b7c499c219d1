"""Times how long `muster run` takes to train again after it loses a node.

Each case has a store of its own, three nodes and a spare, and each node is a real launcher in its
own network namespace. The clock starts at the fault, and stops when the last worker of the next
attempt has started. Only `--max-restarts` differs from the default settings.
"""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import servers
import workloads
from driver import Figures
from servers import MUSTER, TIMEOUT, Server, require
from workloads import Samples, Sizes

NODES = 3
SILENT = "A silent node"
KILLED = "A killed launcher"
KILLED_WITH_KEEPER = "A killed launcher and keeper"
VICTIMS = {"node 0": 0, "another node": 1}
# With `--tiny` the store is given this flag, so that the run takes seconds.
TINY_STORE_FLAG = "--silence-limit=5s"
WORKER = 'echo "$MUSTER_ATTEMPT $RANK $NODE $PPID" >> started; exec sleep 1000'


@dataclass(frozen=True)
class Worker:
    attempt: int
    rank: int
    node: int
    keeper_pid: int


def _run(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, timeout=TIMEOUT)


class Cluster:
    """A store and its nodes, on a bridge of their own. `number` tells clusters apart."""

    def __init__(self, cleanup: contextlib.ExitStack, number: int, store_flags: list[str]) -> None:
        self._cleanup = cleanup
        self._folder = Path(cleanup.enter_context(servers.scratch()))
        self._started = self._folder / "started"
        self._started.touch()
        self._log = cleanup.enter_context((self._folder / "log").open("ab"))
        self._bridge = f"bridge{number}"
        self._subnet = f"10.8.{number}"
        self._launchers: list[subprocess.Popen[bytes]] = []
        _run("ip", "link", "add", self._bridge, "up", "type", "bridge")
        cleanup.callback(_run, "ip", "link", "delete", self._bridge)
        # A bridge otherwise takes the address of one of its ports, and changes it if that one goes.
        _run("ip", "link", "set", self._bridge, "address", f"02:00:00:00:00:{number:02x}")
        host, port = f"{self._subnet}.254", 29400
        _run("ip", "address", "add", f"{host}/24", "dev", self._bridge)
        self._address = f"--addr={host}:{port}"
        store = self._start(MUSTER, "serve", "--bind", host, "--port", port, *store_flags)
        self.store = Server(store.pid, port)
        self._await(lambda: "MUSTER_ADDR=" in self._said(), "the store did not start")

    def _start(self, *command: object) -> subprocess.Popen[bytes]:
        words = list(map(str, command))
        process = subprocess.Popen(
            words, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def _said(self) -> str:
        return (self._folder / "log").read_text()

    def _await(self, condition: Callable[[], bool], otherwise: str) -> None:
        held = servers.holds_within(TIMEOUT, lambda: self._log.closed or condition())
        require(not self._log.closed, "the benchmark was interrupted")
        require(held, f"{otherwise}\n  note: the store and the nodes said:\n{self._said()[-3000:]}")

    def _link(self, node: int) -> str:
        return f"{self._bridge}-{node}"

    def add_node(self) -> None:
        node = len(self._launchers)
        # This process holds the namespaces, so the host still answers once its launcher is dead.
        holder = self._start("unshare", "--net", "--uts", "sleep", "infinity").pid
        name = Path(f"/proc/{holder}/comm")
        self._await(lambda: name.read_text() == "sleep\n", "a namespace was not made")
        enter = ["nsenter", f"--target={holder}", "--net", "--uts"]
        peer = ["peer", "eth0", "netns", holder]
        link = self._link(node)
        _run("ip", "link", "add", link, "up", "master", self._bridge, "type", "veth", *peer)
        self._cleanup.callback(_run, "ip", "link", "delete", link)
        _run(*enter, "hostname", f"node{node}")
        _run(*enter, "ip", "address", "add", f"{self._subnet}.{node + 1}/24", "dev", "eth0")
        for interface in ("lo", "eth0"):
            _run(*enter, "ip", "link", "set", interface, "up")
        flags = [self._address, "--job=bench", f"--nnodes={NODES}", "--max-restarts=1"]
        # A killed launcher cannot remove a temporary folder, so the logs go in ours.
        workers = ["--log-dir=logs", "--nproc-per-node=1", "--no-python", "sh", "-c", WORKER]
        self._launchers.append(
            self._start(*enter, "env", f"NODE={node}", MUSTER, "run", *flags, *workers)
        )

    def await_attempt(self, after: int) -> list[Worker]:
        """Waits until every worker of an attempt later than `after` has started, and returns them
        in the order of their ranks."""

        def latest() -> list[Worker]:
            lines = self._started.read_text().split("\n")[:-1]
            workers = [Worker(*map(int, line.split())) for line in lines]
            return [each for each in workers if after < each.attempt == workers[-1].attempt]

        self._await(lambda: len(latest()) == NODES, "the workers did not start")
        return sorted(latest(), key=lambda worker: worker.rank)

    def await_spare(self) -> None:
        def queued() -> bool:
            (job,) = json.loads(_run(MUSTER, "status", "--json", self._address))["jobs"]
            return bool(job["attempt"]["queued"])

        self._await(queued, "the spare did not join")

    def inject(self, fault: str, victim: Worker) -> None:
        launcher = self._launchers[victim.node]
        if fault == SILENT:
            # The node's link stays up, but leads nowhere.
            _run("ip", "link", "set", self._link(victim.node), "nomaster")
            return
        if fault == KILLED_WITH_KEEPER:
            # The launcher is paused first, so that it cannot report its keeper's death.
            launcher.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, launcher.pid, os.WSTOPPED)
            os.kill(victim.keeper_pid, signal.SIGKILL)
        launcher.kill()


def _measure(cluster: Cluster, fault: str, victim: Worker) -> Figures:
    cpu_before, started = cluster.store.cpu_ms(), time.perf_counter()
    cluster.inject(fault, victim)
    workers = cluster.await_attempt(after=victim.attempt)
    wall_ms = (time.perf_counter() - started) * 1000
    require([each.rank for each in workers] == list(range(NODES)), f"wrong ranks: {workers}")
    require(all(each.node != victim.node for each in workers), "the lost node still has a worker")
    return {"wall_ms": wall_ms, "cpu_ms": cluster.store.cpu_ms() - cpu_before}


def recovery(sizes: Sizes) -> Samples:
    """The time that `muster run` takes to replace a silent or a killed node with a spare."""
    store_flags = [TINY_STORE_FLAG] if sizes is workloads.TINY else []
    cases = [(fault, side) for fault in (SILENT, KILLED, KILLED_WITH_KEEPER) for side in VICTIMS]
    with ThreadPoolExecutor(len(cases)) as pool, contextlib.ExitStack() as cleanup:
        ready = []
        for number, (fault, side) in enumerate(cases):
            cluster = Cluster(cleanup, number, store_flags)
            for _ in range(NODES):
                cluster.add_node()
            victim = cluster.await_attempt(after=0)[VICTIMS[side]]
            cluster.add_node()
            cluster.await_spare()
            ready.append((cluster, fault, victim))
        # The cases mostly wait, so they are measured at the same time.
        results = [pool.submit(_measure, *each) for each in ready]
        for (fault, side), result in zip(cases, results, strict=True):
            yield fault, side, result.result()
