"""The gamma function's kin, whose terms cancel and so are float64, and the inverse of erf."""

from __future__ import annotations

import functools
import math
from typing import Sequence

from ferrule._native.builders.elementwise import equal, guided, magnitude, where
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p

#: Bernoulli's numbers from the second on. With them Stirling's series is exact from `_LARGE` on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_LARGE = 10

_log = functools.partial(p.apply, "log")
_sqrt = functools.partial(p.apply, "sqrt")


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    first, *others = coefficients
    return first + x * _polynomial(x, others) if others else p.scalar_like(x, first)


def _reflected(x: Node) -> tuple[Node, Node]:
    """1 - x for a negative x, and pi times its distance from a whole number, or else a dummy."""
    negative = where(x < 0, x, -0.5)
    return where(x < 0, 1 - x, x), (negative - p.apply("round", negative)) * math.pi


def _raised(x: Node) -> tuple[Node, list[Node]]:
    """An argument for Stirling's series, and the steps to it, which count only if `x` is small."""
    small = where(x < _LARGE, x, 1)
    return where(x < _LARGE, x + _LARGE, x), [small, *(small + k for k in range(1, _LARGE))]


def log_gamma(given: Node) -> Node:
    """Of the gamma function's magnitude."""
    x = p.cast(given, "float64")
    positive, angle = _reflected(x)
    y, steps = _raised(positive)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    series = (y - 0.5) * (_log(y) - 1) + _polynomial(1 / (y * y), terms) / y
    product = where(positive < _LARGE, functools.reduce(Node.__mul__, steps), 1)
    sine = where(x < 0, p.apply("sin", angle) / math.pi, 1)
    value = series + (math.log(2 * math.pi) - 1) / 2 - _log(magnitude(product / sine))
    value = where(x < 0, -value, value)
    exact = where(equal(magnitude(x), math.inf), math.inf, value)
    return p.cast(guided(where(equal(x, 1) | equal(x, 2), 0, exact), value), given.dtype)


def digamma(given: Node) -> Node:
    x = p.cast(given, "float64")
    positive, angle = _reflected(x)
    y, steps = _raised(positive)
    inverse = 1 / (y * y)
    terms = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    value = _log(y) - 0.5 / y - inverse * _polynomial(inverse, terms)
    value = value - where(
        positive < _LARGE, functools.reduce(Node.__add__, (1 / s for s in steps)), 0
    )
    mirrored = where(equal(angle, 0), math.nan, value - math.pi / p.apply("tan", angle))
    return p.cast(where(x < 0, mirrored, value), given.dtype)


def inverse_erf(y: Node) -> Node:
    """Halley's method, from Winitzki's approximation."""
    size = magnitude(p.detach(y))
    logarithm = _log((1 - size) * (1 + size))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = _sqrt(_sqrt(middle * middle - logarithm / 0.147) - middle)

    def slope_at(x: Node) -> Node:
        return p.apply("exp", x * x) * (math.sqrt(math.pi) / 2)

    x = where(size < 0.05, size * (math.sqrt(math.pi) / 2), x)
    for _ in range(1 if y.dtype == "float32" else 2):
        excess = where(size < 0.5, p.apply("erf", x) - size, (1 - size) - p.apply("erfc", x))
        step = excess * slope_at(x)
        x = x - step / (1 + x * step)
    x = where(equal(size, 1), math.inf, x)
    x = where(y < 0, -x, x)
    # Taylor's series has the first two derivatives, with no way back through the iteration.
    move = (y - p.detach(y)) * slope_at(x)
    return guided(x, move + x * move * move)
