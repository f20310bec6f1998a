"""The programs `step` and `backward`, which capi/training/gradients.h describes."""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._native.builders import shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.format import DERIVED
from ferrule._native.ir import Check, Input, Node, Program, Shape, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.regions import zeros
from ferrule._native.ir.settled import keeps_conditions
from ferrule._native.passes.counting import with_counted_loops
from ferrule._native.passes.vjp import vjp
from ferrule._native.requests import Line, Request
from ferrule._native.training import losses

KINDS = ("step", "backward")
LOSS, USED = "ferrule.loss", "ferrule.used"
DRAWS = "a step draws random numbers, as dropout does"
CHANGES_STATE = "a step changes its state, as with batch norm"


class Gradients(NamedTuple):
    program: Program
    #: For each result of the model that counts, by its key, the derivative by that result.
    seeds: Sequence[tuple[str, Node]]
    #: The model's inputs that it differentiates by, in the order of the program's first results.
    by: Sequence[str]


class _Arrays:
    """The inputs that follow the model's own."""

    def __init__(self, forward: Program) -> None:
        self._graph = forward.graph
        self.inputs: list[Input] = []

    def add(self, role: str, dtype: str, shape: Shape) -> Node:
        key = f"{role} {len(self.inputs) + 1}"
        self.inputs.append(Input(key, node := self._graph.input(key, dtype, shape)))
        return node


def _result_keys(lines: Sequence[Line], results: Mapping[str, Node]) -> list[str]:
    named = [line.result for line in lines if line.result]
    rest = [key for key in results if key not in named]
    if set(named) - set(results) or len(named) < len(lines) != len(named) + len(rest):
        raise NotLowerable("the targets do not match its results")
    keys = [line.result or rest.pop(0) for line in lines]
    if not all(results[key].is_real for key in keys):
        raise NotLowerable("a result that is to be trained is not real")
    return keys


def _loss(
    forward: Program, request: Request, arrays: _Arrays
) -> tuple[Node, list[tuple[str, Node]], list[Check]]:
    lines = [line for line in request.lines if line.word != "mask"]
    keys, has_masks = _result_keys(lines, forward.results), len(lines) < len(request.lines)
    ys = [p.variable(forward.results[key]) for key in keys]
    targets = []
    for line, y in zip(lines, ys):
        shape = losses.target_shape(line.word, y)
        target = arrays.add("target", "int64" if line.word == "classes" else y.dtype, shape)
        targets.append((target, arrays.add("mask", y.dtype, shape) if has_masks else None))
    first_factor = len(losses.Numbers._fields)
    given = shapes.unbind(arrays.add("numbers", "float64", (first_factor + len(lines),)), 0)
    numbers = losses.Numbers(*given[:first_factor])
    checks: list[Check] = []
    loss = forward.graph.constant(0, "float64")
    for line, y, pair, factor in zip(lines, ys, targets, given[first_factor:]):
        term, own_checks = losses.term(line.word, y, *pair, numbers)
        loss, checks = loss + factor * term, checks + own_checks
    seeds = [seed or zeros(y) for y, seed in zip(ys, vjp([loss], [numbers.scale], ys))]
    return loss, list(zip(keys, seeds)), checks


def _weights(forward: Program, parameters: Mapping[str, np.ndarray]) -> dict[str, Node]:
    found = {x["name"]: x for x in in_order(forward.roots) if x.op == "weight"}
    if any(name.startswith(DERIVED) for name in found):
        raise NotLowerable("it applies an operator to its weights that the native engine lacks")
    shaping = (x for x in in_order(forward.graph.assumed) if x.op == "weight")
    if name := next((x["name"] for x in shaping if x["name"] in parameters), None):
        raise NotLowerable(f'the value of its parameter "{name}" shapes its code')
    return {name: found[name] for name in parameters if name in found}


@keeps_conditions
def gradients(
    forward: Program, request: Request, parameters: Mapping[str, np.ndarray]
) -> Gradients:
    if request.kind == "step" and (forward.updates or forward.graph.has("random")):
        raise NotLowerable(CHANGES_STATE if forward.updates else DRAWS)
    forward, arrays = with_counted_loops(replace(forward, updates={})), _Arrays(forward)
    inputs = {entry.key: entry.node for entry in forward.inputs if entry.node}
    by = [line.input for line in request.lines if line.word == "by"]
    results: dict[str, Node] = {}
    checks: list[Check] = []
    if request.kind == "step":
        results[LOSS], seeds, checks = _loss(forward, request, arrays)
    else:
        ends = [(x.result, forward.results[x.result]) for x in request.lines if x.word == "of"]
        seeds = [(key, arrays.add("weight", y.dtype, y.shape)) for key, y in ends]
    weights = _weights(forward, parameters)
    variables = [*(inputs[key] for key in by), *weights.values()]
    found = vjp([forward.results[key] for key, _ in seeds], [x for _, x in seeds], variables)
    for place, (key, gradient) in enumerate(zip(by, found)):
        results[f"gradient {place + 1}"] = gradient or zeros(inputs[key])
    of_weights = dict(zip(weights, found[len(by) :]))
    results[USED] = forward.graph.constant([bool(of_weights.get(name)) for name in parameters])
    for name, value in parameters.items():
        gradient = of_weights.get(name) or shapes.full(
            forward.graph, value.shape, 0, value.dtype.name
        )
        results[name] = shapes.flatten(gradient)
    absent = [entry for entry in forward.inputs if not entry.node]
    program = replace(
        forward,
        inputs=(*(entry for entry in forward.inputs if entry.node), *arrays.inputs, *absent),
        results=results,
        checks=(*forward.checks, *checks),
        narrow_results={},
    )
    return Gradients(program, seeds, by)
