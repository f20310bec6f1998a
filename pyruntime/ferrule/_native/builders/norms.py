"""Normalisations, and softmax."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from ferrule._native.builders import reductions, shapes
from ferrule._native.builders.convolutions import per_channel
from ferrule._native.errors import WrongKind
from ferrule._native.ir import Node, Operand, Size
from ferrule._native.ir import primitives as p


class Normalised(NamedTuple):
    values: Node
    #: With extent 1 along the axes that they sum up.
    mean: Node
    inverse_deviation: Node


def _inverse_root(variance: Node, epsilon: Operand) -> Node:
    return 1 / p.apply("sqrt", variance + epsilon)


def _moments(x: Node, axes: Sequence[int], epsilon: Operand) -> tuple[Node, Node, Node]:
    """The mean as a rounded value and the rest, and the inverse deviation. Both sums of the second
    pass read the same deviations, so a large field is read just twice."""
    rounded = p.detach(reductions.mean(x, axes))
    deviations = x - rounded
    rest = reductions.mean(deviations, axes)
    variance = reductions.mean(deviations * deviations, axes) - rest * rest
    return rounded, rest, _inverse_root(p.apply("at_least", variance, 0), epsilon)


def _affine(x: Node, weight: Node | None, bias: Node | None) -> Node:
    for each in (weight, bias):
        if each is not None and each.dtype != x.dtype:
            raise WrongKind(x.dtype, each.dtype)
    if weight is not None and bias is not None:
        return p.apply("multiply_add", x, weight, bias)
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def standardise(
    x: Node, axes: Sequence[int], weight: Node | None, bias: Node | None, epsilon: Operand
) -> Normalised:
    """The weight and the bias broadcast with `x`."""
    rounded, rest, scale = _moments(x, axes, epsilon)
    return Normalised(_affine((x - rounded - rest) * scale, weight, bias), rounded + rest, scale)


def root_mean_square(
    x: Node, axes: Sequence[int], weight: Node | None, epsilon: Operand
) -> tuple[Node, Node]:
    """The values, and the inverse of the root."""
    scale = _inverse_root(reductions.mean(x * x, axes), epsilon)
    return _affine(x * scale, weight, None), scale


def group(
    x: Node, groups: Size, weight: Node | None, bias: Node | None, epsilon: Operand
) -> Normalised:
    """Of [batch, channels, ...]. The statistics are [batch, groups]."""
    grouped = shapes.unflatten(x, 1, [groups, -1])
    rounded, rest, scale = _moments(grouped, range(2, grouped.rank), epsilon)

    def by_channel(statistic: Node) -> Node:
        """The last pass keeps the shape of `x`, to be fused with the activation after it."""
        spread = p.expand(statistic, p.replaced(statistic.shape, 2, grouped.shape[2]))
        return shapes.flatten(spread, 1, 2)

    weight, bias = _by_channel(x, weight), _by_channel(x, bias)
    deviations = x - by_channel(rounded) - by_channel(rest)
    values = _affine(deviations, _affine(by_channel(scale), weight, None), bias)
    return Normalised(values, *(shapes.flatten(each, 1) for each in (rounded + rest, scale)))


def by_statistics(
    x: Node, mean: Node, variance: Node, weight: Node | None, bias: Node | None, epsilon: Operand
) -> Node:
    """A batch norm in evaluation: one multiply-add, by factors that fold."""
    scale = _affine(_inverse_root(per_channel(x, variance), epsilon), _by_channel(x, weight), None)
    shift = -per_channel(x, mean) * scale
    return _affine(x, scale, _affine(shift, None, _by_channel(x, bias)))


def over_batch(x: Node, weight: Node | None, bias: Node | None, epsilon: Operand) -> Normalised:
    """All else is folded by channel, so that a training step keeps only the deviations."""
    rounded, rest, scale = _moments(x, [0, *range(2, x.rank)], epsilon)
    factor = _affine(scale, _by_channel(x, weight), None)
    shift = _affine(-rest * factor, None, _by_channel(x, bias))
    return Normalised(_affine(x - rounded, factor, shift), rounded + rest, scale)


def _by_channel(x: Node, values: Node | None) -> Node | None:
    return None if values is None else per_channel(x, values)


def softmax_terms(x: Node, axis: int, allows_none: bool = False) -> tuple[Node, Node]:
    """Two factors of the softmax: powers, and the inverse of their sum.
    With `allows_none`, a row of -inf alone gives zeros where it would give NaN."""
    largest = p.detach(reductions.reduce("max", x, [axis]))
    if allows_none:
        largest = p.apply("maximum", largest, float(np.finfo(x.dtype).min))
    powers = p.apply("exp", x - largest)
    total = reductions.total(powers, [axis])
    return powers, 1 / (p.apply("at_least", total, 0.5) if allows_none else total)


def softmax(x: Node, axis: int, allows_none: bool = False) -> Node:
    powers, scale = softmax_terms(x, axis, allows_none)
    return powers * scale


def log_softmax(x: Node, axis: int) -> Node:
    shifted = x - p.detach(reductions.reduce("max", x, [axis]))
    return shifted - p.apply("log", reductions.total(p.apply("exp", shifted), [axis]))
