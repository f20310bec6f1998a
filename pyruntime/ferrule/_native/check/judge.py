"""Compares a plan with the reference, column by column and at several scales."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import replace
from typing import Any, Callable, ContextManager, Dict, Iterator, Mapping, Sequence

import numpy as np

from ferrule._base.errors import Error
from ferrule._native import probe
from ferrule._native.check.trials import SCALES, Scale, Trials
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.source import Outcome, Refusal, Source, Trial
from ferrule._native.ir import Formula, Program, in_order
from ferrule._native.passes import noise
from ferrule._values import agreement

Arrays = Dict[str, np.ndarray]
#: Some of the values that a call gave each of its integer and bool inputs, by key.
Samples = Mapping[str, np.ndarray]
#: Schedules a program, and gives the handle with which `probe` runs it.
Opener = Callable[[Program], ContextManager[Any]]

#: An error is excused if float32 takes the reference this part as far from its float64 self.
_SHARE_OF_ERROR = 1 / 8
#: In epsilons of what a column reaches on inputs near 1: the rounding of terms that may cancel.
_FLOOR = 32


class Judge:
    """For one program. `keyed` is as for `noise.expand`, which `compiled` has been through."""

    #: Those of a thorough check.
    scales: Sequence[Scale] = SCALES

    def __init__(
        self, source: Source, program: Program, keyed: int = 0, samples: Samples | None = None
    ) -> None:
        self._source, self._program, self._keyed = source, program, keyed
        self.compiled = noise.expand(program, keyed)
        self._trials = Trials(self.compiled, source.read_state())
        dtypes = {node.dtype for node in in_order(program.roots) if not node.is_constant}
        self._epsilon = agreement.epsilon_of("float32" if "float32" in dtypes else "float64")
        self._floors: Arrays = {}
        #: False if no trial meets the model's own checks, so that the trials run past them.
        self.is_guarded = True
        self._scale, self._most, self._first = self._find_a_trial()
        if source.is_coarser:
            self._epsilon = agreement.SINGLE_PRECISION

    def _find_a_trial(self) -> tuple[Scale, float, tuple[Trial, Outcome]]:
        refusal = None
        for is_guarded in (True, False) if self._program.checks else (True,):
            self.is_guarded = is_guarded
            scales = SCALES if self._program.checks and self.is_guarded else SCALES[:2]
            for scale, most in itertools.product(scales, self._trials.ranges()):
                try:
                    return scale, most, self._run(scale, most)
                except Refusal as reason:
                    refusal = refusal or reason
        raise NotLowerable(
            f"{self._source.reference} fails on a trial input: {refusal}"
        ) from refusal

    def _run(self, scale: Scale, most: float, seed: int = 0) -> tuple[Trial, Outcome]:
        trial = replace(self._trials.make(scale, most, seed), is_guarded=self.is_guarded)
        if draws := noise.draws_of(self._program):
            results = {str(draw["draw"]): draw for draw in draws}
            alone = noise.expand(
                replace(self._program, results=results, updates={}, checks=()), self._keyed
            )
            try:
                values = alone.evaluate(trial.inputs, dict(trial.state))
            except (ValueError, IndexError) as error:
                raise Refusal(str(error)) from error
            trial = replace(trial, noise={int(draw): value for draw, value in values.items()})
        return trial, self._source.run(self._program, trial)

    def takes_other_kind(self, keys: Sequence[str]) -> bool:
        """Whether the reference runs with these inputs in their other real kind."""
        trial = self._first[0]
        inputs = dict(trial.inputs)
        for key in keys:
            inputs[key] = inputs[key].astype("float32" if inputs[key].itemsize == 8 else "float64")
        try:
            self._source.run(self._program, replace(trial, inputs=inputs))
        except Refusal:
            return False
        return True

    def check(self, opened: Opener) -> None:
        """Raise `NotLowerable` unless the plan of `compiled` agrees with the reference."""
        with opened(
            self.compiled if self.is_guarded else replace(self.compiled, checks=())
        ) as handle:
            self._check(handle)

    def _check(self, handle: Any) -> None:
        scales = [self._scale, *(s for s in self.scales if s is not self._scale)]
        for scale in scales:
            # A wrong rule shows again on other inputs, and a tie broken by rounding does not.
            faults = list(itertools.takewhile(bool, self._faults(handle, scale)))
            if len(faults) > 1:
                reference = self._source.reference
                raise NotLowerable(
                    f"on trial inputs {scale.name} it differs from {reference}: {faults[0]}"
                )

    def _faults(self, handle: Any, scale: Scale) -> Iterator[str]:
        for seed in range(2):
            is_first = scale is self._scale and not seed
            try:
                trial, outcome = self._first if is_first else self._run(scale, self._most, seed)
            except Refusal:
                yield "" if not seed else "a second trial was refused"
            else:
                yield self._fault(handle, scale, trial, outcome)

    def _fault(self, handle: Any, scale: Scale, trial: Trial, outcome: Outcome) -> str:
        program = self._program
        dtypes = [(k, program.narrow_results.get(k, x.dtype)) for k, x in program.results.items()]
        if [(key, value.dtype.name) for key, value in outcome.results.items()] != dtypes:
            return "its results have other keys or dtypes"
        found = {key: np.empty_like(value, order="C") for key, value in outcome.results.items()}
        try:
            probe.set_state(handle, trial.state)
            probe.run_plan(handle, trial.inputs, found)
        except Error as error:
            return "" if self._is_outside(trial) else str(error)
        found.update((_in_state(name), probe.read_slot(handle, name)) for name in outcome.state)
        expected = _together(outcome)
        nodes = {**program.results, **{_in_state(n): x for n, x in program.updates.items()}}
        wide: list[Arrays] = []
        for key, value in found.items():
            shape = nodes[key].shape if key in nodes else value.shape
            rows = [axis for axis, size in enumerate(shape) if isinstance(size, Formula)]
            if value.shape != expected[key].shape:
                return f'"{key}" has shape {value.shape}, not {expected[key].shape}'
            if value.dtype.kind != "f" and scale not in SCALES[:2]:
                continue  # Saturated layers make ties, which rounding breaks.
            if value.dtype.kind == "f":
                value = self._excused(key, value, expected[key], rows, trial, wide)
                if scale in SCALES[:2]:
                    reach = agreement.measure(value, expected[key], rows).scale
                    self._floors[key] = _FLOOR * self._epsilon * reach
            fault = agreement.find_disagreement(
                {key: value},
                expected,
                lambda nudge: self._nudged(trial, nudge),
                epsilon=self._epsilon,
                row_axes=rows,
            )
            if fault:
                return fault
        return ""

    def _is_outside(self, trial: Trial) -> bool:
        """Whether the sizes that follow from its values are not those that the plan is for."""
        if self._program.measures:
            measures = replace(self.compiled, results={}, updates={}, checks=())
            try:
                measures.evaluate(trial.inputs, dict(trial.state))
            except ValueError:
                return True
        return False

    def _nudged(self, trial: Trial, nudge: agreement.Nudge) -> Arrays:
        def nudged(arrays: Mapping[str, np.ndarray]) -> Arrays:
            return {key: nudge(value) for key, value in arrays.items()}

        moved = replace(trial, inputs=nudged(trial.inputs), state=nudged(trial.state))
        try:
            return _together(self._source.run(self._program, moved))
        except Refusal:
            return {}

    def _excused(
        self,
        key: str,
        found: np.ndarray,
        expected: np.ndarray,
        rows: Sequence[int],
        trial: Trial,
        wide: list[Arrays],
    ) -> np.ndarray:
        """With the reference's values where it is no fit judge. `wide` keeps its float64 run."""
        found = np.where(np.isfinite(expected), found, expected)
        columns = {"epsilon": self._epsilon, "row_axes": rows}
        if not agreement.find_disagreement({key: found}, {key: expected}, **columns):  # type: ignore[arg-type]
            return found
        error = agreement.measure(found, expected, rows).error
        is_excused = error <= self._floors.get(key, 0)
        if self._epsilon == agreement.SINGLE_PRECISION:
            if not wide:
                wide.append({})
                with contextlib.suppress(Refusal):
                    outcome = self._source.run_in_float64(self._program, trial)
                    wide[0] = _together(outcome) if outcome else {}
            if key in wide[0] and wide[0][key].shape == expected.shape:
                own = agreement.measure(expected, wide[0][key], rows).error
                is_excused |= own >= _SHARE_OF_ERROR * error
        return np.where(np.expand_dims(is_excused, tuple(rows)), expected, found)


def _in_state(name: str) -> str:
    return f"state {name}"


def _together(outcome: Outcome) -> Arrays:
    return {**outcome.results, **{_in_state(name): x for name, x in outcome.state.items()}}
