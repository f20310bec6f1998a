"""The work on one row, as tasks that each make a range of new elements from earlier ones."""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from typing import Sequence

import numpy as np

from ferrule._native.ir import Node
from ferrule._native.rows.numbering import Elements, Layer, in_levels, row_shape

#: With more groups than this, tiny matrices multiply faster element by element.
_FEW_GROUPS, _TINY_MATRIX = 4, 16


@dataclass(eq=False)
class Task:
    """The fields mean what they do in a step of capi/native/rows/steps.h."""

    #: That of a step, or else "input" or "literal".
    kind: str
    dtype: str
    count: int
    op: str = ""
    operands: tuple[Elements, ...] = ()
    #: Of a literal, and of a dense step.
    value: Node | None = None
    layer: Layer | None = None
    depth: int = 1
    repeats: int = 1
    stride: int = 0
    first: int = 0

    @property
    def size(self) -> int:
        return self.count * self.repeats

    @property
    def elements(self) -> Elements:
        return np.arange(self.first, self.first + self.size)


class Tasks:
    """The `Arithmetic` of a direct variant."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self.firsts: list[int] = []
        self.size = 0
        self._literals: dict[tuple[Node, str], Elements] = {}

    def add(self, task: Task) -> Elements:
        task.first = self.size
        self.size += task.size
        if task.size:
            self.tasks.append(task)
            self.firsts.append(task.first)
        return task.elements

    def literal(self, constant: Node, kind: str) -> Elements:
        if (constant, kind) not in self._literals:
            shape = row_shape(constant.shape, {})
            task = Task("literal", kind, int(np.prod(shape)), value=constant)
            self._literals[constant, kind] = self.add(task).reshape(shape)
        return self._literals[constant, kind]

    def cast(self, x: Elements, kind: str) -> Elements:
        distinct, inverse = np.unique(x.ravel(), return_inverse=True)
        converted = self.add(Task("cast", kind, distinct.size, operands=(distinct,)))
        return converted[inverse].reshape(x.shape)

    def map(
        self, node: Node | None, function: str, kind: str, operands: Sequence[Elements]
    ) -> Elements:
        """The elements are taken in the order that they lie in memory."""
        flat = [operand.ravel() for operand in operands]
        order = np.argsort(max(flat, key=self._leads), kind="stable")
        task = Task("map", kind, order.size, function, tuple(operand[order] for operand in flat))
        result = np.empty(order.size, np.int64)
        result[order] = self.add(task)
        return result.reshape(operands[0].shape)

    def _leads(self, operand: Elements) -> bool:
        """Whether it is a computed range of elements, which a step can read in place."""
        if operand.size < 2 or operand.max() - operand.min() + 1 != operand.size:
            return False
        return self.tasks[bisect.bisect(self.firsts, operand[0]) - 1].kind != "literal"

    def reduce(self, how: str, kind: str, groups: Elements) -> Elements:
        def combine(part: Elements) -> Elements:
            depth = part.shape[-1]
            task = Task("reduce", kind, part.size // depth, how, (part.ravel(),), depth=depth)
            return self.add(task).reshape(part.shape[:-1])

        return in_levels(groups, combine) if how == "sum" else combine(groups)

    def products(self, kind: str, a: Elements, b: Elements) -> Elements:
        return self.reduce("sum", kind, self.map(None, "mul", kind, np.broadcast_arrays(a, b)))

    def prefers_dense(self, weights: Node) -> bool:
        groups, count, depth = row_shape(weights.shape, {})
        return groups <= _FEW_GROUPS or count * depth > _TINY_MATRIX

    def dense(self, line: Elements, stride: int, layer: Layer) -> Elements:
        _, count, depth = row_shape(layer.weights.shape, {})
        kind = "rounded" if layer.rounds else "dense"
        task = Task(kind, layer.weights.dtype, count, "plain", (line,), layer=layer, depth=depth)
        task.repeats, task.stride = (line.size - depth) // stride + 1, stride
        return self.add(task).reshape(task.repeats, count)
