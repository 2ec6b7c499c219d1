"""Turns a benchmark's samples into Markdown: a table of medians with their ranges, and a table of
the figures derived from them, such as ratios between sides."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

import failover
import growth
import large_jobs
import launchers
import restart
import workloads
from driver import Figures
from workloads import Side, Sizes

# The figures of each run, keyed by the names of the work and of the side.
Results = dict[tuple[str, str], list[Figures]]
# A derived figure's description and its value.
Derived = tuple[str, float]

COLUMNS = {
    "sockets": "Sockets",
    "cpu_ms": "Server's CPU, ms",
    "wall_ms": "Wall, ms",
    "added_mib": "Memory added, MiB",
    "writes_per_s": "Writes a second",
    "core_percent": "% of a core",
    "latency_ms": "Latency, ms",
    "messages_each": "Messages a launcher",
    "bytes_each": "Bytes a launcher",
    "judge_cpu_ms": "Judging node's CPU, ms",
    "total_mb": "MB in all",
    "other_node_kb": "Most kB of another node",
    "most_calls": "Most calls by one launcher",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])


def spread(values: list[float]) -> str:
    """Returns the median, followed by the range in brackets if the values differ."""
    if not values:
        return ""
    low, middle, high = map(number, (min(values), statistics.median(values), max(values)))
    return middle if low == high else f"{middle} ({low}\N{EN DASH}{high})"


def figures_table(results: Results) -> str:
    names = [name for name in COLUMNS if any(name in runs[0] for runs in results.values())]
    rows = []
    for work in dict.fromkeys(work for work, _ in results):
        sides = [(side, runs) for (each, side), runs in results.items() if each == work]
        for index, (side, runs) in enumerate(sides):
            cells = [spread([run[name] for run in runs if name in run]) for name in names]
            rows.append([work if index == 0 else "", side, *cells])
    return table(["Work", "Side", *(COLUMNS[name] for name in names)], rows)


def derive(benchmark: str, results: Results, sizes: Sizes) -> Iterator[Derived]:
    """Yields the figures that the first table does not show. Each ratio divides two medians."""

    def median(work: str, side: str, name: str = "cpu_ms") -> float:
        return statistics.median(run[name] for run in results[work, side])

    def cpu_ratio(work: str, above: Side, below: Side) -> Derived:
        ratio = median(work, above.name) / median(work, below.name)
        return f"{work}: CPU of {above.name} ÷ {below.name}", ratio

    muster, nodes, stock = workloads.MUSTER, workloads.MUSTER_NODES, workloads.TCPSTORE
    huge = workloads.start_up(sizes.huge)
    match benchmark:
        case "startup":
            yield cpu_ratio(workloads.start_up(sizes.startup), stock, nodes)
            yield cpu_ratio(workloads.barrier(sizes.startup), stock, nodes)
            yield cpu_ratio(workloads.start_up(sizes.startup), workloads.MUSTER_TCPSTORE, stock)
        case "per-rank":
            yield cpu_ratio(workloads.barrier(sizes.per_rank), muster, workloads.GRPC)
        case "gather":
            yield cpu_ratio(workloads.all_gather(sizes.per_rank), stock, muster)
        case "wire":
            yield cpu_ratio(workloads.GLOO, workloads.MUSTER_TCPSTORE, stock)
            yield cpu_ratio(workloads.ADDS, stock, workloads.MUSTER_TCPSTORE)
        case "meet":
            ours = median(workloads.RENDEZVOUS, muster.name, "wall_ms")
            theirs = median(workloads.RENDEZVOUS, workloads.C10D, "wall_ms")
            yield f"{workloads.RENDEZVOUS}: wall time of c10d ÷ muster", theirs / ours
        case "durable":
            ours = median(workloads.DURABLE, muster.name, "writes_per_s")
            theirs = median(workloads.DURABLE, workloads.ETCD.name, "writes_per_s")
            yield f"{workloads.DURABLE}: rate of muster ÷ etcd", ours / theirs
        case "replicated":
            for work in dict.fromkeys(work for work, _ in results):
                ours = median(work, failover.ON_ETCD, "writes_per_s")
                theirs = median(work, workloads.ETCD.name, "writes_per_s")
                yield f"{work}: rate of {failover.ON_ETCD} ÷ etcd", ours / theirs
        case "restart":
            for work in (restart.START, *restart.RESTARTS.values()):
                ours = median(work, restart.PRELOADED, "wall_ms")
                theirs = median(work, restart.TORCHRUN, "wall_ms")
                yield f"{work}: torchrun ÷ {restart.PRELOADED}", theirs / ours
        case "launchers":
            small, large = launchers.side(sizes.medium), launchers.side(sizes.huge)
            for work in launchers.STEPS.values():
                yield f"{work}: CPU of {large} ÷ {small}", median(work, large) / median(work, small)
        case "fairness":
            for work in map(workloads.beside, (huge, workloads.barrier(sizes.huge))):
                slowest = median(work, muster.name, "latency_ms")
                yield (
                    f"{work}: wall time ÷ the slowest get",
                    median(work, muster.name, "wall_ms") / slowest,
                )
        case "check":
            small, large = large_jobs.check_sides(sizes)
            more = median(large_jobs.CHECK, large, "total_mb") / median(
                large_jobs.CHECK, small, "total_mb"
            )
            yield f"{large_jobs.CHECK}: bytes of {large} ÷ {small}", more
        case "sizes":
            for work in dict.fromkeys(work for work, _ in results):
                more = median(work, large_jobs.LARGE) / median(work, large_jobs.SMALL)
                yield f"{work}: CPU ÷ that of {large_jobs.SMALL}", more
        case "scale":
            yield cpu_ratio(huge, nodes, workloads.GRPC_NODES)
            growth = median(huge, nodes.name) / median(workloads.start_up(sizes.medium), nodes.name)
            yield f"{huge}: CPU ÷ that of {sizes.medium:,} ranks", growth
            peak = max(run["peak_mib"] for run in results[huge, nodes.name])
            yield f"{huge}: peak memory in the worst run, MiB", peak


def describe(benchmark: str, results: Results, sizes: Sizes) -> str:
    """Returns the benchmark's tables, as they appear in docs/performance.md."""
    if benchmark == "growth":
        return table(growth.HEADER, growth.rows(results, sizes, number))
    rows = [[what, number(value)] for what, value in derive(benchmark, results, sizes)]
    derived = "\n" + table(["Derived figure", "Value"], rows) if rows else ""
    return figures_table(results) + derived
