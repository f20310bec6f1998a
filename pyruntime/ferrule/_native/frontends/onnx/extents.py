"""Reads sizes back from small tensors, since ONNX computes shapes as it computes data."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any, Callable, NamedTuple

import numpy as np

from ferrule._native.builders import shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Graph, Node, Size, in_order, sizes
from ferrule._native.ir import primitives as p
from ferrule._native.ir.evaluate import moved
from ferrule._native.ir.functions import COMBINING

#: No tensor of more elements is taken for a shape.
_MOST_ELEMENTS = 64
#: Products of sizes with fractions up to this denominator are exact in float32.
_FINEST = 64


class VariesByTurn(NotLowerable):
    """Something in a loop's body cannot be part of a scan. The loop may still be unrolled."""


def require_outside_scans(x: Node) -> None:
    """For what a size is to be measured from."""
    if any(node.op == "parameter" for node in in_order([x])):
        raise VariesByTurn("a size within its loop changes from turn to turn")


class _Ratio(NamedTuple):
    """A real that is made of sizes."""

    above: Size
    below: int = 1


class _Reading:
    """Gives each element as a size, a `_Ratio`, 0 or 1 for a bool, or None if values decide it.
    Unless it `decides`, a comparison that may go either way is None too."""

    def __init__(self, graph: Graph, decides: bool) -> None:
        self._conditions, self._decides = graph.conditions, decides
        self._known: dict[Node, np.ndarray] = {}

    def __call__(self, root: Node) -> np.ndarray:
        pending = [root]
        while pending:
            node = pending[-1]
            needed = [each for each in _read_inputs(node) if each not in self._known]
            pending += needed
            if not needed and pending.pop() not in self._known:
                self._known[node] = self._read(node)
        return self._known[root]

    def _read(self, node: Node) -> np.ndarray:
        if node.is_constant:
            return _each(_exact if node.is_real else int, node.graph.known(node))
        if node.op == "size":
            return _each(lambda _: self._conditions.resolve(node["size"]), np.array(0))
        inputs = [self._known[each] for each in _read_inputs(node)]
        if not inputs:
            return np.full(tuple(map(self._conditions.fix, node.shape)), None)
        if node.op == "map":
            return _each(functools.partial(self._map, node["function"]), *inputs)
        if node.op == "cast":
            return _each(functools.partial(self._cast, node.is_real), *inputs)
        if node.op == "reduce":
            combine = np.frompyfunc(functools.partial(self._map, COMBINING[node["how"]]), 2, 1)
            for axis in node["axes"]:
                inputs[0] = combine.reduce(inputs[0], axis, keepdims=True)
            return inputs[0]
        if node.op == "gather":
            inputs[1] = node.graph.known(node.inputs[1])
        return moved(node, inputs)

    def _cast(self, to_real: bool, x: Any) -> Any:
        if x is None or isinstance(x, _Ratio) == to_real:
            return x
        if to_real:
            return _Ratio(x)
        is_whole_part_floor = x.below == 1 or self._is_less(x.above, 0) == 0
        return x.above // x.below if is_whole_part_floor else None

    def _is_less(self, a: Size, b: Size) -> int | None:
        if self._conditions.is_at_least(a, b) or self._conditions.is_at_least(b, a + 1):
            return int(not self._conditions.is_at_least(a, b))
        return int(not self._conditions.decide_at_least(a, b)) if self._decides else None

    def _is_equal(self, a: Size, b: Size) -> int | None:
        low, high = self._conditions.bounds(a - b)
        if self._conditions.same(a, b) or low > 0 or high < 0:
            return int(self._conditions.same(a, b))
        return int(self._conditions.decide_equal(a, b)) if self._decides else None

    def _map(self, function: str, *operands: Any) -> Any:
        if function == "where" and operands[0] is not None:
            return operands[1] if operands[0] else operands[2]
        if any(each is None for each in operands):
            return None
        if isinstance(operands[0], _Ratio):
            return self._map_ratios(function, *operands)
        a, b = operands[0], operands[-1]
        if function in ("less", "less_equal"):
            return self._is_less(a, b + (function == "less_equal"))
        if function in ("equal", "not_equal"):
            is_equal = self._is_equal(a, b)
            return is_equal if is_equal is None or function == "equal" else 1 - is_equal
        if function in ("floor_divide", "fmod") and b != 0:
            if function == "floor_divide":
                return a // b
            return a % b if self._is_less(a, 0) == 0 == self._is_less(b, 0) else None
        larger, smaller = self._conditions.larger, self._conditions.smaller
        exact: dict[str, Callable[[], Size]] = {
            "add": lambda: a + b,
            "sub": lambda: a - b,
            "mul": lambda: a * b,
            "neg": lambda: -a,
            "abs": lambda: larger(a, -a),
            **dict.fromkeys(["maximum", "at_least"], lambda: larger(a, b)),
            **dict.fromkeys(["minimum", "at_most"], lambda: smaller(a, b)),
        }
        return exact[function]() if function in exact else None

    def _map_ratios(self, function: str, a: _Ratio, *others: _Ratio) -> Any:
        b = others[-1] if others else a
        if function == "floor":
            return _Ratio(a.above // a.below)
        if function == "mul":
            return _Ratio(a.above * b.above, a.below * b.below) if _is_dyadic(a, b) else None
        if function == "div":
            if isinstance(b.above, int) and b.above > 0 and _is_dyadic(a, b):
                return _Ratio(a.above * b.below, a.below * b.above)
            quotient = sizes.exact_quotient(a.above * b.below, b.above * a.below)
            return None if quotient is None else _Ratio(quotient)
        if function in ("fmod", "multiply_add") or not (function == "neg" or _is_dyadic(a, b)):
            return None
        result = self._map(function, a.above * b.below, b.above * a.below)
        is_truth = function in ("less", "less_equal", "equal", "not_equal")
        return result if is_truth or result is None else _Ratio(result, a.below * b.below)


def _is_dyadic(*ratios: _Ratio) -> bool:
    """Others have been rounded, so nothing but a rounding to a whole number may follow."""
    return all(ratio.below & (ratio.below - 1) == 0 for ratio in ratios)


def _exact(value: float) -> _Ratio | None:
    ratio = Fraction(float(value)) if math.isfinite(value) else None
    return (
        None if ratio is None or ratio.denominator > _FINEST else _Ratio(*ratio.as_integer_ratio())
    )


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    arrays = tuple(np.broadcast_arrays(*arrays))
    result = np.empty(arrays[0].shape, object)
    for place in np.ndindex(result.shape):
        result[place] = function(*(array[place] for array in arrays))
    return result


def is_small(x: Node) -> bool:
    return bool(x.dtype) and sizes.is_static(x.shape) and x.count <= _MOST_ELEMENTS  # type: ignore[operator]


def _read_inputs(node: Node) -> tuple[Node, ...]:
    """None of them, if the node is not one that a shape is computed with."""
    is_plain = node.op in ("map", "cast", "reshape", "permute", "expand", "concat")
    is_plain |= node.op in ("slice", "update") and sizes.is_static(node["starts"])
    is_plain |= node.op == "gather" and node.inputs[1].is_constant
    is_plain |= node.op == "reduce" and node.inputs[0].count != 0
    is_read = is_plain and not node.is_constant and all(map(is_small, node.inputs))
    return node.inputs if is_read else ()


class Extents:
    """For the nodes of one graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._certain, self._decided = _Reading(graph, False), _Reading(graph, True)

    def vector(self, extents: Any, dtype: str = "int64") -> Node:
        """The sizes as a tensor."""
        extents = list(map(self._graph.conditions.resolve, extents))
        if sizes.is_static(extents):
            return self._graph.constant(extents, dtype)
        return p.cast(shapes.stack(list(map(self._graph.size, extents))), dtype)

    def settled(self, x: Node) -> Node | None:
        """An integer or a bool that follows from sizes alone, in its simplest form."""
        if x.is_real or x.is_constant or not is_small(x):
            return None
        elements = list(self._certain(x).flat)
        return None if None in elements else p.reshape(self.vector(elements, x.dtype), x.shape)

    def known(self, x: Node) -> list[Size | None]:
        """The elements of an integer or a bool, with None for those that depend on values."""
        if x.is_constant:
            return list(map(int, self._graph.known(x).flat))
        return (
            list(self._decided(x).flat)
            if is_small(x)
            else [None] * self._graph.conditions.fix(x.count)
        )

    def reals(self, x: Node) -> list[float | None]:
        """The elements of a real, with None for those that only a call knows."""
        if x.is_constant:
            return self._graph.known(x).ravel().tolist()
        return [
            each.above / each.below if each is not None and isinstance(each.above, int) else None
            for each in self._certain(x).flat
        ]
