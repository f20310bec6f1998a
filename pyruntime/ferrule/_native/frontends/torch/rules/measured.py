"""Rules whose results have a size that depends on values."""

from __future__ import annotations

from typing import Any

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import indexing, masks, running, shapes, sorting
from ferrule._native.frontends.torch.rules import elementwise
from ferrule._native.frontends.torch.rules.table import Context, Number, rule
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p


@rule("nonzero_numpy")
def _places(x: Node) -> list[Node]:
    return masks.places(p.cast(p.with_rank(x, 1), "bool"))


@rule("nonzero", "argwhere")
def _nonzero(x: Node) -> Node:
    return shapes.narrow(shapes.stack(_places(x), 1), 1, 0, x.rank)


@rule("nonzero_static")
def _nonzero_static(x: Node, size: Size, fill_value: int = -1) -> Node:
    found = _nonzero(x)
    filler = shapes.full(x.graph, (size, x.rank), fill_value, "int64")
    return p.narrow(p.concat([found, filler], 0), 0, 0, size)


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
    if isinstance(repeats, Node):
        indexing.require_integers(repeats)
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
    sources = sorting.search(
        running.total(repeats, 0), x.graph.iota(output_size), right=True, is_sorted=True
    )
    return indexing.take(x, sources, dim)


@rule("bincount")
def _bincount(x: Node, weights: Node | None = None, minlength: Size = 0) -> Node:
    indexing.require_integers(x)
    needed = e.clamp(p.reduce("max", x, [0]), -1) + 1
    # A model that gives a least length mostly counts on that being the length.
    excess = p.reshape(e.clamp(needed - x.graph.size(minlength), 0), ())
    count = minlength + x.graph.measure(excess, None if minlength == 0 else 0)
    if weights is None:
        return indexing.counts(x, 0, count)
    return p.scatter("sum", weights if weights.is_real else p.cast(weights, "float64"), x, 0, count)
