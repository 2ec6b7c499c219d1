"""Searches for costs that grow faster than their work, by measuring each case of growth_cases.py at
a size and at ten times that size.

The CPU time is the store's. In the rows for Python it is that of the program and its bridge, and in
those for a command it is the command's. Both of those run the C++ client.
"""

import contextlib
import statistics
from collections.abc import Callable, Iterator

from driver import Figures
from growth_cases import CASES, Case
from growth_rig import Rig
from servers import warm_memory
from workloads import TINY, Samples, Sizes

HEADER = [
    "Operation",
    "Dimension",
    "n",
    "CPU at n, ms",
    "At 10 n, ms",
    "Ratio",
    "Ratio of the work",
]
SIDES = {"n": 1, "10 n": 10}
WARM_BYTES = 256 << 20


def _name(case: Case) -> str:
    return f"{case.operation}, by {case.dimension}"


def _size(case: Case, sizes: Sizes) -> int:
    return max(case.size // 100, 2) if sizes == TINY else case.size


def measure(case: Case, size: int) -> float:
    with contextlib.ExitStack() as cleanup:
        rig = Rig(cleanup, case.durable)
        rig.call("List")  # The connection is made here, and not within the measurement.
        work = case.prepare(rig, size)
        if size >= 1 << 20:
            warm_memory(WARM_BYTES)
        before = case.cpu_ms(rig)
        work()
        return case.cpu_ms(rig) - before


def growth(sizes: Sizes) -> Samples:
    """Each operation at a size and at ten times it, in each of its dimensions."""
    for case in CASES:
        for side, factor in SIDES.items():
            yield _name(case), side, {"cpu_ms": measure(case, _size(case, sizes) * factor)}


def rows(
    results: dict[tuple[str, str], list[Figures]], sizes: Sizes, number: Callable[[float], str]
) -> Iterator[list[str]]:
    """Yields the table's rows, with the median of the runs. `number` formats a figure."""
    for case in CASES:
        small, large = (
            statistics.median(run["cpu_ms"] for run in results[_name(case), side]) for side in SIDES
        )
        figures = map(number, (small, large, large / small, case.work_ratio))
        yield [case.operation, case.dimension, f"{_size(case, sizes):,}", *figures]
