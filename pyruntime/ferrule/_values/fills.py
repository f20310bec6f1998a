"""Fill values in real32 inputs of a float64 model.

A real32 -999.9 stands for every number that rounds to it. Widening it gives -999.90002..., which
the model's mask would miss. So where the model knows a number that rounds to an element, the
element becomes that number. `_native/passes/fills.py` does the same for plans.
"""

from __future__ import annotations

from typing import Any, Iterable

import numpy as np

from ferrule._values.arrays import Value, dtype_name, to_numpy, to_torch

#: A constant with more different values than this is a table, and no list of fill values.
MOST_VALUES = 16


def distinct_values(constant: Any) -> np.ndarray:
    """Of a number or an array, or none if it is a table."""
    flat = np.asarray(constant, "float64").reshape(-1)
    values = np.unique(flat[: 4 * MOST_VALUES])
    values = np.unique(flat) if len(values) <= MOST_VALUES else values
    return values if len(values) <= MOST_VALUES else values[:0]


def are_rounded(values: np.ndarray) -> np.ndarray:
    """Whether real32 has each of these, but with other digits."""
    limits = np.finfo("float32")
    with np.errstate(all="ignore"):
        is_in_range = (limits.tiny <= abs(values)) & (abs(values) <= limits.max)
        return is_in_range & (values.astype("float32") != values)


class Fills:
    """For a model that compares values, and has these constants."""

    def __init__(self, constants: Iterable[Any]) -> None:
        values = np.concatenate([np.zeros(0), *map(distinct_values, constants)])
        self._values = np.union1d(values, -values)

    def restored(self, given: Value, converted: Value, inputs: Iterable[Value]) -> Value:
        """`converted` with the fill values of `given`. A scalar among the `inputs` may be one."""
        if (dtype_name(given.dtype), dtype_name(converted.dtype)) != ("float32", "float64"):
            return converted
        scalars = [to_numpy(x) for x in inputs if is_float64(x) and np.prod(x.shape) == 1]
        known = np.union1d(self._values, [x.item() for x in scalars]) if scalars else self._values
        fills = known[are_rounded(known)]
        fills = fills[~np.isin(fills.astype("float32"), known)]  # That number itself is meant.
        if not fills.size:
            return converted
        narrow, elements = fills.astype("float32"), to_numpy(given)
        nearest = np.searchsorted(narrow[:-1], elements)
        is_fill = narrow[nearest] == elements
        if not is_fill.any():
            return converted
        # A sum, which is exact, keeps the input in autograd's graph.
        gaps = np.where(is_fill, (fills - narrow)[nearest], -0.0)
        if isinstance(converted, np.ndarray):
            return np.asarray(converted + gaps)
        return converted + to_torch(gaps).to(converted.device)


def is_float64(value: Any) -> bool:
    return dtype_name(getattr(value, "dtype", None)) == "float64"
