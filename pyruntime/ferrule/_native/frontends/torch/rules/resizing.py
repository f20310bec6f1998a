"""Rules for interpolation. New points are placed with torch's own roundings."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np

from ferrule._native.builders import interpolation, pooling, sampling, shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules.fields import for_each_axis
from ferrule._native.frontends.torch.rules.table import rule
from ferrule._native.ir import Node, Size, sizes
from ferrule._native.ir import primitives as p

#: On two axes torch has a second kernel for results whose extents add up to no more than this.
_SMALL_IMAGE = 128
#: A whole factor repeats cells if torch's rounded places say so for this many of them.
_CELLS_TRIED = 2**14


def _spacing(x: Node, axis: int, count: Size, factor: float | None, dtype: str) -> Node:
    """The distance between new points, in old ones."""
    if factor:
        return x.graph.constant(1 / factor, dtype)
    return shapes.scalar(x.graph, x.shape[axis], dtype) / count


def _whole_factor(x: Node, axis: int, count: Size, factor: float | None) -> int | None:
    whole = sizes.exact_quotient(count, x.shape[axis])
    return whole if isinstance(whole, int) and whole > 0 and factor in (None, whole) else None


def _repeats_cells(factor: int, shift: float) -> bool:
    firsts = np.arange(_CELLS_TRIED, dtype=np.float32) * np.float32(factor) + np.float32(shift)
    return bool((np.floor(firsts * np.float32(1 / factor)) == np.arange(_CELLS_TRIED)).all())


def _nearest(x: Node, axis: int, grid: Sequence[Size], factor: float | None, shift: float) -> Node:
    graph, count = x.graph, grid[axis - 2]
    whole = _whole_factor(x, axis, count, factor)
    if whole and _repeats_cells(whole, shift):
        return shapes.repeat_each(x, axis, whole)

    def places(dtype: str, product_dtype: str) -> Node:
        spacing = p.cast(_spacing(x, axis, count, factor, dtype), product_dtype)
        exact = (p.cast(graph.iota(count), product_dtype) + shift) * spacing
        return p.cast(p.cast(exact, "float32"), "int64")

    dtype = "float64" if x.dtype == "float64" else "float32"
    chosen = places(dtype, "float64" if shift else dtype)
    if len(grid) == 2:
        small = places("float32", "float64" if shift else "float32")
        if not shift:
            for times in (1, 2):
                is_whole = p.apply("equal", graph.size(count), x.shape[axis] * times)
                small = p.apply(
                    "where", is_whole, p.apply("floor_divide", graph.iota(count), times), small
                )
        chosen = p.apply("where", graph.size(sum(grid)) <= _SMALL_IMAGE, small, chosen)
    return interpolation.take(x, axis, chosen)


def _smooth(
    x: Node, axis: int, count: Size, factor: float | None, is_cubic: bool, align_corners: bool
) -> Node:
    graph, extent = x.graph, x.shape[axis]
    whole = _whole_factor(x, axis, count, factor)
    if whole == 1 or (whole and not align_corners and not is_cubic):
        return interpolation.refine_linearly(x, axis, whole)
    steps = p.cast(graph.iota(count), x.dtype)
    if align_corners:
        gaps = shapes.scalar(graph, graph.conditions.larger(count - 1, 1), x.dtype)
        places = steps * ((extent - 1) / gaps)
    else:
        # torch rounds once here, by a fused multiply-add.
        spacing = p.cast(_spacing(x, axis, count, factor, x.dtype), "float64")
        places = p.cast((p.cast(steps, "float64") + 0.5) * spacing - 0.5, x.dtype)
    if is_cubic:
        return interpolation.cubic(x, axis, places)
    if factor:
        places = p.apply("where", p.apply("equal", graph.size(count), extent), steps, places)
    return interpolation.linear(x, axis, places)


def _resize(
    x: Node, mode: str, grid: Any, factors: Sequence[float | None], align_corners: bool = False
) -> Node:
    shapes.require_rank(x, len(factors) + 2)
    if grid is None:
        grid = _scaled_grid(x, factors)
    grid = list(map(x.graph.conditions.resolve, for_each_axis(grid, len(factors))))
    for axis in reversed(range(2, x.rank)):
        x.graph.conditions.require_at_least(grid[axis - 2], 1)
        if mode.startswith("nearest"):
            x = _nearest(x, axis, grid, factors[axis - 2], 0.0 if mode == "nearest" else 0.5)
        else:
            x = _smooth(x, axis, grid[axis - 2], factors[axis - 2], "cubic" in mode, align_corners)
    return x


def _scaled_grid(x: Node, factors: Sequence[Any]) -> list[Size]:
    return [interpolation.scaled_extent(x, axis, each) for axis, each in enumerate(factors, 2)]


def _upsample(mode: str, count: int) -> Callable[..., Node]:
    def upsample(x: Node, output_size: Any, align_corners: bool = False, **scales: Any) -> Node:
        given = scales["scale_factors"] if "scale_factors" in scales else list(scales.values())
        return _resize(x, mode, output_size, for_each_axis(given, count), align_corners)

    return upsample


UPSAMPLINGS = {"upsample_bicubic2d": _upsample("cubic", 2)}
for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    UPSAMPLINGS[f"upsample_nearest{_count}d"] = _upsample("nearest", _count)
    UPSAMPLINGS[f"_upsample_nearest_exact{_count}d"] = _upsample("nearest-exact", _count)
    UPSAMPLINGS[f"upsample_{_linear}{_count}d"] = _upsample("linear", _count)
rule.update(UPSAMPLINGS)


@rule("__interpolate", "__upsample")
def interpolate(
    x: Node,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Node:
    if antialias or mode == "lanczos":
        raise NotLowerable("it interpolates with antialiasing, which the native engine lacks")
    count = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.get(mode, x.rank - 2)
    shapes.require_rank(x, 3, 4, 5)
    factors = for_each_axis(scale_factor, count)
    if size is None and (recompute_scale_factor or mode == "area"):
        size, factors = _scaled_grid(x, factors), [None] * count
    if mode == "area":
        return pooling.adaptive_mean(x, for_each_axis(size, count))
    return _resize(x, mode, size, factors, bool(align_corners))


@rule("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    x: Node, grid: Node, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Node:
    shapes.require_rank(x, 4, 5)
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return sampling.sample(x, grid, sampling.Sampling(mode, padding, align_corners))


@rule("affine_grid_generator")
def affine_grid(theta: Node, size: Sequence[Size], align_corners: bool) -> Node:
    return sampling.affine_grid(theta, size[2:], align_corners)
