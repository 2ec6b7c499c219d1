"""Turns a benchmark's samples into Markdown: medians with their ranges, and the targets."""

import operator
import statistics
from collections.abc import Iterable, Iterator, Sequence

import works
from driver import Figures
from works import Side, Sizes

# By work and side: the figures of each run.
Results = dict[tuple[str, str], list[Figures]]
# What is asked, the figure, a comparison, and the figure's bound.
Target = tuple[str, float, str, float]

COLUMNS = {
    "sockets": "Sockets",
    "cpu_ms": "Server's CPU, ms",
    "wall_ms": "Wall, ms",
    "added_mib": "Memory added, MiB",
    "writes_per_s": "Writes a second",
    "core_percent": "% of a core",
    "latency_ms": "Latency, ms",
}
COMPARISONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}
STALL_MS = 50


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])


def spread(values: list[float]) -> str:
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


def targets(benchmark: str, results: Results, sizes: Sizes) -> Iterator[Target]:
    """Ratios are of medians. A bound on a single figure must hold in the worst run."""

    def median(work: str, side: str, name: str = "cpu_ms") -> float:
        return statistics.median(run[name] for run in results[work, side])

    def worst(work: str, side: str, name: str) -> float:
        return max(run[name] for run in results[work, side])

    def cpu(work: str, above: Side, below: Side, comparison: str, bound: float) -> Target:
        ratio = median(work, above.name) / median(work, below.name)
        return f"{work}: CPU of {above.name} ÷ {below.name}", ratio, comparison, bound

    muster, nodes, stock = works.MUSTER, works.MUSTER_NODES, works.TCPSTORE
    huge = works.start_up(sizes.huge)
    match benchmark:
        case "startup":
            yield cpu(works.start_up(sizes.startup), stock, nodes, "≥", 2)
            yield cpu(works.barrier(sizes.startup), stock, nodes, "≥", 5)
            yield cpu(works.start_up(sizes.startup), works.MUSTER_WIRE, stock, "≤", 0.9)
        case "per-rank":
            yield cpu(works.barrier(sizes.per_rank), muster, works.GRPC, "≤", 1.3)
        case "gather":
            yield cpu(works.all_gather(sizes.per_rank), stock, muster, "≥", 5)
        case "wire":
            yield cpu(works.GLOO, works.MUSTER_WIRE, stock, "≤", 0.9)
            yield cpu(works.ADDS, stock, works.MUSTER_WIRE, "≥", 20)
        case "meet":
            ours = median(works.RENDEZVOUS, muster.name, "wall_ms")
            theirs = median(works.RENDEZVOUS, works.C10D, "wall_ms")
            yield f"{works.RENDEZVOUS}: wall time of c10d ÷ muster", theirs / ours, "≥", 20
        case "durable":
            ours = median(works.DURABLE, muster.name, "writes_per_s")
            theirs = median(works.DURABLE, works.ETCD.name, "writes_per_s")
            yield f"{works.DURABLE}: rate of muster ÷ etcd", ours / theirs, "≥", 2
        case "scale":
            yield cpu(huge, nodes, works.GRPC_NODES, "≤", 1.5)
            growth = median(huge, nodes.name) / median(works.start_up(sizes.medium), nodes.name)
            yield f"{huge}: CPU ÷ that of {sizes.medium:,} ranks", growth, "≤", 12
            yield f"{huge}: peak memory, MiB", worst(huge, nodes.name, "peak_mib"), "<", 1024
        case "idle":
            share = worst(works.IDLE, nodes.name, "core_percent")
            yield f"{works.IDLE}: % of a core", share, "<", 10
            delay = worst(works.DIAGNOSIS, nodes.name, "latency_ms")
            yield f"{works.DIAGNOSIS}: ms to reach all", delay, "<", 2000
        case "quiet" | "neighbour":
            for work, side in results:
                yield f"{work}: slowest, ms", worst(work, side, "latency_ms"), "<", STALL_MS


def targets_table(all_targets: Iterable[Target]) -> str:
    rows = []
    for what, figure, comparison, bound in all_targets:
        verdict = "met" if COMPARISONS[comparison](figure, bound) else "**missed**"
        rows.append([what, f"{comparison} {bound:,g}", number(figure), verdict])
    return table(["Figure", "Target", "Measured", "Result"], rows)


def describe(benchmark: str, results: Results, sizes: Sizes) -> str:
    aims = list(targets(benchmark, results, sizes))
    return figures_table(results) + (f"\n{targets_table(aims)}" if aims else "")
