"""Runs nodes in NumPy. It folds constants, and tests compare plans with it."""

from __future__ import annotations

from typing import Any, Dict, Iterable

import numpy as np

from ferrule._native.ir.node import Node, in_order
from ferrule._native.ir.sizes import Size, Symbol, value_of

Values = Dict[Node, Any]


class Call:
    """One node, with its sizes as numbers."""

    def __init__(self, node: Node, symbols: dict[Symbol, int]) -> None:
        self.node, self.symbols = node, symbols
        self.shape = tuple(map(self.number, node.shape))

    def number(self, size: Size) -> int:
        return value_of(self.node.graph.conditions.resolve(size), self.symbols)

    def run(self, inputs: Iterable[Any]) -> Any:
        meaning = self.node.primitive.meaning
        assert meaning, f"{self.node} has been given no value"
        return meaning(self, *inputs)


def wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64) if array.dtype == np.float32 else array


def moved(node: Node, inputs: Iterable[np.ndarray]) -> np.ndarray:
    """What a node of static sizes that only moves elements makes of arrays of any dtype."""
    return Call(node, {}).run(inputs)


def evaluate(roots: Iterable[Node], values: Values, symbols: dict[Symbol, int]) -> None:
    """Add the roots to `values`, which must hold the inputs, slots and noise that they need."""
    with np.errstate(all="ignore"):
        for node in in_order(roots, stops=values.__contains__):
            call = Call(node, symbols)
            result = call.run(values[each] for each in node.inputs)
            if node.dtype:
                result = np.asarray(result).astype(node.dtype, copy=False)
                assert result.shape == call.shape or node.op == "weight", (node, result.shape)
            values[node] = result
