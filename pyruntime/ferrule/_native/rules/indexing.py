"""Rules that pick, join, pad and overwrite elements within a row."""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

import numpy as np
import torch

from ferrule._native.constants import Constant
from ferrule._native.errors import MixesRows, NotLowerable, WrongRank
from ferrule._native.graph import Elements, check_size
from ferrule._native.rules.elementwise import mul, sub, where
from ferrule._native.rules.shapes import at_least, unsqueeze
from ferrule._native.rules.table import rule
from ferrule._native.values import Extent, Rows, as_rows, graph_of, promoted_kind

_OPEN_END = 1 << 31


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index, Ellipsis)


def _plain(x: Rows, value: Any) -> Any:
    """An index as numbers."""
    if isinstance(value, Rows):
        raise NotLowerable("it uses its inputs as indices")
    if isinstance(value, Extent):
        raise MixesRows
    return x.graph.constants.plain(value)


def _require_index(x: Rows, axis: int, index: int) -> None:
    extent, needed = x.index.shape[axis], index + 1 if index >= 0 else -index
    x.graph.require(extent, needed, extent >= needed)


@rule("slice")
def slice_(x: Rows, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Rows:
    to_the_end = end is None or end == x.shape[x.axis(dim)] or _plain(x, end) >= _OPEN_END
    if start in (None, 0) and to_the_end and step == 1:
        return x.view(x.index)
    axis = x.row_axis(dim)
    start, end = _plain(x, start), _plain(x, end)
    if x.graph.guessing:
        if start:
            _require_index(x, axis, start)
        if end and not to_the_end:
            _require_index(x, axis, end - 1)
    return x.view(x.index[_along(axis, slice(start, end, _plain(x, step)))])


@rule("select")
def select(x: Rows, dim: int, index: Any) -> Rows:
    axis, index = x.row_axis(dim), _plain(x, index)
    _require_index(x, axis, index)
    return x.view(x.index[_along(axis, index)], x.labels[:axis] + x.labels[axis + 1 :])


@rule("narrow")
def narrow(x: Rows, dim: int, start: Any, length: Any) -> Rows:
    axis, start = x.row_axis(dim), _plain(x, start)
    start += x.index.shape[axis] if start < 0 else 0
    _require_index(x, axis, start + _plain(x, length) - 1)
    return x.view(x.index[_along(axis, slice(start, start + length))])


def _pieces(x: Rows, axis: int, cuts: Any) -> list[Rows]:
    return [x.view(piece) for piece in np.array_split(x.index, cuts, axis)]


@rule("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: Rows, split_sizes: Sequence[Any], dim: int = 0) -> list[Rows]:
    axis, sizes = x.row_axis(dim), [_plain(x, size) for size in split_sizes]
    x.graph.require(x.index.shape[axis], sum(sizes))
    return _pieces(x, axis, np.cumsum(sizes)[:-1])


@rule("split", "unsafe_split")
def split(x: Rows, split_size: Any = None, dim: int = 0, split_sizes: Any = None) -> list[Rows]:
    size = split_sizes if split_size is None else split_size
    if isinstance(size, (list, tuple)):
        return split_with_sizes(x, size, dim)
    axis = x.row_axis(dim)
    x.graph.require(size, 1, _plain(x, size) > 0)
    return _pieces(x, axis, list(range(size, x.index.shape[axis], size)))


@rule("chunk", "unsafe_chunk")
def chunk(x: Rows, chunks: int, dim: int = 0) -> list[Rows]:
    extent = x.index.shape[x.row_axis(dim)]
    x.graph.require(extent, chunks, extent >= chunks or not x.graph.guessing)
    return split(x, -(-extent // chunks), dim)


@rule("tensor_split")
def tensor_split(x: Rows, sections: Any = None, indices: Any = None, dim: int = 0) -> list[Rows]:
    return _pieces(x, x.row_axis(dim), indices if sections is None else sections)


@rule("unbind")
def unbind(x: Rows, dim: int = 0) -> list[Rows]:
    return [select(x, dim, index) for index in range(x.index.shape[x.row_axis(dim)])]


@rule("unfold")
def unfold(x: Rows, dimension: int, size: int, step: int) -> Rows:
    axis = x.row_axis(dimension)
    _require_index(x, axis, size - 1)
    windows = np.lib.stride_tricks.sliding_window_view(x.index, size, axis)
    return x.view(windows[_along(axis, slice(None, None, step))], (*x.labels, ()))


def _picked(x: Any, indices: Sequence[Any]) -> Rows:
    """A view of what constant indices on adjacent axes pick, though torch makes a copy."""
    if not isinstance(x, Rows):
        raise NotLowerable("it uses its inputs as indices")
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    if not axes or axes != list(range(axes[0], axes[-1] + 1)):
        raise NotLowerable("it indexes axes that are not adjacent")
    arrays = []
    for axis in axes:
        values = np.array(_plain(x, indices[axis]))
        x.row_axis(axis)
        if indices[axis].dtype in ("bool", "uint8"):
            if values.ndim != 1:
                raise NotLowerable("it indexes with a mask of several axes")
            x.graph.require(x.index.shape[axis], values.size)
            values = np.flatnonzero(values)
        for extreme in (values.max(initial=0), values.min(initial=0)):
            _require_index(x, axis, int(extreme))
        arrays.append(values.astype(np.int64))
    index = x.index[(*[slice(None)] * axes[0], *arrays, Ellipsis)]
    before, after = x.labels[: axes[0]], x.labels[axes[-1] + 1 :]
    return x.view(index, (*before, *[()] * (index.ndim - len(before) - len(after)), *after))


@rule("index")
def index(x: Any, indices: Sequence[Any]) -> Rows:
    picked = _picked(x, indices)
    return picked.like(picked.elements)


@rule("index_select")
def index_select(x: Any, dim: int, index: Any) -> Rows:
    if not isinstance(x, Rows):
        raise NotLowerable("it uses its inputs as indices")
    picked = rule["index"](x, [None] * x.axis(dim) + [index])
    return picked if index.shape else unsqueeze(picked, x.axis(dim))


@rule("index_fill")
def index_fill(x: Rows, dim: int, index: Any, value: Any) -> Rows:
    return _overwritten(x, lambda y: _picked(y, [None] * x.axis(dim) + [index]), value)


@rule("index_put")
def index_put(
    x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False, unsafe: bool = False
) -> Rows:
    if accumulate or not isinstance(x, Rows):
        raise NotLowerable("it accumulates by index, or into a constant")
    mask = indices[0]
    if len(indices) == 1 and isinstance(mask, Rows) and mask.is_bool:
        if mask.shape != x.shape or not isinstance(values, Constant) or values.shape:
            raise NotLowerable("it picks a number of elements that depends on data")
        return where(mask, as_rows(x.graph, values, x.kind), x)
    result = x.like(x.elements)
    target = _picked(result, indices)
    if np.unique(target.index).size < target.index.size:
        raise NotLowerable("it assigns to one element twice at once")
    target.assign(values)
    return result


def _overwritten(x: Any, part: Callable[[Rows], Rows], value: Any) -> Rows:
    lifted = as_rows(graph_of([x, value]), x, x.kind if isinstance(x, Rows) else value.kind)
    result = lifted.like(lifted.elements)
    part(result).assign(value)
    return result


rule.update(
    copy=lambda x, src, non_blocking=False: _overwritten(x, lambda whole: whole, src),
    fill=lambda x, value: _overwritten(x, lambda whole: whole, value),
    zero=lambda x: _overwritten(x, lambda whole: whole, False),
    select_scatter=lambda x, src, dim, index: _overwritten(x, lambda y: select(y, dim, index), src),
    slice_scatter=lambda x, src, **part: _overwritten(x, lambda y: slice_(y, **part), src),
)


def _rearranged(x: Rows, dims: Sequence[int], move: Callable[..., Elements]) -> Rows:
    return x.like(move(x.elements, tuple(x.row_axis(dim) for dim in dims)))


@rule("flip")
def flip(x: Rows, dims: Sequence[int]) -> Rows:
    return _rearranged(x, dims, np.flip)


@rule("roll")
def roll(x: Rows, shifts: Sequence[int], dims: Sequence[int] = ()) -> Rows:
    if not dims:
        raise MixesRows
    steps = [_plain(x, shift) for shift in shifts]
    return _rearranged(x, dims, lambda elements, axes: np.roll(elements, steps, axes))


@rule("repeat_interleave")
def repeat_interleave(
    x: Rows, repeats: Any, dim: int | None = None, output_size: Any = None
) -> Rows:
    if dim is None:
        raise MixesRows
    return x.like(np.repeat(x.elements, _plain(x, repeats), x.row_axis(dim)))


@rule("diff")
def diff(x: Rows, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Rows:
    x = cat([part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(n):
        x = sub(slice_(x, dim, 1), slice_(x, dim, None, -1))
    return x


@rule("linalg_cross", "cross")
def cross(x: Any, other: Any, dim: int | None = -1) -> Rows:
    if dim is None:
        raise NotLowerable("it calls cross without `dim`, which a batch of 3 would mislead")
    a, b = _alike([x, other])
    for factor in (a, b):
        factor.graph.require(factor.index.shape[factor.row_axis(dim)], 3)
    return roll(sub(mul(a, roll(b, [-1], [dim])), mul(roll(a, [-1], [dim]), b)), [-1], [dim])


@rule("glu")
def glu(x: Rows, dim: int = -1) -> Rows:
    extent = x.index.shape[x.row_axis(dim)]
    x.graph.require(extent, extent + 1, extent % 2 == 0)
    values, gates = chunk(x, 2, dim)
    return mul(values, rule["sigmoid"](gates))


def _alike(tensors: Sequence[Any]) -> list[Rows]:
    graph = graph_of(tensors)
    kinds = [tensor.dtype for tensor in tensors if promoted_kind([tensor])]
    if not kinds and any(tensor.dtype != "bool" for tensor in tensors):
        raise NotLowerable("it does integer arithmetic on its inputs")
    return [as_rows(graph, tensor, max(kinds, default="float32")) for tensor in tensors]


@rule("cat", "concat", "concatenate")
def cat(tensors: Sequence[Any], dim: int = 0) -> Rows:
    # For old code's sake, torch skips tensors of shape (0,).
    parts = [part for part in _alike(tensors) if part.shape != (0,)]
    first = parts[0]
    if any(part.rank != first.rank for part in parts):
        raise WrongRank
    axis = first.row_axis(dim)
    for part in parts:
        if part.labels != first.labels:
            raise MixesRows
        for other in set(range(first.rank)) - {axis}:
            first.graph.require(part.index.shape[other], first.index.shape[other])
    if axis == first.rank - 1:
        first.graph.concatenations.append([part.key for part in parts])
    elements = np.concatenate([part.elements for part in parts], axis)
    is_bool = all(part.is_bool for part in parts)
    return Rows(first.graph, elements, first.labels, first.kind, is_bool)


rule.update(
    stack=lambda tensors, dim=0: cat([unsqueeze(x, dim) for x in _alike(tensors)], dim),
    vstack=lambda tensors: cat([at_least(x, 2) for x in _alike(tensors)], 0),
    row_stack=lambda tensors: rule["vstack"](tensors),
    hstack=lambda tensors: cat(
        [at_least(x, 1) for x in _alike(tensors)], int(len(tensors[0].shape) > 1)
    ),
    column_stack=lambda tensors: cat(
        [x if x.rank > 1 else unsqueeze(at_least(x, 1), 1) for x in _alike(tensors)], 1
    ),
)

_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@rule("pad", "constant_pad_nd")
def pad(x: Rows, pad: Sequence[Any], mode: str = "constant", value: Any = None) -> Rows:
    for dim, before, after in zip(range(-1, -x.rank - 2, -1), pad[::2], pad[1::2]):
        before, after = _plain(x, before), _plain(x, after)
        if not before and not after:
            continue
        axis = x.row_axis(dim)
        widths = [(0, 0)] * x.rank
        widths[axis] = max(before, 0), max(after, 0)
        if mode == "constant":
            filler = int(as_rows(x.graph, value or 0.0, x.kind).elements)
            elements = np.pad(x.elements, widths, constant_values=filler)
        else:
            if mode != "replicate":
                _require_index(x, axis, max(*widths[axis], 1) - (mode == "circular"))
            elements = np.pad(x.elements, widths, _PAD_MODES[mode])  # type: ignore[call-overload]
        x = x.like(elements[_along(axis, slice(max(-before, 0), min(after, 0) or None))])
    return x.like(x.elements)


rule["reflection_pad1d"] = lambda x, padding: pad(x, padding, "reflect")
rule["replication_pad1d"] = lambda x, padding: pad(x, padding, "replicate")


@rule("upsample_nearest1d")
def upsample(x: Rows, output_size: Any, scales: Any = None, scale_factors: Any = None) -> Rows:
    if x.rank != 3:
        raise WrongRank
    length = x.index.shape[x.row_axis(2)]
    scale = scale_factors[0] if scale_factors else scales
    size = _plain(x, output_size[0]) if output_size else math.floor(length * scale)
    x.graph.require(size, 1, size > 0)
    check_size(size)
    positions = torch.arange(length, dtype=getattr(torch, x.kind))[None, None]
    nearest = torch.ops.aten.upsample_nearest1d.default(positions, [size], scale)
    return x.like(x.elements[..., nearest.long().ravel().numpy()])


@rule("__interpolate")
def interpolate(x: Rows, size: Any, scale_factor: Any, mode: str, **options: Any) -> Rows:
    if mode != "nearest" or options.get("recompute_scale_factor"):
        raise NotLowerable(f"it interpolates in {mode} mode, which the native engine lacks")
    sizes, scales = ([v] if isinstance(v, (int, float)) else v for v in (size, scale_factor))
    return upsample(x, sizes, scale_factors=scales)
