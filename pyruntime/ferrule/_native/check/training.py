"""The check for a trainer's gradients. Autograd takes the loss's own slopes from the graph."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferrule._native.check import float64
from ferrule._native.check.integers import Samples
from ferrule._native.check.judge import Judge
from ferrule._native.frontends.source import Outcome, Source, Trial
from ferrule._native.ir import Program
from ferrule._native.requests import Request
from ferrule._native.training.gradients import LOSS, Gradients, gradients


class _Learning(Source):
    reference = "torch's autograd"

    def __init__(self, source: Source, forward: Program, made: Gradients) -> None:
        self._source, self._forward, self._made = source, forward, made

    def run(self, program: Program, trial: Trial, is_wide: bool = False) -> Outcome:
        seeds = {str(place): seed for place, (_, seed) in enumerate(self._made.seeds)}
        loss = {key: x for key, x in program.results.items() if key == LOSS}
        known = float64.run(replace(program, results={**seeds, **loss}), trial).results
        weights = [(key, known[str(place)]) for place, (key, _) in enumerate(self._made.seeds)]
        by_inputs, by_parameters = self._source.pull_back(
            self._forward, trial, weights, self._made.by, is_wide
        )
        found = [*(known[key] for key in loss), *by_inputs]
        found.append(np.array([each is not None for each in by_parameters.values()]))
        for weight, gradient in zip(self._source.weights().values(), by_parameters.values()):
            found.append((np.zeros_like(weight) if gradient is None else gradient).reshape(-1))
        return Outcome(dict(zip(program.results, found)))

    def run_in_float64(self, program: Program, trial: Trial) -> Outcome:
        return self.run(program, trial.widened(), True)

    def samples(self) -> dict[str, np.ndarray]:
        return self._source.samples()

    def read_state(self) -> dict[str, np.ndarray]:
        return self._source.read_state()


class TrainingJudge(Judge):
    scales = ()

    def __init__(
        self, source: Source, forward: Program, request: Request, keyed: int, samples: Samples
    ) -> None:
        made = gradients(forward, request, source.weights())
        super().__init__(_Learning(source, forward, made), made.program, keyed, samples)
        self.compiled = replace(self.compiled, updates={})
