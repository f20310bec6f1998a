"""The constant factors of a region. Each has a number, and a way to follow from the weights."""

from __future__ import annotations

import operator
from typing import Any, Callable

import numpy as np

from ferrule._native import packing
from ferrule._native.ir import Graph, Node, facts
from ferrule._native.ir import primitives as p
from ferrule._native.ir.sizes import numbers as whole_numbers

#: The last is a zero that is really multiplied with, so that a NaN shows.
PLUS_ONE, MINUS_ONE, NOUGHT = 0, 1, 2
#: In place of a number, for a constant that is zero.
ABSENT = -1
#: With a smaller share of zeros than this, a weight's zeros are chance, and may train away.
_SPARSE = 0.25
#: Factors beyond this or its inverse are applied where the model has them. Moving them could make a
#: product overflow, as with lengths in metres.
_MODERATE = {"float32": 2.0**10, "float64": 2.0**60}

#: The ways to make a coefficient. One that is fixed depends on no weight, and has its `value`.
#: An element is at place `right` of constant number `left`. The others have those as operands.
_FIXED, _ELEMENT, _PRODUCT, _SUM, _INVERSE = range(5)
_OPERATIONS: dict[int, Callable[[Any, Any], Any]] = {
    _PRODUCT: operator.mul,
    _SUM: operator.add,
    _INVERSE: lambda left, _: 1 / left,
}
_ROW = np.dtype(
    [
        ("way", np.int8),
        ("is_extreme", bool),
        ("level", np.int32),  # higher than those of its operands
        ("left", np.int64),
        ("right", np.int64),
        ("value", np.float64),
    ]
)


class Coefficients:
    def __init__(self, graph: Graph, kind: str) -> None:
        self._graph, self._kind, self._bound = graph, kind, _MODERATE[kind]
        self._rows = np.zeros(1024, _ROW)
        self._count = 0
        self._constants: list[Node] = []
        self._known: dict[float, int] = {}
        self.number(1.0)
        self.number(-1.0)
        self._add(1, value=0.0)

    def _add(self, count: int, **fields: Any) -> np.ndarray:
        start, self._count = self._count, self._count + count
        if self._count > self._rows.size:
            self._rows = np.concatenate([self._rows, np.zeros(self._count, _ROW)])
        for name, values in fields.items():
            self._rows[name][start : self._count] = values
        return np.arange(start, self._count)

    def _is_moderate(self, largest: Any) -> Any:
        return (largest >= 1 / self._bound) & (largest <= self._bound)

    def are_extreme(self, numbers: np.ndarray) -> np.ndarray:
        return self._rows["is_extreme"][numbers]

    def are_fixed(self, numbers: np.ndarray) -> bool:
        return bool((self._rows["way"][numbers] == _FIXED).all())

    def fixed(self, numbers: np.ndarray) -> np.ndarray:
        """The values of fixed ones, in the region's kind."""
        with np.errstate(over="ignore"):
            return self._rows["value"][numbers].astype(self._kind)

    def number(self, value: float) -> int:
        if value == 0:
            return ABSENT
        if value not in self._known:
            is_extreme = not self._is_moderate(abs(value))
            (self._known[value],) = self._add(1, value=value, is_extreme=is_extreme)
        return self._known[value]

    def _extremes(self, sizes: Node) -> np.ndarray:
        """Weights are often small by chance, so one among moderate ones must be tiny to count."""
        if not facts.is_true(self._is_moderate(p.reduce("max", sizes, [0]))):
            return np.ones(whole_numbers(sizes.shape), bool)
        is_tiny = (sizes > 0) & (sizes < self._bound**-3)
        if facts.is_true(~is_tiny):
            return np.zeros(whole_numbers(sizes.shape), bool)
        return self._graph.known(is_tiny)

    def of(self, constant: Node) -> np.ndarray:
        graph = self._graph
        value = graph.value(constant)
        if not constant.depends_on_weights and len(distinct := np.unique(value)) <= 64:
            numbers = np.array([self.number(float(each)) for each in distinct], np.int64)
            return numbers[np.searchsorted(distinct, value)].reshape(value.shape)
        wide = packing.flat(p.cast(constant, "float64"))
        places = np.arange(value.size)
        if facts.is_true(facts.has_share_of_zeros(constant, _SPARSE)):
            places = np.flatnonzero(graph.known(p.apply("not_equal", constant, 0)))
        is_extreme = self._extremes(p.apply("abs", wide))[places]
        if constant.depends_on_weights:
            made = {"way": _ELEMENT, "left": len(self._constants), "right": places}
            self._constants.append(wide)
        else:
            made = {"value": value.ravel()[places]}
        numbers = np.full(value.size, ABSENT)
        numbers[places] = self._add(places.size, is_extreme=is_extreme, **made)
        return numbers.reshape(value.shape)

    def _derive(self, way: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        a, b = self._rows[left], self._rows[right]
        is_fixed = (a["way"] == _FIXED) & (b["way"] == _FIXED)
        with np.errstate(all="ignore"):
            value = _OPERATIONS[way](a["value"], b["value"])
        return self._add(
            left.size,
            way=np.where(is_fixed, _FIXED, way),
            is_extreme=a["is_extreme"] | b["is_extreme"],
            level=np.where(is_fixed, 0, np.maximum(a["level"], b["level"]) + 1),
            left=np.where(is_fixed, 0, left),
            right=right,
            value=value,
        )

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Of arrays of one shape."""
        result = np.where(a == PLUS_ONE, b, a)
        result[(a == MINUS_ONE) & (b == MINUS_ONE)] = PLUS_ONE
        is_new = (a != PLUS_ONE) & (b != PLUS_ONE) & (result != PLUS_ONE)
        if is_new.any():
            pairs, inverse = np.unique(a[is_new] << 32 | b[is_new], return_inverse=True)
            result[is_new] = self._derive(_PRODUCT, pairs >> 32, pairs & 0xFFFFFFFF)[inverse]
        return result

    def sums(self, numbers: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """One for each owner. Those are in order."""
        while (is_pair := owners[1:] == owners[:-1]).any():
            is_even = (np.arange(owners.size) - np.searchsorted(owners, owners)) % 2 == 0
            left, numbers = np.flatnonzero(is_pair & is_even[:-1]), numbers.copy()
            numbers[left] = self._derive(_SUM, numbers[left], numbers[left + 1])
            numbers, owners = numbers[is_even], owners[is_even]
        return numbers

    def inverse(self, numbers: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(numbers.ravel(), return_inverse=True)
        inverses = self._derive(_INVERSE, distinct, distinct)
        return np.where(numbers <= MINUS_ONE, numbers, inverses[places].reshape(numbers.shape))

    def _with_operands(self, numbers: np.ndarray) -> np.ndarray:
        """These and all that go into them, each once and in order."""
        rows, is_needed = self._rows, np.zeros(self._count, bool)
        is_needed[numbers] = True
        for level in range(rows["level"][numbers].max(), 0, -1):
            needed = np.flatnonzero(is_needed)
            derived = needed[rows["level"][needed] == level]
            is_needed[rows["left"][derived]] = is_needed[rows["right"][derived]] = True
        return np.flatnonzero(is_needed)

    def node(self, numbers: np.ndarray) -> Node:
        """Their values as a float64 vector. It takes a few nodes for each constant and level."""
        needed = self._with_operands(numbers)
        rows = self._rows[needed]
        sources = np.where(rows["way"] == _ELEMENT, rows["left"], 0)
        order = np.lexsort([sources, rows["way"], rows["level"]])
        places, rows = np.empty(self._count, np.int64), rows[order]
        places[needed[order]] = np.arange(needed.size)
        keys = np.stack([rows["level"], rows["way"], sources[order]])
        parts: list[Node] = []

        def values_of(wanted: np.ndarray) -> Node:
            parts[:] = [p.concat(parts, 0)]
            return packing.taken(parts[0], places[wanted])

        for run in np.split(rows, np.flatnonzero(np.diff(keys).any(0)) + 1):
            way = run["way"][0]
            if way == _FIXED:
                part = self._graph.constant(run["value"])
            elif way == _ELEMENT:
                part = packing.taken(self._constants[run["left"][0]], run["right"])
            else:
                part = _OPERATIONS[way](values_of(run["left"]), values_of(run["right"]))
            parts.append(part)
        return values_of(numbers)

    def scaled(self, matrix: Node, numbers: np.ndarray) -> Node:
        """With each column times a coefficient."""
        if (numbers == PLUS_ONE).all():
            return matrix
        is_uniform = (numbers == numbers[0]).all()
        return p.cast(matrix, "float64") * self.node(numbers[:1] if is_uniform else numbers)
