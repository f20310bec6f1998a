"""Rules that replace a region: a slice, a diagonal, a triangle or the whole."""

from __future__ import annotations

import functools
from typing import Any, Sequence

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import indexing, shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules.promotion import alike, as_node
from ferrule._native.frontends.torch.rules.table import Number, rule
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p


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
        return rule["index_fill"](x, axis, index.node, part)
    return shapes.with_part(x, part, axis, shapes.from_start(x, axis, index))


@rule("diagonal_scatter")
def _diagonal_scatter(x: Node, src: Node, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Node:
    src = _copy(shapes.diagonal(x, offset, dim1, dim2), src)
    x = shapes.move_axes(x, [dim1, dim2], [-2, -1])
    count = src.shape[-1]
    starts = [0] * (x.rank - 2) + [max(-offset, 0), max(offset, 0)]
    if count != 0:
        square = p.take_region(x, starts, (*x.shape[:-2], count, count))
        is_on = e.equal(*shapes.diagonals(square))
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


@rule("block_diag")
def _block_diag(tensors: Sequence[Node]) -> Node:
    blocks = [p.with_rank(x, 2) for x in alike(tensors)]
    shape = [sum(x.shape[axis] for x in blocks) for axis in (0, 1)]
    whole = shapes.full(blocks[0].graph, shape, 0, blocks[0].dtype)
    corner: tuple[Size, Size] = 0, 0
    for block in blocks:
        whole = p.update(whole, block, corner)
        corner = corner[0] + block.shape[0], corner[1] + block.shape[1]
    return whole
