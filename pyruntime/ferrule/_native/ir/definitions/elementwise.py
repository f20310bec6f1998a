"""`cast` and `map`, with the derivatives of the functions in `ir/functions.py`.

Each multiplies a change by a slope, element by element, which is the same work in either direction.
Where a function has a kink or is not finite, the formula gives what torch's autograd does.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Callable, Optional, Sequence

from ferrule._native.ir import functions, special
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import (
    common_dtype,
    common_shape,
    factor_adjoint,
    linear,
    plus,
    summed_to,
)
from ferrule._native.ir.node import Node, Operand
from ferrule._native.ir.table import define

#: Takes the change, the function's result and its operands. None stands for a slope of zero.
Partial = Optional[Callable[..., Node]]


def where(condition: Node, chosen: Operand, other: Operand) -> Node:
    return p.apply("where", condition, chosen, other)


def equal(a: Node, b: Operand) -> Node:
    return p.apply("equal", a, b)


def _sign(x: Node) -> Node:
    return p.cast(x > 0, x.dtype) - p.cast(x < 0, x.dtype)


def _truncated(x: Node) -> Node:
    return _sign(x) * p.apply("floor", p.apply("abs", x))


def _extreme(change: Node, loses: Node, ties: Node) -> Node:
    return where(loses, 0, where(ties, change * 0.5, change))


def _by_base(change: Node, y: Node, base: Node, exponent: Node) -> Node:
    scaled = change * (exponent * p.apply("pow", base, exponent - 1))
    return where(equal(exponent, 0), 0, scaled)


def _by_exponent(change: Node, y: Node, base: Node, exponent: Node) -> Node:
    is_flat = equal(base, 0) & (exponent >= 0)
    return change * where(is_flat, 0, y * p.apply("log", base))


def _over_squared_radius(x: Node, a: Node, b: Node) -> Node:
    squared = a * a + b * b
    return x * where(equal(squared, 0), 0, 1 / squared)


def _bell(x: Node) -> Node:
    return p.apply("exp", -(x * x)) * (2 / math.sqrt(math.pi))


def _silu(change: Node, y: Node, x: Node) -> Node:
    gate = p.apply("sigmoid", x)
    return change * (gate * (1 + x * (1 - gate)))


def _gelu(change: Node, y: Node, x: Node) -> Node:
    below = p.apply("erfc", x * -math.sqrt(0.5)) * 0.5
    return change * (below + x * (p.apply("exp", x * x * -0.5) * (1 / math.sqrt(2 * math.pi))))


def _gelu_tanh(change: Node, y: Node, x: Node) -> Node:
    scale, square = math.sqrt(8 / math.pi), x * x
    gate = p.apply("sigmoid", x * (scale + square * (0.044715 * scale)))
    return change * (gate + x * gate * (1 - gate) * (scale + square * (3 * 0.044715 * scale)))


def _softplus(change: Node, y: Node, x: Node, beta: Node, threshold: Node) -> Node:
    return where(x * beta > threshold, change, change * p.apply("sigmoid", x * beta))


def _softplus_by_beta(change: Node, y: Node, x: Node, beta: Node, threshold: Node) -> Node:
    slope = (x * p.apply("sigmoid", x * beta) - y) / beta
    return where(x * beta > threshold, 0, change * slope)


def _tetragamma(x: Node) -> Node:
    """By Stirling's series, after some steps up from x or from its mirror image."""
    start = where(x < 0, 1 - x, x)
    *steps, inverse = (1 / (start + k) for k in range(special.LARGE + 1))
    terms = [(2 * k + 1) * b for k, b in enumerate(special.BERNOULLI, 1)]
    square = inverse * inverse
    series = reduce(lambda rest, term: (rest + term) * square, reversed(terms), square * 0)
    cubes = reduce(Node.__add__, (step * step * step for step in steps))
    value = -(square * (1 + inverse + series)) - 2 * cubes
    angle = where(x < 0, x - p.apply("round", x), 0.5) * math.pi
    ratio = math.pi / p.apply("sin", angle)
    return where(x < 0, value - 2 * ratio * ratio * ratio * p.apply("cos", angle), value)


def _same(change: Node, *values: Node) -> Node:
    return change


def _opposite(change: Node, *values: Node) -> Node:
    return -change


#: For each function, the partial derivative by each operand. `t` is the change, `y` the result.
PARTIALS: dict[str, tuple[Partial, ...]] = {
    "add": (_same, _same),
    "sub": (_same, _opposite),
    "neg": (_opposite,),
    "mul": (lambda t, y, a, b: t * b, lambda t, y, a, b: t * a),
    "multiply_add": (lambda t, y, a, b, c: t * b, lambda t, y, a, b, c: t * a, _same),
    "div": (lambda t, y, a, b: t / b, lambda t, y, a, b: -(t * (y / b))),
    "fmod": (_same, lambda t, y, a, b: -(t * _truncated(a / b))),
    "abs": (lambda t, y, x: t * _sign(x),),
    "where": (
        None,
        lambda t, y, condition, a, b: where(condition, t, 0),
        lambda t, y, condition, a, b: where(condition, 0, t),
    ),
    "maximum": (
        lambda t, y, a, b: _extreme(t, a < b, equal(a, b)),
        lambda t, y, a, b: _extreme(t, b < a, equal(a, b)),
    ),
    "minimum": (
        lambda t, y, a, b: _extreme(t, b < a, equal(a, b)),
        lambda t, y, a, b: _extreme(t, a < b, equal(a, b)),
    ),
    "at_least": (lambda t, y, a, b: where(a >= b, t, 0), lambda t, y, a, b: where(a < b, t, 0)),
    "at_most": (lambda t, y, a, b: where(a <= b, t, 0), lambda t, y, a, b: where(a > b, t, 0)),
    "guided": (None, _same),
    **dict.fromkeys(functions.ROUNDINGS, (_same,)),
    "round": (None,),
    "floor": (None,),
    "pow": (_by_base, _by_exponent),
    "sqrt": (lambda t, y, x: t / (y + y),),
    "hypot": (lambda t, y, a, b: t * (a / y), lambda t, y, a, b: t * (b / y)),
    "exp": (lambda t, y, x: t * y,),
    "exp2": (lambda t, y, x: t * (y * math.log(2)),),
    "expm1": (lambda t, y, x: t * (y + 1),),
    "log": (lambda t, y, x: t / x,),
    "log1p": (lambda t, y, x: t / (x + 1),),
    "log2": (lambda t, y, x: t / (x * math.log(2)),),
    "log10": (lambda t, y, x: t / (x * math.log(10)),),
    "sin": (lambda t, y, x: t * p.apply("cos", x),),
    "cos": (lambda t, y, x: -(t * p.apply("sin", x)),),
    "tan": (lambda t, y, x: t * (1 + y * y),),
    "asin": (lambda t, y, x: t / p.apply("sqrt", 1 - x * x),),
    "acos": (lambda t, y, x: -(t / p.apply("sqrt", 1 - x * x)),),
    "atan": (lambda t, y, x: t / (x * x + 1),),
    "atan2": (
        lambda t, y, a, b: t * _over_squared_radius(b, a, b),
        lambda t, y, a, b: -(t * _over_squared_radius(a, a, b)),
    ),
    "sinh": (lambda t, y, x: t * p.apply("cosh", x),),
    "cosh": (lambda t, y, x: t * p.apply("sinh", x),),
    "tanh": (lambda t, y, x: t * (1 - y * y),),
    "asinh": (lambda t, y, x: t / p.apply("sqrt", x * x + 1),),
    "acosh": (lambda t, y, x: t / p.apply("sqrt", x * x - 1),),
    "atanh": (lambda t, y, x: t / (1 - x * x),),
    "sigmoid": (lambda t, y, x: t * ((1 - y) * y),),
    "erf": (lambda t, y, x: t * _bell(x),),
    "erfc": (lambda t, y, x: -(t * _bell(x)),),
    "erfinv": (lambda t, y, x: t * (p.apply("exp", y * y) * (math.sqrt(math.pi) / 2)),),
    "lgamma": (lambda t, y, x: t * p.apply("digamma", x),),
    "digamma": (lambda t, y, x: t * p.apply("trigamma", x),),
    "trigamma": (lambda t, y, x: t * _tetragamma(x),),
    # From the result, so that a layer need not keep what went into its activation.
    "relu": (lambda t, y, x: where(y <= 0, 0, t),),
    "leaky_relu": (
        lambda t, y, x, slope: where(x > 0, t, t * slope),
        lambda t, y, x, slope: where(x > 0, 0, t * x),
    ),
    "elu": (
        lambda t, y, x, alpha: where(x > 0, t, t * (p.apply("exp", x) * alpha)),
        lambda t, y, x, alpha: where(x > 0, 0, t * p.apply("expm1", x)),
    ),
    "silu": (_silu,),
    "gelu": (_gelu,),
    "gelu_tanh": (_gelu_tanh,),
    "softplus": (_softplus, _softplus_by_beta, None),
}


def _through_map(node: Node, place: int, change: Node) -> Node | None:
    """The change, times the slope of a map by the operand at `place`."""
    partial = PARTIALS[node["function"]][place]
    return partial and partial(change, node, *node.inputs)


def _map_dtype(node: Node, *operands: Node) -> str:
    function = node["function"]
    assert function in functions.FUNCTIONS, "there is no such function"
    if function == "where":
        assert operands[0].dtype == "bool", "its condition is no bool"
        operands = operands[1:]
    others = functions.FOR_INTEGERS if operands[0].is_real else functions.FOR_REALS
    assert function not in others, "the function does not take this dtype"
    dtype = common_dtype(node, *operands)
    return "bool" if function in functions.COMPARISONS else dtype


def _map_tangent(node: Node, changes: Sequence[Node | None]) -> Node | None:
    if node["function"] == "where":
        return p.apply("where", node.inputs[0], changes[1] or 0, changes[2] or 0)
    terms = [change and _through_map(node, at, change) for at, change in enumerate(changes)]
    return reduce(plus, terms)


def _map_adjoint(node: Node, adjoint: Node, place: int) -> Node | None:
    if node["function"] in ("mul", "multiply_add") and place < 2:
        return factor_adjoint(node, adjoint, place)
    each = _through_map(node, place, adjoint)
    return each and summed_to(each, node.inputs[place].shape)


# fmt: off
define(
    "cast", "elementwise",
    dtype=lambda node, x: node.dtype,
    shape=common_shape,
    meaning=lambda call, x: x,
    build=lambda node, x: p.cast(x, node.dtype),
    tangent=linear,
    adjoint=lambda node, adjoint, _: p.cast(adjoint, node.inputs[0].dtype),
    stacked=lambda node, x: p.cast(x, node.dtype),
    touched=lambda node: (),
)
define(
    "map", "elementwise", "function",
    dtype=_map_dtype,
    shape=common_shape,
    meaning=lambda call, *operands: functions.FUNCTIONS[call.node["function"]](*operands),
    build=lambda node, *operands: p.apply(node["function"], *operands),
    tangent=_map_tangent,
    adjoint=_map_adjoint,
    stacked=lambda node, *operands: p.apply(node["function"], *operands),
    touched=lambda node: (),
)
