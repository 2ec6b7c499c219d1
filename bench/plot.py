"""Draws the server's CPU time for a start-up against the number of ranks, as an SVG with two
logarithmic axes."""

import math
import statistics
from collections.abc import Callable
from html import escape

from report import Results

WIDTH, HEIGHT = 760, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 540, 20, 370
# Colour-blind readers can tell these apart.
COLOURS = ["#0072b2", "#777777", "#009e73", "#cc79a7", "#d55e00"]


def axis(values: list[float], start: int, end: int) -> tuple[Callable[[float], float], list[float]]:
    """Returns a function from a value to its position on the axis, and the values to label."""
    low, high = math.log10(min(values)) - 0.1, math.log10(max(values)) + 0.1

    def position(value: float) -> float:
        return round(start + (end - start) * (math.log10(value) - low) / (high - low), 1)

    marks = [step * 10.0**power for power in range(-2, 7) for step in (1, 3)]
    return position, [mark for mark in marks if low <= math.log10(mark) <= high]


def text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def draw(results: Results) -> str:
    lines: dict[str, list[tuple[float, list[float]]]] = {}
    for (_, side), runs in results.items():
        lines.setdefault(side, []).append((runs[0]["ranks"], [run["cpu_ms"] for run in runs]))
    points = [point for line in lines.values() for point in line]
    x, x_marks = axis([ranks for ranks, _ in points], LEFT, RIGHT)
    y, y_marks = axis([cost for _, costs in points for cost in costs], BOTTOM, TOP)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        'font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text((LEFT + RIGHT) / 2, HEIGHT - 10, "Ranks"),
        text(-(TOP + BOTTOM) / 2, 18, "Server's CPU time, ms", more=' transform="rotate(-90)"'),
    ]
    for mark in x_marks:
        parts.append(f'<path d="M{x(mark)} {TOP}V{BOTTOM}" stroke="#ddd"/>')
        parts.append(text(x(mark), BOTTOM + 18, f"{mark:,g}"))
    for mark in y_marks:
        parts.append(f'<path d="M{LEFT} {y(mark)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 6, y(mark) + 4, f"{mark:,g}", "end"))
    for index, (side, line) in enumerate(lines.items()):
        colour = COLOURS[index % len(COLOURS)]
        pen = f'fill="none" stroke="{colour}" stroke-width="2"'
        path = " ".join(f"{x(ranks)},{y(statistics.median(costs))}" for ranks, costs in line)
        parts.append(f'<polyline points="{path}" {pen}/>')
        for ranks, costs in line:
            middle = y(statistics.median(costs))
            parts.append(f'<circle cx="{x(ranks)}" cy="{middle}" r="3" fill="{colour}"/>')
            parts.append(f'<path d="M{x(ranks)} {y(min(costs))}V{y(max(costs))}" {pen}/>')
        row = TOP + 15 + 22 * index
        parts.append(f'<path d="M{RIGHT + 15} {row}h20" {pen}/>')
        parts.append(text(RIGHT + 42, row + 4, side, "start"))
    return "\n".join([*parts, "</svg>\n"])
