"""Makes up the integers and masks of trials, which a model takes only if they mean something."""

from __future__ import annotations

import functools
from typing import Callable, Iterator, Mapping

import numpy as np

from ferrule._native.check.extents import Extents, shape_of
from ferrule._native.ir import Node, Program, Size, families, in_order
from ferrule._native.ir.conditions import Condition
from ferrule._native.ir.evaluate import evaluate
from ferrule._native.ir.sizes import is_static, symbols_in, value_of
from ferrule._native.tensors import ranges

#: Some valid values of each integer and bool input, by key.
Samples = Mapping[str, np.ndarray]
#: Gives the values of an integer or bool input.
Fill = Callable[[Node, Extents, np.random.Generator], np.ndarray]

#: How many different values an integer gets that indexes nothing.
_SOME = 4
#: The values that are searched for those that a model takes. They include every atomic number.
_CANDIDATES = range(128)
_LONGEST_WISH = 1024


class Integers:
    """Each way to fill an input gives an index several values, since a wrong rule for indices is
    often right for 0."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._inputs = [e.node for e in program.inputs if e.node and not e.node.is_real]
        #: For each input, the nodes whose index is made from its values.
        self._users = _users_of_indices(program) if self._inputs else {}
        self._allowed = functools.lru_cache(maxsize=None)(self._search_allowed)

    @property
    def has_indices(self) -> bool:
        return bool(self._users)

    def wishes(self) -> list[Condition]:
        """That indices which must all differ have the room to, and that an axis reaches as far as
        the number that its index is clamped to."""
        wishes = [
            Condition(extent - node.count, ">=")
            for node in self._users
            if self._overwrites(node)
            for extent in self._indexed(node)
        ]
        for node in in_order(self._program.roots):
            if node.op in families.INDEXED:
                extent = (node.inputs[0] if node.op == "gather" else node).shape[node["axis"]]
                most = ranges.highest(node.inputs[1])
                if isinstance(most, int) and most < _LONGEST_WISH and not is_static([extent]):
                    wishes.append(Condition(extent - most - 1, ">="))
        return wishes

    def fills(self) -> Iterator[Fill]:
        """Those that need no samples, to try in turn until the source takes one."""
        yield self._spread
        if not self._inputs:
            return
        yield self._by_the_graph
        yield functools.partial(self._flat, 1)
        yield functools.partial(self._flat, 0)
        yield self._ascending

    def suitable(self, samples: Samples) -> Samples:
        """Those that have the key and the rank of an input, in its dtype."""
        return {
            key: np.asarray(samples[key], node.dtype)
            for node in self._inputs
            if (key := node["key"]) in samples and np.ndim(samples[key]) == node.rank
        }

    def as_given(
        self, samples: Samples, node: Node, extents: Extents, generator: np.random.Generator
    ) -> np.ndarray:
        sample = samples.get(node["key"])
        return self._by_the_graph(node, extents, generator) if sample is None else sample

    def from_the_end(
        self, fill: Fill, node: Node, extents: Extents, generator: np.random.Generator
    ) -> np.ndarray:
        """With every other index negative."""
        values = fill(node, extents, generator).copy()
        if self._indexed(node) and not self._overwrites(node):
            values.reshape(-1)[::2] -= self._limit(node, extents)
        return values

    def _spread(self, node: Node, extents: Extents, generator: np.random.Generator) -> np.ndarray:
        shape = shape_of(node, extents)
        if node.dtype == "bool":
            return _covering(generator, shape, 2).astype(bool)
        pick = _different if self._overwrites(node) else _covering
        return pick(generator, shape, self._limit(node, extents))

    def _by_the_graph(
        self, node: Node, extents: Extents, generator: np.random.Generator
    ) -> np.ndarray:
        return self._among(self._allowed(node, tuple(extents.items())), node, extents, generator)

    def _flat(
        self, value: int, node: Node, extents: Extents, generator: np.random.Generator
    ) -> np.ndarray:
        """For counts, flags and masks that must be all alike."""
        if node in self._users:
            return self._by_the_graph(node, extents, generator)
        return np.full(shape_of(node, extents), value, node.dtype)

    def _ascending(
        self, node: Node, extents: Extents, generator: np.random.Generator
    ) -> np.ndarray:
        """For offsets, and the numbers of sorted groups."""
        values = self._by_the_graph(node, extents, generator)
        return np.sort(values) if values.ndim else values

    def from_samples(
        self, samples: Samples, node: Node, extents: Extents, generator: np.random.Generator
    ) -> np.ndarray:
        values = np.unique(samples.get(node["key"], ()))
        if not is_static(self._indexed(node)):
            values = values[values < self._limit(node, extents)]
        return self._among(values, node, extents, generator)

    def _among(
        self, values: np.ndarray, node: Node, extents: Extents, generator: np.random.Generator
    ) -> np.ndarray:
        if not values.size:
            return self._spread(node, extents, generator)
        pick = _different if self._overwrites(node) else _covering
        return np.array(values[pick(generator, shape_of(node, extents), values.size)], node.dtype)

    def _search_allowed(self, node: Node, sizes: tuple) -> np.ndarray:
        """The values for which the graph's own indices are in range and its checks hold. Only
        those count that need no real input and no measured size."""
        program, extents = self._program, dict(sizes)

        def is_open(each: Node) -> bool:
            is_leaf = each.op in families.LEAVES and not each.is_constant
            is_given = is_leaf and each.op not in ("size", "iota") and each not in self._inputs
            return is_given or not program.measures.keys().isdisjoint(symbols_in(each.count))

        def tells(root: Node) -> bool:
            needed = in_order([root])
            return node in needed and not any(map(is_open, needed))

        users = (each for each in in_order(program.roots) if _has_known_extent(each, program))
        limits = {(each.inputs[1], _extent_indexed_by(each)) for each in users}
        limits = {(index, extent) for index, extent in limits if tells(index)}
        checks = [check.holds for check in program.checks if tells(check.holds)]
        if node.dtype == "bool" or not (limits or checks):
            return np.empty(0)
        others = {each: np.zeros(shape_of(each, extents), each.dtype) for each in self._inputs}

        def is_allowed(value: int) -> bool:
            values = {**others, node: others[node] + value}
            try:
                evaluate([*(index for index, _ in limits), *checks], values, extents)
            except (IndexError, KeyError):  # The second is for a measured size.
                return False
            return all(values[each].all() for each in checks) and all(
                ((values[index] >= 0) & (values[index] < value_of(extent, extents))).all()
                for index, extent in limits
            )

        return np.array([value for value in _CANDIDATES if is_allowed(value)])

    def _indexed(self, node: Node) -> list[Size]:
        return [_extent_indexed_by(each) for each in self._users.get(node, ())]

    def _limit(self, node: Node, extents: Extents) -> int:
        return max(min((value_of(n, extents) for n in self._indexed(node)), default=_SOME), 1)

    def _overwrites(self, node: Node) -> bool:
        """As in `y[index] = v`, where neither torch nor ONNX says what a repeated index does.
        The graph finds the last writer of each place as the largest of their numbers."""
        return any(
            each.op == "scatter" and each["how"] == "max" and not each.is_real
            for each in self._users.get(node, ())
        )


def _extent_indexed_by(user: Node) -> Size:
    return (user.inputs[0] if user.op == "gather" else user).shape[user["axis"]]


def _has_known_extent(node: Node, program: Program) -> bool:
    """Whether it indexes an axis whose extent does not follow from values."""
    if node.op not in families.INDEXED:
        return False
    return program.measures.keys().isdisjoint(symbols_in(_extent_indexed_by(node)))


def _users_of_indices(program: Program) -> dict[Node, list[Node]]:
    sources: dict[Node, set[Node]] = {}
    users: dict[Node, list[Node]] = {}
    for node in in_order(program.roots):
        if _has_known_extent(node, program):
            for source in sources.get(node.inputs[1], ()):
                users.setdefault(source, []).append(node)
        if node.dtype == "int64":
            moved = node.inputs[:1] if node.op in families.INDEXED else node.inputs
            own = {node} if node.op == "input" else set()
            sources[node] = own.union(*(sources.get(each, ()) for each in moved))
    return users


def _covering(generator: np.random.Generator, shape: tuple[int, ...], count: int) -> np.ndarray:
    """Indices, with the largest in each line. A pair of lines joins no index to itself."""
    values = np.array(generator.integers(0, count, shape), np.int64)
    if values.size and values.ndim:
        values[(..., 0) if shape[-1] > 1 else 0] = count - 1
        if values.ndim == 2 and shape[0] == 2 and count > 1:
            values[1] = (values[0] + generator.integers(1, count, shape[1])) % count
            values[:, -1] = (0, count - 1) if shape[1] > 1 else values[:, -1]
    return values


def _different(generator: np.random.Generator, shape: tuple[int, ...], count: int) -> np.ndarray:
    """All different if there are enough, and otherwise different along each axis."""
    size = int(np.prod(shape))
    if size <= count:
        return generator.choice(count, size, replace=False).reshape(shape)
    return generator.permutation(count)[np.indices(shape).sum(0) % count]
