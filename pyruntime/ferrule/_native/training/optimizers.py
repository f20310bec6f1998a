"""The optimisers, as programs for one parameter, which capi/training/updates.h describes."""

from __future__ import annotations

from typing import Callable, Dict, Mapping

from ferrule._native.builders import shapes
from ferrule._native.builders.elementwise import clamp, equal, is_nan, where
from ferrule._native.ir import Graph, Input, Node, Program
from ferrule._native.ir import primitives as p

KIND = "update"
#: In the order of capi/training/updates.c.
_NUMBERS = (
    *("rate", "count", "scale", "bound", "weight_decay", "beta1", "beta2", "eps"),
    *("momentum", "dampening", "nesterov", "alpha"),
)
#: torch's, where they are not 0.
_DEFAULTS = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "alpha": 0.99}
_OWN_DEFAULTS = {"adamw": {"weight_decay": 0.01}, "lamb": {"eps": 1e-6}}

#: By torch's names. A rule puts the next values in their places.
Moments = Dict[str, Node]


def _times(factor: Node, x: Node) -> Node:
    """The numbers are in float64, and are rounded only where they meet an array."""
    return p.cast(factor, x.dtype) * x


def _blend(moments: Moments, name: str, kept: Node, new: Node) -> Node:
    moments[name] = _times(kept, moments[name]) + _times(1 - kept, new)
    return moments[name]


def _adams_direction(gradient: Node, moments: Moments, given: Mapping[str, Node]) -> Node:
    mean = _blend(moments, "exp_avg", given["beta1"], gradient)
    square = _blend(moments, "exp_avg_sq", given["beta2"], gradient * gradient)
    if "max_exp_avg_sq" in moments:
        square = moments["max_exp_avg_sq"] = p.apply("maximum", moments["max_exp_avg_sq"], square)
    first, second = (1 - p.apply("pow", given[key], given["count"]) for key in ("beta1", "beta2"))
    spread = _times(1 / p.apply("sqrt", second), p.apply("sqrt", square))
    return _times(1 / first, mean) / (spread + p.cast(given["eps"], mean.dtype))


def _adam(weight: Node, gradient: Node, moments: Moments, given: Mapping[str, Node]) -> Node:
    return _adams_direction(gradient + _times(given["weight_decay"], weight), moments, given)


def _adamw(weight: Node, gradient: Node, moments: Moments, given: Mapping[str, Node]) -> Node:
    return _adams_direction(gradient, moments, given) + _times(given["weight_decay"], weight)


def _lamb(weight: Node, gradient: Node, moments: Moments, given: Mapping[str, Node]) -> Node:
    direction = _adamw(weight, gradient, moments, given)
    own, its = (p.apply("sqrt", p.reduce("sum", x * x, [0])) for x in (weight, direction))
    return direction * where((own > 0) & (its > 0), own / its, 1.0)


def _sgd(weight: Node, gradient: Node, moments: Moments, given: Mapping[str, Node]) -> Node:
    gradient = gradient + _times(given["weight_decay"], weight)
    if not moments:
        return gradient
    share = where(equal(given["count"], 1), 1.0, 1 - given["dampening"])
    speed = _times(given["momentum"], moments["momentum_buffer"]) + _times(share, gradient)
    moments["momentum_buffer"] = speed
    return where(given["nesterov"] > 0, gradient + _times(given["momentum"], speed), speed)


def _rmsprop(weight: Node, gradient: Node, moments: Moments, given: Mapping[str, Node]) -> Node:
    gradient = gradient + _times(given["weight_decay"], weight)
    square = _blend(moments, "square_avg", given["alpha"], gradient * gradient)
    if "grad_avg" in moments:
        mean = _blend(moments, "grad_avg", given["alpha"], gradient)
        square = square - mean * mean
    direction = gradient / (p.apply("sqrt", square) + p.cast(given["eps"], square.dtype))
    if "momentum_buffer" in moments:
        direction = _times(given["momentum"], moments["momentum_buffer"]) + direction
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
    given = {
        key: where(is_nan(x), defaults.get(key, 0.0), x)
        for key, x in zip(_NUMBERS, shapes.unbind(numbers, 0))
    }
    bound, moments = p.cast(given["bound"], dtype), {key: arrays[key] for key in moment_names}
    gradient = _times(given["scale"], clamp(arrays["gradient"], -bound, bound))
    direction = _RULES[optimizer](arrays["weight"], gradient, moments, given)
    inputs = (Input("numbers", numbers), *(Input(*pair) for pair in arrays.items()))
    weight = arrays["weight"] - _times(given["rate"], direction)
    return Program(graph, inputs, {"weight": weight, **moments})
