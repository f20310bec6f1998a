"""Draws from the gamma distribution of scale 1, and how a draw moves with its shape."""

from __future__ import annotations

import math
from typing import Callable

import numpy as np

from ferrule._native.builders import reductions, shapes
from ferrule._native.builders.elementwise import clamp, guided, magnitude, where
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p

#: With a shape that is this much larger, fewer than 1 in 50 proposals are rejected.
_RAISED_BY = 2
#: The last is never rejected. That changes fewer than 1 in 3e8 draws.
_PROPOSALS = 5
#: The points of the quadrature for a slope, which lie closer and closer towards 0.
_STEP = 1 / 16
_PLACES = np.arange(-3.5, 3, _STEP)
_POINTS = np.exp(math.pi / 2 * np.sinh(_PLACES))
_WEIGHTS = _POINTS * np.cosh(_PLACES) * (math.pi / 2 * _STEP)


def _factors(shape: Node, next_draw: Callable[[], int]) -> tuple[Node, Node]:
    """A draw is the first times the exponential of the second, which may underflow. The method is
    Marsaglia and Tsang's, with a fixed number of proposals, so each element's noise is its own."""
    alpha = p.detach(shape)

    def noise(distribution: str) -> Node:
        return alpha.graph.random(distribution, alpha.dtype, alpha.shape, next_draw())

    def log_uniform() -> Node:
        return p.apply("log", 1 - noise("uniform"))

    centre = alpha + (_RAISED_BY - 1 / 3)
    spread = 1 / p.apply("sqrt", centre * 9)
    chosen = p.apply("log1p", p.apply("maximum", noise("normal") * spread, -0.99))
    for _ in range(_PROPOSALS - 1):
        normal = noise("normal")
        step = normal * spread
        root = p.apply("log1p", step)  # NaN below -1, which is rejected.
        bound = normal * normal / 2 + centre * ((root - step) * 3 - step * step * (step + 3))
        chosen = where(log_uniform() < bound, root, chosen)
    lowered = sum(log_uniform() / (alpha + count) for count in range(_RAISED_BY))
    return centre, chosen * 3 + lowered


def draw(shape: Node, next_draw: Callable[[], int]) -> Node:
    """Never 0, as in torch."""
    factor, exponent = _factors(shape, next_draw)
    values = p.apply(
        "maximum", factor * p.apply("exp", exponent), float(np.finfo(shape.dtype).tiny)
    )
    return guided(values, shape * slope(p.detach(shape), values))


def shares(shapes_of_parts: Node, next_draw: Callable[[], int]) -> Node:
    """A draw from Dirichlet's distribution along the last axis. Never 0 or 1, as in torch."""
    factor, exponent = _factors(shapes_of_parts, next_draw)
    parts = factor * p.apply("exp", exponent - reductions.reduce("max", exponent, [-1]))
    limits = np.finfo(parts.dtype)
    return clamp(
        parts / reductions.total(parts, [-1]), float(limits.tiny), 1 - float(limits.epsneg)
    )


def slope(shape: Node, values: Node) -> Node:
    """Of a draw by its shape, at a fixed share of the distribution. That is an integral over the
    density from the draw to the nearer end, here over the logarithm of their ratio."""
    alpha, x = (shapes.unsqueeze(p.cast(each, "float64"), -1) for each in (shape, values))
    side = where(x > alpha + 1, p.scalar_like(x, 1), -1)
    scale = side / (magnitude(alpha - x) + p.apply("sqrt", x))
    ratio = p.apply("minimum", scale * x.graph.constant(_POINTS), 100)
    density = p.apply("exp", alpha * ratio - x * p.apply("expm1", ratio))
    score = ratio + (p.apply("log", x) - p.apply("digamma", alpha))
    total = reductions.total(score * density * x.graph.constant(_WEIGHTS), [-1])
    return p.cast(shapes.squeeze(total * scale * x, -1), shape.dtype)
