"""Turns `random` leaves into arithmetic on counters, so that no back end knows of noise.

An element's value comes from the seed, the number of its draw, and then either the number of calls
so far with its place in the array, or its row's key with its place in the row. So it does not
depend on the order of work or on the number of threads.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Callable, Sequence

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Graph, Input, Node, Operand, Program, Size, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.settled import keeps_conditions
from ferrule._native.ir.sizes import of_factor, product, symbols_in
from ferrule._native.passes import axes

SEED, DRAWS, KEY = "ferrule.seed", "ferrule.draws", "noise_key"

#: The bits of a word that make a uniform value.
_PRECISION = {"float32": 24, "float64": 53}


def draws_of(program: Program) -> list[Node]:
    return [node for node in in_order(program.roots) if node.op == "random"]


@keeps_conditions
def expand(program: Program, keyed: int = False) -> Program:
    """`keyed` is the number of axes of the added input `noise_key`, or 0 for no such input.
    Its axes are the first dynamic axes of the inputs along which all of the noise runs."""
    if not draws_of(program):
        return program
    seed = program.graph.slot(SEED, "int64", ())
    program = replace(program, slots={**program.slots, SEED: seed})
    return _by_key(program, seed, keyed) if keyed else _by_call(program, seed)


def draws_alone(program: Program, keyed: int) -> Program:
    """It gives the noise that the next call would draw, keyed by the number of each draw."""
    results = {str(draw["draw"]): draw for draw in draws_of(program)}
    return expand(replace(program, results=results, updates={}, checks=()), keyed)


def _by_call(program: Program, seed: Node) -> Program:
    graph = program.graph
    calls = graph.slot(DRAWS, "int64", ())
    stream = _mix(_mix(seed, 0), calls)

    def words(draw: Node) -> Node:
        return _mix(_mix(stream, draw["draw"]), _places(graph, draw.shape))

    slots, updates = {**program.slots, DRAWS: calls}, {**program.updates, DRAWS: calls + 1}
    return _with_noise(replace(program, slots=slots, updates=updates), words)


def _by_key(program: Program, seed: Node, rank: int) -> Program:
    graph, draws = program.graph, draws_of(program)
    rows = _rows(program, draws, rank)
    key = graph.input(KEY, "int64", rows)
    streams = _mix(_mix(seed, 1), key)

    def words(draw: Node) -> Node:
        places = [_place_of(row, draw) for row in rows]
        # Each axis becomes two: its rows, if it has any, and what lies within a row.
        across: list[Size] = [1, 1] * draw.rank
        within: list[Size] = [n for extent in draw.shape for n in (1, extent)]
        for row, place in zip(rows, places):
            across[2 * place.axis], within[2 * place.axis + 1] = row, place.inner
        order = sorted(range(rank), key=lambda axis: places[axis].axis)
        own = p.reshape(p.permute(_mix(streams, draw["draw"]), order), across)
        return p.reshape(_mix(own, _places(graph, within)), draw.shape)

    inputs = (*program.inputs, Input(KEY, key, needs_key=True))
    keyed = _with_noise(replace(program, inputs=inputs), words)
    # Where an axis holds more than the rows, they were taken to be outermost.
    merged = {row for row in rows for draw in draws if _place_of(row, draw).inner != 1}
    if merged and not merged <= set(map(of_factor, axes.independent(keyed))):
        raise NotLowerable(f"`{KEY}` cannot tell which of its random numbers belong to a row")
    return keyed


def _rows(program: Program, draws: Sequence[Node], rank: int) -> list[Size]:
    shapes = [entry.node.shape for entry in program.inputs if entry.node and not entry.is_unread]
    symbols = dict.fromkeys(s for shape in shapes for size in shape for s in symbols_in(size))
    rows: list[Size] = [of_factor(s) for s in symbols if all(_find(of_factor(s), d) for d in draws)]
    if not symbols:
        rows = [
            size for size in next(filter(None, shapes), ()) if all(_find(size, d) for d in draws)
        ]
    rows = rows[:rank]
    if any(len({_place_of(row, draw).axis for row in rows}) < rank for draw in draws):
        raise NotLowerable(f"`{KEY}` needs all of its random numbers to be drawn for each row")
    return rows


def _find(row: Size, draw: Node) -> axes.Place | None:
    """The one axis of the noise that runs over these rows."""
    if isinstance(row, int):
        is_plain = draw.shape.count(row) == 1
        return axes.Place(draw.shape.index(row), 1, 1) if is_plain else None
    try:
        return axes.place_in_shape(draw.shape, next(symbols_in(row)))
    except axes.Mixed:
        return None


def _place_of(row: Size, draw: Node) -> axes.Place:
    place = _find(row, draw)
    assert place, (row, draw)
    return place


def _mix(word: Node, other: Operand) -> Node:
    return p.apply("mix", word, other)


def _places(graph: Graph, shape: Sequence[Size]) -> Node:
    return p.reshape(graph.iota(product(shape)), shape)


def _with_noise(program: Program, words: Callable[[Node], Node]) -> Program:
    def rule(node: Node, inputs: Sequence[Node]) -> Node | None:
        if node.op != "random":
            return None
        distribution = _uniform if node["distribution"] == "uniform" else _normal
        return distribution(words(node), node.dtype)

    return program.rewritten(rule)


def _uniform(words: Node, dtype: str) -> Node:
    steps = 2 ** _PRECISION[dtype]
    return p.cast(words & (steps - 1), dtype) * (1 / steps)


def _normal(words: Node, dtype: str) -> Node:
    """By Box and Muller's method. In float32 the bits that the angle leaves give the radius."""
    if dtype == "float32":
        above_zero = p.cast((words & (2**62 - 2**24)) + 2**23, dtype) * 2.0**-62
    else:
        above_zero = 1 - _uniform(_mix(words, 0), dtype)
    radius = p.apply("sqrt", p.apply("log", above_zero) * -2)
    return radius * p.apply("cos", _uniform(words, dtype) * (2 * math.pi))
