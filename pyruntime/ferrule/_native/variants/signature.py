"""All that the compiler may know of a call, and the set of calls that one verdict is for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._native.frontends.source import sample_of
from ferrule._native.ir import Size, sizes
from ferrule._native.ir.conditions import Condition
from ferrule._native.ir.sizes import Factor, Operation, Symbol
from ferrule._native.passes import halo
from ferrule._values.arrays import dtype_name, to_numpy
from ferrule._values.flat import Inputs


class Array(NamedTuple):
    #: None for an input that comes by position.
    key: str | None
    dtype: str
    shape: tuple[int, ...]
    #: Whether its value is true, if it is one bool or integer. A `bool` parameter reads it.
    truth: bool | None = None


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Array, ...]
    #: The slots whose kind or shape is no longer the one that the model was loaded with.
    slots: tuple[Array, ...] = ()
    #: For the check, a piece of each input of integers or bools, by its place.
    samples: Mapping[int, np.ndarray] = field(default_factory=dict, compare=False)

    @staticmethod
    def of(inputs: Inputs, slots: Sequence[Array] = ()) -> Signature:
        arrays, samples = [], {}
        for place, (key, value) in enumerate(inputs):
            array = Array(key, dtype_name(value.dtype), tuple(value.shape))
            if array.dtype.startswith(("int", "uint", "bool")):
                samples[place] = piece = sample_of(to_numpy(value))
                array = array._replace(truth=bool(piece.item()) if piece.size == 1 else None)
            arrays.append(array)
        return Signature(tuple(arrays), tuple(slots), samples)

    @staticmethod
    def read(written: Any) -> Signature:
        """From the JSON of `written`."""
        inputs, slots = (
            tuple(Array(key, dtype, tuple(shape), truth) for key, dtype, shape, truth in arrays)
            for arrays in written
        )
        return Signature(inputs, slots)

    @property
    def written(self) -> Any:
        return self.inputs, self.slots

    @property
    def outline(self) -> str:
        """Its keys, kinds and ranks."""
        return repr([[(x.key, x.dtype, len(x.shape)) for x in side] for side in self.written])

    @property
    def extents(self) -> list[int]:
        return [extent for array in (*self.inputs, *self.slots) for extent in array.shape]

    def with_halo(self, index: str) -> Signature:
        """As a split call."""
        own = [x for x in self.inputs if not halo.is_key(x.key)]
        return replace(self, inputs=(*own, Array(halo.PREFIX + index, "int64", (2,))))

    def with_extents(self, extents: Sequence[int]) -> Signature:
        rest = iter(extents)
        inputs, slots = (
            tuple(x._replace(shape=tuple(next(rest) for _ in x.shape)) for x in side)
            for side in self.written
        )
        return replace(self, inputs=inputs, slots=slots)


class Region(NamedTuple):
    """The calls that are like one signature in all that the compiler looked at. It is plain data,
    so that the cache can hold it."""

    outline: str
    #: The place and value of each input that is a `bool` parameter.
    flags: Sequence[tuple[int, bool]]
    #: Each is a polynomial in `Signature.extents`, and its relation to 0.
    conditions: Sequence[tuple[Any, str]]

    @staticmethod
    def around(
        signature: Signature,
        shapes: Sequence[Size | None],
        conditions: Sequence[Condition],
        flags: Sequence[int],
    ) -> Region:
        """`shapes` has a size for each of the signature's extents, or None if any will do."""
        places: dict[Factor | None, int] = {}
        for place, size in enumerate(shapes):
            if size is not None and isinstance(symbol := sizes.lone_factor(size), Symbol):
                places.setdefault(symbol, place)

        def is_bound(size: Size) -> bool:
            return all(symbol in places for symbol in sizes.symbols_in(size))

        written = [(_written(size, places), how) for size, how in conditions if is_bound(size)]
        written += [
            ([*_written(size, places), (-1, [place])], "==")
            for place, size in enumerate(shapes)
            if size is not None and is_bound(size)
        ]
        truths = [(place, bool(signature.inputs[place].truth)) for place in flags]
        return Region(signature.outline, truths, written)

    @staticmethod
    def of_one(signature: Signature, flags: Sequence[int]) -> Region:
        return Region.around(signature, signature.extents, (), flags)

    def holds(self, signature: Signature) -> bool:
        return (
            signature.outline == self.outline
            and all(signature.inputs[place].truth == truth for place, truth in self.flags)
            and all(self._met(signature.extents))
        )

    def _met(self, extents: Sequence[int]) -> Iterator[bool]:
        return (Condition(_value(terms, extents), how).holds({}) for terms, how in self.conditions)


def _written(size: Size, places: Mapping[Any, int]) -> list[Any]:
    def factor(of: Factor) -> Any:
        if isinstance(of, Operation):
            return of.op, _written(of.left, places), _written(of.right, places)
        return places[of]

    return [(times, list(map(factor, each))) for each, times in sizes.terms_of(size).items()]


def _value(terms: Any, extents: Sequence[int]) -> int:
    total = 0
    for term, factors in terms:
        for factor in factors:
            if isinstance(factor, int):
                term *= extents[factor]
            else:
                left, right = (_value(side, extents) for side in factor[1:])
                term *= sizes.value_of(sizes.of_factor(Operation(factor[0], left, right)), {})
        total += term
    return total
