"""Makes up calls that a program takes."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Callable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._native.check import float64
from ferrule._native.check.extents import Extents, Sizes, shape_of
from ferrule._native.check.integers import Fill, Integers, Samples
from ferrule._native.frontends.source import Refusal, Trial
from ferrule._native.ir import Node, Program
from ferrule._native.ir.sizes import symbols_in
from ferrule._native.passes import noise

Draw = Callable[[np.random.Generator, tuple], np.ndarray]


class Scale(NamedTuple):
    name: str
    draw: Draw
    has_many_rows: bool = False


def _around(size: float) -> Draw:
    return lambda generator, shape: size * generator.uniform(0.7, 1.3, shape)


def _definite(generator: np.random.Generator, shape: tuple) -> np.ndarray:
    """Where the last two axes are alike, either triangle is that of a positive definite matrix."""
    values = generator.uniform(-1, 1, shape)
    if len(shape) > 1 and shape[-1] == shape[-2]:
        values = values + np.eye(shape[-1]) * (shape[-1] + 1)
    return values


BOTH_SIGNS = Scale("of both signs", lambda generator, shape: generator.normal(size=shape), True)
POSITIVE = Scale("from 0.1 to 1", lambda generator, shape: generator.uniform(0.1, 1, shape), True)
LARGE = Scale("from 10 to 1e5", lambda generator, shape: 10 ** generator.uniform(1, 5, shape))
SMALL = Scale("near 1e-4", lambda generator, shape: 1e-4 * generator.normal(size=shape))
DEFINITE = Scale("with dominant diagonals", _definite, True)
#: What a model that checks the range of its inputs may want.
PHYSICAL = Scale("near 300", _around(300), True), Scale("near 1e5", _around(1e5), True)


class Recipe(NamedTuple):
    """What a trial is made from, besides its scale."""

    fill: Fill
    #: False to run past the model's own checks.
    is_guarded: bool = True
    #: Those of the call that the samples are from, in place of small ones.
    extents: Extents | None = None


class Trials:
    """`keyed` is as for `noise.expand`, which `compiled` has been through."""

    def __init__(
        self,
        program: Program,
        compiled: Program,
        keyed: int,
        state: Mapping[str, np.ndarray],
    ) -> None:
        self._program, self._compiled, self._state = program, compiled, state
        self._integers = Integers(compiled)
        self._sizes = Sizes(compiled, self._integers.wishes())
        self._extents = {False: self._sizes.few(), True: self._sizes.many()}
        self._draws = None if compiled is program else noise.draws_alone(program, keyed)

    def openings(self, samples: Sequence[Samples]) -> Iterator[tuple[Scale, Recipe]]:
        """To try in turn until the source takes one."""
        has_checks = bool(self._program.checks)
        for is_guarded in (True, False) if has_checks else (True,):
            scales = [BOTH_SIGNS, POSITIVE]
            if self._program.graph.has("factor"):
                scales.insert(1, DEFINITE)
            if has_checks and is_guarded:
                scales += [*PHYSICAL, SMALL]
            for recipe in self._recipes(samples):
                yield from ((scale, recipe._replace(is_guarded=is_guarded)) for scale in scales)

    def _recipes(self, samples: Sequence[Samples]) -> Iterator[Recipe]:
        """Samples come last, so that a verdict needs them only where there is none without."""
        integers = self._integers
        yield from map(Recipe, integers.fills())
        for each in filter(None, map(integers.suitable, samples)):
            yield Recipe(functools.partial(integers.from_samples, each))
            if extents := self._sizes.of_samples(each):
                yield Recipe(functools.partial(integers.as_given, each), extents=extents)

    def from_the_end(self, recipe: Recipe) -> Recipe | None:
        """With negative indices, if the program has indices."""
        fill = functools.partial(self._integers.from_the_end, recipe.fill)
        return recipe._replace(fill=fill) if self._integers.has_indices else None

    def make(self, scale: Scale, recipe: Recipe) -> Trial:
        """Raises `Refusal` if the graph cannot give the sizes or the noise that it needs."""
        generator = np.random.default_rng(0)
        extents = recipe.extents or self._extents[scale.has_many_rows]

        def values(node: Node) -> np.ndarray:
            if node.is_real:
                return np.array(scale.draw(generator, shape_of(node, extents)), node.dtype)
            if node.op == "slot":
                return np.ones(shape_of(node, extents), node.dtype)
            return recipe.fill(node, extents, generator)

        arrays = {entry.key: entry.node for entry in self._compiled.inputs if entry.node}
        measured = self._program.measures.keys()
        # The weights of a gradient have the shape of a result, which other inputs' values may set.
        late = [key for key, x in arrays.items() if not measured.isdisjoint(symbols_in(x.count))]
        inputs = {key: values(node) for key, node in arrays.items() if key not in late}
        flags = (entry for entry in self._compiled.inputs if entry.truth is not None)
        inputs.update((entry.key, np.array(entry.truth)) for entry in flags)
        state = {
            name: self._slot(name, values(node), scale)
            for name, node in self._compiled.slots.items()
        }
        trial = Trial(inputs, state=state, is_guarded=recipe.is_guarded)
        if late:
            extents = {**extents, **float64.measured_sizes(self._compiled, trial)}
            inputs.update((key, values(arrays[key])) for key in late)
        return replace(trial, noise=self._noise(trial))

    def _slot(self, name: str, made: np.ndarray, scale: Scale) -> np.ndarray:
        """State may have to be what it is, as a counter does, or stay positive, as a variance."""
        present = self._state.get(name)
        if present is None or (present.shape, present.dtype) != (made.shape, made.dtype):
            return made
        is_changed = made.dtype.kind == "f" and scale.has_many_rows
        return np.array(present + abs(made)) if is_changed else present

    def _noise(self, trial: Trial) -> dict[int, np.ndarray]:
        if self._draws is None:
            return {}
        try:
            values = self._draws.evaluate(trial.inputs, dict(trial.state))
        except (ValueError, IndexError) as error:
            raise Refusal(str(error)) from error
        return {int(draw): value for draw, value in values.items()}
