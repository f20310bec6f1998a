"""Finds the axis of a grid along which a program can run on one band after another.

Along it every node has the symbol's extent less a fixed margin, and its cell i needs only the
inputs' cells from i to i + margin. Convolutions without padding are the usual case.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple, Sequence

from ferrule._native.ir import Node, Program, families, in_order
from ferrule._native.ir.sizes import Symbol, of_factor, product
from ferrule._native.passes import axes
from ferrule._native.passes.axes import Mixed, attribute_sizes, mentions, touched_axes
from ferrule._native.passes.split_checks import splits

_LOCAL_OPS = families.ELEMENTWISE | families.MARKS | {"expand", "concat", "reduce", "contract"}


class Band(NamedTuple):
    symbol: Symbol
    #: How many more cells the symbol counts than the results have.
    margin: int


class _Along(NamedTuple):
    axis: int
    margin: int


def _along(node: Node, symbol: Symbol) -> _Along | None:
    found = [
        (axis, of_factor(symbol) - extent)
        for axis, extent in enumerate(node.shape)
        if mentions([extent], symbol)
    ]
    if not found:
        return None
    (axis, margin), *others = found
    if others or not isinstance(margin, int):
        raise Mixed
    return _Along(axis, margin)


def _is_local(node: Node, own: _Along, given: Sequence[_Along | None]) -> bool:
    """For a node that has an input with the axis."""
    first, axis = given[0], own.axis
    if node.op in _LOCAL_OPS:
        is_touched = axis in touched_axes(node) or (node.op == "concat" and axis == node["axis"])
        return not is_touched and all(
            place == own or (place is None and each.shape[axis] == 1)
            for each, place in zip(node.inputs, given)
        )
    if first is None:
        return False
    if node.op == "permute":
        return node["axes"][axis] == first.axis
    if node.op == "reshape":
        before = product(node.inputs[0].shape[: first.axis])
        return own.margin == first.margin and before == product(node.shape[:axis])
    if node.op == "slice":
        start = node["starts"][axis]
        is_within = isinstance(start, int) and 0 <= start <= own.margin - first.margin
        return axis == first.axis and node["steps"][axis] == 1 and is_within
    if node.op == "conv" and axis == first.axis >= 2:
        return node["stride"][axis - 2] == 1 and node["padding"][axis - 2] == (0, 0)
    return False


def _follow(node: Node, given: Sequence[_Along | None], symbol: Symbol) -> _Along | None:
    """Its axis, or None if it is the same in every band. Raises `Mixed` if it needs more."""
    if node.op in families.COMPOUNDS or mentions(attribute_sizes(node), symbol):
        raise Mixed
    own = _along(node, symbol)
    if any(given):
        is_local = own is not None and _is_local(node, own, given)
    else:
        is_local = own is None or node.op in ("input", "expand")
    if not is_local:
        raise Mixed
    return own


def _band(program: Program, symbol: Symbol) -> Band | None:
    found = axes.places_of(in_order(program.roots), symbol, rule=_follow)
    widest = max([0, *(place.margin for place in found.values() if place)])
    ends = [found.get(result) for result in program.results.values()]
    is_whole = bool(ends) and all(end and end.margin == widest for end in ends)
    are_checks_apart = all(splits(check.holds, found) for check in program.checks)
    return Band(symbol, widest) if is_whole and are_checks_apart else None


def bands_of(program: Program) -> Iterator[Band]:
    """In the order of the inputs' axes."""
    if not (program.slots or program.updates or program.measures):
        yield from filter(None, (_band(program, each) for each in axes.input_symbols(program)))
