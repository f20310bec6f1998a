"""The `Arithmetic` of a region.

A value is an element times a coefficient, as `element << 32 | coefficient`. So a constant factor
costs nothing until some batch takes it up, and the value 0 is a zero that no work is spent on.
"""

from __future__ import annotations

from typing import Collection, Hashable, Sequence

import numpy as np

from ferrule._native import packing
from ferrule._native.ir import Node, facts
from ferrule._native.ir import primitives as p
from ferrule._native.rows.numbering import Layer, row_shape
from ferrule._native.rows.regions.batches import (
    ONE,
    ZERO,
    Array,
    Batch,
    Chosen,
    Dense,
    Index,
    Map,
    Read,
    Sums,
    write,
)
from ferrule._native.rows.regions.coefficients import (
    ABSENT,
    MINUS_ONE,
    NOUGHT,
    PLUS_ONE,
    Coefficients,
)

Values = np.ndarray

#: A term of a table costs as much as about three of a dense layer.
_SPARSE_MATRIX, _TINY_MATRIX = 0.6, 16
_LARGEST_SPARSE_MATRIX = 1 << 23
#: Rows of a dense layer whose coefficients differ need a matrix each, up to this many. A layer with
#: more groups than this has matrices enough already.
_MAX_PATTERNS = 16
_HIGHEST_POWER = 64
_PAIRWISE = {"product": "mul", "max": "maximum", "min": "minimum"}
_UNIT = ONE << 32


def elements_of(values: Values) -> np.ndarray:
    return values >> 32


def _coefficients(values: Values) -> np.ndarray:
    return values & 0xFFFFFFFF


def _group_of(constant: Node, group: int) -> Node:
    return p.reshape(p.narrow(constant, 0, group, 1), constant.shape[1:])


class Terms:
    computed_zero = _UNIT | NOUGHT

    def __init__(self, coefficients: Coefficients, exact: Collection[Node]) -> None:
        """The nodes in `exact` round as the model says, since a step function reads them."""
        self.coefficients = coefficients
        self.batches: list[Batch] = []
        self.element_count = ONE + 1
        #: That of the batches to come.
        self.domain = 0
        self._exact = exact
        self._literals: dict[Node, Values] = {}
        self._made: dict[Hashable, np.ndarray] = {}
        self._own_reads: list[Read] = []
        self._tables: dict[bytes, Array] = {}

    def new(self, *shape: int) -> np.ndarray:
        start = self.element_count
        self.element_count += int(np.prod(shape))
        return np.arange(start, self.element_count).reshape(shape)

    def literal(self, constant: Node, kind: str) -> Values:
        if constant not in self._literals:
            numbers = self.coefficients.of(constant)
            self._literals[constant] = np.where(numbers == ABSENT, 0, _UNIT | numbers)
        return self._literals[constant]

    def cast(self, x: Values, kind: str) -> Values:
        return x

    # ---- Sums of products ----

    def _sums(
        self, owners: np.ndarray, count: int, a: Values, b: Values, lazy: bool = True
    ) -> Values:
        """`count` sums of the terms `a * b`, which are not zero, with their owners in order."""
        counts = np.bincount(owners, minlength=count)
        coefficients = self.coefficients.product(_coefficients(a), _coefficients(b))
        a, b = elements_of(a), elements_of(b)
        factors = np.stack([np.maximum(a, b), np.minimum(a, b), np.full_like(a, ONE)], 1)
        is_scaled = lazy & (counts[owners] == 1) & (factors[:, 1] == ONE)
        is_scaled &= ~self.coefficients.are_extreme(coefficients) | (factors[:, 0] == ONE)
        result = np.zeros(count, np.int64)
        result[owners[is_scaled]] = factors[is_scaled, 0] << 32 | coefficients[is_scaled]
        counts[owners[is_scaled]] = 0
        if counts.any():
            outputs, kept = self.new(int(np.count_nonzero(counts))), ~is_scaled
            terms = counts[counts > 0], coefficients[kept], factors[kept]
            self.batches.append(Sums(self.domain, outputs, *terms))
            result[counts > 0] = outputs << 32
        return result

    def products(self, kind: str, a: Values, b: Values) -> Values:
        present = (a != 0) & (b != 0)
        a, b = (np.broadcast_to(each, present.shape)[present] for each in (a, b))
        shape, depth = present.shape[:-1], present.shape[-1]
        return self._sums(np.flatnonzero(present) // depth, int(np.prod(shape)), a, b).reshape(
            shape
        )

    def _times(self, a: Values, b: Values) -> Values:
        return self.products("", a[..., None], b[..., None])

    def _added(self, *terms: tuple[Values, Values | int]) -> Values:
        sides = (np.stack(np.broadcast_arrays(*side), -1) for side in zip(*terms))
        return self.products("", *sides)

    def plain(self, values: Values) -> np.ndarray:
        """Elements that have these values."""
        result = np.array(elements_of(values))
        is_scaled = _coefficients(values) != PLUS_ONE
        if is_scaled.any():
            distinct, places = np.unique(values[is_scaled], return_inverse=True)
            key = self.domain, distinct.tobytes()
            if key not in self._made:
                owners, ones = np.arange(distinct.size), np.full_like(distinct, _UNIT)
                self._made[key] = elements_of(
                    self._sums(owners, distinct.size, distinct, ones, False)
                )
            result[is_scaled] = self._made[key][places]
        return result

    # ---- Elementwise functions ----

    def _call(self, function: str, *operands: Values) -> Values:
        table = np.stack([self.plain(each).ravel() for each in operands], 1)
        key = self.domain, function, table.tobytes()
        if key not in self._made:
            self._made[key] = self.new(len(table))
            self.batches.append(Map(self.domain, self._made[key], function, table))
        return self._made[key].reshape(operands[0].shape) << 32

    def _call_unless_zero(self, is_zero: np.ndarray, function: str, *operands: Values) -> Values:
        result = np.zeros(is_zero.shape, np.int64)
        if not is_zero.all():
            result[~is_zero] = self._call(function, *(each[~is_zero] for each in operands))
        return result

    def _quotient(self, a: Values, b: Values) -> Values:
        if (elements_of(b) == ONE).all():
            return self._times(a, _UNIT | self.coefficients.inverse(_coefficients(b)))
        bare = self._call_unless_zero(a == 0, "div", elements_of(a) << 32, b)
        return self._times(bare, _UNIT | _coefficients(a))

    def _power(self, x: Values, exponent: int) -> Values:
        if exponent < 2:
            return x if exponent else np.full_like(x, _UNIT)
        half = self._power(x, exponent // 2)
        square = self._times(half, half)
        return self._times(square, x) if exponent % 2 else square

    def whole_exponent(self, power: Node) -> int | None:
        exponent = power.inputs[1]
        is_known = exponent.is_constant and exponent.count == 1
        return facts.whole_number(exponent, 0, _HIGHEST_POWER) if is_known else None

    def map(self, node: Node, function: str, kind: str, operands: Sequence[Values]) -> Values:
        x, *others = operands
        if node in self._exact:
            return self._call(function, *operands)
        if function in ("add", "sub"):
            sign = _UNIT | (MINUS_ONE if function == "sub" else PLUS_ONE)
            return self._added((x, _UNIT), (others[0], sign))
        if function == "neg":
            return self._added((x, _UNIT | MINUS_ONE))
        if function == "mul":
            return self._times(x, others[0])
        if function == "multiply_add":
            return self._added((others[1], np.full_like(x, _UNIT)), (x, others[0]))
        if function == "div":
            return self._quotient(x, others[0])
        if function == "silu":  # its derivative needs the sigmoid too
            return self._times(x, self._call("sigmoid", x))
        if function == "where":
            return self._call_unless_zero((others[0] == 0) & (others[1] == 0), function, *operands)
        if function == "pow" and (exponent := self.whole_exponent(node)) is not None:
            return self._power(self.plain(x) << 32, exponent)
        return self._call(function, *operands)

    def reduce(self, how: str, kind: str, groups: Values) -> Values:
        if how == "sum":
            return self.products(kind, groups, np.array([_UNIT]))
        while (half := groups.shape[-1] // 2) > 0:
            pairs = self._call(_PAIRWISE[how], groups[..., :half], groups[..., half : 2 * half])
            groups = np.concatenate([pairs, groups[..., 2 * half :]], -1)
        return groups[..., 0]

    # ---- Zeros that are computed, for `nans` ----

    def has_extreme_factor(self, values: Values) -> bool:
        return bool(self.coefficients.are_extreme(_coefficients(values)).any())

    def times_zero(self, groups: Sequence[Sequence[int]]) -> np.ndarray:
        """For each group of elements a new one, the sum of their products with zero."""
        owners = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        terms = np.concatenate(groups) << 32
        zeros = np.full_like(terms, self.computed_zero)
        return elements_of(self._sums(owners, len(groups), terms, zeros, False))

    def plus_zero_times(self, values: Values, elements: np.ndarray) -> Values:
        return self._added((values, _UNIT), (elements << 32, self.computed_zero))

    def zero_over(self, divisors: Values, is_wanted: np.ndarray) -> np.ndarray:
        """The elements of those quotients that are wanted."""
        result = np.zeros(divisors.shape, np.int64)
        if is_wanted.any():
            distinct, places = np.unique(divisors[is_wanted], return_inverse=True)
            quotients = self._call("div", np.zeros_like(distinct), distinct)
            result[is_wanted] = elements_of(quotients)[places]
        return result

    # ---- Dense layers ----

    def prefers_dense(self, weights: Node) -> bool:
        groups, count, depth = row_shape(weights.shape, {})
        if groups * count * depth > _LARGEST_SPARSE_MATRIX:
            return True
        if depth <= 1 or count * depth <= _TINY_MATRIX:
            return False
        return not facts.is_true(facts.has_share_of_zeros(weights, _SPARSE_MATRIX))

    def dense(self, line: Values, stride: int, layer: Layer) -> Values:
        weight = _group_of(layer.weights, layer.group)
        bias = layer.biases and _group_of(layer.biases, layer.group)
        count, depth = row_shape(weight.shape, {})
        windows = line[np.arange(0, line.size - depth + 1, stride)[:, None] + np.arange(depth)]

        def patterns() -> dict[bytes, list[int]]:
            found: dict[bytes, list[int]] = {}
            for number, scales in enumerate(np.where(windows == 0, ABSENT, _coefficients(windows))):
                found.setdefault(scales.tobytes(), []).append(number)
            return found

        groups = patterns()
        has_many_groups = row_shape(layer.weights.shape, {})[0] > _MAX_PATTERNS
        if len(groups) > (1 if has_many_groups else _MAX_PATTERNS):
            windows = self.plain(windows) << 32
            groups = {b"": list(range(len(windows)))}
        result = np.zeros((len(windows), count), np.int64)
        for members in groups.values():
            used = np.flatnonzero(windows[members].any(0))
            if used.size:
                result[members] = self._layer(windows[members][:, used], used, weight, bias) << 32
            elif bias is not None:
                result[members] = self.literal(bias, "")
        return result

    def _layer(
        self, windows: Values, used: np.ndarray, weight: Node, bias: Node | None
    ) -> np.ndarray:
        matrix = self.coefficients.scaled(packing.taken(weight, used, 1), _coefficients(windows[0]))
        outputs = self.new(len(windows), row_shape(weight.shape, {})[0])
        self.batches.append(Dense(self.domain, outputs, elements_of(windows), matrix, bias))
        return outputs

    def chosen(self, windows: Values, count: int, matrices: Array, index: Index) -> Values:
        terms, outputs = self.plain(windows), self.new(len(windows), count)
        self.batches.append(Chosen(self.domain, outputs, terms, matrices, index))
        return outputs << 32

    # ---- Between rows ----

    def read(
        self, array: Array, index: Index | None = None, columns: np.ndarray | None = None
    ) -> Values:
        columns = np.arange(array.width) if columns is None else columns
        batch = Read(self.domain, self.new(columns.size), array, columns, index)
        self.batches.append(batch)
        if index is None and array.domain == self.domain and columns.size:
            self._own_reads.append(batch)
        return batch.outputs << 32

    def write(self, array: Array, values: Values) -> None:
        self.batches.append(write(self.domain, array, self.plain(values).ravel()))

    def gather(self, values: Values, index: Index) -> Values:
        """From the rows of the index's target to those of its domain."""
        self.domain = index.domain
        elements = elements_of(values)
        result, is_left = np.array(values), elements > ONE
        for read in self._own_reads:
            lies_there = is_left & (elements >= read.outputs[0]) & (elements <= read.outputs[-1])
            if lies_there.any():
                columns = read.columns[elements[lies_there] - read.outputs[0]]
                result[lies_there] = self._gathered(read.array, index, columns)
                is_left &= ~lies_there
        if is_left.any():
            sources, columns = np.unique(elements[is_left], return_inverse=True)
            result[is_left] = self._gathered(self._table(sources, index.target), index, columns)
        return result | _coefficients(values)

    def _table(self, sources: np.ndarray, domain: int) -> Array:
        key = sources.tobytes()
        if key not in self._tables:
            self._tables[key] = Array("table", domain, sources.size)
            self.batches.append(write(domain, self._tables[key], sources))
        return self._tables[key]

    def _gathered(self, array: Array, index: Index, columns: np.ndarray) -> Values:
        distinct, places = np.unique(columns, return_inverse=True)
        return self.read(array, index, distinct)[places]

    def scatter(self, values: Values, index: Index) -> Values:
        """Sums from the rows of the index's domain in those of its target."""
        self.domain = index.target
        result, is_present = np.array(values), values != ZERO
        if is_present.any():
            sources, columns = np.unique(elements_of(values[is_present]), return_inverse=True)
            table = Array("table", index.target, sources.size)
            self.batches.append(write(index.domain, table, sources, index))
            result[is_present] = self.read(table)[columns] | _coefficients(values[is_present])
        return result
