"""Compares the plan of a derivative with torch's autograd, or else with its own graph in NumPy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferrule._native.check.judge import Judge
from ferrule._native.check.trials import SCALES
from ferrule._native.frontends.source import Outcome, Refusal, Source, Trial
from ferrule._native.ir import Program
from ferrule._native.passes import noise
from ferrule._native.passes.differentiate import differentiate, seed_key
from ferrule._native.requests import Request


class _Derived(Source):
    def __init__(self, source: Source, forward: Program, request: Request) -> None:
        self._source, self._forward, self._request = source, forward, request
        self.reference = "torch's autograd" if source.has_autograd else "its graph"

    def run(self, program: Program, trial: Trial, is_wide: bool = False) -> Outcome:
        if not self._source.has_autograd:
            return _evaluated(program, trial)
        request = self._request
        seeds = [trial.inputs[seed_key(request, place)] for place in range(len(request.seeds))]
        found = self._source.differentiate(self._forward, trial, request, seeds, is_wide)
        return Outcome(dict(zip(program.results, found)))

    def run_in_float64(self, program: Program, trial: Trial) -> Outcome | None:
        return self.run(program, trial.widened(), True) if self._source.has_autograd else None

    def read_state(self) -> dict[str, np.ndarray]:
        return self._source.read_state()


def _evaluated(program: Program, trial: Trial) -> Outcome:
    draws = {node: trial.noise[node["draw"]] for node in noise.draws_of(program)}
    program = program if trial.is_guarded else replace(program, checks=())
    try:
        results = program.evaluate(trial.inputs, dict(trial.state), draws)
    except (ValueError, IndexError) as error:
        raise Refusal(str(error)) from error
    return Outcome(
        {k: x.astype(program.narrow_results.get(k, x.dtype)) for k, x in results.items()}
    )


class DerivativeJudge(Judge):
    #: The model's own plan has been checked at the others, where most slopes are mere rounding.
    scales = SCALES[:2]

    def __init__(self, source: Source, forward: Program, request: Request, keyed: int) -> None:
        program = differentiate(forward, request)
        super().__init__(_Derived(source, forward, request), program, keyed)
        # A derivative does not count as a call, so the next one draws the same noise.
        self.compiled = replace(self.compiled, updates={})
