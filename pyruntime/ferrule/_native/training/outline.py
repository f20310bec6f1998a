"""What the C library must know of a program of gradients before it runs it: how its batch divides,
and what noise it takes. capi/training/outline.h says how empty results tell that."""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping, Sequence

import numpy as np

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Input, Node, Program, Size, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.sizes import Symbol, exact_quotient, of_factor, product
from ferrule._native.passes import axes
from ferrule._native.training.gradients import SLOT, STATISTIC, Gradients
from ferrule._native.views import itemsize

NOISE = "ferrule.noise"
#: In the order of capi/training/twister.h.
_KINDS = (("uniform", "float32"), ("uniform", "float64"))

#: By the number of a draw, its axes as they lie in torch's memory, which it fills in order.
Orders = Mapping[int, Sequence[int]]


def _order(draw: Node, orders: Orders) -> Sequence[int]:
    return orders.get(draw["draw"], range(draw.rank))


def noise_for(made: Gradients, values: Mapping[int, np.ndarray], orders: Orders) -> np.ndarray:
    """The input that gives its draws these values."""
    known = (draw for draw in made.draws if draw["draw"] in values)
    parts = [values[draw["draw"]].transpose(_order(draw, orders)).ravel() for draw in known]
    return np.concatenate([np.zeros(0), *parts])


def _may_divide(made: Gradients) -> bool:
    program = made.program
    changes = any(key.startswith((SLOT, STATISTIC)) for key in program.results)
    # A later piece must not fail once an earlier one has written to the caller's arrays.
    return not (changes or program.measures or program.updates or (made.by and program.checks))


def _rows(made: Gradients) -> tuple[Symbol, axes.Places] | None:
    """The first size along which the loss is a sum of terms that know nothing of each other."""
    program, objective = made.program, made.objective
    # C counts the rows of a loss from a file along its targets' first axis.
    leading = [x.shape[:1] for x in objective.by_rows if objective.uses]
    arrays = [entry.node for entry in program.inputs if entry.node and not entry.is_unread]
    holds = [check.holds for check in program.checks]
    nodes = in_order([*objective.parts, *holds, *made.draws])

    def runs_along(node: Node, symbol: Symbol) -> bool:
        return [n for n in node.shape if axes.mentions([n], symbol)] == [of_factor(symbol)]

    def follow(node: Node, places: Sequence[axes.Place | None], symbol: Symbol) -> object:
        if node.op == "random":
            return axes.place_in_shape(node.shape, symbol)
        return axes.follow(node, places, symbol)

    if _may_divide(made):
        for symbol in axes.input_symbols(program):
            places = axes.places_of(nodes, symbol, rule=follow)
            along = [x for x in arrays if axes.mentions(x.shape, symbol)]
            if (
                all(places.get(node) for node in (*objective.parts, *made.draws))
                and all(node in places for node in holds)
                and all(runs_along(node, symbol) for node in (*along, *objective.by_rows))
                and all(shape == (of_factor(symbol),) for shape in leading)
                and not any(axes.mentions(x.shape, symbol) for x in program.slots.values())
            ):
                return symbol, places
    return None


def _row_bytes(made: Gradients, symbol: Symbol) -> Size:
    """Roughly, since the back end keeps fewer values than the graph has, but also their slopes."""
    kept = (x for x in in_order(made.objective.parts) if x.dtype and x.op not in families.VIEWS)
    shares = ((exact_quotient(x.count, of_factor(symbol)), x.dtype) for x in kept)
    return sum(
        n * itemsize(dtype)
        for n, dtype in shares
        if n is not None and not axes.mentions([n], symbol)
    )


def _facts(made: Gradients, orders: Orders, needed: Sequence[Node]) -> dict[str, Sequence[Size]]:
    facts: dict[str, Sequence[Size]] = {}
    symbol, places = _rows(made) or (None, {})
    if symbol:
        facts["ferrule.row_bytes"] = [_row_bytes(made, symbol)]
        for entry in made.program.inputs:
            if entry.node and of_factor(symbol) in entry.node.shape:
                facts[f"ferrule.rows/{entry.key}"] = [entry.node.shape.index(of_factor(symbol))]
    for draw in made.draws:
        order, how = list(_order(draw, orders)), (draw["distribution"], draw.dtype)
        before = order.index(places[draw].axis) if symbol else 0
        extents = [draw.shape[axis] for axis in order]
        kind = _KINDS.index(how) if how in _KINDS else len(_KINDS)
        runs = product(extents[:before]), product(extents[before:])
        facts[f"ferrule.draw/{draw['draw']}"] = [kind, int(draw in needed), *runs]
    return facts


def with_outline(made: Gradients, orders: Orders) -> Program:
    """It takes its noise as one more input."""
    program, graph = made.program, made.program.graph
    present = set(in_order(program.roots))
    needed = [draw for draw in made.draws if draw in present]
    if any(node.op == "random" for node in in_order(program.measures.values())):
        raise NotLowerable("the size of one of its arrays is random")
    noise = graph.input(NOISE, "float64", (graph.conditions.symbol("noise"),))
    start: Size = 0
    given = {}
    for draw in needed:
        order = list(_order(draw, orders))
        values = p.reshape(p.narrow(noise, 0, start, draw.count), [draw.shape[at] for at in order])
        given[draw] = p.cast(p.permute(values, np.argsort(order).tolist()), draw.dtype)
        start += draw.count
    program = program.rewritten(lambda node, inputs: given.get(node))
    facts = {
        key: p.expand(graph.constant(0, "int64"), (0, *shape))
        for key, shape in _facts(made, orders, needed).items()
    }
    taken = [entry for entry in program.inputs if entry.node]
    absent = [entry for entry in program.inputs if not entry.node]
    inputs = (*taken, Input(NOISE, noise, is_unread=not needed), *absent)
    return replace(program, inputs=inputs, results={**program.results, **facts})
