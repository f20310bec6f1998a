"""Folds constant factors, and layers with nothing between them, into weights.

A bias is never folded: `(x - mean) @ w` is accurate where `x @ w - mean @ w` cancels. Nor is a
matrix touched that may take exact differences, such as those of pressures between levels.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ferrule._native.ir import Node, facts, families
from ferrule._native.ir import primitives as p
from ferrule._native.ir.sizes import is_static, numbers
from ferrule._native.passes.rewrites.usage import Usage, literal
from ferrule._native.passes.rewrites.views import kept_axes, moved, under_views, viewed

#: Two numbers of at most this magnitude, or its inverse, multiply within the range of float32.
_MODERATE = 2.0**60


class _Layer(NamedTuple):
    """A `contract` or `conv` of values with a constant."""

    node: Node
    x: Node
    weight: Node

    @staticmethod
    def of(node: Node) -> _Layer | None:
        if node.op not in families.PRODUCTS or node.is_constant:
            return None
        x, weight = sorted(node.inputs, key=lambda each: each.is_constant)
        return _Layer(node, x, weight) if weight.is_constant else None

    @property
    def size(self) -> int:
        return math.prod(numbers(self.weight.shape))

    @property
    def summed(self) -> tuple[int, ...]:
        """The weight's axes."""
        return self.node["axes"] if self.node.op == "contract" else (*range(1, self.node.rank),)

    @property
    def outputs(self) -> list[int]:
        """The axes that the weight adds to a `contract`."""
        return [i for i, n in enumerate(self.weight.shape) if n != 1 and i not in self.summed]

    def on(self, x: Node, weight: Node) -> Node:
        if self.node.op == "conv":
            return p.conv(x, weight, **self.node.attributes)
        return p.contract(x, weight, self.summed)

    def may_change(self, usage: Usage) -> bool:
        return not usage.is_shared_weight(self.weight, self.node) and facts.is_true(
            facts.everywhere(_is_moderate(self.weight) | p.apply("equal", self.weight, 0))
            & facts.everywhere(_rounds(self.weight, self.summed))
        )


def _is_moderate(values: Node) -> Node:
    magnitudes = p.apply("abs", values)
    return (magnitudes < _MODERATE) & (magnitudes > 1 / _MODERATE)


def _rounds(weight: Node, summed: tuple[int, ...]) -> Node:
    """Whether no sum has two terms that are exact, and so could cancel without any error."""
    # Beside this multiple of itself, a number keeps only its first bit.
    large = weight * 2.0 ** np.finfo(weight.dtype).nmant
    is_exact = p.apply("equal", (large + weight) - large, weight) & p.apply("not_equal", weight, 0)
    return p.reduce("sum", p.cast(is_exact, weight.dtype), summed) < 2


def _sign(values: Node) -> Node:
    return p.cast(values > 0, values.dtype) - p.cast(values < 0, values.dtype)


def rewritten(node: Node, usage: Usage, largest: float) -> Node | None:
    """Nothing is folded into a matrix of more than `largest` elements."""
    layer = _Layer.of(node)
    if layer is None:
        return _factor_after(node, usage, largest)
    base, views = under_views(layer.x, usage)
    if not usage.is_private(base):
        return None
    if base.op == "concat":
        return _without_zeros(layer, base, views, usage)
    if layer.size > largest:
        return None
    if earlier := _Layer.of(base):
        return _as_one_layer(earlier, views, layer, usage) if earlier.size <= largest else None
    return _factor_before(layer, base, views, usage)


def _scaling(node: Node) -> tuple[Node, Node] | None:
    """The values and the constant of a product or quotient."""
    if node.op != "map" or node["function"] not in ("mul", "div") or not node.is_real:
        return None
    x, factor = node.inputs
    if x.is_constant and node["function"] == "mul":
        x, factor = factor, x
    return (x, factor) if factor.is_constant and x.shape == node.shape else None


def _scaled(layer: _Layer, scaling: Node, factor: Node | None, usage: Usage) -> Node | None:
    """The layer's weight with the factor, which lies along the weight's axes."""
    if factor is None or any(n not in (1, own) for n, own in zip(factor.shape, layer.weight.shape)):
        return None
    if not layer.may_change(usage) or not facts.is_true(_is_moderate(factor)):
        return None
    return p.apply(scaling["function"], layer.weight, factor)


def _factor_before(layer: _Layer, base: Node, views: list[Node], usage: Usage) -> Node | None:
    if not (scaling := _scaling(base)):
        return None
    x, factor = scaling
    axes = kept_axes(base, views)
    if layer.node.op == "conv":
        axes = {a: b for a, b in axes.items() if b == 1 and layer.node["groups"] == 1}
    weight = _scaled(layer, base, moved(factor, axes, layer.x.rank), usage)
    return weight and layer.on(viewed(x, views), weight)


def _factor_after(node: Node, usage: Usage, largest: float) -> Node | None:
    if not (scaling := _scaling(node)):
        return None
    base, views = under_views(scaling[0], usage)
    layer = _Layer.of(base)
    if layer is None or layer.size > largest or not usage.is_private(base):
        return None
    axes = {after: before for before, after in kept_axes(base, views).items()}
    if base.op == "conv":
        axes = {after: 0 for after, before in axes.items() if before == 1}
    weight = _scaled(layer, node, moved(scaling[1], axes, base.rank), usage)
    return weight and viewed(layer.on(layer.x, weight), views)


def _without_zeros(layer: _Layer, joined: Node, views: list[Node], usage: Usage) -> Node | None:
    """Leaves out the parts of a concat that are zero, with their share of the weight."""
    along = joined["axis"]
    axis = kept_axes(joined, views).get(along)
    is_summed = axis in layer.summed if layer.node.op == "contract" else axis == 1
    if axis is None or not is_summed or layer.node.attributes.get("groups", 1) != 1:
        return None
    if not is_static(part.shape[along] for part in joined.inputs):
        return None
    parts, shares, start = [], [], 0
    for part in joined.inputs:
        if literal(part) != 0:
            parts.append(part)
            shares.append(p.narrow(layer.weight, axis, start, part.shape[along]))
        start += part.shape[along]
    if len(parts) in (0, len(joined.inputs)) or usage.is_shared_weight(layer.weight, layer.node):
        return None
    if not facts.is_true(p.apply("abs", layer.weight) < np.inf):
        return None
    return layer.on(viewed(p.concat(parts, along), views), p.concat(shares, axis))


def _as_one_layer(first: _Layer, views: list[Node], second: _Layer, usage: Usage) -> Node | None:
    for each in (first, second):
        if each.node.op != "contract" or len(each.summed) != 1 or len(each.outputs) != 1:
            return None
        if each.x.shape[each.outputs[0]] != 1:
            return None
    (inner,), (middle,), (hidden,), (outer,) = (
        first.summed,
        first.outputs,
        second.summed,
        second.outputs,
    )
    if kept_axes(first.node, views).get(middle) != hidden:
        return None
    a, b = (
        moved(first.weight, {inner: 1, middle: 2}, 3),
        moved(second.weight, {outer: 0, hidden: 2}, 3),
    )
    assert a and b
    (_, inputs, width), outputs = a.shape, b.shape[0]
    if inputs * (outputs + 1) >= width * (inputs + outputs):  # type: ignore[operator]
        return None
    if not (first.may_change(usage) and second.may_change(usage)):
        return None
    # An infinite input meets both signs on its way to each output, and so makes all of them NaN.
    signs = p.contract(_sign(a), _sign(b), [2])
    if not facts.is_true(p.apply("abs", signs) < width):
        return None
    weight = moved(p.contract(a, b, [2]), {0: middle, 1: inner}, first.node.rank)
    assert weight
    result = viewed(first.on(nan_for_infinity(first.x), weight), views)
    swap = {hidden: outer, outer: hidden}
    return p.permute(result, [swap.get(axis, axis) for axis in range(result.rank)])


def nan_for_infinity(x: Node) -> Node:
    base, views = under_views(x)
    function = base.attributes.get("function")
    is_done = function == "multiply_add" and base.inputs[0] is base.inputs[2]
    if function in ("tanh", "sigmoid", "sin", "cos") or (is_done and literal(base.inputs[1]) == 0):
        return x
    return viewed(p.apply("multiply_add", base, 0, base), views)
