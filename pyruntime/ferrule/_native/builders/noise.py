"""Draws from distributions, made of the graph's uniform and normal noise."""

from __future__ import annotations

from typing import Sequence

from ferrule._native.builders.elementwise import where
from ferrule._native.ir import Graph, Node, Operand, Size
from ferrule._native.ir import primitives as p


def uniform(low: Node, high: Node, shape: Sequence[Size], draw: int) -> Node:
    """From `low` up to, but never at, `high`."""
    values = low + low.graph.random("uniform", low.dtype, shape, draw) * (high - low)
    return where(values < high, values, low)


def normal(mean: Node, deviation: Node, shape: Sequence[Size], draw: int) -> Node:
    return mean.graph.random("normal", mean.dtype, shape, draw) * deviation + mean


def bernoulli(graph: Graph, chance: Operand, shape: Sequence[Size], draw: int) -> Node:
    """As bool. In float64, because float32 noise cannot tell chances below 1e-7 apart."""
    chance = p.cast(chance, "float64") if isinstance(chance, Node) else chance
    return graph.random("uniform", "float64", shape, draw) < chance


def integers(low: Node, high: Node, shape: Sequence[Size], draw: int) -> Node:
    """int64, from `low` to one less than `high`."""
    offsets = low.graph.random("uniform", "float64", shape, draw) * p.cast(high - low, "float64")
    return low + p.apply("minimum", p.cast(offsets, "int64"), high - low - 1)


def dropout(x: Node, rate: Node, shape: Sequence[Size], draw: int) -> tuple[Node, Node]:
    """The result, and the mask of what is kept, whose shape broadcasts to that of `x`."""
    chance = 1 - p.cast(rate, "float64")
    kept = bernoulli(x.graph, chance, shape, draw)
    return x * where(kept, p.cast(1 / chance, x.dtype), 0), kept
