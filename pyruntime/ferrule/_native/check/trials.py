"""Makes up inputs that a program takes."""

from __future__ import annotations

import math
from typing import Callable, Iterator, Mapping, NamedTuple

import numpy as np

from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.source import Trial
from ferrule._native.ir import Node, Program, in_order
from ferrule._native.ir.sizes import Symbol, symbols_in, value_of
from ferrule._values.flat import Examples

Shape = tuple
Draw = Callable[[np.random.Generator, Shape], np.ndarray]

#: Enough rows for the kernels that vectorise across rows, and few enough for the others.
_MANY_ROWS, _FEW_ROWS = 19, 2
#: For several symbols. Each is another, so that no mix-up of axes passes.
_EXTENTS = (3, 9, 7, 5, 4)
#: Of the elements of one input, beyond which a trial has few rows.
_MANY_ELEMENTS = 1 << 16
#: Beyond this no trial is made, and so no plan.
_MOST_ELEMENTS = 1 << 27
#: For integers that index nothing.
_SOME_INTEGERS = 4


class Scale(NamedTuple):
    name: str
    draw: Draw
    has_many_rows: bool = False


def _around(size: float) -> Draw:
    return lambda generator, shape: size * generator.uniform(0.7, 1.3, shape)


#: Logarithms and roots leave nothing to compare on inputs of both signs, hence the first.
SCALES = (
    Scale("from 0.1 to 1", lambda generator, shape: generator.uniform(0.1, 1, shape)),
    Scale("of both signs", lambda generator, shape: generator.normal(size=shape), True),
    Scale("near 300", _around(300)),
    Scale("near 1e5", _around(1e5)),
    Scale("near 1e-4", lambda generator, shape: 1e-4 * generator.normal(size=shape)),
)


class Trials:
    def __init__(self, program: Program, state: Mapping[str, np.ndarray]) -> None:
        self._program, self._state = program, state
        self._arrays = {entry.key: entry.node for entry in program.inputs if entry.node}
        leaves = [*self._arrays.values(), *program.slots.values()]
        self._symbols = list(
            dict.fromkeys(s for x in leaves for n in x.shape for s in symbols_in(n))
        )
        self._conditions = [
            each
            for each in program.graph.conditions
            if program.measures.keys().isdisjoint(symbols_in(each.size))
        ]
        self._extents = {many: self._choose_extents(many) for many in (False, True)}
        self._indexed = _indexed_by(program)

    def _choose_extents(self, has_many_rows: bool) -> dict[Symbol, int]:
        conditions = self._program.graph.conditions
        values = dict(conditions.hints)
        wanted = [_MANY_ROWS if has_many_rows else _FEW_ROWS]
        if len(self._symbols) > 1:
            wanted = [extent - (not has_many_rows) for extent in _EXTENTS]
        if len(self._symbols) > len(_EXTENTS):
            wanted = [2, 3, 2]
        for symbol, extent in zip(self._symbols, wanted + [1] * len(self._symbols)):
            conditions.shrink(values, symbol, self._conditions, extent)
        counts = [value_of(node.count, values) for node in self._arrays.values()]
        if max(counts, default=0) > _MOST_ELEMENTS:
            raise NotLowerable(f"its least input has more than {_MOST_ELEMENTS} elements")
        is_large = max(counts, default=0) > _MANY_ELEMENTS
        return self._choose_extents(False) if has_many_rows and is_large else values

    def ranges(self) -> Iterator[float]:
        """Bounds for the integers, to try in turn until the reference takes them."""
        has_integers = any(node.dtype == "int64" for node in self._arrays.values())
        return iter((math.inf, 2, 1, -1) if has_integers else (math.inf,))

    def make(self, scale: Scale, most: float, seed: int = 0) -> Trial:
        """Integers stay below `most`, and below what they index. If that is -1 they are all 1."""
        generator, extents = np.random.default_rng(seed), self._extents[scale.has_many_rows]

        def values(node: Node) -> np.ndarray:
            shape = tuple(value_of(size, extents) for size in node.shape)
            if node.is_real:
                return np.array(scale.draw(generator, shape), node.dtype)
            if node.dtype == "bool":
                return np.array(generator.random(shape) < 0.5)
            if most < 0:
                return np.ones(shape, np.int64)
            limits = [value_of(size, extents) for size in self._indexed.get(node, ())]
            count = max(int(min(most, *(limits or [_SOME_INTEGERS]))), 1)
            return _covering(generator, shape, count)

        inputs = {key: values(node) for key, node in self._arrays.items()}
        state = {}
        for name, node in self._program.slots.items():
            state[name], present = values(node), self._state.get(name)
            # State may have to be what it is, as a counter or a variance does.
            if present is not None and (present.shape, present.dtype) == (
                state[name].shape,
                state[name].dtype,
            ):
                is_changed = node.is_real and scale.has_many_rows
                state[name] = np.array(present + abs(state[name])) if is_changed else present
        return Trial(inputs, state=state)


def least_examples(program: Program) -> Examples:
    """One row, or the least extents that it takes."""
    conditions = program.graph.conditions
    values = dict(conditions.hints)
    for symbol in conditions.hints:
        conditions.shrink(values, symbol, list(conditions), 1)
    return [
        (entry.key, entry.node.dtype, tuple(value_of(size, values) for size in entry.node.shape))
        for entry in program.inputs
        if entry.node
    ]


def _covering(generator: np.random.Generator, shape: Shape, count: int) -> np.ndarray:
    """Indices, with the largest in each line. A pair of lines joins no index to itself."""
    values = np.array(generator.integers(0, count, shape), np.int64)
    if values.size and values.ndim:
        values[..., 0] = count - 1
        if values.ndim == 2 and shape[0] == 2 and count > 1:
            values[1] = (values[0] + generator.integers(1, count, shape[1])) % count
            values[:, -1] = (0, count - 1) if shape[1] > 1 else values[:, -1]
    return values


def _indexed_by(program: Program) -> dict[Node, list]:
    """For each integer input, the extents of the axes that its values may index."""
    sources: dict[Node, set[Node]] = {}
    found: dict[Node, list] = {}
    for node in in_order(program.roots):
        if node.op in ("gather", "scatter"):
            extent = (node.inputs[0] if node.op == "gather" else node).shape[node["axis"]]
            if program.measures.keys().isdisjoint(symbols_in(extent)):
                for source in sources.get(node.inputs[1], ()):
                    found.setdefault(source, []).append(extent)
        if node.dtype == "int64":
            moved = node.inputs[:1] if node.op in ("gather", "scatter") else node.inputs
            own = {node} if node.op == "input" else set()
            sources[node] = own.union(*(sources.get(each, ()) for each in moved))
    return found
