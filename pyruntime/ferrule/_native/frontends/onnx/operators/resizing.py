"""Interpolation."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ferrule._native.builders import elementwise, interpolation, sampling, shapes
from ferrule._native.builders.elementwise import equal, where
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.onnx.scope import Step, operator
from ferrule._native.ir import Node, Size, sizes
from ferrule._native.ir import primitives as p

_ROUNDINGS = {
    "round_prefer_floor": lambda places: elementwise.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: p.apply("floor", places + 0.5),
    "floor": lambda places: p.apply("floor", places),
    "ceil": elementwise.ceil,
}
_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


class _Axis(NamedTuple):
    extent: Size
    points: Size
    #: The scale is the first scalar over the second. Kept apart, they place a tie exactly.
    scale: tuple[Node, Node]
    #: The scale, if it is a whole number.
    whole: int | None


def _by_scale(x: Node, axis: int, scale: Node, step: Step) -> _Axis:
    extent, (factor,) = x.shape[axis], step.scope.extents.reals(scale)
    wide = p.cast(scale, "float64" if x.dtype == "float64" else "float32")
    ratio = wide, p.scalar_like(wide, 1)
    if factor is None:
        return _Axis(extent, step.sizes(scale * extent)[0], ratio, None)
    count = interpolation.scaled_extent(x, axis, factor, "float32")
    return _Axis(extent, count, ratio, int(factor) if factor % 1 == 0 else None)


def _by_count(x: Node, axis: int, count: Size, is_exact: bool) -> _Axis:
    """Unless it `is_exact`, the scale is rounded to float32, as ONNX Runtime's is."""
    whole = sizes.exact_quotient(count, x.shape[axis])
    dtype = "float64" if is_exact else "float32"
    new, old = (shapes.scalar(x.graph, each, dtype) for each in (count, x.shape[axis]))
    scale = (new, old) if is_exact else (new / old, p.scalar_like(new, 1))
    return _Axis(x.shape[axis], count, scale, whole if isinstance(whole, int) else None)


def _places(axis: _Axis, transformation: str) -> Node:
    new, old = axis.scale
    graph = new.graph
    steps = p.cast(graph.iota(axis.points), new.dtype)
    if transformation == "asymmetric":
        return steps * old / new
    if transformation == "align_corners":
        return steps * (axis.extent - 1) / graph.conditions.larger(axis.points - 1, 1)
    centres = (steps + 0.5) * old / new
    if transformation == "half_pixel_symmetric":
        centres = centres + (1 - axis.points * old / (new * axis.extent)) * axis.extent / 2
    if transformation == "pytorch_half_pixel":
        return where(graph.size(axis.points) > 1, centres - 0.5, 0)
    return centres - {"tf_half_pixel_for_nn": 0, **dict.fromkeys(_CENTRED, 0.5)}[transformation]


@operator("Resize", "Upsample")
def resize(x: Node, *inputs: Any, step: Step, scales: Any = None, **options: Any) -> Node:
    if step.version >= 11:
        return _resize(x, *inputs[1:], step=step, **options)
    scales = inputs[0] if inputs else x.graph.constant(scales, "float32")
    shrinks = any(each is not None and each < 1 for each in step.scope.extents.reals(scales))
    if shrinks and options.get("mode", "nearest") == "nearest":
        raise NotLowerable("it shrinks to the nearest cells in an opset that leaves open which")
    options.update(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    return _resize(x, scales, step=step, **options)


def _resize(
    x: Node,
    scales: Node | None = None,
    counts: Node | None = None,
    *,
    step: Step,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    axes: Any = None,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
) -> Node:
    transformation = coordinate_transformation_mode
    if antialias or keep_aspect_ratio_policy != "stretch":
        raise NotLowerable("it resizes with antialiasing or to keep an aspect ratio")
    axes = [shapes.axis_of(x, axis) for axis in axes or range(x.rank)]
    if scales is not None and scales.count != 0:
        plans = [
            _by_scale(x, axis, each, step) for axis, each in zip(axes, shapes.unbind(scales, 0))
        ]
    else:
        is_exact = mode == "nearest" or x.dtype == "float64"
        plans = [_by_count(x, *pair, is_exact) for pair in zip(axes, step.sizes(counts))]
    is_unchanged = functools.reduce(
        Node.__and__, (equal(x.graph.size(each.points), each.extent) for each in plans)
    )
    if transformation in _CENTRED:
        repeats = nearest_mode.startswith("round")
    else:
        repeats = nearest_mode == "floor" and transformation != "align_corners"
    for axis, plan in sorted(zip(axes, plans), reverse=True):
        if plan.whole == 1 or (plan.whole and mode == "nearest" and repeats):
            x = shapes.repeat_each(x, axis, plan.whole)
        elif plan.whole and "linear" in mode and transformation in _CENTRED:
            x = interpolation.refine_linearly(x, axis, plan.whole)
        else:
            steps = p.cast(x.graph.iota(plan.points), plan.scale[0].dtype)
            places = where(is_unchanged, steps, _places(plan, transformation))
            if mode == "nearest":
                x = interpolation.take(x, axis, _ROUNDINGS[nearest_mode](places))
            elif mode == "cubic":
                x = interpolation.cubic(x, axis, places, cubic_coeff_a, bool(exclude_outside))
            else:
                x = interpolation.linear(x, axis, places)
    return x


@operator("GridSample")
def grid_sample(
    x: Node,
    grid: Node,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Node:
    """Before opset 20 the modes are "bilinear" and "bicubic"."""
    mode = {"bilinear": "linear", "bicubic": "cubic"}.get(mode, mode)
    return sampling.sample(x, grid, sampling.Sampling(mode, padding_mode, bool(align_corners)))
