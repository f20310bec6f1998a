"""How far a correct computation may be from the graph in float64, for each element of a trial."""

from __future__ import annotations

import contextlib
import copy
import itertools
from typing import Dict, Iterator, Mapping, NamedTuple, TypeVar

import numpy as np

from ferrule._native.check import float64
from ferrule._native.check.rounding import Rounding
from ferrule._native.frontends.source import Refusal, Trial
from ferrule._native.ir import Formula, Program
from ferrule._values import agreement

Arrays = Dict[str, np.ndarray]
Each = TypeVar("Each")

#: The bound has this many times the largest effect that rounding has had in so many pairs of runs.
_MARGIN, _PAIRS_OF_RUNS = 4, 6
#: Among so many elements, some get only small errors in that few runs.
_MANY_ELEMENTS, _PAIRS_FOR_MANY = 4096, 24


def together(results: Mapping[str, Each], state: Mapping[str, Each]) -> dict[str, Each]:
    return {**results, **{f"state {name}": each for name, each in state.items()}}


def tolerances(arrays: Arrays, program: Program, epsilon: float) -> Arrays:
    """What is negligible beside the largest magnitude of each column."""
    nodes = together(program.results, {**program.slots, **program.updates})
    found = {}
    for key, array in arrays.items():
        rows = tuple(axis for axis, n in enumerate(nodes[key].shape) if isinstance(n, Formula))
        found[key] = np.zeros(())
        if nodes[key].is_real and array.ndim == nodes[key].rank:
            scale = np.abs(array).max(rows, keepdims=True, initial=0, where=np.isfinite(array))
            found[key] = agreement.tolerance_of(epsilon) * scale + np.finfo(nodes[key].dtype).tiny
    return found


def _gaps(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    if expected.dtype.kind == "f":
        return agreement.gaps_between(found, expected)
    return np.where(found == expected, 0, np.inf)


def difference(found: Arrays | Refusal, expected: Arrays | Refusal, allowed: Arrays) -> str:
    """The worst one beyond what is allowed, or ""."""
    if isinstance(found, Refusal) or isinstance(expected, Refusal):
        refusals = [each for each in (found, expected) if isinstance(each, Refusal)]
        return f"only one of them fails: {refusals[0]}" if len(refusals) == 1 else ""
    for key, value in expected.items():
        if found[key].shape != value.shape:
            return f'"{key}" has the shapes {found[key].shape} and {value.shape}'
        gaps = _gaps(found[key], value)
        is_off = gaps > allowed[key]
        if is_off.any():
            place = np.unravel_index(np.where(is_off, gaps, 0).argmax(), gaps.shape)
            where = f" at {list(map(int, place))}" if place else ""
            return f'"{key}"{where} is {found[key][place]:.7g} against {value[place]:.7g}'
    return ""


class Leeway(NamedTuple):
    """What a `precision` allows a plan."""

    #: With the kinds that the plan computes in.
    program: Program
    rounds_factors: bool


class Bounds:
    """Runs with rounding only widen the bound, so they stop as soon as a result is within it."""

    def __init__(self, program: Program, trial: Trial, epsilon: float) -> None:
        """Raises `float64.Uncovered`. `epsilon` is that of the coarsest kind that is compared."""
        self._program, self._trial = program, trial
        self._effects: Arrays = {}
        self._tolerances: Arrays = {}
        #: Whether rounding can change a shape, or decide whether the call fails.
        self._is_on_an_edge = False
        self._pairs = _PAIRS_OF_RUNS
        self._exact: Arrays | Refusal
        try:
            self._exact = together(*float64.run(program, trial))
        except float64.Uncovered:
            raise
        except Refusal as refusal:
            self._exact = refusal
        else:
            # The plan and the source each get half.
            halves = tolerances(self._exact, program, epsilon).items()
            self._tolerances = {key: whole / 2 for key, whole in halves}
            self._effects = dict.fromkeys(self._exact, np.zeros(()))
            if sum(each.size for each in self._exact.values()) > _MANY_ELEMENTS:
                self._pairs = _PAIRS_FOR_MANY

    def fault_of_plan(self, found: Arrays | Refusal, leeway: Leeway | None = None) -> str:
        if leeway is None:
            return self._fault(found, _roundings(self._pairs, of_source=False))
        # The errors that only the plan may make must not excuse a wrong rule.
        own = copy.copy(self)
        own._program, own._effects = leeway.program, dict(self._effects)
        return own._fault(
            found, _roundings(self._pairs, of_source=False, rounds_factors=leeway.rounds_factors)
        )

    def fault_of_source(self, found: Arrays, coarsest: float) -> str:
        """Where the source has no finite value, the trial is outside the model's domain."""
        exact = self._exact
        if not isinstance(exact, Refusal) and _are_alike(found, exact):
            found = {key: np.where(np.isfinite(x), x, exact[key]) for key, x in found.items()}
        return self._fault(found, _roundings(self._pairs, of_source=True, coarsest=coarsest))

    def _fault(self, found: Arrays | Refusal, roundings: Iterator[Rounding]) -> str:
        while not self._is_on_an_edge or _are_alike(found, self._exact):
            allowed = {k: x + _MARGIN * self._effects[k] for k, x in self._tolerances.items()}
            fault = difference(found, self._exact, allowed)
            if not fault or (rounding := next(roundings, None)) is None:
                return fault
            self._widen(rounding)
        return ""

    def _widen(self, rounding: Rounding) -> None:
        rounded: Arrays | Refusal = Refusal()
        with contextlib.suppress(Refusal):
            rounded = together(*float64.run(self._program, self._trial, rounding))
        if not _are_alike(rounded, self._exact):
            self._is_on_an_edge = True
        elif isinstance(rounded, Mapping) and isinstance(self._exact, Mapping):
            for key, value in self._exact.items():
                self._effects[key] = np.maximum(self._effects[key], _gaps(rounded[key], value))


def _roundings(
    pairs: int, of_source: bool, coarsest: float = 0, rounds_factors: bool = False
) -> Iterator[Rounding]:
    """In opposite pairs, since a tie is broken to one side only."""
    for seed, sign in itertools.product(range(pairs), (1, -1)):
        yield Rounding(2 * seed + of_source, sign, of_source, coarsest, rounds_factors)


def _are_alike(one: Arrays | Refusal, other: Arrays | Refusal) -> bool:
    """Whether both are refusals, or both have the same shapes."""
    if isinstance(one, Refusal) or isinstance(other, Refusal):
        return isinstance(one, Refusal) and isinstance(other, Refusal)
    return all(one[key].shape == value.shape for key, value in other.items())
