"""Convolutions, pooling and norms."""

from __future__ import annotations

from typing import Any, Sequence

from ferrule._native.builders import convolutions, norms, pooling, reductions, shapes
from ferrule._native.frontends.onnx import tensors
from ferrule._native.frontends.onnx.scope import OPERATORS, Step, operator
from ferrule._native.ir import Node, Size, sizes
from ferrule._native.ir import primitives as p

_EPSILON = 9.999999747378752e-06


def _halves(total: Size, auto_pad: str) -> tuple[Size, Size]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _windows(
    x: Node,
    kernel_shape: Sequence[Size],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[pooling.Window]:
    shapes.require_rank(x, len(kernel_shape) + 2)
    windows, count = [], len(kernel_shape)
    for axis, (extent, taps) in enumerate(zip(x.shape[2:], kernel_shape)):
        step, spacing = strides[axis] if strides else 1, dilations[axis] if dilations else 1
        widths: Sequence[Size] = (
            pads[axis::count] if pads and auto_pad in ("", "NOTSET") else (0, 0)
        )
        if auto_pad.startswith("SAME"):
            reach = convolutions.reach_of(taps, spacing)
            total = (extent - 1) // step * step + reach - extent
            is_enough = x.graph.conditions.is_at_least(reach, step)
            widths = _halves(total if is_enough else x.graph.conditions.larger(total, 0), auto_pad)
        hangs_over = bool(ceil_mode) and not auto_pad.startswith("SAME")
        windows.append(pooling.Window(taps, step, widths[0], widths[1], spacing, hangs_over))
    return windows


@operator("Conv")
def conv(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = (),
    **geometry: Any,
) -> Node:
    windows = _windows(x, weight.shape[2:], **geometry)
    stride = [x.graph.conditions.fix(each.stride) for each in windows]
    widths, dilation = (
        [(each.before, each.after) for each in windows],
        [each.dilation for each in windows],
    )
    return convolutions.convolution(x, weight, bias, stride, widths, dilation, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = (),
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (0, 0, 0),
    output_shape: Sequence[int] = (),
    **geometry: Any,
) -> Node:
    conditions, windows = x.graph.conditions, _windows(x, weight.shape[2:], **geometry)
    starts, grid = [], []
    for axis, (extent, each) in enumerate(zip(x.shape[2:], windows)):
        whole = (extent - 1) * each.stride + each.reach + output_padding[axis]
        before, after = each.before, each.after
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(windows)] if output_shape else extent * each.stride
            before, after = _halves(conditions.larger(whole - wanted, 0), auto_pad)
            after = whole - wanted - before if output_shape else after
        starts.append(before)
        grid.append(whole - before - after)
    stride, dilation = (
        [conditions.fix(each.stride) for each in windows],
        [each.dilation for each in windows],
    )
    return convolutions.transposed(x, weight, bias, stride, starts, grid, dilation, group)


@operator("MaxPool")
def max_pool(x: Node, *, step: Step, storage_order: int = 0, **geometry: Any) -> Any:
    windows = _windows(x, **geometry)
    if not any(step.node.output[1:]) or storage_order:
        return pooling.maximum(x, windows)
    planes = shapes.positions(x, 0) * x.shape[1] + shapes.positions(x, 1)
    places = planes * sizes.product(x.shape[2:]) + pooling.places_of_maxima(x, windows)
    return pooling.maximum(x, windows), places


@operator("MaxUnpool")
def max_unpool(x: Node, places: Node, shape: Any = None, *, step: Step, **geometry: Any) -> Node:
    windows = _windows(x, **geometry)
    grid = [(n - 1) * w.stride + w.reach - w.before - w.after for n, w in zip(x.shape[2:], windows)]
    return pooling.unpool(x, places, [*x.shape[:2], *grid] if shape is None else step.sizes(shape))


@operator("AveragePool")
def average_pool(x: Node, *, count_include_pad: int = 0, **geometry: Any) -> Node:
    return pooling.mean(x, _windows(x, **geometry), bool(count_include_pad))


def _power_pool(x: Node, degree: int, windows: Sequence[pooling.Window]) -> Node:
    return reductions.root(
        pooling.total(p.apply("pow", p.apply("abs", x), degree), windows), degree
    )


OPERATORS.update(
    GlobalAveragePool=lambda x: reductions.mean(x, range(2, x.rank)),
    GlobalMaxPool=lambda x: p.reduce("max", x, range(2, x.rank)),
    GlobalLpPool=lambda x, p=2: reductions.norm(x, range(2, x.rank), p),
    LpPool=lambda x, p=2, **geometry: _power_pool(x, p, _windows(x, **geometry)),
)


# ---- Norms ----


@operator("BatchNormalization")
def batch_norm(
    x: Node,
    *statistics: Node,
    epsilon: float = _EPSILON,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    weight, bias, mean, variance = (p.cast(each, x.dtype) for each in statistics)
    if not training_mode:
        return norms.by_statistics(x, mean, variance, weight, bias, epsilon)
    axes = [0, *range(2, x.rank)]
    seen = (shapes.flatten(moment(x, axes)) for moment in (reductions.mean, reductions.variance))
    running = (old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), seen))
    return (norms.over_batch(x, weight, bias, epsilon).values, *running)


@operator("InstanceNormalization")
def instance_norm(x: Node, weight: Node, bias: Node, *, epsilon: float = _EPSILON) -> Node:
    """torch writes a group norm as this on a reshaped field, whose own shape is the one to keep."""
    field = x.inputs[0] if x.op == "reshape" and x.inputs[0].rank > 2 else x
    each = sizes.exact_quotient(field.shape[1], x.shape[1])
    if each is None or field.shape[0] != x.shape[0]:
        field, each = x, 1
    weight, bias = (shapes.repeat_each(values, 0, each) for values in (weight, bias))
    return p.reshape(norms.group(field, x.shape[1], weight, bias, epsilon).values, x.shape)


@operator("GroupNormalization")
def group_norm(
    x: Node,
    weight: Node,
    bias: Node,
    *,
    num_groups: int,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Node:
    """Before opset 21 it has a weight for each group."""
    weight, bias = (shapes.repeat_each(v, 0, x.shape[1] // v.count) for v in (weight, bias))
    return norms.group(x, num_groups, weight, bias, epsilon).values


@operator("LayerNormalization")
def layer_norm(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> tuple[Node, ...]:
    axes = range(shapes.axis_of(x, axis), x.rank)
    values, *statistics = norms.standardise(x, axes, weight, bias, epsilon)
    return (values, *(p.cast(each, tensors.held_dtype(stash_type)) for each in statistics))


@operator("RMSNormalization")
def rms_norm(
    x: Node, weight: Node, *, axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1
) -> Node:
    return norms.root_mean_square(x, range(shapes.axis_of(x, axis), x.rank), weight, epsilon)[0]


def over_length(x: Node, length: Node) -> Node:
    return p.apply("where", p.apply("equal", length, 0), x, x / length)


OPERATORS["LpNormalization"] = lambda x, axis=-1, p=2: over_length(x, reductions.norm(x, [axis], p))


@operator("LRN")
def local_response(
    x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Node:
    windows = [pooling.Window(size, 1, (size - 1) // 2, size // 2)]
    near = pooling.total(x * x, windows + [pooling.Window(1, 1)] * (x.rank - 2))
    return x * p.apply("pow", near * (alpha / size) + bias, -beta)
