"""Rules that read and write elements by indices, masks or regions."""

from __future__ import annotations

import functools
from typing import Any, Optional, Sequence

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import indexing, masks, running, shapes, sorting
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules import elementwise
from ferrule._native.frontends.torch.rules.promotion import as_node
from ferrule._native.frontends.torch.rules.table import Context, Number, rule
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p

Indices = Sequence[Optional[Node]]

_COMBINATIONS = {
    **dict.fromkeys(["sum", "add", "mean"], "sum"),
    **dict.fromkeys(["prod", "multiply"], "product"),
    "amax": "max",
    "amin": "min",
}

# ---- Subscripts ----


def _lone_mask(indices: Indices) -> tuple[Node, int] | None:
    given = [(index, axis) for axis, index in enumerate(indices) if index is not None]
    return given[0] if len(given) == 1 and given[0][0].dtype == "bool" else None


def _by_axis(x: Node, indices: Indices) -> dict[int, Node]:
    found: dict[int, Node] = {}
    axis = 0
    for index in indices:
        if index is not None and index.dtype == "bool":
            if index.rank == 0:
                raise NotLowerable("it indexes with a single truth value beside other indices")
            masks.require_fit(x, index, axis)
            found.update(enumerate(masks.places(index), axis))
            axis += index.rank - 1
        elif index is not None:
            found[axis] = indexing.from_start(index, x.shape[shapes.axis_of(x, axis)])
        axis += 1
    return found


@rule("index", "_unsafe_index")
def _index(x: Node, indices: Indices) -> Node:
    if lone := _lone_mask(indices):
        return masks.select(x, *lone)
    return indexing.index(x, _by_axis(x, indices))


@rule("index_put", "_index_put_impl", "_unsafe_index_put")
def _index_put(
    x: Node, indices: Indices, values: Any, accumulate: bool = False, unsafe: bool = False
) -> Node:
    values = as_node(x.graph, values, x.dtype)
    if lone := _lone_mask(indices):
        return masks.assign(x, lone[0], values, lone[1], accumulate)
    return indexing.put(x, _by_axis(x, indices), values, "sum" if accumulate else None)


@rule("take")
def _take(x: Node, index: Node) -> Node:
    return _index(shapes.flatten(x), [index])


@rule("put")
def _put(x: Node, index: Node, source: Node, accumulate: bool = False) -> Node:
    flat, index, source = map(shapes.flatten, (x, index, source))
    return p.reshape(_index_put(flat, [index], source, accumulate), x.shape)


@rule("embedding")
def _embedding(weight: Node, indices: Node, padding_idx: int = -1, **training: Any) -> Node:
    rows = indexing.take(weight, indices)
    if padding_idx == -1 or weight.is_constant:
        return rows
    return e.where(shapes.unsqueeze(e.equal(indices, padding_idx), -1), p.detach(rows), rows)


@rule("one_hot")
def _one_hot(x: Node, context: Context, num_classes: Size = -1) -> Node:
    message = "a class that the model gives to one_hot is out of range"
    if num_classes == -1:
        largest = p.reduce("max", x, range(x.rank))
        num_classes = indexing.measured(largest + 1, context.check, message)
    context.check((x >= 0) & (x < num_classes), message)
    return p.cast(indexing.one_hot(x, num_classes), "int64")


# ---- Along one axis ----


def _spread(x: Node, dim: int, index: Node) -> Node:
    return shapes.along(index, shapes.axis_of(x, dim), x.rank)


@rule("index_select")
def _index_select(x: Node, dim: int, index: Node) -> Node:
    return indexing.gather(x, _spread(x, dim, index), dim)


def _within(x: Node, index: Node, dim: int | None) -> Node:
    """torch lets an index be shorter than the tensor along the other axes."""
    shapes.require_rank(index, x.rank)
    conditions = x.graph.conditions
    for axis, extent in enumerate(index.shape):
        if dim is None or axis != shapes.axis_of(x, dim):
            if conditions.is_guessed(extent - x.shape[axis]) and not isinstance(extent, int):
                conditions.require_equal(extent, x.shape[axis])
            x = shapes.narrow(x, axis, 0, extent)
    return x


@rule("gather")
def _gather(x: Node, dim: int, index: Node) -> Node:
    x, places = p.with_rank(x, 1), p.with_rank(index, 1)
    return p.reshape(indexing.gather(_within(x, places, dim), places, dim), index.shape)


@rule("take_along_dim")
def _take_along(x: Node, indices: Node, dim: int | None = None) -> Node:
    if dim is None:
        x, indices, dim = shapes.flatten(x), shapes.flatten(indices), 0
    return indexing.gather(x, indexing.from_start(indices, x.shape[shapes.axis_of(x, dim)]), dim)


def _scattered(
    x: Node, dim: int, index: Node, values: Node, reduce: str | None, include_self: bool = True
) -> Node:
    axis, how = shapes.axis_of(x, dim), reduce and _COMBINATIONS[reduce]
    if how is None or (how in ("sum", "product") and reduce != "mean" and include_self):
        return indexing.scatter(x, index, values, axis, how)
    extent = x.shape[axis]
    hits = indexing.counts(index, axis, extent)
    values = p.expand(values, p.replaced(x.shape, axis, index.shape[axis]))
    if include_self:
        # As one scatter, so that `x` shares the derivative with the values that equal it.
        own = p.expand(shapes.positions(x, axis), hits.shape)
        index, values, hits = p.concat([own, index], axis), p.concat([x, values], axis), hits + 1
    result = p.scatter(how, values, index, axis, extent)
    if reduce == "mean":
        count = p.cast(p.apply("maximum", hits, 1), x.dtype)
        result = p.apply("div" if x.is_real else "floor_divide", result, count)
    return result if include_self else e.where(hits > 0, result, x)


@rule("scatter", "scatter_reduce")
def _scatter(
    x: Node,
    dim: int,
    index: Node,
    src: Node | None = None,
    value: Any = None,
    reduce: str | None = None,
    include_self: bool = True,
) -> Node:
    whole, index = p.with_rank(x, 1), p.with_rank(index, 1)
    values = as_node(x.graph, value, x.dtype) if src is None else src
    values = _within(p.with_rank(values, 1), index, None) if values.rank else values
    # An index that was only spread over the other axes is read once.
    lean = p.unexpanded(index)
    axis = shapes.axis_of(whole, dim)
    lean = p.expand(lean, p.replaced(lean.shape, axis, index.shape[axis]))
    part = _scattered(_within(whole, index, dim), dim, lean, values, reduce, include_self)
    return p.reshape(p.update(whole, part, [0] * whole.rank), x.shape)


@rule("index_reduce")
def _index_reduce(
    x: Node, dim: int, index: Node, source: Node, reduce: str | None, include_self: bool = True
) -> Node:
    return _scattered(x, dim, _spread(x, dim, index), source, reduce, include_self)


@rule("index_add")
def _index_add(x: Node, dim: int, index: Node, source: Node, alpha: Any = 1) -> Node:
    return _index_reduce(x, dim, index, elementwise.scaled(source, alpha), "sum")


@rule("index_fill")
def _index_fill(x: Node, dim: int, index: Node, value: Any) -> Node:
    index = indexing.from_start(index, x.shape[shapes.axis_of(x, dim)])
    return _index_reduce(x, dim, index, as_node(x.graph, value, x.dtype), None)


rule.update(
    scatter_add=lambda x, dim, index, src: _scatter(x, dim, index, src, reduce="sum"),
    index_copy=lambda x, dim, index, source: _index_reduce(x, dim, index, source, None),
)

# ---- Results whose size depends on values ----


@rule("nonzero_numpy")
def _places(x: Node) -> list[Node]:
    return masks.places(p.cast(p.with_rank(x, 1), "bool"))


@rule("nonzero", "argwhere")
def _nonzero(x: Node) -> Node:
    return shapes.narrow(shapes.stack(_places(x), 1), 1, 0, x.rank)


@rule("where")
def _where(condition: Node, self: Any = None, other: Any = None) -> Any:
    return _places(condition) if self is None else elementwise.choose(condition, self, other)


@rule("masked_select")
def _masked_select(x: Node, mask: Node) -> Node:
    return masks.select(*rule["broadcast_tensors"]([x, mask]))


@rule("masked_scatter")
def _masked_scatter(x: Node, mask: Node, source: Node) -> Node:
    x, mask = rule["broadcast_tensors"]([x, mask])
    count = masks.flat_places(mask).shape[0]
    return masks.assign(x, mask, shapes.narrow(shapes.flatten(source), 0, 0, count))


@rule("repeat_interleave")
def _repeat_interleave(
    x: Node, context: Context, repeats: Any = None, dim: Any = None, output_size: Any = None
) -> Node:
    if repeats is None:
        x, repeats = x.graph.iota(x.count), x
    if dim is None:
        x, dim = shapes.flatten(x), 0
    message = "the model repeats an element a negative number of times"
    repeats = repeats.node if isinstance(repeats, Number) else repeats
    if isinstance(repeats, Node) and repeats.count == 1:
        repeats = indexing.measured(repeats, context.check, message)
    if not isinstance(repeats, Node):
        return shapes.repeat_each(x, dim, repeats)
    x.graph.conditions.require_equal(repeats.count, x.shape[shapes.axis_of(x, dim)])
    context.check(repeats >= 0, message)
    total = p.reshape(p.reduce("sum", repeats, [0]), ())
    if output_size is None:
        output_size = indexing.measured(total, context.check, message)
    context.check(e.equal(total, output_size), "the repeats in the model miss their output_size")
    sources = sorting.search(running.total(repeats, 0), x.graph.iota(output_size), right=True)
    return indexing.take(x, sources, dim)


@rule("bincount")
def _bincount(x: Node, weights: Node | None = None, minlength: Size = 0) -> Node:
    needed = e.clamp(p.reduce("max", x, [0]), -1) + 1
    count = x.graph.measure(p.reshape(e.clamp(needed, minlength), ()))
    if weights is None:
        return indexing.counts(x, 0, count)
    return p.scatter("sum", weights if weights.is_real else p.cast(weights, "float64"), x, 0, count)


# ---- Regions ----


@rule("copy")
def _copy(x: Node, src: Any) -> Node:
    return indexing.fitted(as_node(x.graph, src, x.dtype), list(x.shape))


@rule("slice_scatter")
def _slice_scatter(
    x: Node, src: Node, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Node:
    axis = shapes.axis_of(x, dim)
    first, count = shapes.slice_bounds(x, axis, start, end, step)
    part = p.expand(p.cast(src, x.dtype), p.replaced(x.shape, axis, count))
    return shapes.with_part(x, part, axis, first, step)


@rule("select_scatter")
def _select_scatter(x: Node, src: Node, dim: int, index: Any) -> Node:
    axis = shapes.axis_of(x, dim)
    part = shapes.unsqueeze(_copy(rule["select"](x, dim, index), src), axis)
    if isinstance(index, Number):
        return _index_fill(x, axis, index.node, part)
    return shapes.with_part(x, part, axis, shapes.from_start(x, axis, index))


@rule("diagonal_scatter")
def _diagonal_scatter(x: Node, src: Node, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Node:
    src = _copy(shapes.diagonal(x, offset, dim1, dim2), src)
    x = shapes.move_axes(x, [dim1, dim2], [-2, -1])
    count = src.shape[-1]
    starts = [0] * (x.rank - 2) + [max(-offset, 0), max(offset, 0)]
    if count != 0:
        square = p.take_region(x, starts, (*x.shape[:-2], count, count))
        is_on = e.equal(shapes.positions(square, -2), shapes.positions(square, -1))
        x = p.update(x, e.where(is_on, shapes.unsqueeze(src, -1), square), starts)
    return shapes.move_axes(x, [-2, -1], [dim1, dim2])


@rule("diag_embed")
def _diag_embed(x: Node, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Node:
    order = x.shape[shapes.axis_of(x, -1)] + abs(offset)
    zeros = shapes.full(x.graph, (*x.shape[:-1], order, order), 0, x.dtype)
    return shapes.move_axes(_diagonal_scatter(zeros, x, offset, -2, -1), [-2, -1], [dim1, dim2])


@rule("diag")
def _diag(x: Node, diagonal: int = 0) -> Node:
    shapes.require_rank(x, 1, 2)
    return _diag_embed(x, diagonal) if x.rank == 1 else shapes.diagonal(x, diagonal)


@rule("fill_diagonal")
def _fill_diagonal(x: Node, fill_value: Any, wrap: bool = False) -> Node:
    if wrap or x.rank != 2:
        raise NotLowerable("it fills a diagonal that wraps, or that has more than two axes")
    return _diagonal_scatter(x, fill_value)


rule.update(
    fill=lambda x, value: _copy(x, value),
    zero=functools.partial(_copy, src=0),
    diagflat=lambda x, offset=0: _diag_embed(shapes.flatten(x), offset),
    tril=lambda x, diagonal=0: indexing.triangle(x, False, diagonal),
    triu=lambda x, diagonal=0: indexing.triangle(x, True, diagonal),
)
