"""Reading and writing the elements that a mask picks, whose number only the call can tell."""

from __future__ import annotations

import numpy as np

from ferrule._native.builders import indexing, shapes
from ferrule._native.builders.elementwise import where
from ferrule._native.ir import Formula, Node, Size, in_order, rewrite, sizes
from ferrule._native.ir import primitives as p


def flat_places(mask: Node) -> Node:
    """Where it is true, in row-major order."""
    graph = mask.graph
    if mask.is_constant:
        return graph.constant(np.flatnonzero(graph.known(mask)), "int64")
    ones = p.cast(shapes.flatten(mask), "int64")
    count = graph.measure(p.reshape(p.reduce("sum", ones, [0]), ()))
    return p.narrow(p.argsort(ones, 0, descending=True), 0, 0, count)


def places(mask: Node) -> list[Node]:
    """The same as an index for each axis."""
    rest, found = flat_places(mask), []
    for extent in mask.shape[:0:-1]:
        found.append(p.apply("fmod", rest, extent))
        rest = p.apply("floor_divide", rest, extent)
    return [rest, *reversed(found)]


def require_fit(x: Node, mask: Node, axis: int) -> None:
    shapes.axis_of(x, axis + mask.rank - 1)
    for extent, own in zip(mask.shape, x.shape[axis:]):
        x.graph.conditions.require_equal(own, extent)


def _merged(x: Node, mask: Node, axis: int) -> Node:
    if mask.rank == 0:
        return shapes.unsqueeze(x, axis)
    require_fit(x, mask, axis)
    return shapes.flatten(x, axis, axis + mask.rank - 1)


def select(x: Node, mask: Node, axis: int = 0) -> Node:
    """One axis stands in for those that the mask covers, from `axis` on."""
    return indexing.take(_merged(x, mask, axis), flat_places(mask), axis)


def assign(x: Node, mask: Node, values: Node, axis: int = 0, accumulate: bool = False) -> Node:
    """`x` with `values` in the places that `select` reads, or added to them."""
    merged = _merged(x, mask, axis)
    values = shapes.squeeze(values, range(max(values.rank - merged.rank, 0)))
    values = p.with_rank(p.unexpanded(values), merged.rank)
    spread = values if values.shape[axis] == 1 else _for_all_places(values, mask, axis)
    if spread is None:
        how = "sum" if accumulate else None
        return p.reshape(indexing.put(merged, {axis: flat_places(mask)}, values, how), x.shape)
    own = (1,) * mask.rank if spread.shape[axis] == 1 else mask.shape
    spread = p.reshape(spread, (*spread.shape[:axis], *own, *spread.shape[axis + 1 :]))
    spread = p.expand(spread, x.shape)
    if accumulate:
        spread = x | spread if x.dtype == "bool" else x + spread
    return where(p.reshape(mask, mask.shape + (1,) * (x.rank - axis - mask.rank)), spread, x)


def _for_all_places(values: Node, mask: Node, axis: int) -> Node | None:
    """`f(x)` for `f(x[mask])`, if `f` takes each picked element by itself. That needs no count."""
    picked = flat_places(mask)
    count = picked.shape[0]
    if not isinstance(count, Formula) or values.shape[axis] != count:
        return None
    symbols = set(sizes.symbols_in(count))

    def axes_of(node: Node) -> list[int]:
        return [i for i, extent in enumerate(node.shape) if symbols & set(sizes.symbols_in(extent))]

    def is_source(node: Node) -> bool:
        if node.op != "gather" or axes_of(node.inputs[0]) or axes_of(node) != [node["axis"]]:
            return False
        is_whole = node.inputs[0].shape[node["axis"]] == mask.count
        return is_whole and node.inputs[1] is shapes.along(picked, node["axis"], node.rank)

    def widened(node: Node) -> list[Size]:
        return [mask.count if extent == count else extent for extent in node.shape]

    needed = {values}
    for node in reversed(in_order([values])):
        if node in needed and axes_of(node) and not is_source(node):
            needed.update(node.inputs)
    new: dict[Node, Node] = {}
    for node in sorted(needed, key=lambda node: node.number):
        inputs, axes = [new.get(each, each) for each in node.inputs], axes_of(node)
        if not axes:
            # What is not picked may give NaN, which would reach this operand's derivative.
            if node.is_real and not node.is_constant:
                return None
        elif is_source(node):
            # The same values, but only the picked ones get a derivative.
            source = node.inputs[0]
            new[node] = where(shapes.along(mask, axes[0], node.rank), source, p.detach(source))
        elif len(axes) > 1 or node.shape[axes[0]] != count or not _keeps_apart(node, axes[0]):
            return None
        elif node.op in ("reshape", "expand"):
            new[node] = (p.reshape if node.op == "reshape" else p.expand)(inputs[0], widened(node))
        elif node.op == "slice":
            new[node] = p.take_region(inputs[0], node["starts"], widened(node), node["steps"])
        else:
            new[node] = rewrite.remake(node, inputs)
    return new[values]


def _keeps_apart(node: Node, axis: int) -> bool:
    """Whether each element along the axis comes from the same element of the inputs alone."""
    count = node.shape[axis]
    if node.op == "reshape":
        shape = node.inputs[0].shape
        before = sizes.product(node.shape[:axis])
        return count in shape and sizes.product(shape[: shape.index(count)]) == before
    if node.op == "slice":
        is_whole = (node["starts"][axis], node["steps"][axis]) == (0, 1)
        return is_whole and node.inputs[0].shape[axis] == count
    if node.op in ("reduce", "contract"):
        return all(each.shape[i] != count for each in node.inputs for i in node["axes"])
    if node.op == "concat":
        return node["axis"] != axis
    return node.op in ("map", "cast", "detach", "expand", "permute")
