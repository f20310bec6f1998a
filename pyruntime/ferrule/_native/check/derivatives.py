"""The check for the plan of a derivative. Its source is torch's autograd, where there is that."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from ferrule._native.check import float64
from ferrule._native.check.integers import Samples
from ferrule._native.check.judge import Judge
from ferrule._native.errors import NoTrial
from ferrule._native.frontends.source import Outcome, Source, Trial
from ferrule._native.ir import Program
from ferrule._native.passes.differentiate import differentiate, seed_key
from ferrule._native.requests import Request

#: A trace without gradients records these for attention, and torch cannot differentiate them.
_FUSED_LAYERS = ("_native_multi_head_attention", "_transformer_encoder_layer_fwd")


class _Derived(Source):
    def __init__(self, source: Source, forward: Program, request: Request, by_torch: bool) -> None:
        self._source, self._forward, self._request = source, forward, request
        self._by_torch = by_torch
        self.reference = "torch's autograd" if by_torch else "its graph"

    def run(self, program: Program, trial: Trial, is_wide: bool = False) -> Outcome:
        if not self._by_torch:
            return _evaluated(program, trial)
        request = self._request
        seeds = [trial.inputs[seed_key(request, place)] for place in range(len(request.seeds))]
        found = self._source.differentiate(self._forward, trial, request, seeds, is_wide)
        return Outcome(dict(zip(program.results, found)))

    def run_in_float64(self, program: Program, trial: Trial) -> Outcome | None:
        return self.run(program, trial.widened(), True) if self._by_torch else None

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
        derived = functools.partial(_Derived, source, forward, request)
        try:
            super().__init__(derived(source.has_autograd), program, keyed, samples)
        except NoTrial as error:
            if not any(f"derivative for aten::{name} " in str(error) for name in _FUSED_LAYERS):
                raise
            super().__init__(derived(False), program, keyed, samples)
        # A derivative does not count as a call, so the next one draws the same noise.
        self.compiled = replace(self.compiled, updates={})
