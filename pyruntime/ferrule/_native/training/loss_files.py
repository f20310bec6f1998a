"""A loss from a file, read into the graph of the model whose results it measures."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._native.builders.elementwise import equal, where
from ferrule._native.errors import Misfit, NotLowerable
from ferrule._native.frontends.source import Source
from ferrule._native.ir import REALS, Graph, Node, Program, Shape, Size, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.training import losses

#: How the word of such a target's line starts. capi/training/gradients.h has the rest.
WORD = "file,"


@dataclass(frozen=True)
class LossFile:
    source: Source
    #: "pairs", "lists" or "all": how it takes the results and the targets.
    takes: str


#: By how each takes its arrays, a slash and its digest, for as long as a trainer holds it.
KNOWN: weakref.WeakValueDictionary[str, LossFile] = weakref.WeakValueDictionary()


class Use(NamedTuple):
    """One call of the file."""

    source: Source
    #: Its inputs are nodes of the step's graph.
    program: Program
    #: Its result, as a node to differentiate by.
    values: Node


def file_of(word: str) -> LossFile | None:
    if not word.startswith(WORD):
        return None
    if (found := KNOWN.get(word.split(",")[1])) is None:
        raise NotLowerable("its loss is a file that no trainer holds")
    return found


def target_of(word: str, y: Node) -> tuple[str, Shape]:
    """Its dtype and shape. Where it has the extent of the result, the two vary together."""
    kind, *extents = word.split(",")[2:]

    def size(axis: int, extent: str) -> Size:
        own = y.shape[axis] if axis < y.rank else 1
        return own if extent in ("rows", str(y.graph.conditions.hint(own))) else int(extent)

    return y.dtype if kind == "real" else kind, tuple(size(*each) for each in enumerate(extents))


class _Call:
    """Its arrays are in the graph already."""

    def __init__(self, graph: Graph, arrays: Mapping[str, Node]) -> None:
        self.graph, self._arrays, self.progress = graph, arrays, 0
        self.offered: tuple[str, ...] | None = tuple(arrays)

    def array(
        self, key: str, dtype: str | None = None, shape: Sequence[Size | str | None] | None = None
    ) -> Node:
        node = self._arrays.get(key)
        converts = node and (dtype in (None, node.dtype) or (node.is_real and dtype in REALS))
        if node is None or not converts or (shape is not None and len(shape) != node.rank):
            raise Misfit(f'its loss needs another array for "{key}"')
        for found, declared in zip(node.shape, shape or ()):
            if isinstance(declared, int):
                self.graph.conditions.require_equal(found, declared)
        return p.cast(node, dtype or node.dtype)

    def example(self, key: str) -> tuple[str, int] | None:
        return (self._arrays[key].dtype, self._arrays[key].rank) if key in self._arrays else None

    def flag(self, key: str) -> bool:
        raise NotLowerable(f'its loss takes the bool "{key}"')

    def slot(self, name: str, present: np.ndarray) -> Node:
        raise NotLowerable(f'its loss keeps state in "{name}"')

    def start_again(self) -> None:
        """What the last try has left in the graph does no harm."""


def _use(source: Source, graph: Graph, arrays: Mapping[str, Node]) -> Use:
    source.begin_verdict()
    program = source.interpret(_Call(graph, {key: p.variable(x) for key, x in arrays.items()}))
    values, *others = program.results.values()
    if others or not values.is_real:
        raise NotLowerable("its loss does not return one real tensor")
    own = set(in_order([values])) - set(in_order(arrays.values()))
    if any(node.op == "random" for node in own):
        raise NotLowerable("its loss draws random numbers")
    return Use(source, program, p.variable(values))


def uses_of(file: LossFile, ys: Sequence[Node], targets: Sequence[losses.Target]) -> list[Use]:
    given = [x if mask is None else where(equal(mask, 0), 0, x) for x, mask in targets]
    keys = file.source.keys
    if file.takes == "pairs":
        calls = [dict(zip(keys, pair)) for pair in zip(ys, given)]
    elif file.takes == "lists":
        sides = zip(keys, (ys, given))
        calls = [{f"{key}_{place}": x for key, side in sides for place, x in enumerate(side)}]
    else:
        calls = [dict(zip(keys, [*ys, *given]))]
    takes_all = file.takes != "all" or len(keys) >= len(ys) + len(given)
    if not takes_all or (len(calls) != len(targets) and targets[0].mask is not None):
        raise NotLowerable("its loss does not take these targets")
    return [_use(file.source, ys[0].graph, arrays) for arrays in calls]


def term(use: Use, target: losses.Target, numbers: losses.Numbers) -> losses.Term:
    return losses.Term(_reduced(use.values, target, numbers), use.values, use.program.checks)


def _reduced(values: Node, target: losses.Target, numbers: losses.Numbers) -> Node:
    """As a part of a mean, that over its own rows counts once for each of them."""
    graph, (x, mask) = values.graph, target
    if mask is not None:
        if not mask.has_shape(values.shape):
            raise NotLowerable("its loss does not return a value for each element of a mask")
        return losses.reduced(values, p.cast(mask, values.dtype), losses.total(mask), numbers)
    count, rows = (p.cast(graph.size(n), "float64") for n in (values.count, (*x.shape, 1)[0]))
    mean = losses.total(values) / where(numbers.is_mean > 0, count, 1.0)
    return mean * where(numbers.is_part > 0, rows, 1.0)
