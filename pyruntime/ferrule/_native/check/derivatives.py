"""The check for the plan of a derivative. Its source is torch's autograd, where there is that."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferrule._native.check import float64
from ferrule._native.check.integers import Samples
from ferrule._native.check.judge import Judge
from ferrule._native.frontends.source import Outcome, Source, Trial
from ferrule._native.ir import Program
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

    def samples(self) -> dict[str, np.ndarray]:
        return self._source.samples()

    def read_state(self) -> dict[str, np.ndarray]:
        return self._source.read_state()


def _evaluated(program: Program, trial: Trial) -> Outcome:
    """The graph stands in for the source, which leaves only the kernels to be checked."""
    dtypes = {key: program.narrow_results.get(key, x.dtype) for key, x in program.results.items()}
    results = float64.run(program, trial).results
    with np.errstate(over="ignore"):
        return Outcome({key: x.astype(dtypes[key]) for key, x in results.items()})


class DerivativeJudge(Judge):
    #: The model's own plan has been checked at the others, where most slopes are mere rounding.
    scales = ()

    def __init__(
        self,
        source: Source,
        forward: Program,
        request: Request,
        keyed: int,
        samples: Samples | None = None,
    ) -> None:
        program = differentiate(forward, request)
        super().__init__(_Derived(source, forward, request), program, keyed, samples)
        # A derivative does not count as a call, so the next one draws the same noise.
        self.compiled = replace(self.compiled, updates={})
