"""The programs `step` and `backward`, which capi/training/gradients.h describes."""

from __future__ import annotations

from dataclasses import replace
from typing import Collection, Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._native.builders import shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.format import DERIVED
from ferrule._native.frontends.source import Source
from ferrule._native.ir import Input, Node, Program, Shape, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.regions import zeros
from ferrule._native.ir.settled import keeps_conditions
from ferrule._native.passes.counting import with_counted_loops
from ferrule._native.passes.fills import Comparisons
from ferrule._native.passes.noise import draws_of
from ferrule._native.passes.vjp import vjp
from ferrule._native.requests import Line, Request
from ferrule._native.training import loss_files, losses

KINDS = ("step", "backward")
LOSS, USED = "ferrule.loss", "ferrule.used"
#: How the keys of the results start that are new values: of a slot of the model's state, and of a
#: statistic, which `forward` reads as a weight.
SLOT, STATISTIC = "ferrule.slot/", "ferrule.statistic/"


class Objective(NamedTuple):
    """What is differentiated, on the graph of a model."""

    #: It has the inputs and checks that are added, and the loss if there is one.
    program: Program
    #: The model's results that count, each with its key.
    ys: Sequence[tuple[str, Node]]
    #: The arrays whose elements add up to it.
    parts: Sequence[Node]
    #: The derivative by the loss, or by each of those results.
    seeds: Sequence[Node]
    #: The caller's arrays that must run along the rows if the batch is to be divided.
    by_rows: Sequence[Node]
    uses: Sequence[loss_files.Use] = ()


class Gradients(NamedTuple):
    program: Program
    objective: Objective
    #: For each result of the model that counts, by its key, the derivative by that result.
    seeds: Sequence[tuple[str, Node]]
    #: The model's inputs that it differentiates by, in the order of the program's first results.
    by: Sequence[str]
    #: All of a step's, in order, whether a result needs them or not.
    draws: Sequence[Node]


class _Arrays:
    """The inputs that follow the model's own."""

    def __init__(self, forward: Program) -> None:
        self._forward = forward
        self.inputs: list[Input] = []

    def add(self, role: str, dtype: str, shape: Shape) -> Node:
        key = f"{role} {len(self.inputs) + 1}"
        self.inputs.append(Input(key, node := self._forward.graph.input(key, dtype, shape)))
        return node

    def added(self) -> Program:
        taken = [entry for entry in self._forward.inputs if entry.node]
        absent = [entry for entry in self._forward.inputs if not entry.node]
        return replace(self._forward, inputs=(*taken, *self.inputs, *absent), narrow_results={})


def _result_keys(lines: Sequence[Line], results: Mapping[str, Node]) -> list[str]:
    named = [line.result for line in lines if line.result]
    rest = [key for key in results if key not in named]
    if set(named) - set(results) or len(named) < len(lines) != len(named) + len(rest):
        raise NotLowerable("the targets do not match its results")
    keys = [line.result or rest.pop(0) for line in lines]
    if not all(results[key].is_real for key in keys):
        raise NotLowerable("a result that is to be trained is not real")
    return keys


def _loss(forward: Program, request: Request) -> Objective:
    lines = [line for line in request.lines if line.word != "mask"]
    words, has_masks = [line.word for line in lines], len(lines) < len(request.lines)
    file, arrays = loss_files.file_of(words[0]), _Arrays(forward)
    takes_all = file and file.takes != "pairs" and not any(line.result for line in lines)
    keys = _result_keys([Line("")] * len(forward.results) if takes_all else lines, forward.results)
    ys, targets = [p.variable(forward.results[key]) for key in keys], []
    for place, word in enumerate(words):
        y = ys[min(place, len(ys) - 1)]
        dtype, shape = (loss_files.target_of if file else losses.target_of)(word, y)
        values = arrays.add("target", dtype, shape)
        mask = arrays.add("mask", y.dtype, shape) if has_masks else None
        targets.append(losses.Target(values, mask))
    first_factor = len(losses.Numbers._fields)
    given = shapes.unbind(arrays.add("numbers", "float64", (first_factor + len(lines),)), 0)
    numbers, uses = losses.Numbers(*given[:first_factor]), []
    if file:
        uses = loss_files.uses_of(file, ys, targets)
        terms = [loss_files.term(use, target, numbers) for use, target in zip(uses, targets)]
    else:
        terms = [losses.term(*each, numbers) for each in zip(words, ys, targets)]
    loss = forward.graph.constant(0, "float64")
    for factor, term in zip(given[first_factor:], terms):
        loss = loss + factor * term.loss
    program = replace(
        arrays.added(),
        results={LOSS: loss},
        checks=(*forward.checks, *(check for term in terms for check in term.checks)),
        measures=dict(forward.graph.measures),
    )
    if file:  # Torch finds the fill values in a target that it widens.
        compared = set(Comparisons(program).keys) & {entry.key for entry in arrays.inputs}
        inputs = (replace(e, is_exact=e.is_exact or e.key in compared) for e in program.inputs)
        program = replace(program, inputs=tuple(inputs))
    parts, by_rows = [term.values for term in terms], [target.values for target in targets]
    return Objective(program, list(zip(keys, ys)), parts, [numbers.scale], by_rows, uses)


def _weighed_sum(forward: Program, request: Request) -> Objective:
    ys = [(x.result, forward.results[x.result]) for x in request.lines if x.word == "of"]
    arrays = _Arrays(forward)
    seeds = [arrays.add("weight", y.dtype, y.shape) for _, y in ys]
    inputs = {entry.key: entry.node for entry in forward.inputs if entry.node}
    by_rows = [inputs[line.input] for line in request.lines if line.word == "by"]
    program = replace(arrays.added(), results={}, updates={})
    return Objective(program, ys, [y for _, y in ys], seeds, [*seeds, *by_rows])


def _with_statistics_as_weights(forward: Program, source: Source) -> Program:
    """Only a step changes them. It also finds state that `forward` has so far taken as fixed."""
    source.state |= forward.slots.keys() & source.first_slots.keys()
    weights = {
        slot: forward.graph.weight(name, source.state_reader(name))
        for name, slot in forward.slots.items()
        if name not in source.first_slots
    }
    if name := next((x["name"] for x in weights.values() if x["name"] in source.weights()), None):
        raise NotLowerable(f'it writes to its parameter "{name}"')
    slots = {name: slot for name, slot in forward.slots.items() if slot not in weights}
    return replace(forward, slots=slots).rewritten(lambda node, inputs: weights.get(node))


def _weights(forward: Program, parameters: Collection[str]) -> dict[str, Node]:
    found = {x["name"]: x for x in in_order(forward.roots) if x.op == "weight"}
    if any(name.startswith(DERIVED) for name in found):
        raise NotLowerable("it applies an operator to its weights that the native engine lacks")
    shaping = (x for x in in_order(forward.graph.assumed) if x.op == "weight")
    if name := next((x["name"] for x in shaping if x["name"] in parameters), None):
        raise NotLowerable(f'the value of its parameter "{name}" shapes its code')
    return {name: found[name] for name in parameters if name in found}


def gradients(forward: Program, request: Request, source: Source) -> Gradients:
    is_step = request.kind == "step"
    if is_step and forward.slots:
        forward = _with_statistics_as_weights(forward, source)
    forward = keeps_conditions(with_counted_loops)(forward)
    objective = (_loss if is_step else _weighed_sum)(forward, request)
    by = [line.input for line in request.lines if line.word == "by"]
    return _pulled_back(forward, objective, by, source.weights())


@keeps_conditions
def _pulled_back(
    forward: Program, objective: Objective, by: Sequence[str], parameters: Mapping[str, np.ndarray]
) -> Gradients:
    program, graph = objective.program, forward.graph
    results, seeds, draws = dict(program.results), objective.seeds, []
    keys, ys = zip(*objective.ys)
    if LOSS in results:
        seeds = [seed or zeros(y) for y, seed in zip(ys, vjp([results[LOSS]], seeds, ys))]
        draws = sorted(draws_of(forward), key=lambda draw: draw["draw"])
    inputs = {entry.key: entry.node for entry in forward.inputs if entry.node}
    weights = _weights(forward, parameters)
    variables = [*(inputs[key] for key in by), *weights.values()]
    found = vjp([forward.results[key] for key in keys], seeds, variables)
    for place, (key, gradient) in enumerate(zip(by, found)):
        results[f"gradient {place + 1}"] = gradient or zeros(inputs[key])
    of_weights = dict(zip(weights, found[len(by) :]))
    results[USED] = graph.constant([bool(of_weights.get(name)) for name in parameters])
    for name, value in parameters.items():
        gradient = of_weights.get(name) or shapes.full(graph, value.shape, 0, value.dtype.name)
        results[name] = shapes.flatten(gradient)
    for name, following in program.updates.items():
        results[(SLOT if name in program.slots else STATISTIC) + name] = following
    program = replace(program, results=results, updates={})
    return Gradients(program, objective, list(zip(keys, seeds)), by, draws)
