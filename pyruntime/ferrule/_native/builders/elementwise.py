"""Elementwise functions that take several of the `map` primitive's. Operands share one dtype.

Where a function has a kink, its derivative there is torch's.
"""

from __future__ import annotations

import functools
import math
from typing import Callable

import numpy as np

from ferrule._native.ir import Node, Operand, facts
from ferrule._native.ir import primitives as p

#: Takes what must hold, and the message with which the call fails otherwise.
Check = Callable[[Node, str], None]

#: Whole powers up to this one are products, which stay within a few units of rounding.
_HIGHEST_PRODUCT = 12

where = functools.partial(p.apply, "where")
equal = functools.partial(p.apply, "equal")
not_equal = functools.partial(p.apply, "not_equal")
magnitude = functools.partial(p.apply, "abs")


def is_nan(x: Node) -> Node:
    return not_equal(x, x)


def is_infinite(x: Node) -> Node:
    return equal(magnitude(x), math.inf) if x.is_real else is_nan(x)


def is_finite(x: Node) -> Node:
    return magnitude(x) < math.inf if x.is_real else equal(x, x)


def has_sign_bit(x: Node) -> Node:
    """Of -0 too. NaN counts as positive."""
    return (x < 0) | (1 / p.detach(x) < 0) if x.is_real else x < 0


def is_literal(x: Node, value: float) -> bool:
    """Whether it is one number, spread over any shape."""
    while x.op in ("expand", "reshape"):
        x = x.inputs[0]
    return x.op == "constant" and x.count == 1 and x.graph.value(x).item() == value


def guided(value: Node, guide: Node) -> Node:
    """`value` with the derivative of `guide`. A plan without derivatives computes no guide."""
    return p.apply("guided", value, guide) if value.is_real else value


def clamp(x: Node, least: Operand | None = None, most: Operand | None = None) -> Node:
    x = x if least is None else p.apply("at_least", x, least)
    return x if most is None else p.apply("at_most", x, most)


def saturate(x: Node, least: Operand, most: Operand) -> Node:
    """As `clamp`, but with no derivative at the bounds."""
    return p.apply("at_most", most, p.apply("at_least", least, x))


def sign(x: Node) -> Node:
    return p.cast(x > 0, x.dtype) - p.cast(x < 0, x.dtype)


def ceil(x: Node) -> Node:
    return -p.apply("floor", -x)


def trunc(x: Node) -> Node:
    return where(x < 0, ceil(x), p.apply("floor", x))


def lerp(start: Node, end: Node, weight: Node) -> Node:
    """From the nearer end, so that both ends are met exactly."""
    is_near = magnitude(weight) < 0.5
    share, base = where(is_near, weight, weight - 1), where(is_near, start, end)
    return p.apply("multiply_add", share, end - start, base)


def log_add_exp(a: Node, b: Node) -> Node:
    is_first = a >= b
    larger, smaller = where(is_first, a, b), where(is_first, b, a)
    gap = where(equal(a, b) & is_infinite(a), 0, smaller - larger)
    return larger + p.apply("log1p", p.apply("exp", gap))


def sinc(x: Node) -> Node:
    """sin(pi x) / (pi x)."""
    # It rounds to 1 there, and the quotient's derivative would cancel to noise.
    is_tiny = magnitude(x) < (1e-4 if x.dtype == "float32" else 4e-9)
    angle = where(is_tiny, 1, x) * math.pi
    return where(is_tiny, 1, p.apply("sin", angle) / angle)


# ---- Division ----


def _require_divisor(divisor: Node, check: Check) -> None:
    if not divisor.is_real and not (divisor.is_constant and facts.is_true(not_equal(divisor, 0))):
        check(not_equal(divisor, 0), "the model divides an integer by zero")


def _opposes(rest: Node, divisor: Node) -> Node:
    return not_equal(rest, 0) & not_equal(rest < 0, divisor < 0)


def fmod(x: Node, divisor: Node, check: Check) -> Node:
    """With the sign of `x`."""
    _require_divisor(divisor, check)
    return p.apply("fmod", x, divisor)


def remainder(x: Node, divisor: Node, check: Check) -> Node:
    """With the sign of the divisor."""
    rest = fmod(x, divisor, check)
    return where(_opposes(rest, divisor), rest + divisor, rest)


def floor_divide(x: Node, divisor: Node, check: Check) -> Node:
    _require_divisor(divisor, check)
    if not x.is_real:
        return p.apply("floor_divide", x, divisor)
    # From the remainder, because a rounded quotient may be on the wrong side of a whole number.
    x, divisor = p.detach(x), p.detach(divisor)
    rest, plain = p.apply("fmod", x, divisor), x / divisor
    quotient = p.apply("round", (x - rest) / divisor - p.cast(_opposes(rest, divisor), x.dtype))
    return where(equal(divisor, 0), plain, where(equal(quotient, 0), plain * 0, quotient))


def trunc_divide(x: Node, divisor: Node, check: Check) -> Node:
    if x.is_real:
        return trunc(p.detach(x / divisor))
    return p.apply("floor_divide", x - fmod(x, divisor, check), divisor)


# ---- Powers ----


def whole_power(x: Node, exponent: int) -> Node:
    if exponent < 2:
        return x if exponent else p.expand(p.scalar_like(x, 1), x.shape)
    half = whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def power(x: Node, exponent: Node, check: Check) -> Node:
    is_one_number = exponent.is_constant and exponent.count == 1
    if is_one_number and (whole := facts.whole_number(exponent, 1, _HIGHEST_PRODUCT)):
        return p.with_rank(whole_power(x, whole), exponent.rank)
    if x.is_real:
        return p.apply("pow", x, exponent)
    is_unit = magnitude(x) <= 1
    check((exponent < 64) | is_unit, "the model raises an integer to a power above 63")
    result = p.scalar_like(x, 1)
    for bit in range(6):
        is_set = not_equal(exponent & 2**bit, 0)
        result = where(is_set, result * whole_power(x, 2**bit), result)
    vanishes = where(exponent < 0, not_equal(magnitude(x), 1), equal(x, 0) & (exponent > 0))
    return where(vanishes, 0, result)


# ---- Activations ----


def elu(x: Node, alpha: Operand = 1, scale: Operand = 1, input_scale: Operand = 1) -> Node:
    if input_scale == 1:
        result = p.apply("elu", x, alpha)
    else:
        below = p.apply("expm1", p.apply("at_most", x, 0) * input_scale) * alpha
        result = where(x > 0, x, below)
    return result if scale == 1 else result * scale


def selu(x: Node) -> Node:
    return elu(x, 1.6732632423543772, 1.0507009873554805)


def mish(x: Node) -> Node:
    return x * p.apply("tanh", p.apply("softplus", x, 1, 40))


def hard_sigmoid(x: Node) -> Node:
    """torch's slope is a sixth in float32, whatever the dtype."""
    ramp = saturate(x + 3, 0, 6)
    return guided(ramp / 6, ramp * float(np.float32(1 / 6)))


def hard_swish(x: Node) -> Node:
    return x * saturate(x + 3, 0, 6) / 6
