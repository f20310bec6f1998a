"""The computation for one row, which an interpretation of the model builds.

Every value of a row has a number, its *element*. A node makes a range of new elements from arrays
of earlier ones. So moving data about is only work on arrays of numbers, and leaves no trace here.
"""

from __future__ import annotations

import collections
import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule._native.constants import Constant, Constants
from ferrule._native.errors import NotLowerable, WrongExtent

Elements = np.ndarray

REALS = ("float32", "float64")
MAX_ELEMENTS = 1 << 20
_MAX_OPERATIONS = 20_000


class Kind(enum.Enum):
    INPUT = enum.auto()
    LITERAL = enum.auto()
    DENSE = enum.auto()
    MAP = enum.auto()
    REDUCE = enum.auto()
    CAST = enum.auto()


@dataclass(eq=False)
class Node:
    """The fields mean what they do in a step of capi/native/format.h."""

    kind: Kind
    dtype: str
    count: int
    op: str = ""
    operands: tuple[Elements, ...] = ()
    #: A literal's value, or a dense layer's weight and bias.
    constants: tuple[Any, ...] = ()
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


def check_size(size: int) -> None:
    if size > MAX_ELEMENTS:
        raise NotLowerable(f"one row needs an array of {size} values, which torch handles better")


class Graph:
    def __init__(self, constants: Constants, guessing: bool = False) -> None:
        self.constants = constants
        self.nodes: list[Node] = []
        self._literals: dict[tuple[Constant, str], Elements] = {}

        # What the interpretation assumed of every batch axis.
        self.skips_zero = False
        self.skips_one = False
        #: The extent of the one batch axis, if the model takes no other and has it in its code.
        self.fixed_batch: int | None = None

        #: The inputs' shapes are guesses, so a slice that overruns one suggests a wider input.
        self.guessing = guessing
        #: How far the interpretation has come: operations and checks of extents.
        self.progress = 0
        #: The integers that were last compared, which may be a shape check.
        self.comparison: tuple[int, int] | None = None
        #: How often each input was used as it is, other than for its batch size.
        self.uses: collections.Counter[str] = collections.Counter()
        #: For each concatenation along the last axis, the inputs among its parts (None for others).
        self.concatenations: list[list[str | None]] = []
        self.casts = False

    def advance(self) -> None:
        self.progress += 1
        if self.progress > _MAX_OPERATIONS:
            raise NotLowerable(f"it takes more than {_MAX_OPERATIONS} operations")

    def require(self, found: int, expected: int, holds: bool | None = None) -> None:
        """Check an extent: by default, that it is as expected."""
        if not (found == expected if holds is None else holds):
            raise WrongExtent(found, expected)
        self.progress += 1

    def add(self, node: Node) -> Elements:
        if node.size == 0 or node.depth == 0:
            raise WrongExtent(0, 1)
        check_size(max([node.size, *(operand.size for operand in node.operands)]))
        node.first = self.nodes[-1].first + self.nodes[-1].size if self.nodes else 0
        self.nodes.append(node)
        return node.elements

    def literal(self, constant: Constant, dtype: str) -> Elements:
        if (constant, dtype) not in self._literals:
            if constant.value.is_complex() or constant.value.is_quantized:
                raise NotLowerable(f"it computes with {constant.dtype} values")
            node = Node(Kind.LITERAL, dtype, constant.value.numel(), constants=(constant,))
            elements = self.add(node) if node.size else node.elements
            self._literals[constant, dtype] = elements.reshape(constant.shape)
        return self._literals[constant, dtype]

    def number(self, value: float, dtype: str) -> Elements:
        return self.literal(self.constants.number(value), dtype)

    def map(self, op: str, dtype: str, *operands: Elements) -> Elements:
        """The operands have one shape. They are taken in the order that they lie in memory."""
        flat = [operand.ravel() for operand in operands]
        leader = max(flat, key=self._leads)
        order = np.argsort(leader, kind="stable")
        node = Node(Kind.MAP, dtype, leader.size, op, tuple(operand[order] for operand in flat))
        result = np.empty(leader.size, np.int64)
        result[order] = self.add(node)
        return result.reshape(operands[0].shape)

    def _leads(self, operand: Elements) -> bool:
        """Whether it is a computed range of elements, which a step can read in place."""
        if operand.size < 2 or operand.max() - operand.min() + 1 != operand.size:
            return False
        owner = next(node for node in reversed(self.nodes) if node.first <= operand[0])
        return owner.kind is not Kind.LITERAL

    def cast(self, elements: Elements, dtype: str) -> Elements:
        """Elements of the other real kind as `dtype`."""
        distinct, inverse = np.unique(elements.ravel(), return_inverse=True)
        converted = self.add(Node(Kind.CAST, dtype, distinct.size, operands=(distinct,)))
        return converted[inverse].reshape(elements.shape)

    def reduce(self, op: str, dtype: str, groups: Elements) -> Elements:
        """Combine along the last axis."""
        shape, depth = groups.shape[:-1], groups.shape[-1]
        node = Node(Kind.REDUCE, dtype, int(np.prod(shape)), op, (groups.ravel(),), depth=depth)
        return self.add(node).reshape(shape)

    def dense(
        self, line: Elements, stride: int, weight: Constant, bias: Constant | None
    ) -> Elements:
        """Apply `weight` to windows of `line` that start `stride` apart: [windows, outputs]."""
        count, depth = weight.shape
        repeats = (line.size - depth) // stride + 1
        node = Node(Kind.DENSE, weight.dtype, count, "plain", (line,), (weight, bias), depth)
        node.repeats, node.stride = repeats, stride
        return self.add(node).reshape(repeats, count)
