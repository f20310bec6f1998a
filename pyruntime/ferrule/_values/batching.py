"""An IPU's rules for types and batches, as plain functions on NumPy arrays or torch tensors.

One call of an IPU program takes micro-batch x iterations x replicas rows. They are ordered by
iteration, then by replica. Tensors stay in their autograd graph.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import Iterator, Sequence

import numpy as np

from ferrule._base.errors import Error, Status, listing
from ferrule._host import imports
from ferrule._values import places
from ferrule._values.arrays import Value, cast_real, dtype_name, is_real, to_numpy, to_torch

OUTPUT_MODES = ("all", "final", "sum", "every_n")


@dataclass(frozen=True)
class Schedule:
    iterations: int = 1
    replicas: int = 1
    #: Which iterations' results come back: all, the last, their sum, or the last of each `period`.
    output_mode: str = "all"
    period: int = 1

    def __post_init__(self) -> None:
        for name in ("iterations", "replicas", "period"):
            count = getattr(self, name)
            if not isinstance(count, (int, np.integer)) or count < 1:
                raise Error(Status.ARGUMENT, f"{name} is {count!r}. Use a positive integer.")
        if self.output_mode not in OUTPUT_MODES:
            raise Error(
                Status.ARGUMENT,
                f'there is no output mode "{self.output_mode}". Use {listing(OUTPUT_MODES)}.',
            )
        if self.iterations % self.period:
            raise Error(
                Status.ARGUMENT,
                f"the output period is {self.period}. Use one that divides the {self.iterations} "
                "iterations.",
            )

    def fold(self, iterations: Sequence[Sequence[Value]]) -> Value:
        """One output of a call, from its value in each iteration and, within that, each replica."""
        if self.output_mode == "sum":
            return concatenate([functools.reduce(operator.add, each) for each in zip(*iterations)])
        step = {"all": 1, "final": len(iterations), "every_n": self.period}[self.output_mode]
        return concatenate([part for parts in iterations[step - 1 :: step] for part in parts])


def narrow_dtype(name: str) -> str:
    """The type that an IPU has in place of this one."""
    return {"float64": "float32", "int64": "int32"}.get(name, name)


def cast(value: Value, dtype: str, what: str) -> Value:
    """`value` in another real kind or another integer kind. What does not fit is an error."""
    found = dtype_name(value.dtype)
    if found == dtype:
        return value
    if is_real(value) and "float" in dtype:
        return cast_real(value, dtype, what)
    if "int" not in found or "int" not in dtype:
        raise Error(
            Status.DTYPE,
            f"{what} is {found}, but its anchor is {dtype}. Use that type: only real kinds and "
            "integer kinds convert.",
        )
    array, limits = to_numpy(value), np.iinfo(dtype)
    for extreme in map(int, (array.min(), array.max()) if array.size else ()):
        if not limits.min <= extreme <= limits.max:
            raise Error(
                Status.DTYPE,
                f"{what} holds {extreme}, which does not fit its anchor's {dtype}"
                f"{places.at(places.first(array == extreme))}. Keep it within "
                f"{limits.min} to {limits.max}.",
            )
    narrowed = array.astype(dtype)
    return narrowed if isinstance(value, np.ndarray) else to_torch(narrowed).to(value.device)


def folded_shape(shape: Sequence[int], count: int) -> tuple[int, ...]:
    """The shape of `count` micro-batches together. Several scalars make a vector."""
    if not shape:
        return (count,) if count > 1 else ()
    return (count * shape[0], *shape[1:])


def concatenate(parts: Sequence[Value]) -> Value:
    """Micro-batches joined into `folded_shape`."""
    if len(parts) == 1:
        return parts[0]
    parts = [part if part.ndim else part.reshape(1) for part in parts]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return imports.require_torch().cat([to_torch(part) for part in parts])


def micro_batch(value: Value, shape: Sequence[int], index: int) -> Value:
    """One of the micro-batches of this shape that `value` consists of."""
    if not shape:
        return value[index, ...] if value.ndim else value
    return value[index * shape[0] : (index + 1) * shape[0]]


def split(value: Value, rows: int) -> Iterator[Value]:
    """Views of `rows` rows each. A short last one is a padded copy.

    The padding repeats a real row, since zeros may be outside what the model can take.
    """
    for start in range(0, len(value), rows):
        part = value[start : start + rows]
        yield part if len(part) == rows else part[np.minimum(np.arange(rows), len(part) - 1)]


def join(parts: Sequence[Value], rows: int) -> Value:
    """The results for what `split` gave, without the padding."""
    return concatenate(parts)[:rows]
