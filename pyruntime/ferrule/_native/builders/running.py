"""Running sums and their kin. Each is one scan, whatever the length."""

from __future__ import annotations

import functools
from typing import Callable, Sequence

from ferrule._native.builders import shapes
from ferrule._native.builders.elementwise import equal, guided, is_nan, log_add_exp, where
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.functions import identity_of
from ferrule._native.ir.scans import scan


def _running(
    combine: Callable[[Node, Node], Node], first: float, x: Node, axis: int, reverse: bool
) -> Node:
    """float32 is carried in float64, or the error would grow with the length."""
    wide = "float64" if x.is_real else x.dtype

    def turn(carried: Sequence[Node], items: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        following = combine(carried[0], p.cast(items[0], wide))
        return [following], [p.cast(following, x.dtype)]

    sequence = shapes.move_axes(x, axis, 0)
    start = shapes.full(x.graph, sequence.shape[1:], first, wide)
    return shapes.move_axes(scan(turn, [start], [sequence], reverse)[1][0], 0, axis)


def total(x: Node, axis: int, reverse: bool = False) -> Node:
    return _running(Node.__add__, 0, x, axis, reverse)


def product(x: Node, axis: int) -> Node:
    return _running(Node.__mul__, 1, x, axis, False)


def log_sum_exp(x: Node, axis: int) -> Node:
    return _running(log_add_exp, identity_of("max", x.dtype), x, axis, False)


def extreme_with_place(how: str, x: Node, axis: int) -> tuple[Node, Node]:
    """The "max" or "min" so far, and where it was last seen. A NaN beats every number."""
    axis = shapes.axis_of(x, axis)
    plain = p.cast(x, "int64") if x.dtype == "bool" else p.detach(x)
    best = _running_extreme(how, plain, axis)
    is_seen = equal(plain, best) | is_nan(plain)
    places = _running_extreme("max", where(is_seen, shapes.positions(x, axis), 0), axis)
    return guided(p.cast(best, x.dtype), p.gather(x, places, axis)), places


def _running_extreme(how: str, x: Node, axis: int) -> Node:
    combine = functools.partial(p.apply, "maximum" if how == "max" else "minimum")
    return _running(combine, identity_of(how, x.dtype), x, axis, False)
