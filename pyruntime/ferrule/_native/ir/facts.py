"""Facts about constants that may shape a graph or a plan.

A plan lasts only while its facts hold. So each is a small node that says no more than its user
needs, and that an ordinary step of training leaves as it is.
"""

from __future__ import annotations

from ferrule._native.ir import primitives as p
from ferrule._native.ir.node import Node


def everywhere(holds: Node) -> Node:
    """Whether all of a bool array is true, as a scalar."""
    return p.reshape(p.reduce("min", holds, range(holds.rank)), ())


def is_true(holds: Node) -> bool:
    """Whether all of a bool constant is."""
    return bool(holds.graph.known(everywhere(holds)))


def whole_number(number: Node, least: int, most: int) -> int | None:
    """The one value of a constant, if that is whole and within these bounds."""
    value = p.cast(p.reshape(number, ()), "float64")
    fits = p.apply("equal", value, p.apply("floor", value)) & (value >= least) & (value <= most)
    # Adding a zero makes one fact of both zeros.
    found = int(number.graph.known(p.apply("where", fits, value + 0, least - 1)))
    return found if found >= least else None


def has_share_of_zeros(constant: Node, share: float) -> Node:
    """Whether at least this share of it is zero, as a scalar."""
    zeros = p.cast(p.apply("equal", constant, 0), "float64")
    count = p.reshape(p.reduce("sum", zeros, range(zeros.rank)), ())
    return count >= share * constant.count  # type: ignore[operator]
