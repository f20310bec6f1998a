"""Scaled dot-product attention, on [..., heads, positions, width]."""

from __future__ import annotations

import math

from ferrule._native.builders import norms, products, shapes
from ferrule._native.ir import Node, Operand, Size
from ferrule._native.ir import primitives as p


def split_heads(x: Node, heads: Size) -> Node:
    """From [..., positions, heads * width]."""
    return shapes.transpose(shapes.unflatten(x, -1, [heads, -1]), -3, -2)


def join_heads(x: Node) -> Node:
    return shapes.flatten(shapes.transpose(x, -3, -2), -2)


def share_heads(x: Node, heads: Size) -> Node:
    """Keys or values for each of `heads` queries, where groups of them share one."""
    return x if x.shape[-3] == 1 else shapes.repeat_each(x, -3, heads // x.shape[-3])


def scores(query: Node, key: Node, scale: Operand | None = None) -> Node:
    if scale is None:
        scale = 1 / p.apply("sqrt", shapes.scalar(query.graph, query.shape[-1], query.dtype))
    return products.matmul(query * scale, shapes.transpose(key))


def masked(scores: Node, mask: Node) -> Node:
    """A bool is true where a query may look. A real is added."""
    if mask.dtype == "bool":
        mask = p.apply("where", mask, scores.graph.constant(0, scores.dtype), -math.inf)
    return scores + p.cast(mask, scores.dtype)


def hidden(scores: Node, is_hidden: Node) -> Node:
    """Unlike `masked`, it also keeps out a NaN."""
    return p.apply("where", is_hidden, -math.inf, scores)


def causal(scores: Node, offset: Operand = 0) -> Node:
    """Query i looks at the keys up to `i + offset`."""
    return hidden(scores, shapes.positions(scores, -1) > shapes.positions(scores, -2) + offset)


def attend(scores: Node, value: Node, allows_none: bool = True) -> tuple[Node, Node]:
    """The result and the weights. With `allows_none`, a query that may look nowhere gets zeros."""
    powers, scale = norms.softmax_terms(scores, -1, allows_none)
    # The result is mostly narrower than the weights, so it is the one to scale.
    return products.matmul(powers, value) * scale, powers * scale
