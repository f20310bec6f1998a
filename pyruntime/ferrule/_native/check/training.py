"""The check for a trainer's gradients. Autograd takes a built-in loss's slopes from the graph."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping

import numpy as np

from ferrule._native.check import float64
from ferrule._native.check.integers import Samples
from ferrule._native.check.judge import Judge
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.source import Outcome, Source, Trial
from ferrule._native.ir import Input, Node, Program
from ferrule._native.ir.regions import zeros
from ferrule._native.passes.vjp import vjp
from ferrule._native.requests import Request
from ferrule._native.training.gradients import LOSS, SLOT, STATISTIC, Gradients, gradients
from ferrule._native.training.outline import NOISE, noise_for, with_outline


def _values(program: Program, trial: Trial, nodes: Mapping[Any, Node]) -> dict[Any, np.ndarray]:
    results = {str(place): node for place, node in enumerate(nodes.values())}
    found = float64.run(replace(program, results=results), trial).results
    return {key: np.asarray(found[place]) for key, place in zip(nodes, results)}


class _Learning(Source):
    reference = "torch's autograd"

    def __init__(self, source: Source, forward: Program, made: Gradients) -> None:
        self._source, self._forward, self._made = source, forward, made

    def run(self, program: Program, trial: Trial, is_wide: bool = False) -> Outcome:
        source, made = self._source, self._made
        trial = replace(trial, state={**source.read_state(), **trial.state})
        trial = trial.widened() if is_wide else trial
        if made.objective.uses:
            loss, seeds = self._through_the_file(program, trial, is_wide)
        else:
            ends = {key: x for key, x in program.results.items() if key == LOSS}
            seeds = _values(program, trial, {**dict(made.seeds), **ends})
            loss = [seeds.pop(key) for key in ends]
        by_inputs, by_parameters = source.pull_back(
            self._forward, trial, list(seeds.items()), made.by, is_wide
        )
        found = [*loss, *by_inputs, np.array([x is not None for x in by_parameters.values()])]
        for weight, gradient in zip(source.weights().values(), by_parameters.values()):
            found.append((np.zeros_like(weight) if gradient is None else gradient).reshape(-1))
        if changed := [key for key in program.results if key.startswith((SLOT, STATISTIC))]:
            after: Any = (source.run_in_float64 if is_wide else source.run)(self._forward, trial)
            found += [after.state[key.partition("/")[2]] for key in changed]
        return Outcome(dict(zip(program.results, found)))

    def _through_the_file(
        self, program: Program, trial: Trial, is_wide: bool
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        """The loss and its derivatives by the model's results, of which the file gives its share.
        The graph gives the file its arguments, and reduces what it returns."""
        objective, loss = self._made.objective, program.results[LOSS]
        keys, returned = {y: key for key, y in objective.ys}, {}
        seeds: dict[str, np.ndarray] = {}
        for source, own, values in objective.uses:
            arguments = {entry.key: entry.node for entry in own.inputs if entry.node}
            read = {e.key: e.node for e in own.inputs if e.node and not e.is_unread}
            slope = vjp([loss], objective.seeds, [values])[0] or zeros(values)
            known = _values(program, trial, {**read, None: slope})
            given = {key: np.asarray(known.get(key, 0), x.dtype) for key, x in arguments.items()}
            call = Trial(given, is_guarded=trial.is_guarded)
            call = call.widened() if is_wide else call
            outcome: Any = (source.run_in_float64 if is_wide else source.run)(own, call)
            ((name, returned[values]),) = outcome.results.items()
            by = {key: keys[y] for key, x in read.items() if (y := _origin(x)) in keys}
            found, _ = source.pull_back(own, call, [(name, known[None])], list(by), is_wide)
            seeds.update(zip(by.values(), found))
        stand_ins = {x: x.graph.input(f"loss {x.number}", x.dtype, x.shape) for x in returned}
        inputs = (*program.inputs, *(Input(x["key"], x) for x in stand_ins.values()))
        rest = replace(program, inputs=inputs, results={LOSS: loss})
        rest = rest.rewritten(lambda node, _: stand_ins.get(node))
        arrays = {stand_ins[node]["key"]: array for node, array in returned.items()}
        trial = replace(trial, inputs={**trial.inputs, **arrays})
        return list(_values(rest, trial, rest.results).values()), seeds

    def run_in_float64(self, program: Program, trial: Trial) -> Outcome:
        return self.run(program, trial, True)

    def samples(self) -> dict[str, np.ndarray]:
        return self._source.samples()

    def read_state(self) -> dict[str, np.ndarray]:
        return self._source.read_state()


def _origin(argument: Node) -> Node:
    """What a loss has been given, before it was converted and marked."""
    return (argument.inputs[0] if argument.op == "cast" else argument).inputs[0]


class TrainingJudge(Judge):
    scales = ()

    def __init__(
        self, source: Source, forward: Program, request: Request, keyed: int, samples: Samples
    ) -> None:
        if keyed and request.kind == "step":
            raise NotLowerable("a step draws from the trainer's stream, and takes no noise_key")
        made = gradients(forward, request, source)
        super().__init__(_Learning(source, forward, made), made.program, keyed, samples)
        # `backward` draws what the next `forward` will.
        self._made = made if made.draws else made._replace(program=self.compiled)
        self._orders = self._first.trial.noise_orders
        self.compiled = replace(with_outline(self._made, self._orders), updates={})

    def _run_plan(self, handle: Any, case: Any) -> Any:
        noise = noise_for(self._made, case.trial.noise, self._orders)
        trial = replace(case.trial, inputs={**case.trial.inputs, NOISE: noise})
        return super()._run_plan(handle, case._replace(trial=trial))
