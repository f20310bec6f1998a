"""Markdown tables, and the goals in them."""

from __future__ import annotations

import math
from typing import Sequence


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Nothing if there are no rows."""
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    rule = ["-" * width for width in widths]
    lines = (" | ".join(map(str.ljust, row, widths)) for row in (header, rule, *rows))
    return "".join(f"| {line} |\n" for line in lines)


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    if value == 0:
        return "0"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def at_least(value: float, goal: float, unit: str = "") -> str:
    return _verdict(value, value >= goal, f"≥ {goal:g}", unit)


def at_most(value: float, goal: float, unit: str = "") -> str:
    return _verdict(value, value <= goal, f"≤ {goal:g}", unit)


def _verdict(value: float, is_met: bool, goal: str, unit: str) -> str:
    return f"{figure(value)}{unit} ({goal}: {'met' if is_met else '**missed**'})"
