"""Arithmetic that can be left out, or done more simply, to the very same result."""

from __future__ import annotations

import math
from typing import Callable

from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.passes.rewrites.usage import literal


def rewritten(node: Node, shows_sign_of_zero: bool) -> Node | None:
    if node.op == "cast":
        return _cast(node)
    if node.op != "map":
        return None
    function, operands = node["function"], node.inputs
    if function in ("add", "sub"):
        return _sum(node, operands[0], operands[1], shows_sign_of_zero)
    rule = _RULES.get(function)
    return rule(*operands) if rule else None


def _negated(x: Node) -> Node | None:
    return x.inputs[0] if x.op == "map" and x["function"] == "neg" else None


def _cast(node: Node) -> Node | None:
    (x,) = node.inputs
    if x.op == "cast" and (x.inputs[0].dtype, x.dtype) == ("float32", "float64"):
        return p.cast(x.inputs[0], node.dtype)
    return None


def _sum(node: Node, a: Node, b: Node, shows_sign_of_zero: bool) -> Node | None:
    adds = node["function"] == "add"
    # -0 + 0 is +0, so adding zero is not quite doing nothing.
    if not (shows_sign_of_zero and node.is_real):
        if literal(b) == 0:
            return a
        if literal(a) == 0:
            return b if adds else -b
    if opposite := _negated(b):
        return a - opposite if adds else a + opposite
    if adds and (opposite := _negated(a)):
        return b - opposite
    return None


def _mul(a: Node, b: Node) -> Node | None:
    for x, factor in ((a, b), (b, a)):
        if (number := literal(factor)) in (1, -1):
            return x if number == 1 else -x
        if (opposite := _negated(x)) and (factor.is_constant or _negated(factor)):
            return opposite * (_negated(factor) or -factor)
    return None


def _div(a: Node, b: Node) -> Node | None:
    number = literal(b) if b.count == 1 else None
    is_power_of_two = number and 1e-30 < abs(number) < 1e30 and abs(math.frexp(number)[0]) == 0.5
    return a * (1 / number) if number and is_power_of_two else None


def _pow(base: Node, exponent: Node) -> Node | None:
    number = literal(exponent)
    if number == 0:
        return p.scalar_like(base, 1)
    return base if number == 1 else base * base if number == 2 else None


def _where(condition: Node, chosen: Node, other: Node) -> Node | None:
    answer = literal(condition)
    if answer is None:
        return chosen if chosen is other else None
    return chosen if answer else other


def _logical(a: Node, b: Node, neutral: bool) -> Node | None:
    if a is b:
        return a
    for x, other in ((a, b), (b, a)):
        if x.dtype == "bool" and (answer := literal(other)) is not None:
            return x if answer == neutral else other
    return None


_RULES: dict[str, Callable[..., Node | None]] = {
    "neg": _negated,
    "mul": _mul,
    "div": _div,
    "pow": _pow,
    "where": _where,
    "minimum": lambda a, b: _logical(a, b, True),
    "maximum": lambda a, b: _logical(a, b, False),
}
