"""The derivatives of elementwise functions and of combinations, for both `vjp` and `jvp`.

Each multiplies a change by a slope, element by element, which is the same work in either direction.
Where a function has a kink or is not finite, the formula gives what torch's autograd does.
"""

from __future__ import annotations

import math
from typing import Callable, Optional

from ferrule._native.ir import Node, Operand
from ferrule._native.ir import primitives as p

#: Takes the change, the function's result and its operands. None stands for a slope of zero.
Partial = Optional[Callable[..., Node]]


def _where(condition: Node, chosen: Operand, other: Operand) -> Node:
    return p.apply("where", condition, chosen, other)


def _equal(a: Node, b: Operand) -> Node:
    return p.apply("equal", a, b)


def sign(x: Node) -> Node:
    return p.cast(x > 0, x.dtype) - p.cast(x < 0, x.dtype)


def _truncated(x: Node) -> Node:
    return sign(x) * p.apply("floor", p.apply("abs", x))


def _extreme(change: Node, loses: Node, ties: Node) -> Node:
    return _where(loses, 0, _where(ties, change * 0.5, change))


def _by_base(change: Node, y: Node, base: Node, exponent: Node) -> Node:
    scaled = change * (exponent * p.apply("pow", base, exponent - 1))
    return _where(_equal(exponent, 0), 0, scaled)


def _by_exponent(change: Node, y: Node, base: Node, exponent: Node) -> Node:
    is_flat = _equal(base, 0) & (exponent >= 0)
    return change * _where(is_flat, 0, y * p.apply("log", base))


def _over_squared_radius(x: Node, a: Node, b: Node) -> Node:
    squared = a * a + b * b
    return x * _where(_equal(squared, 0), 0, 1 / squared)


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
    return _where(x * beta > threshold, change, change * p.apply("sigmoid", x * beta))


def _softplus_by_beta(change: Node, y: Node, x: Node, beta: Node, threshold: Node) -> Node:
    slope = (x * p.apply("sigmoid", x * beta) - y) / beta
    return _where(x * beta > threshold, 0, change * slope)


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
    "abs": (lambda t, y, x: t * sign(x),),
    "where": (
        None,
        lambda t, y, condition, a, b: _where(condition, t, 0),
        lambda t, y, condition, a, b: _where(condition, 0, t),
    ),
    "maximum": (
        lambda t, y, a, b: _extreme(t, a < b, _equal(a, b)),
        lambda t, y, a, b: _extreme(t, b < a, _equal(a, b)),
    ),
    "minimum": (
        lambda t, y, a, b: _extreme(t, b < a, _equal(a, b)),
        lambda t, y, a, b: _extreme(t, a < b, _equal(a, b)),
    ),
    "at_least": (lambda t, y, a, b: _where(a >= b, t, 0), lambda t, y, a, b: _where(a < b, t, 0)),
    "at_most": (lambda t, y, a, b: _where(a <= b, t, 0), lambda t, y, a, b: _where(a > b, t, 0)),
    "round": (None,),
    "floor": (None,),
    "pow": (_by_base, _by_exponent),
    "sqrt": (lambda t, y, x: t / (y + y),),
    "hypot": (lambda t, y, a, b: t * (a / y), lambda t, y, a, b: t * (b / y)),
    "exp": (lambda t, y, x: t * y,),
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
    # From the result, so that a layer need not keep what went into its activation.
    "relu": (lambda t, y, x: _where(y <= 0, 0, t),),
    "leaky_relu": (
        lambda t, y, x, slope: _where(x > 0, t, t * slope),
        lambda t, y, x, slope: _where(x > 0, 0, t * x),
    ),
    "elu": (
        lambda t, y, x, alpha: _where(x > 0, t, t * (p.apply("exp", x) * alpha)),
        lambda t, y, x, alpha: _where(x > 0, 0, t * p.apply("expm1", x)),
    ),
    "silu": (_silu,),
    "gelu": (_gelu,),
    "gelu_tanh": (_gelu_tanh,),
    "softplus": (_softplus, _softplus_by_beta, None),
}


def through_map(node: Node, place: int, change: Node) -> Node | None:
    """The change, times the slope of a map by the operand at `place`."""
    partial = PARTIALS[node["function"]][place]
    return partial and partial(change, node, *node.inputs)


def combined(node: Node, x: Node, how: str = "sum") -> Node:
    """Combine `x` over the groups of elements that a `reduce` or `scatter` combines."""
    if node.op == "reduce":
        return p.reduce(how, x, node["axes"])
    return p.scatter(how, x, node.inputs[1], node["axis"], node.shape[node["axis"]])


def spread(node: Node, y: Node) -> Node:
    """The adjoint of `combined`: each element gets its group's value."""
    each = y if node.op == "reduce" else p.gather(y, node.inputs[1], node["axis"])
    return p.expand(each, node.inputs[0].shape)


def through_combination(node: Node, change: Node) -> Node:
    """The change, times the slope of a `reduce` or `scatter` by each element that it combines."""
    x, y = node.inputs[0], spread(node, node)
    if node["how"] == "sum":
        return change

    def of_group(values: Node, how: str = "sum") -> Node:
        return spread(node, combined(node, values, how))

    if node["how"] != "product":
        wins = p.cast(_equal(x, y), x.dtype)
        return change * (wins / of_group(wins))
    # The product of the others. Zeros are kept in it, since they have derivatives of their own.
    is_zero = _equal(x, 0)
    zeros, nonzero = of_group(p.cast(is_zero, x.dtype)), _where(is_zero, 1, x)
    other_zero = of_group(_where(is_zero, x, 0)) - x
    other_zeros = _where(_equal(zeros, 1), 1, _where(_equal(zeros, 2), other_zero, 0))
    return change * _where(is_zero, of_group(nonzero, "product") * other_zeros, y / nonzero)
