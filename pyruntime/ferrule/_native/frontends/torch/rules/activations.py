"""Rules for activation functions, and for losses that are elementwise."""

from __future__ import annotations

from typing import Any

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import reductions, shapes
from ferrule._native.errors import NotLowerable, WrongKind
from ferrule._native.frontends.torch.rules.promotion import as_node, promoted
from ferrule._native.frontends.torch.rules.table import rule
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p


def _like(x: Node, *values: Any) -> list[Node]:
    return [as_node(x.graph, value, x.dtype) for value in values]


@rule("elu")
def _elu(x: Node, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Node:
    return e.elu(x, *(1 if v == 1 else _like(x, v)[0] for v in (alpha, scale, input_scale)))


@rule("celu")
def _celu(x: Node, alpha: Any = 1) -> Node:
    return _elu(x, alpha, 1, 1 if alpha == 1 else 1 / _like(x, alpha)[0])


@rule("gelu")
def _gelu(x: Node, approximate: str = "none") -> Node:
    return p.apply({"none": "gelu", "tanh": "gelu_tanh"}[approximate], x)


@rule("prelu")
def _prelu(x: Node, weight: Node) -> Node:
    if weight.count == 1:
        return _leaky(x, p.reshape(weight, ()))
    x.graph.conditions.require_equal(x.shape[shapes.axis_of(x, 1)], weight.count)
    return _leaky(x, shapes.along(weight, 1, x.rank))


@rule("_prelu_kernel")
def _leaky(x: Node, weight: Node) -> Node:
    if x.dtype != weight.dtype:
        raise WrongKind(x.dtype, weight.dtype)
    return p.apply("leaky_relu", x, weight)


@rule("rrelu")
def _rrelu(x: Node, lower: Any, upper: Any, training: bool) -> Node:
    if training:
        raise NotLowerable("its RReLU is in training mode")
    return _leaky(x, *_like(x, (lower + upper) / 2))


@rule("rrelu_with_noise_functional")
def _rrelu_and_slopes(x: Node, noise: Node, lower: Any, upper: Any, training: bool) -> Any:
    return _rrelu(x, lower, upper, training), noise


@rule("threshold")
def _threshold(x: Node, threshold: Any, value: Any) -> Node:
    threshold, value = _like(x, threshold, value)
    return e.where(x <= threshold, value, x)


@rule("hardshrink")
def _hard_shrink(x: Node, lambd: Any = 0.5) -> Node:
    return e.where(e.magnitude(x) <= _like(x, lambd)[0], 0, x)


@rule("softshrink")
def _soft_shrink(x: Node, lambd: Any = 0.5) -> Node:
    (width,) = _like(x, lambd)
    return x - e.clamp(x, -width, width)


@rule("glu")
def _glu(x: Node, dim: int = -1) -> Node:
    values, gates = shapes.split(x, dim, [x.shape[shapes.axis_of(x, dim)] // 2] * 2)
    return values * p.apply("sigmoid", gates)


rule.update(
    relu=lambda x: p.apply("relu", x) if x.is_real else e.clamp(x, 0),
    relu6=lambda x: e.saturate(x, 0, 6),
    hardtanh=lambda x, min_val=-1, max_val=1: e.saturate(x, *_like(x, min_val, max_val)),
    leaky_relu=lambda x, negative_slope=0.01: _leaky(x, *_like(x, negative_slope)),
    softplus=lambda x, beta=1, threshold=20: p.apply("softplus", x, *_like(x, beta, threshold)),
    log_sigmoid=lambda x: p.apply("softplus", x, -1, 40),
    log_sigmoid_forward=lambda x: (rule["log_sigmoid"](x), x),
    silu=lambda x: p.apply("silu", x),
    selu=e.selu,
    mish=e.mish,
    hardsigmoid=e.hard_sigmoid,
    hardswish=e.hard_swish,
)


def _loss(losses: Node, reduction: int) -> Node:
    if reduction == 0:
        return losses
    combine = reductions.mean if reduction == 1 else reductions.total
    return p.reshape(combine(losses, range(losses.rank)), ())


def _error(x: Node, target: Node) -> Node:
    return p.apply("sub", *promoted(x, target))


@rule("huber_loss")
def _huber(x: Node, target: Node, reduction: int = 1, delta: float = 1.0) -> Node:
    gap = e.magnitude(_error(x, target))
    near = e.clamp(gap, None, delta)
    return _loss(near * (gap - 0.5 * near), reduction)


@rule("smooth_l1_loss")
def _smooth_l1(x: Node, target: Node, reduction: int = 1, beta: float = 1.0) -> Node:
    return _huber(x, target, reduction, beta) / beta if beta else _l1(x, target, reduction)


@rule("l1_loss")
def _l1(x: Node, target: Node, reduction: int = 1) -> Node:
    return _loss(e.magnitude(_error(x, target)), reduction)


@rule("mse_loss")
def _mse(x: Node, target: Node, reduction: int = 1) -> Node:
    return _loss(e.whole_power(_error(x, target), 2), reduction)
