"""Chooses the sizes of trials. They follow from a program's conditions, not from any example."""

from __future__ import annotations

import itertools
import math
from typing import Dict, Iterable, Iterator, Mapping, Sequence

import numpy as np

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Node, Program
from ferrule._native.ir.conditions import Condition
from ferrule._native.ir.sizes import Symbol, lone_factor, of_factor, symbols_in, value_of
from ferrule._values.flat import Examples

Extents = Dict[Symbol, int]

#: For one symbol: enough for the kernels that vectorise across rows.
_MANY_ROWS = 19
#: For several. Each is another, so that no mix-up of axes passes.
_DIFFERENT = (3, 7, 5, 4, 6, 2)
_FEW = (2, 3, 2)
#: Beyond this many rows or elements in one input, a trial has few rows.
_MOST_ROWS, _MANY_ELEMENTS = 512, 1 << 16
#: Beyond this no trial is made, and so no plan.
_MOST_ELEMENTS = 1 << 27
#: Bounds on the search for extents that meet the conditions.
_NEAR, _FAR, _MOST_STEPS = 64, 4096, 50_000


class Sizes:
    def __init__(self, program: Program, wishes: Sequence[Condition] = ()) -> None:
        """The `wishes` are met too where they can be."""
        self._conditions, self._wishes = program.graph.conditions, wishes
        self._arrays = {entry.key: entry.node for entry in program.inputs if entry.node}
        measured = program.measures.keys()
        leaves = [*self._arrays.values(), *program.slots.values()]
        symbols = (s for leaf in leaves for size in leaf.shape for s in symbols_in(size))
        self._symbols = [s for s in dict.fromkeys(symbols) if s not in measured]
        self._required = [c for c in self._conditions if measured.isdisjoint(symbols_in(c.size))]
        self._sized = [x for x in self._arrays.values() if measured.isdisjoint(symbols_in(x.count))]

    def few(self) -> Extents:
        extents = self.near(itertools.chain(_FEW, itertools.repeat(1)))
        if self._largest(extents) > _MOST_ELEMENTS:
            raise NotLowerable(f"its least input has more than {_MOST_ELEMENTS} elements")
        return extents

    def many(self) -> Extents:
        wanted = itertools.cycle(_DIFFERENT if len(self._symbols) > 1 else [_MANY_ROWS])
        extents = self.near(wanted)
        rows = (math.prod(extents[s] for s in set(symbols_in(x.count))) for x in self._sized)
        is_large = max(rows, default=0) > _MOST_ROWS or self._largest(extents) > _MANY_ELEMENTS
        return self.few() if is_large else extents

    def of_samples(self, samples: Mapping[str, np.ndarray]) -> Extents | None:
        """Those of the call itself, if the samples are whole and its other inputs are small."""
        extents = dict(self._conditions.hints)
        for key, sample in samples.items():
            for size, extent in zip(self._arrays[key].shape, sample.shape):
                if isinstance(symbol := lone_factor(size), Symbol):
                    extents[symbol] = extent
        fits = all(shape_of(self._arrays[key], extents) == x.shape for key, x in samples.items())
        holds = all(each.holds(extents) for each in self._required)
        return extents if fits and holds and self._largest(extents) <= _MANY_ELEMENTS else None

    def near(self, wanted: Iterable[int]) -> Extents:
        """Extents that meet the conditions, each as near as it can be to the one wanted."""
        targets = dict(zip(self._symbols, wanted))
        extents = {**self._conditions.hints, **targets}
        if all(each.holds(extents) for each in (*self._required, *self._wishes)):
            return extents
        for wishes in (self._wishes, ()) if self._wishes else ((),):
            if self._search(extents, targets, [*self._required, *wishes]):
                return extents
        # The hints are known to meet the conditions.
        extents = dict(self._conditions.hints)
        for symbol, target in targets.items():
            self._conditions.shrink(extents, symbol, self._required, target)
        return extents

    def _search(self, extents: Extents, targets: Extents, conditions: list[Condition]) -> bool:
        """Settles the symbols in turn, and goes back where a later one finds no extent."""
        places = {symbol: place for place, symbol in enumerate(targets)}
        due: list[list[Condition]] = [[] for _ in targets]
        for each in conditions:
            if own := [places[s] for s in symbols_in(each.size) if s in places]:
                due[max(own)].append(each)
        steps = iter(range(_MOST_STEPS))

        def settles(place: int) -> bool:
            if place == len(targets):
                return True
            symbol = self._symbols[place]
            least = int(self._conditions.bounds(of_factor(symbol))[0])
            for extent, _ in zip(_around(max(targets[symbol], least)), steps):
                extents[symbol] = extent
                if all(each.holds(extents) for each in due[place]) and settles(place + 1):
                    return True
            return False

        return settles(0)

    def _largest(self, extents: Extents) -> int:
        return max((value_of(x.count, extents) for x in self._sized), default=0)


def _around(extent: int) -> Iterator[int]:
    yield from range(extent, extent + _NEAR)
    yield from range(extent - 1, max(extent - _NEAR, 0), -1)
    yield from range(extent + _NEAR, extent + _FAR)


def shape_of(node: Node, extents: Extents) -> tuple[int, ...]:
    return tuple(value_of(size, extents) for size in node.shape)


def least_examples(program: Program) -> Examples:
    """One row, or the least extents that it takes."""
    extents = Sizes(program).near(itertools.repeat(1))
    return [(e.key, e.node.dtype, shape_of(e.node, extents)) for e in program.inputs if e.node]
