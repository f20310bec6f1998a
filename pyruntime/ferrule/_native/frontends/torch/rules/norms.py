"""Rules for normalisations and softmax."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from ferrule._native.builders import norms, reductions, shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules import promotion
from ferrule._native.frontends.torch.rules.table import rule
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p


def _epsilon(x: Node, eps: Any) -> Node:
    return promotion.as_node(x.graph, eps, x.dtype)


def _with_fixed_statistics(results: Sequence[Node]) -> tuple[Node, ...]:
    """torch passes no derivative through them."""
    return (results[0], *map(p.detach, results[1:]))


@rule("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training")
def native_batch_norm(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    momentum: float,
    eps: float,
    running_mean: Node | None = None,
    running_var: Node | None = None,
    training: bool = False,
) -> tuple[Node, ...]:
    if running_mean is None or running_var is None:
        values, *statistics = norms.over_batch(x, weight, bias, _epsilon(x, eps))
        return _with_fixed_statistics([values, *map(shapes.flatten, statistics)])
    if training:
        raise NotLowerable(
            "its batch norm takes statistics over the batch; call eval() before tracing it"
        )
    values = norms.by_statistics(x, running_mean, running_var, weight, bias, _epsilon(x, eps))
    return (values, *[x.graph.constant([], x.dtype)] * 2)


@rule("batch_norm")
def batch_norm(x: Node, **options: Any) -> Node:
    return native_batch_norm(x, **options)[0]


@rule("_batch_norm_no_update")
def batch_norm_without_update(x: Node, **options: Any) -> tuple[Node, ...]:
    return (*native_batch_norm(x, **options), x.graph.constant([], "int64"))


def _last_axes(x: Node, shape: Sequence[Size]) -> range:
    axes = range(shapes.axis_of(x, -len(shape)), x.rank)
    for axis, extent in zip(axes, shape):
        x.graph.conditions.require_equal(x.shape[axis], extent)
    return axes


@rule("native_layer_norm")
def native_layer_norm(
    x: Node, normalized_shape: Sequence[Size], weight: Node | None, bias: Node | None, eps: float
) -> tuple[Node, ...]:
    axes = _last_axes(x, normalized_shape)
    return _with_fixed_statistics(norms.standardise(x, axes, weight, bias, _epsilon(x, eps)))


@rule("layer_norm")
def layer_norm(x: Node, **options: Any) -> Node:
    return native_layer_norm(x, **options)[0]


@rule("_fused_rms_norm")
def fused_rms_norm(
    x: Node, normalized_shape: Sequence[Size], weight: Node | None, eps: float | None
) -> tuple[Node, Node]:
    epsilon = _epsilon(x, float(np.finfo(x.dtype).eps) if eps is None else eps)
    return norms.root_mean_square(x, _last_axes(x, normalized_shape), weight, epsilon)


@rule("rms_norm")
def rms_norm(x: Node, **options: Any) -> Node:
    return fused_rms_norm(x, **options)[0]


@rule("native_group_norm")
def native_group_norm(
    x: Node, weight: Node | None, bias: Node | None, group: Size, eps: float, **extents: Size
) -> tuple[Node, ...]:
    return tuple(norms.group(x, group, weight, bias, _epsilon(x, eps)))


@rule("group_norm")
def group_norm(
    x: Node, num_groups: Size, weight: Node | None, bias: Node | None, eps: float
) -> Node:
    return native_group_norm(x, weight, bias, num_groups, eps)[0]


@rule("instance_norm")
def instance_norm(
    x: Node,
    weight: Node | None,
    bias: Node | None,
    use_input_stats: bool,
    eps: float,
    **running: Any,
) -> Node:
    if not use_input_stats:
        return batch_norm(x, weight=weight, bias=bias, eps=eps, **running)
    if running["running_mean"] is not None:
        raise NotLowerable(
            "its instance norm updates its statistics; call eval() before tracing it"
        )
    shapes.axis_of(x, 2)
    return group_norm(x, x.shape[1], weight, bias, eps)


@rule("_weight_norm_interface")
def weight_and_norm(v: Node, g: Node, dim: int) -> tuple[Node, Node]:
    length = reductions.norm(v, [axis for axis in range(v.rank) if axis != dim])
    return v * (g / length), length


@rule("_weight_norm")
def weight_norm(v: Node, g: Node, dim: int) -> Node:
    return weight_and_norm(v, g, dim if dim == -1 else shapes.axis_of(v, dim))[0]


def _in_dtype(x: Node, dtype: str | None) -> Node:
    return p.with_rank(p.cast(x, dtype or x.dtype), 1)


@rule("softmax", "_softmax", "special_softmax")
def softmax(x: Node, dim: int, dtype: str | None = None, half_to_float: bool = False) -> Node:
    return p.reshape(norms.softmax(_in_dtype(x, dtype), dim), x.shape)


@rule("_safe_softmax")
def safe_softmax(x: Node, dim: int, dtype: str | None = None) -> Node:
    return p.reshape(norms.softmax(_in_dtype(x, dtype), dim, allows_none=True), x.shape)


@rule("log_softmax", "_log_softmax", "special_log_softmax")
def log_softmax(x: Node, dim: int, dtype: str | None = None, half_to_float: bool = False) -> Node:
    return p.reshape(norms.log_softmax(_in_dtype(x, dtype), dim), x.shape)
