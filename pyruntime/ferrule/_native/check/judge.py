"""Asks of a plan whether the rules that made its graph are right, and whether its kernels are."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any, Callable, ContextManager, Iterator, NamedTuple, Sequence

import numpy as np

from ferrule._base.errors import Error
from ferrule._native import probe
from ferrule._native.check import float64
from ferrule._native.check.bounds import Arrays, Bounds, Leeway, difference, together, tolerances
from ferrule._native.check.integers import Samples
from ferrule._native.check.signs import oriented
from ferrule._native.check.trials import BOTH_SIGNS, LARGE, POSITIVE, SMALL, Recipe, Scale, Trials
from ferrule._native.errors import Disagreement, NoTrial
from ferrule._native.frontends.source import Outcome, Refusal, Source, Trial
from ferrule._native.ir import Program, in_order
from ferrule._native.passes import noise
from ferrule._native.passes.precision import narrowed
from ferrule._values import agreement

#: Schedules a program, and gives the handle with which `probe` runs it.
Opener = Callable[[Program], ContextManager[Any]]


class _Case(NamedTuple):
    """A trial that the source has taken."""

    scale: Scale
    recipe: Recipe
    trial: Trial
    outcome: Outcome


class Judge:
    """For one program. `keyed` is as for `noise.expand`, which `compiled` has been through."""

    #: Those that follow the first.
    scales: Sequence[Scale] = (LARGE, SMALL)

    def __init__(
        self, source: Source, program: Program, keyed: int = 0, samples: Samples | None = None
    ) -> None:
        """`samples` are from a call. Raises `NoTrial` if the source refuses every trial."""
        self._source, self._program = source, program
        self.compiled = noise.expand(program, keyed)
        #: From a trial's inputs to those of the plan, which may take more.
        self.for_plan: Callable[[Any], Any] = dict
        self._trials = Trials(program, self.compiled, keyed, source.read_state())
        self._first = self._find_a_case([source.samples(), samples or {}])
        dtypes = {node.dtype for node in in_order(program.roots) if not node.is_constant}
        self._coarsest = agreement.SINGLE_PRECISION if source.is_coarser else 0
        own = agreement.epsilon_of("float32" if "float32" in dtypes else "float64")
        self._epsilon = max(own, self._coarsest)
        self._leeway: Leeway | None = None

    def takes_other_kind(self, keys: Sequence[str]) -> bool:
        """Whether the reference runs with these inputs in their other real kind."""
        trial = self._first.trial
        inputs = dict(trial.inputs)
        for key in keys:
            inputs[key] = inputs[key].astype("float32" if inputs[key].itemsize == 8 else "float64")
        try:
            self._source.run(self._program, replace(trial, inputs=inputs))
        except Refusal:
            return False
        return True

    def check(self, opened: Opener, precision: str = "model") -> None:
        """Raises `Disagreement` if the plan of `compiled` is wrong by more than that allows."""
        if precision != "model":
            narrow = narrowed(self._program)
            self._leeway = Leeway(narrow, rounds_factors=precision == "bfloat16")
            if narrow is not self._program:
                self._epsilon = max(self._epsilon, agreement.SINGLE_PRECISION)
        compiled = oriented(self.compiled)
        if not self._first.recipe.is_guarded:
            compiled = replace(compiled, checks=())
        with opened(compiled) as handle:
            for case in self._cases():
                self._judge(handle, case)
            # A plan may refuse the negative indices that torch takes by chance.
            if recipe := self._trials.from_the_end(self._first.recipe):
                with contextlib.suppress(Refusal):
                    self._judge(handle, self._case(self._first.scale, recipe), may_refuse=True)

    def _case(self, scale: Scale, recipe: Recipe) -> _Case:
        trial = self._trials.make(scale, recipe)
        return _Case(scale, recipe, trial, self._source.run(self._program, trial))

    def _find_a_case(self, samples: Sequence[Samples]) -> _Case:
        first = None
        for scale, recipe in self._trials.openings(samples):
            try:
                return self._case(scale, recipe)
            except Refusal as refusal:
                first = first or refusal
        raise NoTrial(f"{self._source.reference} fails on a trial input: {first}") from first

    def _cases(self) -> Iterator[_Case]:
        first, scales = self._first, list(self.scales)
        yield first
        # Logarithms and roots leave little to compare on inputs of both signs.
        results = first.outcome.results.values()
        if first.scale is BOTH_SIGNS and not all(np.isfinite(x).all() for x in results):
            scales.append(POSITIVE)
        for scale in (each for each in scales if each is not first.scale):
            with contextlib.suppress(Refusal):
                yield self._case(scale, first.recipe)

    def _judge(self, handle: Any, case: _Case, may_refuse: bool = False) -> None:
        program, reference = self._program, self._source.reference
        inputs = f"on trial inputs {case.scale.name}"
        dtypes = [(k, program.narrow_results.get(k, x.dtype)) for k, x in program.results.items()]
        if [(key, value.dtype.name) for key, value in case.outcome.results.items()] != dtypes:
            raise Disagreement(f"its results have other keys or dtypes than those of {reference}")
        expected = self._arrays(case.trial, case.outcome)
        found = self._run_plan(handle, case)
        if (may_refuse and isinstance(found, Refusal)) or self._is_plainly_right(found, expected):
            return
        try:
            bounds = Bounds(program, case.trial, self._epsilon)
        except float64.Uncovered:
            return
        # The plan comes first, since the errors that the source may make widen the bounds.
        of_kernels = bounds.fault_of_plan(found, self._leeway)
        if fault := self._fault_of_rules(bounds, case.trial, expected):
            raise Disagreement(f"{inputs} {reference} differs from Ferrule's graph: {fault}")
        if of_kernels:
            raise Disagreement(f"{inputs} the plan differs from Ferrule's graph: {of_kernels}")

    def _is_plainly_right(self, found: Arrays | Refusal, expected: Arrays) -> bool:
        """A plan that gives the source's own results shows no fault of either kind."""
        return not difference(found, expected, tolerances(expected, self._program, self._epsilon))

    def _fault_of_rules(self, bounds: Bounds, trial: Trial, expected: Arrays) -> str:
        """The source in float64 has the last word, but its own kind may suffice. It must, where
        the kind is part of what an operator means, as it is of the default epsilon of a norm."""
        fault = bounds.fault_of_source(expected, self._coarsest)
        if fault:
            with contextlib.suppress(Refusal):
                if wide := self._source.run_in_float64(self._program, trial):
                    return bounds.fault_of_source(self._arrays(trial, wide), self._coarsest)
        return fault

    def _arrays(self, trial: Trial, outcome: Outcome) -> Arrays:
        state = {name: outcome.state.get(name, trial.state[name]) for name in self._program.slots}
        return together(outcome.results, state)

    def _run_plan(self, handle: Any, case: _Case) -> Arrays | Refusal:
        results = {key: np.empty_like(x, order="C") for key, x in case.outcome.results.items()}
        given = case.trial.inputs
        narrow = {e.key: given[e.key].astype(e.narrow) for e in self.compiled.inputs if e.narrow}
        halves = [e.key for e in self.compiled.inputs if e.half == "float16"]
        narrow.update((key, given[key].astype("float16")) for key in halves)
        try:
            probe.set_state(handle, case.trial.state)
            probe.run_plan(handle, self.for_plan({**given, **narrow}), results)
        except Error as error:
            return Refusal(str(error))
        state = {name: probe.read_slot(handle, name) for name in case.outcome.state}
        return self._arrays(case.trial, Outcome(results, state))
