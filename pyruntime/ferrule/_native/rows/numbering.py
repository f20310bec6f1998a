"""Reads a graph as the work on one row, in which every value has a number: its *element*.

A node becomes an array of elements, shaped as if each batch axis had extent 1. Moving data about is
then only work on those arrays, and an `Arithmetic` is left with what must be computed.
"""

from __future__ import annotations

import collections
import math
from typing import Callable, Iterable, Mapping, NamedTuple, Protocol, Sequence

import numpy as np

from ferrule._native import packing
from ferrule._native.ir import REALS, Node, families
from ferrule._native.ir import primitives as p
from ferrule._native.ir.functions import identity_of
from ferrule._native.ir.sizes import Size, Symbol, value_of
from ferrule._native.rows.steps import OPS

Elements = np.ndarray

_SYNONYMS = {"at_least": "maximum", "at_most": "minimum"}
#: Longer sums go in levels, so that their error grows only with the logarithm of their length.
_LONGEST_PLAIN_SUM, _SUM_GROUP = 16, 8


class Layer(NamedTuple):
    """One group of the constants [groups, outputs, depth] and [groups, outputs]."""

    weights: Node
    biases: Node | None
    group: int
    #: It may round its factors to bfloat16.
    rounds: bool = False


class Arithmetic(Protocol):
    """Makes new elements. Truth values are the reals 1 and 0."""

    def literal(self, constant: Node, kind: str) -> Elements: ...

    def cast(self, x: Elements, kind: str) -> Elements: ...

    def map(self, node: Node, function: str, kind: str, operands: Sequence[Elements]) -> Elements:
        """The operands have one shape."""

    def reduce(self, how: str, kind: str, groups: Elements) -> Elements:
        """Combine along the last axis."""

    def products(self, kind: str, a: Elements, b: Elements) -> Elements:
        """Sum `a * b`, which broadcast, along the last axis."""

    def prefers_dense(self, weights: Node) -> bool:
        """For a constant [groups, outputs, depth]: whether `dense` beats `products`."""

    def dense(self, line: Elements, stride: int, layer: Layer) -> Elements:
        """Apply it to windows of `line`, `stride` apart: [windows, outputs]."""


def in_levels(groups: Elements, combine: Callable[[Elements], Elements]) -> Elements:
    """Combine along the last axis, a few elements at a time."""
    while groups.shape[-1] > _LONGEST_PLAIN_SUM:
        whole = groups.shape[-1] // _SUM_GROUP * _SUM_GROUP
        partial = combine(groups[..., :whole].reshape(*groups.shape[:-1], -1, _SUM_GROUP))
        groups = np.concatenate([partial, groups[..., whole:]], -1)
    return combine(groups)


def can_number(node: Node) -> bool:
    """Whether `Numbering` has a way for this operation, if its rows are independent."""
    if node.op in families.INDEXED:
        return node.dtype != "int64" and node.inputs[1].is_constant
    if any(each.dtype not in (*REALS, "bool") for each in (node, *node.inputs)):
        return False
    if node.op == "map":
        return _SYNONYMS.get(node["function"], node["function"]) in OPS["map"]
    return node.op in families.MOVES | {"cast", "reduce", "contract"} or (node.op, node.rank) == (
        "conv",
        3,
    )


def has_valid_index(node: Node) -> bool:
    extent = (node.inputs[0] if node.op == "gather" else node).shape[node["axis"]]
    index = node.graph.known(node.inputs[1])
    return isinstance(extent, int) and bool(((index >= 0) & (index < extent)).all())


def row_shape(shape: Iterable[Size], extents: Mapping[Symbol, int]) -> tuple[int, ...]:
    """With 1 for every symbol that is not in `extents`."""
    values = collections.defaultdict(lambda: 1, extents)
    return tuple(value_of(size, values) for size in shape)


def _region(node: Node, shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    starts = row_shape(map(node.graph.conditions.resolve, node["starts"]), {})
    return np.ix_(*(a + step * np.arange(n) for a, step, n in zip(starts, node["steps"], shape)))


class Numbering:
    def __init__(
        self,
        arithmetic: Arithmetic,
        nodes: Sequence[Node],
        ends: Iterable[Node],
        kind: str,
        extents: Mapping[Symbol, int] | None = None,
    ) -> None:
        """`nodes` are all that will be added, and `ends` those of them that others read."""
        self._arithmetic, self._kind, self._extents = arithmetic, kind, extents or {}
        self._users: dict[Node, list[Node | None]] = collections.defaultdict(list)
        for node in nodes:
            for each in node.inputs:
                self._users[each].append(node)
        for node in ends:
            self._users[node].append(None)
        self._numbered: dict[Node, tuple[Elements, str]] = {}
        #: Additions of a bias that a dense layer has taken over, each with its other operand.
        self._absorbed: dict[Node, Node] = {}

    def shape(self, node: Node) -> tuple[int, ...]:
        return row_shape(node.shape, self._extents)

    def give(self, node: Node, elements: Elements, kind: str) -> None:
        self._numbered[node] = elements.reshape(self.shape(node)), kind

    def elements(self, node: Node, kind: str) -> Elements:
        if node.is_constant:
            inner = p.unexpanded(node)
            return np.broadcast_to(self._arithmetic.literal(inner, kind), self.shape(node))
        elements, own = self._numbered[node]
        return (
            elements if own == kind or not elements.size else self._arithmetic.cast(elements, kind)
        )

    def _kind_of(self, node: Node) -> str:
        """The real kind that it is computed in."""
        reals = [each.dtype for each in (node, *node.inputs) if each.is_real]
        truths = [self._numbered[each][1] for each in node.inputs if each in self._numbered]
        return (*reals, *truths, self._kind)[0]

    def add(self, node: Node) -> None:
        kind = self._kind_of(node)
        if node in self._absorbed:
            elements = self.elements(self._absorbed[node], kind)
        elif not math.prod(self.shape(node)):
            elements = np.empty(0, np.int64)
        elif node.op in families.PRODUCTS | families.INDEXED:
            elements = getattr(self, f"_{node.op}")(node, kind)
        else:
            elements = self._plain(node, kind, [self.elements(each, kind) for each in node.inputs])
        self.give(node, np.asarray(elements), kind)

    def _plain(self, node: Node, kind: str, operands: list[Elements]) -> Elements:
        x, shape = operands[0], self.shape(node)
        if node.op == "map":
            function = _SYNONYMS.get(node["function"], node["function"])
            operands = [np.broadcast_to(each, shape) for each in operands]
            return self._arithmetic.map(node, function, kind, operands)
        if node.op == "reduce":
            ends = range(-len(node["axes"]), 0)
            groups = np.moveaxis(x, node["axes"], ends).reshape(math.prod(shape), -1)
            return self._reduce(node, kind, groups)
        if node.op == "permute":
            return x.transpose(node["axes"])
        if node.op == "expand":
            return np.broadcast_to(x, shape)
        if node.op == "slice":
            return x[_region(node, shape)]
        if node.op == "concat":
            return np.concatenate(operands, node["axis"])
        if node.op == "update":
            x = x.copy()
            x[_region(node, operands[1].shape)] = operands[1]
        return x

    def _number(self, node: Node, value: float, kind: str) -> Elements:
        return self._arithmetic.literal(node.graph.constant(value, kind), kind)

    def _identity(self, node: Node, kind: str) -> Elements:
        return self._number(node, identity_of(node.attributes.get("how", "sum"), node.dtype), kind)

    def _reduce(self, node: Node, kind: str, groups: Elements) -> Elements:
        if not groups.size:
            return np.full(len(groups), self._identity(node, kind))
        return self._arithmetic.reduce(node["how"], kind, groups)

    def _gather(self, node: Node, kind: str) -> Elements:
        x, index = self.elements(node.inputs[0], kind), node.graph.known(node.inputs[1])
        return np.take_along_axis(x, index, node["axis"])

    def _scatter(self, node: Node, kind: str) -> Elements:
        x, shape = self.elements(node.inputs[0], kind), self.shape(node)
        places = list(np.indices(x.shape))
        places[node["axis"]] = np.broadcast_to(node.graph.known(node.inputs[1]), x.shape)
        targets = np.ravel_multi_index(places, shape).ravel()
        sources = x.ravel()[np.argsort(targets, kind="stable")]
        counts = np.bincount(targets, minlength=math.prod(shape))
        starts, result = np.cumsum(counts) - counts, np.empty_like(counts)
        for depth in np.unique(counts):
            groups = sources[starts[counts == depth, None] + np.arange(depth)]
            result[counts == depth] = (
                groups[:, 0] if depth == 1 else self._reduce(node, kind, groups)
            )
        return result

    def _bias(self, node: Node, outputs: np.ndarray) -> Node | None:
        """The constant that its only reader adds, if that goes by the number in `outputs`."""
        while len(self._users[node]) == 1 and (user := self._users[node][0]):
            if user.op in families.REARRANGEMENTS:
                moved = outputs.transpose(user["axes"]) if user.op == "permute" else outputs
                node, outputs = user, moved.reshape(self.shape(user))
                continue
            if user.attributes.get("function") != "add" or user.shape != node.shape:
                break
            (bias,) = set(user.inputs) - {node}
            if not bias.is_constant or user in self._absorbed:
                break
            shape = self.shape(bias)
            sources = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), outputs.shape)
            places = np.empty(outputs.max() + 1, np.int64)
            places[outputs] = sources
            if not np.array_equal(places[outputs], sources):
                break
            self._absorbed[user] = node
            return packing.elements(bias, places)
        return None

    def _dense(
        self, node: Node, lines: Iterable[tuple[Elements, int]], weights: Node, bias: Node | None
    ) -> Elements:
        """A line and its stride for each group. Gives [groups, windows, outputs]."""
        biases = bias and p.reshape(bias, weights.shape[:2])
        return np.stack(
            [
                self._arithmetic.dense(
                    *line, Layer(weights, biases, i, "rounds" in node.attributes)
                )
                for i, line in enumerate(lines)
            ]
        )

    def _contract(self, node: Node, kind: str) -> Elements:
        a, b = sorted(node.inputs, key=lambda each: each.is_constant)
        x, own, summed = self.elements(a, kind), self.shape(b), list(node["axes"])
        if not x.size:
            return np.full(self.shape(node), self._identity(node, kind))
        kept = [axis for axis in range(node.rank) if axis not in summed]
        depth = math.prod(own[axis] for axis in summed)
        if b.is_constant:
            groups = [axis for axis in kept if own[axis] != 1 and x.shape[axis] != 1]
            outputs = [axis for axis in kept if own[axis] != 1 and x.shape[axis] == 1]
            order = groups + [axis for axis in kept if own[axis] == 1] + outputs + summed
            sizes = [math.prod(own[axis] for axis in axes) for axes in (groups, outputs)]
            weights = p.reshape(p.permute(b, order), [*sizes, depth])
            if self._arithmetic.prefers_dense(weights):
                numbers = np.arange(math.prod(sizes)).reshape(sizes[0], 1, -1)
                lines = x.transpose(order).reshape(sizes[0], -1)

                def arranged(found: np.ndarray) -> np.ndarray:
                    found = np.broadcast_to(found, (sizes[0], lines.shape[1] // depth, sizes[1]))
                    shape = [self.shape(node)[axis] for axis in order]
                    return found.reshape(shape).transpose(np.argsort(order))

                bias = self._bias(node, arranged(numbers))
                return arranged(self._dense(node, [(line, depth) for line in lines], weights, bias))
        factors = (each.transpose(kept + summed) for each in (x, self.elements(b, kind)))
        lined = (each.reshape(*each.shape[: len(kept)], depth) for each in factors)
        return self._arithmetic.products(kind, *lined)

    def _conv(self, node: Node, kind: str) -> Elements:
        """With channels last, a window is a run of elements, and this is a dense layer on each."""
        x, weight = self.elements(node.inputs[0], kind), node.inputs[1]
        (step,), (spacing,), groups = node["stride"], node["dilation"], node["groups"]
        (count, channels, taps), shape = self.shape(weight), self.shape(node)
        padding = row_shape(map(node.graph.conditions.resolve, node["padding"][0]), {})
        if any(padding):
            x = np.pad(x, [(0, 0), (0, 0), padding], constant_values=self._identity(node, kind))
        starts = step * np.arange(shape[2])

        def line(levels: Elements) -> tuple[Elements, int]:
            if (spacing == 1 or taps == 1) and len(levels) == 1:
                return levels.ravel()[: (starts[-1] + taps) * channels], step * channels
            return levels[:, starts[:, None] + spacing * np.arange(taps)].ravel(), taps * channels

        weights = p.reshape(
            p.permute(weight, [0, 2, 1]), [groups, count // groups, taps * channels]
        )
        bias = self._bias(node, np.broadcast_to(np.arange(count)[:, None], shape))
        found = self._dense(node, map(line, np.split(x.swapaxes(1, 2), groups, 2)), weights, bias)
        return found.reshape(groups, shape[0], shape[2], -1).transpose(1, 0, 3, 2)
