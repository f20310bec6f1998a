"""Symbolic tensors and sizes, which stand for any batch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Sequence, Tuple

import numpy as np

from ferrule._native.constants import Constant
from ferrule._native.errors import MixesRows, NotLowerable, WrongRank
from ferrule._native.graph import REALS, Elements, Graph, check_size

#: For each axis of a tensor, the numbers of the batch axes that it runs over, outermost first.
Labels = Tuple[Tuple[int, ...], ...]


@dataclass(frozen=True)
class Extent:
    """An integer that is `factor` times the extents of some batch axes."""

    batch: tuple[int, ...]
    factor: int = 1


def make_extent(batch: Sequence[int], factor: int) -> Extent | int:
    return Extent(tuple(batch), factor) if batch else factor


def split_extent(extent: Extent | int) -> tuple[tuple[int, ...], int]:
    return (extent.batch, extent.factor) if isinstance(extent, Extent) else ((), extent)


class Unavailable:
    """A result that the plan cannot compute, which does no harm unless the model uses it."""

    def __init__(self, what: str) -> None:
        self.what = what


@dataclass(eq=False)
class _Storage:
    elements: Elements
    #: The storages that may be this one in torch, where that depends on strides.
    family: list[_Storage] = field(default_factory=list)
    stale: bool = False
    read_only: bool = False


class Rows:
    """A tensor that depends on the inputs, as the elements of one row.

    An axis runs over the batch axes in its label and then over the same axis of `elements`. Each
    batch axis occurs at most once, so no value depends on another row. Views share a storage as
    they do in torch, which gives operations in place their meaning.
    """

    def __init__(
        self, graph: Graph, elements: Elements, labels: Labels, kind: str, is_bool: bool = False
    ) -> None:
        batch = [axis for label in labels for axis in label]
        if len(set(batch)) < len(batch):
            raise MixesRows
        elements = np.asarray(elements)
        check_size(elements.size)
        self.graph = graph
        self.labels = labels
        #: The real dtype of the elements. Truth values are 1 and 0.
        self.kind = kind
        self.is_bool = is_bool
        #: Where each element is in the storage.
        self.index: Any = np.arange(elements.size).reshape(elements.shape)
        self._storage = _Storage(elements.flatten())
        self._storage.family.append(self._storage)
        #: The keys of the inputs that it depends on, and its own key if it is one.
        self.sources: frozenset[str] = frozenset()
        self.key: str | None = None

    @property
    def elements(self) -> Elements:
        if self._storage.stale:
            raise NotLowerable(
                "it changes a tensor in place and then reads a reshaped one that may share its "
                "memory; use view() or clone() to settle which"
            )
        return np.asarray(self._storage.elements[self.index])

    @property
    def rank(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[Extent | int, ...]:
        return tuple(map(make_extent, self.labels, self.index.shape))

    @property
    def dtype(self) -> str:
        return "bool" if self.is_bool else self.kind

    def axis(self, dim: int, extra: int = 0) -> int:
        """`dim` counted from the front, in a tensor with `extra` more axes."""
        rank = self.rank + extra
        if not -rank <= dim < rank:
            raise WrongRank
        return dim % rank

    def row_axis(self, dim: int) -> int:
        """The same for an axis that must lie within a row."""
        axis = self.axis(dim)
        if self.labels[axis]:
            raise MixesRows
        return axis

    def like(self, elements: Elements, labels: Labels | None = None) -> Rows:
        """A new tensor of this dtype."""
        labels = self.labels if labels is None else labels
        return Rows(self.graph, elements, labels, self.kind, self.is_bool)

    def view(self, index: Elements, labels: Labels | None = None) -> Rows:
        result = self.like(index, labels)
        result.index, result._storage = np.asarray(index), self._storage
        return result

    def view_or_copy(self) -> Rows:
        """For operations that copy or not by the strides, which are not modelled."""
        result = self.like(self.elements)
        result._storage.family = self._storage.family
        self._storage.family.append(result._storage)
        return result

    def read_only(self) -> Rows:
        self._storage.read_only = True
        return self

    def assign(self, value: Any) -> Rows:
        """Overwrite the elements, as `copy_` does."""
        if any(relative.read_only for relative in self._storage.family):
            raise NotLowerable("it keeps state: it changes a tensor of its own")
        source = as_rows(self.graph, value, self.kind)
        if self.is_bool and not source.is_bool:
            raise NotLowerable("it stores numbers in a tensor of truth values")
        labels, (mine, theirs) = broadcast([self, source])
        if len(labels) != self.rank:
            raise WrongRank
        if labels != self.labels:
            raise MixesRows
        for found, expected in zip(self.index.shape, mine.shape):
            self.graph.require(found, expected)
        self._storage.elements[self.index] = theirs
        for relative in self._storage.family:
            relative.stale = relative is not self._storage
        return self

    def to(self, kind: str) -> Rows:
        """The same tensor, or a copy whose elements are of another real kind."""
        if kind == self.kind:
            return self
        elements = self.graph.cast(self.elements, kind) if self.index.size else self.elements
        return Rows(self.graph, elements, self.labels, kind, self.is_bool)


def as_rows(graph: Graph, value: Any, kind: str) -> Rows:
    """A tensor or number, with elements of this kind."""
    if isinstance(value, Rows):
        return value.to(kind)
    if isinstance(value, Constant):
        labels = ((),) * len(value.shape)
        return Rows(graph, graph.literal(value, kind), labels, kind, value.dtype == "bool")
    if isinstance(value, Extent):
        raise NotLowerable("it computes with the batch size")
    return Rows(graph, graph.number(value, kind), (), kind, isinstance(value, bool))


def graph_of(values: Sequence[Any]) -> Graph:
    return next(value.graph for value in values if isinstance(value, Rows))


def promoted_kind(values: Sequence[Any]) -> str | None:
    """The real dtype that torch gives these operands together, or None if none is real."""
    tensors = [value for value in values if isinstance(value, (Rows, Constant))]
    reals = [tensor for tensor in tensors if "float" in tensor.dtype]
    deciding = {tensor.dtype for tensor in reals if tensor.shape} or {t.dtype for t in reals}
    if deciding - set(REALS):
        raise NotLowerable("it computes in half precision")
    if not deciding and any(isinstance(value, float) for value in values):
        return "float32"
    return max(deciding, default=None)


def broadcast(tensors: Sequence[Rows]) -> tuple[Labels, list[Elements]]:
    """The labels of the tensors together, and the elements of each in their common shape."""
    graph = tensors[0].graph
    rank = max(tensor.rank for tensor in tensors)
    labels: list[tuple[int, ...]] = [()] * rank
    shape = [1] * rank
    for tensor in tensors:
        for axis, label, extent in zip(
            range(rank - tensor.rank, rank), tensor.labels, tensor.index.shape
        ):
            if not label and extent == 1:
                graph.progress += 1
                continue
            if not labels[axis] and shape[axis] == 1:
                labels[axis], shape[axis] = label, extent
            if label != labels[axis]:
                raise MixesRows
            graph.require(shape[axis], extent)
    check_size(int(np.prod(shape)))
    return tuple(labels), [np.broadcast_to(tensor.elements, shape) for tensor in tensors]
