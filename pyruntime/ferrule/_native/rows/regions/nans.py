"""Keeps the NaN of a term that `Terms` drops: zero times an infinity or a NaN.

Each value has two sets of elements. It is not finite if one of its *origins* is not, and it must
be NaN if one of its *spoilers* is not. A dropped term makes the origins of its other factor
spoilers of the sum. Origins are only what is read and what functions give, since sums and products
hand theirs on. So whole arrays share a few small sets, and spoilers cost work only where they must
show: in a result, and before a function that could hide a NaN.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ferrule._native.ir import Node, facts, families
from ferrule._native.ir import primitives as p
from ferrule._native.rows.numbering import Layer, row_shape
from ferrule._native.rows.regions.arithmetic import Terms, Values, elements_of
from ferrule._native.rows.regions.batches import ONE, Array, Index, Pieces

#: In the table of `Watched`.
Places = np.ndarray
#: The empty set has the number 0.
SetNumbers = np.ndarray

#: A larger set is summed up in one new element.
_LARGEST_SET = 8
#: In a larger product the kept terms spoil a sum too, which turns an infinity into NaN.
_MOST_TERMS_TOLD_APART = 1 << 16
#: The channels of a wider row count as one, if they are quotients or come from another rank.
_MOST_CHANNELS_TOLD_APART = 64
#: Their result is finite just if all operands are.
_HANDING_ON = frozenset(["add", "sub", "neg", "mul", "multiply_add", "abs", "silu", "sin", "cos"])
_KEEPING_NAN = _HANDING_ON | {"div", "sqrt", "exp", "log", "tanh", "sigmoid", "relu", "softplus"}
#: Their result is finite if the operand is.
_BOUNDED = frozenset(["tanh", "sigmoid", "relu", "softplus"])


def is_finite(constant: Node) -> bool:
    return not constant.is_real or facts.is_true(p.apply("abs", constant) < np.inf)


class _Sets:
    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._members: list[frozenset[int]] = [frozenset()]
        self._numbers = {self._members[0]: 0}
        self._sums: dict[frozenset[int], int] = {}
        #: For a bounded function's element, a set that makes it needless.
        self._covers: dict[int, frozenset[int]] = {}

    def _number(self, members: frozenset[int]) -> int:
        if members not in self._numbers:
            self._numbers[members] = len(self._members)
            self._members.append(members)
        return self._numbers[members]

    def _summed(self, sets: Sequence[frozenset[int]]) -> list[int]:
        """For each an element that is finite just if all of its members are."""
        new = [each for each in dict.fromkeys(sets) if len(each) > 1 and each not in self._sums]
        if new:
            self._sums.update(zip(new, self._terms.times_zero(list(map(sorted, new))).tolist()))
        return [self._sums.get(each) or min(each, default=0) for each in sets]

    def of(self, elements: np.ndarray) -> SetNumbers:
        distinct, places = np.unique(elements.ravel(), return_inverse=True)
        numbers = [self._number(frozenset([e])) if e > ONE else 0 for e in distinct.tolist()]
        return np.array(numbers, np.int64)[places].reshape(elements.shape)

    def cover(self, elements: np.ndarray, sets: SetNumbers) -> None:
        pairs = zip(elements.ravel().tolist(), sets.ravel().tolist())
        self._covers.update((element, self._members[each]) for element, each in pairs)

    def _joined(self, sets: set[int]) -> frozenset[int]:
        whole: frozenset[int] = frozenset().union(*(self._members[each] for each in sets))
        return frozenset(e for e in whole if e not in self._covers or not self._covers[e] <= whole)

    def elements(self, sets: SetNumbers) -> np.ndarray:
        distinct, places = np.unique(sets.ravel(), return_inverse=True)
        found = self._summed([self._members[each] for each in distinct])
        return np.array(found, np.int64)[places].reshape(sets.shape)

    def along_last(self, sets: SetNumbers) -> SetNumbers:
        """Their unions."""
        result = np.array(sets.max(-1, initial=0))
        is_mixed = ((sets != result[..., None]) & (sets != 0)).any(-1)
        if is_mixed.any():
            rows = np.ascontiguousarray(sets[is_mixed])
            whole_rows = rows.view(f"V{rows[0].nbytes}").ravel()
            _, firsts, places = np.unique(whole_rows, return_index=True, return_inverse=True)
            unions = [self._joined(set(row)) for row in rows[firsts].tolist()]
            # In the order of the rows, so that all channels get their new elements alike.
            large = [unions[n] for n in np.argsort(firsts) if len(unions[n]) > _LARGEST_SET]
            small = {each: frozenset([e]) for each, e in zip(large, self._summed(large))}
            result[is_mixed] = np.array([self._number(small.get(u, u)) for u in unions])[places]
        return result

    def union(self, *sets: SetNumbers) -> SetNumbers:
        return self.along_last(np.stack(np.broadcast_arrays(*sets), -1))


class Watched:
    """The `Arithmetic` of `terms`, on places in a table of values with their two sets."""

    def __init__(self, terms: Terms) -> None:
        self._terms, self._sets = terms, _Sets(terms)
        self._table, self._count = np.zeros((3, 1024), np.int64), 0
        self._literals: dict[tuple[Node, int], Places] = {}

    def _new(
        self, values: Values, origins: SetNumbers | int = 0, spoilers: SetNumbers | int = 0
    ) -> Places:
        start, self._count = self._count, self._count + values.size
        if self._count > self._table.shape[1]:
            self._table = np.pad(self._table, [(0, 0), (0, self._count)])
        for row, column in zip(self._table, (values, origins * (values != 0), spoilers)):
            row[start : self._count] = np.broadcast_to(column, values.shape).ravel()
        return np.arange(start, self._count).reshape(values.shape)

    def _origin(self, values: Values, spoilers: SetNumbers | int = 0) -> Places:
        return self._new(values, self._sets.of(elements_of(values)), spoilers)

    def _as_channels(self, elements: np.ndarray) -> SetNumbers:
        sets = self._sets.of(elements)
        if np.unique(sets).size <= _MOST_CHANNELS_TOLD_APART:
            return sets
        return self._sets.along_last(sets.ravel()) * (sets != 0)

    def _parts(self, x: Places) -> list[np.ndarray]:
        return [np.asarray(row[x]) for row in self._table]

    def _shown(self, x: Places) -> Values:
        """Values that are NaN where they must be."""
        values, _, spoilers = self._parts(x)
        if (is_spoilt := spoilers != 0).any():
            watched = self._sets.elements(spoilers[is_spoilt])
            values[is_spoilt] = self._terms.plus_zero_times(values[is_spoilt], watched)
        return values

    def literal(self, constant: Node, kind: str) -> Places:
        key = constant, self._terms.domain
        if key not in self._literals:
            values = self._terms.literal(constant, kind)
            is_odd = self._terms.has_extreme_factor(values) and not is_finite(constant)
            origins = self._sets.of(self._terms.plain(values)) if is_odd else 0
            self._literals[key] = self._new(values, origins)
        return self._literals[key]

    def cast(self, x: Places, kind: str) -> Places:
        return x

    def map(self, node: Node, function: str, kind: str, operands: Sequence[Places]) -> Places:
        terms, sets = self._terms, self._sets
        hands_on = function in _HANDING_ON or (function == "pow" and terms.whole_exponent(node))
        if not hands_on and function not in _KEEPING_NAN:
            result = terms.map(node, function, kind, list(map(self._shown, operands)))
            return self._origin(result) if node.is_real else self._new(result)
        values, origins, spoilers = map(list, zip(*map(self._parts, operands)))
        result = terms.map(node, function, kind, values)
        if function in ("mul", "multiply_add"):
            spoilers += [origins[0] * (values[1] == 0), origins[1] * (values[0] == 0)]
        elif function == "div":
            hands_on = (elements_of(values[1]) == ONE).all() and not origins[1].any()
            if not hands_on:
                spoilers.append(self._as_channels(terms.zero_over(values[1], values[0] == 0)))
                own = self._as_channels(elements_of(result))
                return self._new(result, own, sets.union(*spoilers))
        elif function in _BOUNDED:
            sets.cover(elements_of(result), origins[0])
        if hands_on:
            return self._new(result, sets.union(*origins), sets.union(*spoilers))
        return self._origin(result, sets.union(*spoilers))

    def reduce(self, how: str, kind: str, groups: Places) -> Places:
        if how != "sum":
            return self._origin(self._terms.reduce(how, kind, self._shown(groups)))
        values, *sets = self._parts(groups)
        return self._new(self._terms.reduce(how, kind, values), *map(self._sets.along_last, sets))

    def products(self, kind: str, a: Places, b: Places) -> Places:
        sets, sides = self._sets, (self._parts(a), self._parts(b))
        origins, spoilers = [], []
        for (_, own_origins, own_spoilers), (others, _, _) in (sides, sides[::-1]):
            origins.append(sets.along_last(own_origins))
            spoilers.append(sets.along_last(own_spoilers))
            if np.broadcast(a, b).size <= _MOST_TERMS_TOLD_APART:
                spoilers.append(sets.along_last(own_origins * (others == 0)))
            else:
                has_zero = (others == 0).any(-1)
                meets_zero = (others == 0).any(tuple(range(others.ndim - 1)))
                spoilers.append(sets.along_last(own_origins * meets_zero) * has_zero)
        result = self._terms.products(kind, sides[0][0], sides[1][0])
        return self._new(result, sets.union(*origins), sets.union(*spoilers))

    def prefers_dense(self, weights: Node) -> bool:
        return self._terms.prefers_dense(weights)

    def dense(self, line: Places, stride: int, layer: Layer) -> Places:
        values, *sets = self._parts(line)
        depth = row_shape(layer.weights.shape, {})[2]
        windows = np.arange(0, line.size - depth + 1, stride)[:, None] + np.arange(depth)
        origins, spoilers = (self._sets.along_last(each[windows])[:, None] for each in sets)
        if is_finite(layer.weights) and (layer.biases is None or is_finite(layer.biases)):
            return self._new(self._terms.dense(values, stride, layer), origins, spoilers)
        values = np.where(values == 0, self._terms.computed_zero, values)
        return self._origin(self._terms.dense(values, stride, layer), spoilers)

    def chosen(self, windows: Places, count: int, matrices: Array, index: Index) -> Places:
        """The matrices are finite."""
        values, *sets = self._parts(windows)
        origins, spoilers = (self._sets.along_last(each)[:, None] for each in sets)
        return self._new(self._terms.chosen(values, count, matrices, index), origins, spoilers)

    def given(self, values: Values) -> Places:
        return self._origin(values)

    def results(self, x: Places) -> np.ndarray:
        """Its elements, and a last one that is zero if all of them are finite."""
        elements = self._terms.plain(self._shown(x)).ravel()
        return np.append(elements, self._terms.times_zero([elements.tolist()]))

    def pieces(self, x: Places, function: Pieces) -> Places:
        """`function` has such results, and lacks only its arguments."""
        function.arguments = self._terms.plain(self._shown(x))
        # Other sweeps may want the last result alone.
        is_last = function.outputs == function.outputs[-1]
        self._terms.batches += [function.part(~is_last), function.part(is_last)]
        return self._new(function.outputs[:-1] << 32, self._sets.of(function.outputs[-1:]))

    # ---- Between rows ----

    def read(self, array: Array, source: Node, index: Index | None = None) -> Places:
        """`source` is the node that the array holds."""
        values = self._terms.read(array, index)
        if not source.is_real or (source.is_constant and is_finite(source)):
            return self._new(values)
        while source.op in families.VIEWS:
            source = source.inputs[0]
        if source.op == "exchange":
            return self._new(values, self._as_channels(elements_of(values)))
        return self._origin(values)

    def write(self, array: Array, x: Places) -> None:
        self._terms.write(array, self._shown(x))

    def across(self, x: Places, index: Index, is_gather: bool) -> Places:
        """A gather or a scatter. Each set goes along as one more column, of a table of its own:
        sets are read until the end, and would keep the values in memory."""
        terms = self._terms
        terms.domain = index.target if is_gather else index.domain
        values, *sets = self._parts(x)
        watched = np.stack([self._sets.elements(each) << 32 for each in sets])
        move = terms.gather if is_gather else terms.scatter
        values, moved = move(values, index), move(watched, index)
        return self._new(np.asarray(values), *(self._sets.of(elements_of(each)) for each in moved))
