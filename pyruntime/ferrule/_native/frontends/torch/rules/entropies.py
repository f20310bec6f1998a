"""Rules for the losses that compare classes or probabilities."""

from __future__ import annotations

from typing import Any

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import norms, reductions, shapes
from ferrule._native.frontends.torch.rules.promotion import as_node
from ferrule._native.frontends.torch.rules.table import Context, rule
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p

_NONE, _MEAN = 0, 1


def _reduced(values: Node, reduction: int, shares: Node | None = None) -> Node:
    """A mean is over the sum of the `shares`, which is otherwise the count of values."""
    if reduction == _NONE:
        return values
    every = range(values.rank)
    total = p.reshape(reductions.total(values, every), ())
    if reduction != _MEAN:
        return total
    if shares is None:
        return total / shapes.scalar(values.graph, values.count, values.dtype)
    return total / p.reshape(reductions.total(shares, every), ())


def _along_classes(x: Node, weight: Node | None) -> tuple[int, Node]:
    """Their axis, and the weight of each in the shape of `x`."""
    axis = min(1, x.rank - 1)
    if weight is None:
        return axis, p.expand(x.graph.constant(1, x.dtype), x.shape)
    x.graph.conditions.require_equal(weight.count, x.shape[axis])
    shape = [n if each == axis else 1 for each, n in enumerate(x.shape)]
    return axis, p.expand(p.reshape(weight, shape), x.shape)


def _over_classes(x: Node, axis: int) -> Node:
    return shapes.squeeze(reductions.total(x, [axis]), axis)


@rule("nll_loss_nd", "nll_loss")
def _of_classes(
    x: Node,
    target: Node,
    weight: Node | None,
    reduction: int,
    ignore_index: int,
    context: Context,
    label_smoothing: Any = 0,
) -> Node:
    axis, weights = _along_classes(x, weight)
    labels, classes = shapes.unsqueeze(target, axis), x.graph.size(x.shape[axis])
    for own, theirs in zip(p.replaced(x.shape, axis, 1), labels.shape):
        x.graph.conditions.require_equal(own, theirs)
    is_kept = ~e.equal(labels, ignore_index)
    context.check(~is_kept | ((labels >= 0) & (labels < classes)), "a class is out of bounds")
    is_own = is_kept & e.equal(labels, shapes.positions(x, axis))
    parts = e.where(is_own, x * weights, 0)
    if label_smoothing != 0:
        share = as_node(x.graph, label_smoothing, x.dtype)
        even = e.where(is_kept, x * weights, 0) / p.cast(classes, x.dtype)
        parts = parts * (1 - share) + even * share
    shares = _over_classes(e.where(is_own, weights, 0), axis)
    return _reduced(-_over_classes(parts, axis), reduction, shares)


@rule("cross_entropy_loss")
def _cross_entropy(x: Node, target: Node, context: Context, **options: Any) -> Node:
    axis, weights = _along_classes(x, options["weight"])
    logarithms = norms.log_softmax(x, axis)
    if not target.is_real:
        return _of_classes(logarithms, target, context=context, **options)
    share = as_node(x.graph, options["label_smoothing"], x.dtype)
    smoothed = target * (1 - share) + share / shapes.scalar(x.graph, x.shape[axis], x.dtype)
    return _reduced(-_over_classes(logarithms * smoothed * weights, axis), options["reduction"])


@rule("binary_cross_entropy_with_logits")
def _of_logits(
    x: Node, target: Node, weight: Node | None, pos_weight: Node | None, reduction: int
) -> Node:
    of_ones = -rule["log_sigmoid"](x) * (target if pos_weight is None else target * pos_weight)
    values = of_ones - rule["log_sigmoid"](-x) * (1 - target)
    return _reduced(values if weight is None else values * weight, reduction)


@rule("kl_div")
def _divergence(x: Node, target: Node, reduction: int, log_target: bool) -> Node:
    if log_target:
        return _reduced(p.apply("exp", target) * (target - x), reduction)
    return _reduced(rule["xlogy"](target, target) - target * x, reduction)
