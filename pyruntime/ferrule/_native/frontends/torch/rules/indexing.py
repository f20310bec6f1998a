"""Rules that read and write elements by indices or masks."""

from __future__ import annotations

from typing import Any, Optional, Sequence

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import indexing, masks, shapes, sorting
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules import elementwise
from ferrule._native.frontends.torch.rules.promotion import as_node
from ferrule._native.frontends.torch.rules.table import Context, rule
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


def _looked_up(
    weight: Node, indices: Node, scale_grad_by_freq: bool = False, **others: Any
) -> Node:
    """A scaled gradient is left out, so that the check sends its derivatives to torch."""
    return indexing.take(p.detach(weight) if scale_grad_by_freq else weight, indices)


@rule("embedding")
def _embedding(weight: Node, indices: Node, padding_idx: int = -1, **training: Any) -> Node:
    rows = _looked_up(weight, indices, **training)
    if padding_idx == -1:
        return rows
    return e.where(shapes.unsqueeze(e.equal(indices, padding_idx), -1), p.detach(rows), rows)


@rule("one_hot")
def _one_hot(x: Node, context: Context, num_classes: Size = -1) -> Node:
    indexing.require_integers(x)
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
    onto_x = indexing.scatter(x, index, values, axis, how) if include_self else None
    if include_self:
        # As one scatter, so that `x` shares the derivative with the values that equal it.
        own = p.expand(shapes.positions(x, axis), hits.shape)
        index, values, hits = p.concat([own, index], axis), p.concat([x, values], axis), hits + 1
    result = p.scatter(how, values, index, axis, extent)
    result = e.guided(onto_x, result) if onto_x else result
    if how in ("max", "min") and x.is_real and not include_self:
        # torch gives an element of `x` that ties its share of the derivative, and then drops that.
        ties = p.cast(e.equal(values, p.gather(result, index, axis)), x.dtype)
        count = p.scatter("sum", ties, index, axis, extent)
        result = e.guided(result, result * e.where(e.equal(x, result), count / (count + 1), 1))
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
    """Unlike in a scatter, a place that is named twice counts once in the derivative."""
    axis, value = shapes.axis_of(x, dim), as_node(x.graph, value, x.dtype)
    index = indexing.from_start(index, x.shape[axis])
    if value.is_constant:
        return _index_reduce(x, dim, index, value, None)
    return e.where(indexing.counts(_spread(x, dim, index), axis, x.shape[axis]) > 0, value, x)


rule.update(
    scatter_add=lambda x, dim, index, src: _scatter(x, dim, index, src, reduce="sum"),
    index_copy=lambda x, dim, index, source: _index_reduce(x, dim, index, source, None),
)


@rule("_unsafe_masked_index")
def _masked_index(x: Node, mask: Node, indices: Indices, fill: Any) -> Node:
    within = [i and e.clamp(i, -extent, extent - 1) for i, extent in zip(indices, x.shape)]
    return e.where(mask, _index(x, within), as_node(x.graph, fill, x.dtype))


@rule("embedding_bag")
def _bags(weight: Node, padding_idx: Any = None, **options: Any) -> tuple[Node, None, None, None]:
    """Here a negative `padding_idx` counts from the end. In the inner operators it means none."""
    if padding_idx is not None and padding_idx < 0:
        padding_idx += weight.graph.conditions.fix(weight.shape[0])
    return _embedding_bag(weight, padding_idx=padding_idx, **options)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    weight: Node,
    indices: Node,
    offsets: Node,
    mode: int = 0,
    per_sample_weights: Node | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    **training: Any,
) -> tuple[Node, None, None, None]:
    graph, count = weight.graph, offsets.shape[0] - include_last_offset
    rows = _looked_up(weight, indices, **training)
    if per_sample_weights is not None:
        rows = rows * shapes.unsqueeze(per_sample_weights, 1)
    # Padding, and whatever lies beyond the last offset, goes to a spare bag.
    bags = sorting.search(offsets, graph.iota(indices.shape[0]), right=True) - 1
    if padding_idx is not None and padding_idx >= 0:
        bags = e.where(e.equal(indices, padding_idx), count, bags)
    empty = shapes.full(graph, (count + 1, weight.shape[1]), 0, weight.dtype)
    filled = _index_reduce(empty, 0, bags, rows, ("sum", "mean", "amax")[mode], mode == 0)
    return p.narrow(filled, 0, 0, count), None, None, None
