"""Looks for state, and for rows that affect each other, by calling a model. It needs no torch."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np

from ferrule._values.arrays import Value, dtype_name, to_numpy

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


def agree(found: Value, expected: Value) -> bool:
    """Equal but for rounding, which may depend on where a row lies in its batch."""
    found, expected = to_numpy(found), to_numpy(expected)
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = 1e-2 if dtype_name(expected.dtype) == "float16" else 1e-4
    with np.errstate(all="ignore"):
        return np.allclose(found, expected, 0, tolerance * float(largest), equal_nan=True)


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
        for found, result in zip(function(changed), expected):
            if not agree(to_numpy(found)[kept], result[order][kept]):
                return "a row's results change with its place in the batch or with other rows"
    return ""
