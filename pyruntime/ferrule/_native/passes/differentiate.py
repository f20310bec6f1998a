"""Makes the program of a gradient, a tangent or Jacobians from that of the model."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Mapping, Sequence

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Input, Node, Program, Size, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import plus
from ferrule._native.ir.definitions.linear_scans import stand_in, varying
from ferrule._native.ir.regions import zeros
from ferrule._native.ir.settled import keeps_conditions
from ferrule._native.ir.sizes import Symbol, lone_factor, product, symbols_in, value_of
from ferrule._native.passes.axes import Mixed, Place, Places, follow, place_in_shape
from ferrule._native.passes.counting import with_counted_loops
from ferrule._native.passes.directions import stacked
from ferrule._native.passes.jvp import jvp
from ferrule._native.passes.simplify import simplify
from ferrule._native.passes.vjp import vjp
from ferrule._native.requests import Line, Request

_TYPICAL_EXTENT = 1000


def seed_key(request: Request, place: int) -> str:
    return f"{'direction' if request.kind == 'tangent' else 'weight'} {place + 1}"


@keeps_conditions
def differentiate(forward: Program, request: Request) -> Program:
    """Its results are keyed by their place among the request's outputs. It updates no state."""
    forward = with_counted_loops(simplify(replace(forward, updates={}), keeps_detach=True))
    inputs = {e.key: e.node for e in forward.inputs if e.node and not e.is_unread}
    results = forward.results
    for line in request.lines:
        if line.word not in ("of", "y") and line.input not in inputs:
            raise NotLowerable(f'it does not read the input "{line.input}"')
        if line.word != "by" and line.result not in results:
            raise NotLowerable(f'it has no result "{line.result}"')
    _require_dependence(request, inputs, results)

    seeds = []
    for place, line in enumerate(request.seeds):
        like = inputs[line.input] if line.word == "by" else results[line.result]
        key = seed_key(request, place)
        seeds.append(Input(key, forward.graph.input(key, like.dtype, like.shape)))
    wanted = [line for line in request.outputs if line.word != "y"]
    found = _derivatives(request, wanted, [seed.node for seed in seeds], inputs, results)
    outputs = {str(place): line for place, line in enumerate(request.outputs)}
    given = [entry for entry in forward.inputs if entry.node]
    return replace(
        forward,
        inputs=(*given, *seeds, *(entry for entry in forward.inputs if not entry.node)),
        results={key: found.get(line) or results[line.result] for key, line in outputs.items()},
        half_results=frozenset(
            key
            for key, line in outputs.items()
            if line.result in forward.half_results
            or (line.word == "by" and inputs[line.input].is_real)
        ),
        narrow_results={
            key: forward.narrow_results[line.result]
            for key, line in outputs.items()
            if line.word != "by" and line.result in forward.narrow_results
        },
    )


def _require_dependence(
    request: Request, inputs: Mapping[str, Node], results: Mapping[str, Node]
) -> None:
    ends = [results[line.result] for line in request.lines if line.word not in ("by", "y")]
    leaves = [inputs[line.input] for line in request.lines if line.word not in ("of", "y")]
    if varying(in_order(ends), leaves).isdisjoint(ends):
        raise NotLowerable("none of these results can be differentiated by these inputs")


def _derivatives(
    request: Request,
    wanted: Sequence[Line],
    seeds: Sequence[Node | None],
    inputs: Mapping[str, Node],
    results: Mapping[str, Node],
) -> dict[Line, Node]:
    if request.kind == "jacobian":
        return _jacobians({line: (results[line.result], inputs[line.input]) for line in wanted})
    if request.kind == "gradient":
        likes = [inputs[line.input] for line in wanted]
        found = vjp([results[line.result] for line in request.seeds], seeds, likes)
    else:
        likes = [results[line.result] for line in wanted]
        moved: dict[Node, Node | None] = {}
        for line, seed in zip(request.seeds, seeds):
            moved[inputs[line.input]] = plus(moved.get(inputs[line.input]), seed)
        found = jvp(likes, list(moved), list(moved.values()))
    return {line: each or zeros(like) for line, each, like in zip(wanted, found, likes)}


def _jacobians(blocks: Mapping[Line, tuple[Node, Node]]) -> dict[Line, Node]:
    groups: dict[int, dict[Line, tuple[Node, Node]]] = {}
    for line, (y, x) in blocks.items():
        _require_independent_rows(y, x, x.rank - line.inner_axes)
        groups.setdefault(x.rank - line.inner_axes, {})[line] = y, x
    found = {}
    for row_axes, group in groups.items():
        matrices = _matrices(list(group.values()), row_axes)
        for line, (y, x) in group.items():
            shape = (*y.shape, *x.shape[row_axes:])
            found[line] = (
                matrices[y, x] if line.word == "matrix" else p.reshape(matrices[y, x], shape)
            )
    return found


def _require_independent_rows(y: Node, x: Node, row_axes: int) -> None:
    if not 0 <= row_axes <= y.rank or y.shape[:row_axes] != x.shape[:row_axes]:
        raise NotLowerable("the rows of its result are not known to be those of its input")
    for axis, extent in enumerate(x.shape[:row_axes]):
        symbol = lone_factor(extent)
        is_apart = isinstance(symbol, Symbol) and _place_of(y, x, symbol) == Place(axis, 1, 1)
        if extent != 1 and not is_apart:
            raise NotLowerable("its rows mix, or are not known not to")


def _place_of(y: Node, x: Node, symbol: Symbol) -> Place | None:
    """Only what changes with `x` must keep its rows apart. Noise need not, nor other inputs."""
    nodes = in_order([y])
    changing = varying(nodes, [x])
    places: Places = {}
    for node in nodes:
        with contextlib.suppress(Mixed, KeyError):
            places[node] = follow(node, [places[each] for each in node.inputs], symbol)
        if node not in places and node not in changing and node.dtype:
            with contextlib.suppress(Mixed):
                places[node] = place_in_shape(node.shape, symbol)
    return places.get(y)


def _width(x: Node, row_axes: int) -> Size:
    return product(x.shape[row_axes:])


def _units(like: Node, row_axes: int) -> Node:
    """On a new first axis, for each element of a row: an array with 1 there in every row."""
    count = _width(like, row_axes)
    places = like.graph.iota(count)
    identity = p.cast(p.apply("equal", p.reshape(places, (count, 1)), places), like.dtype)
    one_row = p.reshape(identity, (count, *(1,) * row_axes, *like.shape[row_axes:]))
    return p.expand(one_row, (count, *like.shape))


def _matrices(pairs: Sequence[tuple[Node, Node]], row_axes: int) -> dict[tuple[Node, Node], Node]:
    """[*rows, elements of a row of y, elements of a row of x], in the mode with fewer directions.
    All directions share the model's own values."""
    ys, xs = (list(dict.fromkeys(side)) for side in zip(*pairs))
    is_forward = _typical(xs, row_axes) <= _typical(ys, row_axes)
    rows, found = range(1, row_axes + 1), {}
    for start in xs if is_forward else ys:
        own = [pair for pair in pairs if pair[is_forward] is start]
        ends, seed = [pair[not is_forward] for pair in own], stand_in(start)
        changes = jvp(ends, [start], [seed]) if is_forward else vjp([start], [seed], ends)
        changes = [change or zeros(end) for change, end in zip(changes, ends)]
        stacks = stacked(changes, {seed: _units(start, row_axes)})  # type: ignore[arg-type]
        for pair, end, stack in zip(own, ends, stacks):
            flat = p.reshape(stack, (*stack.shape[: row_axes + 1], _width(end, row_axes)))
            last = (row_axes + 1, 0) if is_forward else (0, row_axes + 1)
            found[pair] = p.cast(p.permute(flat, (*rows, *last)), pair[0].dtype)
    return found


def _typical(nodes: Sequence[Node], row_axes: int) -> int:
    """The elements of one row of all of them. No example may sway it, since it sways the bits."""
    total = sum(_width(node, row_axes) for node in nodes)
    return value_of(total, dict.fromkeys(symbols_in(total), _TYPICAL_EXTENT))
