"""Finds the dynamic axes that pass through nodes untouched, so that their rows are independent."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Dict, Iterable, NamedTuple, Sequence

from ferrule._native.ir import Node, Program, Size, families, in_order
from ferrule._native.ir.rewrite import split_inputs
from ferrule._native.ir.sizes import Symbol, exact_quotient, of_factor, product, symbols_in
from ferrule._native.passes.split_checks import splits


class Place(NamedTuple):
    """An axis that runs over `outer` items, within each over the rows, and then over `inner`."""

    axis: int
    outer: Size
    inner: Size


class Mixed(Exception):
    """A row of the node touches another, or knows its own place or their number."""


#: A node's `Place`, or None if it is the same for every row. A scan has a list, for its parts.
#: Nodes that mix rows are left out.
Places = Dict[Node, Any]


def mentions(sizes: Iterable[Size], symbol: Symbol) -> bool:
    return any(symbol in size.symbols for size in sizes if not isinstance(size, int))


def place_in_shape(shape: Sequence[Size], symbol: Symbol, outer: Size = 1) -> Place | None:
    axes = [axis for axis, extent in enumerate(shape) if mentions([extent], symbol)]
    if not axes:
        return None
    inner = exact_quotient(shape[axes[0]], of_factor(symbol) * outer)
    if len(axes) > 1 or inner is None or mentions([inner], symbol):
        raise Mixed
    return Place(axes[0], outer, inner)


def _common(places: Iterable[Place | None]) -> Place | None:
    distinct = set(places) - {None}
    if len(distinct) > 1:
        raise Mixed
    return distinct.pop() if distinct else None


def _reshaped(node: Node, place: Place, symbol: Symbol) -> Place | None:
    found = place_in_shape(node.shape, symbol)
    if found is None:
        raise Mixed
    before = product(node.inputs[0].shape[: place.axis]) * place.outer
    outer = exact_quotient(before, product(node.shape[: found.axis]))
    if outer is None:
        raise Mixed
    return place_in_shape(node.shape, symbol, outer)


def _stacked(places: Sequence[Place | None], axis: int) -> Place | None:
    """For a concatenation, whose parts may also be whole batches that follow each other."""
    running = [place for place in places if place and place.axis == axis]
    if not running:
        return _common(places)
    if len(running) < len(places) or len({place.inner for place in running}) > 1:
        raise Mixed
    return running[0]._replace(outer=sum(place.outer for place in running))


def _in_scan(node: Node, places: Sequence[Place | None], symbol: Symbol) -> list[Place | None]:
    body = node["body"]
    first, sequences, captured = split_inputs(body, places)
    if mentions([node.graph.conditions.resolve(node["turns"])], symbol):
        raise Mixed
    items = [place and place._replace(axis=place.axis - 1) for place in sequences]
    given = dict(zip(body.parameters, first + items + captured))
    inside = places_of(body.nodes, symbol, given)
    if any(end not in inside for end in body.following + body.emitted):
        raise Mixed
    if [inside[end] for end in body.following] != first:
        raise Mixed
    emitted = [inside[end] for end in body.emitted]
    return first + [place and place._replace(axis=place.axis + 1) for place in emitted]


def touched_axes(node: Node) -> Iterable[int]:
    if node.primitive.touched is None:
        raise Mixed
    return node.primitive.touched(node)


def attribute_sizes(node: Node) -> list[Size]:
    sizes = [*node.attributes.get("starts", ()), node.attributes.get("size", 0)]
    sizes += [size for pair in node.attributes.get("padding", ()) for size in pair]
    return [node.graph.conditions.resolve(size) for size in sizes]


def follow(node: Node, places: Sequence[Any], symbol: Symbol) -> Any:
    """The node's entry in `Places`, from those of its inputs. Raises `Mixed`."""
    if node.op == "scan":
        return _in_scan(node, places, symbol)
    if node.op == "part":
        return places[0][node["index"]]
    if node.op in families.COMPOUNDS or mentions(attribute_sizes(node), symbol):
        raise Mixed
    if not any(places):
        place = place_in_shape(node.shape, symbol)
        if place and node.op not in ("input", "slot", "expand"):
            raise Mixed
        return place
    if places[0] and places[0].axis in touched_axes(node):
        raise Mixed
    if node.op == "reshape":
        return _reshaped(node, places[0], symbol)
    if node.op == "permute":
        place = places[0]._replace(axis=node["axes"].index(places[0].axis))
    else:
        place = _stacked(places, node["axis"]) if node.op == "concat" else _common(places)
    if place is None or place != place_in_shape(node.shape, symbol, place.outer):
        raise Mixed
    return place


def places_of(
    nodes: Iterable[Node],
    symbol: Symbol,
    given: Places | None = None,
    rule: Callable[..., Any] = follow,
) -> Places:
    """For nodes that are in order, with all that they need but what is `given`."""
    places = dict(given or {})
    for node in nodes:
        if all(each in places for each in node.inputs):
            with contextlib.suppress(Mixed):
                places[node] = rule(node, [places[each] for each in node.inputs], symbol)
    return places


def input_symbols(program: Program) -> list[Symbol]:
    arrays = [entry.node for entry in program.inputs if entry.node and not entry.is_unread]
    return list(dict.fromkeys(s for node in arrays for n in node.shape for s in symbols_in(n)))


def _follow_noise(nodes: Sequence[Node], symbol: Symbol) -> Places:
    """Noise may know the places of its elements, since a block of rows can be told where it starts.
    Nothing but `mix` may read them."""
    counters = {
        counter
        for node in nodes
        if node.attributes.get("function") == "mix"
        for counter in node.inputs
        if (counter.inputs[0] if counter.op == "reshape" else counter).op == "iota"
    }
    counters |= {node.inputs[0] for node in counters if node.op == "reshape"}

    def rule(node: Node, places: Sequence[Any], symbol: Symbol) -> Any:
        if node.op == "iota" and node in counters:
            return place_in_shape(node.shape, symbol)
        counts = any(place and each in counters for each, place in zip(node.inputs, places))
        if counts and node not in counters and node.attributes.get("function") != "mix":
            raise Mixed
        return follow(node, places, symbol)

    return places_of(nodes, symbol, rule=rule)


def independent(program: Program) -> list[Symbol]:
    """The symbols along which every result runs, with no row touching another."""
    others = [*program.updates.values(), *program.measures.values()]
    nodes = in_order(program.roots)

    def is_independent(symbol: Symbol) -> bool:
        places = _follow_noise(nodes, symbol)
        ends = [places.get(result) for result in program.results.values()]
        # A result that holds several batches, one after the other, does not split by rows.
        runs = all(end and (end.outer == 1 or not isinstance(end.outer, int)) for end in ends)
        are_checks_apart = all(splits(check.holds, places) for check in program.checks)
        return runs and are_checks_apart and all(node in places for node in others)

    return list(filter(is_independent, input_symbols(program)))
