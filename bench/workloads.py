"""The benchmarks. Each one measures every side once, on a fresh server, and yields the figures.

A side is one of the things being compared: a server, and the way in which clients use it. A
benchmark's docstring is its line in `scripts/bench --help`.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import rendezvous
import servers
from driver import Driver, Figures, drive
from servers import Server

RANKS_PER_NODE = 8


@dataclass(frozen=True)
class Sizes:
    """Counts of ranks, unless the name says otherwise."""

    startup: int = 8192
    per_rank: int = 2048
    gloo: int = 256
    barriers: int = 10
    adders: int = 16
    adds_each: int = 16_000
    rendezvous_nodes: int = 64
    writers: int = 64
    writes_each: int = 300
    medium: int = 10_000
    huge: int = 100_000
    # Longer than the store takes to declare a silent member lost.
    idle_seconds: int = 40
    # Long enough for every node to enter the barrier.
    timeout_seconds: int = 10
    quiet_seconds: int = 60
    many_keys: int = 1_000_000
    large_gather: int = 256
    large_value_bytes: int = 32 << 10
    curve: tuple[int, ...] = (1024, 4096, 16_384, 50_000, 100_000)
    # This fits within a limit of 20,000 open files.
    connections_max: int = 16_384


TINY = Sizes(
    startup=32,
    per_rank=16,
    gloo=4,
    barriers=2,
    adders=2,
    adds_each=1500,
    rendezvous_nodes=2,
    writers=4,
    writes_each=3,
    medium=16,
    huge=160,
    idle_seconds=1,
    timeout_seconds=1,
    quiet_seconds=1,
    many_keys=5000,
    large_gather=4,
    large_value_bytes=2 << 20,
    curve=(16, 64),
    connections_max=32,
)


@dataclass(frozen=True)
class Side:
    name: str
    start: Callable[[], AbstractContextManager[Server]]
    # The load driver's name for the protocol that this side's clients speak.
    recipe: str
    ranks_each: int = 1

    @contextlib.contextmanager
    def driver(self, ranks: int) -> Iterator[Driver]:
        with (
            self.start() as server,
            drive(server, self.recipe, ranks // self.ranks_each, self.ranks_each) as driver,
        ):
            yield driver


MUSTER_NODES = Side("muster, by node", servers.muster, "muster", RANKS_PER_NODE)
MUSTER = Side("muster", servers.muster, "muster")
MUSTER_TCPSTORE = Side("muster, TCPStore protocol", servers.muster, "torch")
GRPC_NODES = Side("bare gRPC, by node", servers.bare_grpc, "echo", RANKS_PER_NODE)
GRPC = Side("bare gRPC", servers.bare_grpc, "echo")
EPOLL = Side("bare epoll", servers.bare_epoll, "torch")
TCPSTORE = Side("TCPStore", servers.tcpstore, "torch")
TCPSTORE_APPEND = Side("TCPStore, append and get", servers.tcpstore, "torch-append")
REDIS = Side("Redis", servers.redis, "redis")
ETCD = Side("etcd", servers.etcd, "etcd")
C10D = "c10d"

# Each sample is the name of the work that was measured, the name of the side, and the figures.
Samples = Iterator[tuple[str, str, Figures]]


def start_up(ranks: int) -> str:
    return f"Start-up, {ranks:,} ranks"


def barrier(ranks: int) -> str:
    return f"Barrier, {ranks:,} ranks"


def all_gather(ranks: int, value_bytes: int = 128) -> str:
    return f"All-gather of {value_bytes:,} bytes, {ranks:,} ranks"


GLOO = "gloo's address exchange"
ADDS = "Pipelined adds"
RENDEZVOUS = "Rendezvous"
DURABLE = "Durable writes"
IDLE = "Idle members"
DIAGNOSIS = "A timeout's diagnosis"
QUIET_SESSION = "First request after quiet, on an open session"
QUIET_STORE = "First request after quiet, connecting"


def beside(work: str) -> str:
    return f"Small requests beside: {work}"


def _start_then_barriers(ranks: int, barriers: int, sides: list[Side]) -> Samples:
    for side in sides:
        with side.driver(ranks) as driver:
            yield start_up(ranks), side.name, driver.run("start")
            figures = driver.run(f"barriers {barriers}")
            each = {name: figures[name] / barriers for name in ("wall_ms", "cpu_ms")}
            yield barrier(ranks), side.name, figures | each


def startup(sizes: Sizes) -> Samples:
    """Start-up and barrier, with a connection for each node or over the TCPStore protocol."""
    sides = [MUSTER_NODES, GRPC_NODES, MUSTER_TCPSTORE, EPOLL, TCPSTORE]
    return _start_then_barriers(sizes.startup, sizes.barriers, sides)


def per_rank(sizes: Sizes) -> Samples:
    """Start-up and barrier, with a connection for each rank on every side."""
    sides = [MUSTER, GRPC, TCPSTORE, REDIS, ETCD]
    return _start_then_barriers(sizes.per_rank, sizes.barriers, sides)


def gather(sizes: Sizes) -> Samples:
    """An all-gather of 128 bytes, with a connection for each rank."""
    for side in (MUSTER, TCPSTORE, TCPSTORE_APPEND):
        with side.driver(sizes.per_rank) as driver:
            driver.run("start")
            yield all_gather(sizes.per_rank), side.name, driver.run("gather 128")


def wire(sizes: Sizes) -> Samples:
    """gloo's address exchange and pipelined adds, over the TCPStore protocol."""
    phases = [(GLOO, sizes.gloo, "gloo"), (ADDS, sizes.adders, f"add {sizes.adds_each}")]
    for work, clients, phase in phases:
        for side in (MUSTER_TCPSTORE, EPOLL, TCPSTORE):
            with side.driver(clients) as driver:
                driver.run("connect")
                yield work, side.name, driver.run(phase)


def meet(sizes: Sizes) -> Samples:
    """A rendezvous of real processes, beside torchrun's."""
    yield RENDEZVOUS, MUSTER.name, rendezvous.with_muster(sizes.rendezvous_nodes, RANKS_PER_NODE)
    yield RENDEZVOUS, C10D, rendezvous.with_c10d(sizes.rendezvous_nodes)


def durable(sizes: Sizes) -> Samples:
    """Acknowledged writes, all read back after the server is killed and started again."""
    for side, start in ((MUSTER, servers.muster), (ETCD, servers.etcd)):
        with servers.scratch() as state:
            with start(state) as server, drive(server, side.recipe, sizes.writers) as driver:
                driver.run("connect")
                driver.run("request")
                figures = driver.run(f"write {sizes.writes_each}")
            with start(state) as server, drive(server, side.recipe, sizes.writers) as driver:
                driver.run("connect")
                driver.run(f"read {sizes.writes_each}")
        figures["writes_per_s"] = sizes.writers * sizes.writes_each / figures["wall_ms"] * 1000
        yield DURABLE, side.name, figures


def scale(sizes: Sizes) -> Samples:
    """Start-up of 10,000 and of 100,000 ranks, by node."""
    for ranks in (sizes.medium, sizes.huge):
        for side in (MUSTER_NODES, GRPC_NODES):
            with side.driver(ranks) as driver:
                yield start_up(ranks), side.name, driver.run("start")


def idle(sizes: Sizes) -> Samples:
    """100,000 ranks that do nothing, and then time out at a barrier."""
    for side in (MUSTER_NODES, GRPC_NODES):
        with side.driver(sizes.huge) as driver:
            driver.run("start")
            figures = driver.run(f"idle {sizes.idle_seconds}")
            driver.run("barriers 1")  # This fails if the store declared any member lost.
            figures["core_percent"] = 100 * figures["cpu_ms"] / figures["wall_ms"]
            yield IDLE, side.name, figures
            if side is MUSTER_NODES:
                yield DIAGNOSIS, side.name, driver.run(f"time-out {sizes.timeout_seconds}")


def quiet(sizes: Sizes) -> Samples:
    """The first request after a quiet minute, to a store with one client and to one with none."""
    with MUSTER.driver(1) as connected, MUSTER.driver(1) as newcomer:
        connected.run("connect")
        connected.run(f"idle {sizes.quiet_seconds}")
        figures = connected.run("request")
        yield QUIET_SESSION, MUSTER.name, figures | {"latency_ms": figures["wall_ms"]}
        figures = newcomer.run("connect")  # Connecting includes the request `hello`.
        yield QUIET_STORE, MUSTER.name, figures | {"latency_ms": figures["wall_ms"]}


def neighbour(sizes: Sizes) -> Samples:
    """The slowest small request of one job, while another job runs an all-gather."""
    for ranks, value_bytes in (sizes.per_rank, 128), (sizes.large_gather, sizes.large_value_bytes):
        with (
            servers.muster() as server,
            drive(server, MUSTER.recipe, ranks) as gatherers,
            drive(server, MUSTER.recipe, 1, job="neighbour") as prober,
        ):
            gatherers.run("start")
            prober.run("connect")
            prober.start_probe()
            figures = gatherers.run(f"gather {value_bytes}")
            figures["latency_ms"] = prober.stop_probe()
            yield beside(all_gather(ranks, value_bytes)), MUSTER.name, figures


def fairness(sizes: Sizes) -> Samples:
    """The slowest get of a small job, while a large job starts, passes a barrier or lists keys."""
    keys = sizes.many_keys
    nodes = sizes.huge // RANKS_PER_NODE
    of_nodes = {start_up(sizes.huge): "start", barrier(sizes.huge): "barriers 1"}
    of_keys = {f"List of {keys:,} keys": f"list {keys}", f"Reset of {keys:,} keys": f"reset {keys}"}
    of_saved_keys = {f"Reset of {keys:,} keys, with --state": f"reset {keys}"}
    for clients, has_state, preparation, phases in (
        (nodes, False, [], of_nodes),
        (1, False, ["connect", f"fill {keys}"], of_keys),
        (1, True, ["connect", f"fill {keys}"], of_saved_keys),
    ):
        with (
            servers.scratch() as state,
            servers.muster(state if has_state else None) as server,
            drive(server, MUSTER.recipe, clients, RANKS_PER_NODE) as large,
            drive(server, MUSTER.recipe, 1, job="neighbour") as prober,
        ):
            prober.run("connect")
            for phase in preparation:
                large.run(phase)
            for work, phase in phases.items():
                prober.start_probe()
                figures = large.run(phase)
                if has_state:
                    large.run("idle 1")  # The rows are deleted after the reply.
                figures["latency_ms"] = prober.stop_probe()
                yield beside(work), MUSTER.name, figures


def curve(sizes: Sizes) -> Samples:
    """Start-up at several sizes, for the plot."""
    for ranks in sizes.curve:
        for side in (MUSTER_NODES, GRPC_NODES, MUSTER, MUSTER_TCPSTORE, TCPSTORE):
            if ranks // side.ranks_each <= sizes.connections_max:
                with side.driver(ranks) as driver:
                    yield start_up(ranks), side.name, driver.run("start") | {"ranks": ranks}


BENCHMARKS: dict[str, Callable[[Sizes], Samples]] = {
    work.__name__.replace("_", "-"): work
    for work in (
        *(startup, per_rank, gather, wire, meet, durable),
        *(scale, idle, quiet, neighbour, fairness, curve),
    )
}
