"""What a section hands back: Markdown tables with goals in them, and rows for the README."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Mapping, Sequence


class Judged(str):
    """A figure beside its goal. `make bench` prints both, and the docs get only the figure."""

    alone: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self, goals: bool) -> str:
        lines = [
            [cell.alone if isinstance(cell, Judged) and not goals else cell for cell in row]
            for row in (self.header, *self.rows)
        ]
        widths = [max(map(len, column)) for column in zip(*lines)]
        lines.insert(1, ["-" * width for width in widths])
        return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


@dataclass(frozen=True)
class Headline:
    """A row of the README's table. All times are in seconds."""

    case: str
    ferrule: float
    libtorch: float | None
    #: The other runtimes that can run the case, by name. The README shows the fastest.
    others: Mapping[str, float] = field(default_factory=dict)

    def cells(self) -> list[str]:
        best = min(self.others, key=self.others.__getitem__, default=None)
        beside = f"{figure(self.others[best] / self.ferrule)} ({best})" if best else ""
        gain = figure(self.libtorch / self.ferrule) if self.libtorch else ""
        return [self.case, duration(self.ferrule), gain, beside]


@dataclass(frozen=True)
class Report:
    tables: Sequence[Table] = ()
    headlines: Sequence[Headline] = ()

    def markdown(self, goals: bool) -> str:
        """Nothing if no table has a row."""
        return "\n".join(table.markdown(goals) for table in self.tables if table.rows)


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    if value == 0:
        return "0"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{figure(scale * seconds)} {unit}"


def at_least(value: float, goal: float, unit: str = "") -> Judged:
    return _verdict(value, value >= goal, f"≥ {goal:g}", unit)


def at_most(value: float, goal: float, unit: str = "") -> Judged:
    return _verdict(value, value <= goal, f"≤ {goal:g}", unit)


def _verdict(value: float, is_met: bool, goal: str, unit: str) -> Judged:
    cell = Judged(f"{figure(value)}{unit} ({goal}: {'met' if is_met else '**missed**'})")
    cell.alone = f"{figure(value)}{unit}"
    return cell
