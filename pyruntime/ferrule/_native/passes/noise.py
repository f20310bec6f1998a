"""Turns `random` leaves into arithmetic on counters, so that no back end knows of noise.

An element's value comes from the seed, the number of its draw, and then either the number of calls
so far with its place in the array, or its row's key with its place in the row. So it does not
depend on the order of work or on the number of threads.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Callable, NamedTuple, Sequence

from ferrule._native.errors import Misfit, NotLowerable
from ferrule._native.ir import Graph, Input, Node, Operand, Program, Size, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.settled import keeps_conditions
from ferrule._native.ir.sizes import of_factor, product, symbols_in
from ferrule._native.passes import axes
from ferrule._values.random_streams import NOISE_KEY

SEED, DRAWS, KEY = "ferrule.seed", "ferrule.draws", NOISE_KEY

#: The bits of a word that make a uniform value.
_PRECISION = {"float32": 24, "float64": 53}


class KeyAxes(int):
    """The number of axes of a `noise_key`, with which of the `_layouts` of that rank it has."""

    choice = 0


class _Layout(NamedTuple):
    """What the axes of a `noise_key` run along."""

    rows: tuple[Size, ...]
    #: For each draw, the place in it of each of them.
    places: dict[Node, list[axes.Place]]


def draws_of(program: Program) -> list[Node]:
    return [node for node in in_order(program.roots) if node.op == "random"]


@keeps_conditions
def expand(program: Program, keyed: int = False) -> Program:
    """`keyed` is the `KeyAxes` of the added input `noise_key`, or 0 for no such input."""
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
    graph = program.graph
    rows, places_in = _require_layouts(program, rank)[getattr(rank, "choice", 0)]
    key = graph.input(KEY, "int64", rows)
    streams = _mix(_mix(seed, 1), key)

    def words(draw: Node) -> Node:
        places = places_in[draw]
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
    merged = {row for each in places_in.values() for row, at in zip(rows, each) if at.inner != 1}
    if merged and not merged <= set(map(of_factor, axes.independent(keyed))):
        raise NotLowerable(f"`{KEY}` cannot tell which of its random numbers belong to a row")
    return keyed


def axes_of_key(program: Program, shape: Sequence[int]) -> KeyAxes:
    """The first layout that fits a call's key. The program then takes none for an earlier one."""
    conditions, layouts = program.graph.conditions, _require_layouts(program, len(shape))
    shapes = [tuple(map(conditions.hint, each.rows)) for each in layouts]
    if tuple(shape) not in shapes:
        allowed = " or ".join(map(str, map(list, dict.fromkeys(shapes))))
        raise Misfit(f"`{KEY}` has shape {list(shape)}, where its noise needs {allowed}")
    found = KeyAxes(len(shape))
    found.choice = shapes.index(tuple(shape))
    for earlier in layouts[: found.choice]:
        gaps = [a - b for a, b in zip(earlier.rows, layouts[found.choice].rows)]
        conditions.require_different(sum(gap * gap for gap in gaps), 0)
    return found


def likely_keys(program: Program, every_form: bool) -> list[tuple[int, ...]]:
    """Their shapes in the program's own call: for rows, and with `every_form` for cells."""
    shape = _first_shape(program)
    if every_form and len(shape) > 2:
        layouts = [each for rank in range(1, len(shape) + 1) for each in _layouts(program, rank)]
    else:
        layouts = [each for rank in (1, 2) if (each := _along_rows(program, rank))]
    hint = program.graph.conditions.hint
    return list(dict.fromkeys(tuple(map(hint, each.rows)) for each in layouts))


def _require_layouts(program: Program, rank: int) -> list[_Layout]:
    if layouts := _layouts(program, rank):
        return layouts
    raise NotLowerable(f"`{KEY}` needs all of its random numbers to be drawn for each row")


def _layouts(program: Program, rank: int) -> list[_Layout]:
    """Along the first dynamic axes, or along the cells of the first input, whose channels may come
    second or last. The key may leave out its batch."""
    shape = _first_shape(program)
    every = list(range(len(shape)))
    choices = [0, *every[2:]], every[2:], every[:-1], every[1:-1], every
    fields = [each for each in choices if len(each) == rank <= len(shape)]
    found = [_along_rows(program, rank), *(_along_axes(program, shape, each) for each in fields)]
    distinct: dict[tuple[Size, ...], _Layout] = {}
    for layout in filter(None, found):
        distinct.setdefault(layout.rows, layout)
    return list(distinct.values())


def _input_shapes(program: Program) -> list[Sequence[Size]]:
    return [entry.node.shape for entry in program.inputs if entry.node and not entry.is_unread]


def _first_shape(program: Program) -> Sequence[Size]:
    """Of those with the most axes."""
    return max(_input_shapes(program), key=len, default=())


def _along_rows(program: Program, rank: int) -> _Layout | None:
    draws, shapes = draws_of(program), _input_shapes(program)
    sizes: Sequence[Size] = [of_factor(symbol) for symbol in axes.input_symbols(program)]
    candidates = sizes or next(filter(None, shapes), ())
    rows = [size for size in candidates if all(_find(size, draw) for draw in draws)][:rank]
    return _layout(rows, {draw: [_find(row, draw) for row in rows] for draw in draws}, rank)


def _along_axes(program: Program, shape: Sequence[Size], chosen: Sequence[int]) -> _Layout | None:
    def place(axis: int, draw: Node) -> axes.Place | None:
        is_alike = draw.rank == len(shape) and draw.shape[axis] == shape[axis]
        if is_alike:
            return axes.Place(axis, 1, 1)
        found = _find(shape[axis], draw)
        return found if found and draw.shape[found.axis] == shape[axis] else None

    places = {draw: [place(axis, draw) for axis in chosen] for draw in draws_of(program)}
    return _layout([shape[axis] for axis in chosen], places, len(chosen))


def _layout(
    rows: Sequence[Size], places: dict[Node, list[axes.Place | None]], rank: int
) -> _Layout | None:
    """If every draw has an axis of its own for each of the rows."""
    found = {draw: list(filter(None, each)) for draw, each in places.items()}
    is_whole = all(len({place.axis for place in each}) == rank for each in found.values())
    return _Layout(tuple(rows), found) if is_whole else None


def _find(row: Size, draw: Node) -> axes.Place | None:
    """The one axis of the noise that runs over these rows."""
    if isinstance(row, int):
        is_plain = draw.shape.count(row) == 1
        return axes.Place(draw.shape.index(row), 1, 1) if is_plain else None
    try:
        return axes.place_in_shape(draw.shape, next(symbols_in(row)))
    except axes.Mixed:
        return None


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
