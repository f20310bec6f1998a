"""Reverse mode: one rule for each primitive, built from the same primitives."""

from __future__ import annotations

from typing import Callable, Iterable, Sequence

from ferrule._native.builders import convolutions
from ferrule._native.ir import Node, Shape, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.passes import partials
from ferrule._native.passes.adjoints import Adjoint
from ferrule._native.passes.linear_scans import (
    linear_scan,
    parameters_of,
    stand_in,
    varying,
    varying_inside,
)
from ferrule._native.passes.regions import Region, zeros


def vjp(
    results: Sequence[Node], cotangents: Sequence[Node | None], variables: Sequence[Node]
) -> list[Node | None]:
    """The gradient of the sum of `results * cotangents` by each variable, or None where it is zero.
    A cotangent broadcasts to its result. Use `primitives.variable` for what is not a leaf."""
    nodes = in_order(results)
    origin = variables and variables[0].graph.origin
    try:
        reals = [each for each in variables if each.is_real]
        return _pull_back(nodes, varying(nodes, reals), zip(results, cotangents), variables)
    finally:
        if variables:
            variables[0].graph.origin = origin


def _pull_back(
    nodes: Sequence[Node],
    active: set[Node],
    seeds: Iterable[tuple[Node, Node | None]],
    variables: Sequence[Node],
) -> list[Node | None]:
    adjoints = {node: Adjoint(node) for node in active}
    for result, cotangent in seeds:
        if cotangent is not None and result in active:
            adjoints[result].add(p.expand(p.cast(cotangent, result.dtype), result.shape))
    of_parts: dict[Node, dict[int, Node]] = {}
    for node in reversed([node for node in nodes if node in active and node.inputs]):
        node.graph.origin = node.origin
        wanted = [each in active for each in node.inputs]
        found: Iterable[Node | None] = ()
        if node in of_parts:
            found = _scan(node, of_parts[node], wanted)
        elif (adjoint := adjoints[node].total()) is None or not any(wanted):
            continue
        elif node.op == "part":
            of_parts.setdefault(node.inputs[0], {})[node["index"]] = adjoint
        elif node.op == "slice":
            adjoints[node.inputs[0]].add(adjoint, Region.of(node))
        elif node.op != "detach":
            rule = _RULES[node.op]
            found = (rule(node, adjoint, at) if want else None for at, want in enumerate(wanted))
        for source, value in zip(node.inputs, found):
            if value is not None and source in active:
                adjoints[source].add(value)
    return [adjoints[each].total() if each in active else None for each in variables]


def _spread_axes(shape: Shape, wide: Shape) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if extent == 1 and wide[axis] != 1]


def _summed_to(x: Node, shape: Shape) -> Node:
    return p.reduce("sum", x, _spread_axes(shape, x.shape))


def _product(node: Node, adjoint: Node, place: int) -> Node:
    own, other = node.inputs[place], node.inputs[1 - place]
    return p.expand(p.contract(adjoint, other, _spread_axes(own.shape, node.shape)), own.shape)


def _map(node: Node, adjoint: Node, place: int) -> Node | None:
    if node["function"] in ("mul", "multiply_add") and place < 2:
        return _product(node, adjoint, place)
    each = partials.through_map(node, place, adjoint)
    return each and _summed_to(each, node.inputs[place].shape)


def _update(node: Node, adjoint: Node, place: int) -> Node:
    region = Region.of(node)
    return region.read(adjoint) if place else region.write(adjoint, zeros(node.inputs[1]))


def _concat(node: Node, adjoint: Node, place: int) -> Node:
    axis = node["axis"]
    start = sum(each.shape[axis] for each in node.inputs[:place])
    return p.narrow(adjoint, axis, start, node.inputs[place].shape[axis])


def _gather(node: Node, adjoint: Node, place: int) -> Node:
    (x, index), axis = node.inputs, node["axis"]
    return _summed_to(p.scatter("sum", adjoint, index, axis, x.shape[axis]), x.shape)


def _combination(node: Node, adjoint: Node, place: int) -> Node:
    return partials.through_combination(node, partials.spread(node, adjoint))


def _conv(node: Node, adjoint: Node, place: int) -> Node:
    (x, weight), before = node.inputs, [before for before, _ in node["padding"]]
    geometry = node["stride"], before, x.shape[2:], node["dilation"], node["groups"]
    return convolutions.transposed(adjoint, weight, None, *geometry)


#: Each takes a node, its adjoint and the place of an input, and gives that input's share.
_RULES: dict[str, Callable[[Node, Node, int], Node | None]] = {
    "variable": lambda node, adjoint, _: adjoint,
    "cast": lambda node, adjoint, _: p.cast(adjoint, node.inputs[0].dtype),
    "reshape": lambda node, adjoint, _: p.reshape(adjoint, node.inputs[0].shape),
    "permute": lambda node, adjoint, _: p.permute(
        adjoint, [node["axes"].index(axis) for axis in range(node.rank)]
    ),
    "expand": lambda node, adjoint, _: _summed_to(adjoint, node.inputs[0].shape),
    "update": _update,
    "concat": _concat,
    "map": _map,
    "reduce": _combination,
    "scatter": _combination,
    "gather": _gather,
    "contract": _product,
    "conv": _conv,
}


def _scan(node: Node, of_parts: dict[int, Node], wanted: Sequence[bool]) -> list[Node | None]:
    """A scan in the other direction. It carries the adjoints of the carried values, and the sums
    of those of what the body captures."""
    body = node["body"]
    active = varying_inside(node, wanted)
    ends, count = [*body.following, *body.emitted], len(body.carried)
    seeds = {index: stand_in(ends[index]) for index in of_parts}
    while True:
        given = [(ends[index], seed) for index, seed in seeds.items()]
        shares = _pull_back(body.nodes, active, given, parameters_of(body))
        reached = [index for index in range(count) if shares[index] and index not in seeds]
        if not reached:
            break
        seeds.update((index, stand_in(ends[index])) for index in reached)

    carried = [index for index in seeds if index < count]
    first = {seeds[index]: of_parts.get(index) or zeros(seeds[index]) for index in carried}
    following = [shares[index] or zeros(seeds[index]) for index in carried]
    emitted = {}
    for index, share in enumerate(shares[count:], count):
        if share and index < count + len(body.items):
            emitted[index] = share
        elif share:
            so_far = stand_in(share)
            first[so_far] = zeros(share)
            following.append(so_far + share)
            carried.append(index)
    sequences = {seed: of_parts[index] for index, seed in seeds.items() if index >= count}
    last, stacks = linear_scan(
        node, first, sequences, following, list(emitted.values()), not node["reverse"]
    )
    found = dict(zip([*carried, *emitted], last + stacks))
    return [found.get(index) for index in range(len(node.inputs))]
