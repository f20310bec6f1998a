"""Looks for state, and for rows that affect each other, by calling a model. It needs no torch."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np

from ferrule._values.agreement import SINGLE_PRECISION, find_disagreement
from ferrule._values.arrays import Value, to_numpy

Function = Callable[[Sequence[Value]], Sequence[Value]]
Array = Any

# Other rows take these sizes, so that a limit or a norm over the batch comes into play.
_SCALES = (1.0, -1e-3, 1e4, -1e4)


def draw(examples: Sequence[Value], shapes: Sequence[Sequence[int]]) -> list[Array]:
    """Varied inputs of these shapes. Integers may be indices, so they keep near the examples."""
    generator, drawn = np.random.default_rng(0), []
    for example, shape in zip(map(to_numpy, examples), shapes):
        if example.dtype.kind == "f":
            values = generator.uniform(0.1, 0.9, shape)
        else:
            given = np.resize(example, shape) if example.any() else 1
            values = np.where(generator.random(shape) < 0.7, given, 0)
        drawn.append(np.asarray(values, example.dtype))
    return drawn


def has_same_rows(
    found: Sequence[Value],
    expected: Sequence[Value],
    function: Function,
    inputs: Sequence[Value],
    rows: Any = slice(None),
) -> bool:
    """Whether `found` is those `rows` of `expected`, which is what `function` gives for `inputs`.

    Rounding may depend on where a row lies in its batch, and be that of real32 in any result.
    """

    def chosen(results: Sequence[Value]) -> dict[int, Array]:
        return {index: np.atleast_1d(to_numpy(each))[rows] for index, each in enumerate(results)}

    return not find_disagreement(
        {index: np.atleast_1d(to_numpy(result)) for index, result in enumerate(found)},
        chosen(expected),
        lambda nudge: chosen(function([nudge(value) for value in inputs])),
        epsilon=SINGLE_PRECISION,
        row_axes=[0],
    )


def find_state(function: Function, inputs: Sequence[Array]) -> str:
    """A reason to think that calls affect each other, or ""."""
    first = [to_numpy(result).tobytes() for result in function(inputs)]
    function([-2 * array if array.dtype.kind == "f" else array for array in inputs])
    if first != [to_numpy(result).tobytes() for result in function(inputs)]:
        return "it has state or draws random numbers: the same inputs gave different results"
    return ""


def find_mixing(function: Function, inputs: Sequence[Array], per_row: Sequence[bool]) -> str:
    """A reason to think that a row's results depend on its place or on other rows, or ""."""
    rows = len(inputs[list(per_row).index(True)])
    expected = [to_numpy(result) for result in function(inputs)]
    if any(result.shape[:1] != (rows,) for result in expected):
        return "an output is not per row"
    if any(result.size and not np.isfinite(result).any() for result in expected):
        return "it gave no finite results on test inputs, so nothing is known about its rows"
    generator = np.random.default_rng(1)
    for trial, scale in enumerate(_SCALES):
        order = generator.permutation(rows) if trial else np.roll(np.arange(rows), 1)
        kept = np.arange(rows) % 2 == trial % 2 if trial else np.ones(rows, bool)
        changed = [a[order] if has_rows else a for a, has_rows in zip(inputs, per_row)]
        for array, has_rows in zip(changed, per_row):
            if has_rows:
                array[~kept] = array[~kept] * scale if array.dtype.kind == "f" else 0
        found = [to_numpy(result)[kept] for result in function(changed)]
        if not has_same_rows(found, expected, function, inputs, order[kept]):
            return "a row's results change with its place in the batch or with other rows"
    return ""
