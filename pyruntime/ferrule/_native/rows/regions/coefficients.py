"""The constant factors of a region. Each has a number, and is made anew from present weights."""

from __future__ import annotations

from typing import Callable

import numpy as np

from ferrule._native.ir import Node, facts
from ferrule._native.ir import primitives as p

PLUS_ONE, MINUS_ONE = 0, 1
#: In place of a number, for a constant that is zero.
ABSENT = -1
#: With a smaller share of zeros than this, a weight's zeros are chance, and may train away.
_SPARSE = 0.25
#: Factors beyond this or its inverse are applied where the model has them. Moving them could make a
#: product overflow, as with lengths in metres.
_MODERATE = {"float32": 2.0**10, "float64": 2.0**60}

Recipe = Callable[[np.ndarray], np.ndarray]


class Coefficients:
    def __init__(self, kind: str) -> None:
        self._bound = _MODERATE[kind]
        self._recipes: list[tuple[slice, Recipe]] = []
        self._extreme = np.zeros(1024, bool)
        self._count = 0
        self._known: dict[float, int] = {}
        self.number(1.0)
        self.number(-1.0)

    def _add(self, recipe: Recipe, extreme: np.ndarray) -> np.ndarray:
        start, self._count = self._count, self._count + extreme.size
        if self._count > self._extreme.size:
            self._extreme = np.resize(self._extreme, 2 * self._count)
        self._extreme[start : self._count] = extreme
        self._recipes.append((slice(start, self._count), recipe))
        return np.arange(start, self._count)

    def _is_extreme(self, value: np.ndarray) -> bool:
        largest = np.abs(value.astype(np.float64)).max(initial=0)
        return not 1 / self._bound <= largest <= self._bound

    def are_extreme(self, numbers: np.ndarray) -> np.ndarray:
        return self._extreme[numbers]

    def number(self, value: float) -> int:
        if value == 0:
            return ABSENT
        if value not in self._known:
            array = np.array([value])
            (self._known[value],) = self._add(lambda _: array, np.array([self._is_extreme(array)]))
        return self._known[value]

    def of(self, constant: Node) -> np.ndarray:
        graph = constant.graph
        value = graph.value(constant)
        if not constant.depends_on_weights and len(distinct := np.unique(value)) <= 64:
            numbers = np.array([self.number(float(each)) for each in distinct], np.int64)
            return numbers[np.searchsorted(distinct, value)].reshape(value.shape)
        wide = p.cast(constant, "float64")
        places = np.arange(value.size)
        if facts.is_true(facts.has_share_of_zeros(constant, _SPARSE)):
            places = np.flatnonzero(graph.known(p.apply("not_equal", constant, 0)))
        largest = p.reduce("max", p.apply("abs", wide), range(wide.rank))
        is_moderate = facts.is_true((largest >= 1 / self._bound) & (largest <= self._bound))
        extreme = np.full(places.size, not is_moderate)
        numbers = np.full(value.size, ABSENT)
        numbers[places] = self._add(lambda _: graph.value(constant).ravel()[places], extreme)
        return numbers.reshape(value.shape)

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Of arrays of one shape."""
        result = np.where(a == PLUS_ONE, b, a)
        result[(a == MINUS_ONE) & (b == MINUS_ONE)] = PLUS_ONE
        is_new = (a != PLUS_ONE) & (b != PLUS_ONE) & (result != PLUS_ONE)
        if is_new.any():
            pairs, inverse = np.unique(a[is_new] << 32 | b[is_new], return_inverse=True)
            left, right = pairs >> 32, pairs & 0xFFFFFFFF
            extreme = self._extreme[left] | self._extreme[right]
            result[is_new] = self._add(lambda v: v[left] * v[right], extreme)[inverse]
        return result

    def inverse(self, numbers: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(numbers.ravel(), return_inverse=True)
        inverses = self._add(lambda values: 1 / values[distinct], self._extreme[distinct])
        return np.where(numbers <= MINUS_ONE, numbers, inverses[places].reshape(numbers.shape))

    def values(self) -> np.ndarray:
        values = np.empty(self._count)
        with np.errstate(all="ignore"):
            for span, recipe in self._recipes:
                values[span] = recipe(values)
        return values
