"""The optimisers, as programs on a block of elements, which capi/training/optimizer.h describes."""

from __future__ import annotations

from typing import Callable, Dict

from ferrule._native.builders import shapes
from ferrule._native.builders.elementwise import clamp, equal, is_nan, where
from ferrule._native.ir import Graph, Input, Node, Program
from ferrule._native.ir import primitives as p

KIND = "update"
#: In the order of capi/training/optimizer.h and optimizer.c.
_NUMBERS = (
    *("rate", "count", "scale", "bound", "weight_decay", "beta1", "beta2", "eps"),
    *("momentum", "dampening", "nesterov", "alpha"),
)
#: torch's, where they are not 0.
_DEFAULTS = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "alpha": 0.99}
_OWN_DEFAULTS = {"adamw": {"weight_decay": 0.01}, "lamb": {"eps": 1e-6}}

#: By torch's names. A rule puts the next values in their places.
Moments = Dict[str, Node]


class _Numbers:
    """They are in float64, and are rounded only where they meet an array. Each operation on them
    is a step of every call, so it is done for the whole vector at once."""

    def __init__(self, wide: Node, dtype: str) -> None:
        self._wide, self._dtype = wide, dtype

    def exact(self, key: str) -> Node:
        return shapes.select(self._wide, 0, _NUMBERS.index(key))

    def _of(self, vector: Node, key: str) -> Node:
        return shapes.select(p.cast(vector, self._dtype), 0, _NUMBERS.index(key))

    def __getitem__(self, key: str) -> Node:
        return self._of(self._wide, key)

    def negated(self, key: str) -> Node:
        return self._of(-self._wide, key)

    def rest(self, key: str) -> Node:
        return self._of(1 - self._wide, key)

    def correction(self, key: str) -> Node:
        """For the bias of a mean that started from 0, and of which that share is kept."""
        return self._of(1 / (1 - p.apply("pow", self._wide, self.exact("count"))), key)


def _plus(x: Node, factor: Node, other: Node) -> Node:
    return p.apply("multiply_add", other, factor, x)


def _blend(moments: Moments, name: str, given: _Numbers, kept: str, new: Node) -> Node:
    moments[name] = _plus(moments[name] * given[kept], given.rest(kept), new)
    return moments[name]


def _adams_direction(gradient: Node, moments: Moments, given: _Numbers) -> Node:
    mean = _blend(moments, "exp_avg", given, "beta1", gradient)
    square = _blend(moments, "exp_avg_sq", given, "beta2", gradient * gradient)
    if "max_exp_avg_sq" in moments:
        square = moments["max_exp_avg_sq"] = p.apply("maximum", moments["max_exp_avg_sq"], square)
    spread = _plus(
        given["eps"], p.apply("sqrt", given.correction("beta2")), p.apply("sqrt", square)
    )
    return mean * given.correction("beta1") / spread


def _adam(weight: Node, gradient: Node, moments: Moments, given: _Numbers) -> Node:
    return _adams_direction(_plus(gradient, given["weight_decay"], weight), moments, given)


def _adamw(weight: Node, gradient: Node, moments: Moments, given: _Numbers) -> Node:
    return _plus(_adams_direction(gradient, moments, given), given["weight_decay"], weight)


def _lamb(weight: Node, gradient: Node, moments: Moments, given: _Numbers) -> Node:
    direction = _adamw(weight, gradient, moments, given)
    own, its = (p.apply("sqrt", p.reduce("sum", x * x, [0])) for x in (weight, direction))
    return direction * where((own > 0) & (its > 0), own / its, 1.0)


def _sgd(weight: Node, gradient: Node, moments: Moments, given: _Numbers) -> Node:
    gradient = _plus(gradient, given["weight_decay"], weight)
    if not moments:
        return gradient
    share = where(equal(given["count"], 1), 1.0, given.rest("dampening"))
    speed = _plus(gradient * share, given["momentum"], moments["momentum_buffer"])
    moments["momentum_buffer"] = speed
    return where(given["nesterov"] > 0, _plus(gradient, given["momentum"], speed), speed)


def _rmsprop(weight: Node, gradient: Node, moments: Moments, given: _Numbers) -> Node:
    gradient = _plus(gradient, given["weight_decay"], weight)
    square = _blend(moments, "square_avg", given, "alpha", gradient * gradient)
    if "grad_avg" in moments:
        mean = _blend(moments, "grad_avg", given, "alpha", gradient)
        square = square - mean * mean
    direction = gradient / (p.apply("sqrt", square) + given["eps"])
    if "momentum_buffer" in moments:
        direction = _plus(direction, given["momentum"], moments["momentum_buffer"])
        moments["momentum_buffer"] = direction
    return direction


#: Each gives the direction in which the weight falls.
_RULES: dict[str, Callable[..., Node]] = {
    "adam": _adam,
    "adamw": _adamw,
    "lamb": _lamb,
    "sgd": _sgd,
    "rmsprop": _rmsprop,
}


def program_of(name: str) -> Program:
    _, kind, optimizer, *moment_names = name.split("\n")
    graph, dtype = Graph(), kind.replace("real", "float")
    count = graph.conditions.symbol("count")
    numbers = graph.input("numbers", "float64", (len(_NUMBERS),))
    arrays = {
        key: graph.input(key, dtype, (count,)) for key in ("weight", "gradient", *moment_names)
    }
    defaults = {**_DEFAULTS, **_OWN_DEFAULTS.get(optimizer, {})}
    usual = graph.constant([defaults.get(key, 0.0) for key in _NUMBERS], "float64")
    given = _Numbers(where(is_nan(numbers), usual, numbers), dtype)
    moments = {key: arrays[key] for key in moment_names}
    gradient = clamp(arrays["gradient"], given.negated("bound"), given["bound"]) * given["scale"]
    direction = _RULES[optimizer](arrays["weight"], gradient, moments, given)
    inputs = (Input("numbers", numbers), *(Input(*pair) for pair in arrays.items()))
    weight = _plus(arrays["weight"], given.negated("rate"), direction)
    return Program(graph, inputs, {"weight": weight, **moments})
