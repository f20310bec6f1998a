"""A region's work as batches, each of which makes elements of one domain's rows in one way."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Sequence

import numpy as np

from ferrule._native import packing
from ferrule._native.ir import Node

#: The elements that are always there.
ZERO, ONE = 0, 1
CHOSEN_PANEL_BYTES, TILE_CHANNELS = 256, 16
PIECE_TERMS, PIECE_PANEL, COST_OF_POLYNOMIAL = 12, 16, 10
_NOTHING = np.empty(0, np.int64)
_CHEAP_FUNCTIONS = frozenset(
    [
        "add",
        "sub",
        "mul",
        "maximum",
        "minimum",
        "less",
        "less_equal",
        "equal",
        "not_equal",
        "where",
        "neg",
        "abs",
        "relu",
        "leaky_relu",
    ]
)


def cost_of_function(function: str) -> int:
    return 2 if function in _CHEAP_FUNCTIONS else 16


class Index(NamedTuple):
    """An input that names a row of `target` for each row of `domain`."""

    operand: int
    domain: int
    target: int


@dataclass(eq=False)
class Array:
    """Where values lie between sweeps. Its place is an "operand" or a "table", with a row for each
    of the domain, or else blocks of lines that are "kept" for a later band or "held" in one."""

    place: str
    domain: int
    width: int
    operand: int = 0
    #: The operand is a result, and numbered among those.
    is_result: bool = False


@dataclass(eq=False)
class Batch:
    domain: int
    outputs: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        return _NOTHING

    @property
    def reads(self) -> tuple[np.ndarray, np.ndarray]:
        """Its inputs in order, each with the number of the next output to be written."""
        return self.inputs, np.full(self.inputs.size, self.outputs.size)

    @property
    def moves(self) -> Sequence[Read | Write]:
        """The reads and writes of arrays that it is or holds."""
        return [self] if isinstance(self, (Read, Write)) else []

    @property
    def cost(self) -> float:
        """In cycles for one vector of rows."""
        return 2.5 * (self.outputs.size + self.inputs.size)

    def part(self, live: np.ndarray) -> Batch:
        """With at least the outputs that `live`, which has their shape, marks."""
        raise NotImplementedError


@dataclass(eq=False)
class Read(Batch):
    array: Array
    columns: np.ndarray
    #: Without one, a row reads its own, or the only one of an array of another domain.
    index: Index | None = None

    def part(self, live: np.ndarray) -> Batch:
        return replace(self, outputs=self.outputs[live], columns=self.columns[live])


@dataclass(eq=False)
class Write(Batch):
    array: Array
    #: An element for each column.
    sources: np.ndarray
    #: With one, it adds to the rows that the index names.
    index: Index | None = None

    @property
    def inputs(self) -> np.ndarray:
        return self.sources


def write(domain: int, array: Array, sources: np.ndarray, index: Index | None = None) -> Write:
    return Write(domain, _NOTHING, array, sources, index)


@dataclass(eq=False)
class Map(Batch):
    function: str
    #: [outputs, operands of the function]
    operands: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        return self.operands.ravel()

    @property
    def reads(self) -> tuple[np.ndarray, np.ndarray]:
        return self.inputs, np.arange(self.operands.size) // self.operands.shape[1]

    @property
    def cost(self) -> float:
        return self.outputs.size * cost_of_function(self.function)

    def part(self, live: np.ndarray) -> Batch:
        return replace(self, outputs=self.outputs[live], operands=self.operands[live])


@dataclass(eq=False)
class Sums(Batch):
    """Each output adds up its terms. A term is a coefficient times up to three elements."""

    #: How many terms each output has.
    counts: np.ndarray
    coefficients: np.ndarray
    #: [terms, 3], with ONE in the last places of a term that has fewer.
    factors: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        return self.factors[self.factors != ONE]

    @property
    def reads(self) -> tuple[np.ndarray, np.ndarray]:
        return self.factors.ravel(), np.repeat(np.arange(self.outputs.size), 3 * self.counts)

    @property
    def owners(self) -> np.ndarray:
        """The output of each term."""
        return np.repeat(self.outputs, self.counts)

    @property
    def cost(self) -> float:
        return 0.5 * self.outputs.size + 0.7 * self.inputs.size

    def part(self, live: np.ndarray) -> Batch:
        terms = np.repeat(live, self.counts)
        kept = self.counts[live], self.coefficients[terms], self.factors[terms]
        return Sums(self.domain, self.outputs[live], *kept)


@dataclass(eq=False)
class Dense(Batch):
    """`outputs` is [repeats, count]."""

    #: [repeats, depth]
    terms: np.ndarray
    #: [count, depth] and [count], of either real kind. They are rounded once, when they are packed.
    matrix: Node
    bias: Node | None

    @property
    def inputs(self) -> np.ndarray:
        return self.terms.ravel()

    @property
    def cost(self) -> float:
        return self.outputs.size * (1 + 0.55 * self.terms.shape[1])

    def part(self, live: np.ndarray) -> Batch:
        repeats, rows = live.any(1), np.flatnonzero(live.any(0))
        matrix, bias = (
            packing.taken(self.matrix, rows),
            self.bias and packing.taken(self.bias, rows),
        )
        return Dense(self.domain, self.outputs[repeats][:, rows], self.terms[repeats], matrix, bias)


@dataclass(eq=False)
class Chosen(Batch):
    """A dense layer whose matrix an index chooses for each row. `outputs` is [repeats, count]."""

    #: [repeats, depth]
    terms: np.ndarray
    #: Each row is a matrix, in panels of `CHOSEN_PANEL_BYTES`.
    matrices: Array
    index: Index

    @property
    def inputs(self) -> np.ndarray:
        return self.terms.ravel()

    @property
    def cost(self) -> float:
        return self.outputs.size * (16 + self.terms.shape[1])

    def part(self, live: np.ndarray) -> Batch:
        return replace(self, outputs=self.outputs[live.any(1)], terms=self.terms[live.any(1)])


@dataclass(eq=False)
class Pieces(Batch):
    """A function of one element, from a table of polynomials."""

    #: The argument as the sum of two elements, and then what the function itself is given.
    arguments: np.ndarray
    piece_count: int
    values: Node
    #: For rows outside the pieces, the function itself. It has elements of its own, starts with a
    #: read of what it is given and ends with a write of all results.
    exact: Sequence[Batch]
    exact_element_count: int
    #: Which of those results the outputs are.
    columns: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        return self.arguments

    @property
    def cost(self) -> float:
        return COST_OF_POLYNOMIAL * self.outputs.size

    def part(self, live: np.ndarray) -> Batch:
        return replace(self, outputs=self.outputs[live], columns=self.columns[live])


class Item(NamedTuple):
    """A `tile_item` of capi/native/rows/sweeps.h, with its terms."""

    kind: str
    slot: int
    #: The element of a total, or one for each channel to take or give.
    elements: np.ndarray
    coefficients: np.ndarray
    #: [terms, 3]: elements that the channels share, or `~slot`. The slots come first.
    factors: np.ndarray


class TileMove(NamedTuple):
    batch: Read | Write
    #: Where the first tile's columns start, and the cell of each.
    column: int
    cells: np.ndarray


@dataclass(eq=False)
class Tiles(Batch):
    """The same sums for each of many channels, with the gathers and scatters around them."""

    channels: int
    slot_count: int
    steps: Sequence[Item | TileMove]

    @property
    def items(self) -> list[Item]:
        return [step for step in self.steps if isinstance(step, Item)]

    @property
    def moves(self) -> Sequence[Read | Write]:
        return list(dict.fromkeys(s.batch for s in self.steps if isinstance(s, TileMove)))

    @cached_property
    def inputs(self) -> np.ndarray:
        parts = (each.elements if each.kind == "take" else each.factors for each in self.items)
        read = np.concatenate([part.ravel() for part in parts])
        return np.unique(read[read > ONE])

    @property
    def cost(self) -> float:
        return self.channels * sum(
            0.5 + len(step.factors) if isinstance(step, Item) else step.cells.size / 8
            for step in self.steps
        )


def needed(batches: Sequence[Batch], element_count: int) -> list[Batch]:
    """What the results need of the batches. Tables lose the columns that nobody reads."""
    live = np.zeros(element_count, bool)
    reads: dict[Array, list[Read]] = {}
    found: list[Batch] = []
    for batch in reversed(batches):
        if isinstance(batch, Write) and batch.array.place == "table":
            if batch.array not in reads:
                continue
            columns = np.unique(np.concatenate([read.columns for read in reads[batch.array]]))
            batch, batch.array.width = replace(batch, sources=batch.sources[columns]), columns.size
            for read in reads[batch.array]:
                read.columns = np.searchsorted(columns, read.columns)
        elif not isinstance(batch, Write):
            marks = live[batch.outputs]
            if not marks.any():
                continue
            batch = batch if marks.all() else batch.part(marks)
        if isinstance(batch, Read):
            reads.setdefault(batch.array, []).append(batch)
        live[batch.inputs] = True
        found.append(batch)
    return found[::-1]


def owners_of(batches: Sequence[Batch], element_count: int) -> np.ndarray:
    """For each element the number of its batch, or -1."""
    owners = np.full(element_count, -1)
    for number, batch in enumerate(batches):
        owners[batch.outputs] = number
    return owners


def sources_of(batches: Sequence[Batch], element_count: int) -> list[list[int]]:
    """For each batch the numbers of those whose elements it reads, in the order of first use."""
    owners = owners_of(batches, element_count)

    def sources(batch: Batch) -> list[int]:
        numbers, firsts = np.unique(owners[batch.inputs], return_index=True)
        return [number for number in numbers[np.argsort(firsts)].tolist() if number >= 0]

    return list(map(sources, batches))


def joined(ends: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` elements, the first that these links, [2, links], connect it with."""
    labels = np.arange(count)
    while (ends := ends[:, ends[0] != ends[1]]).size:
        labels[ends.max(0)] = ends.min(0)
        while not np.array_equal(labels, jumped := labels[labels]):
            labels = jumped
        ends = labels[ends]
    return labels


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges with these starts and lengths, one after the other."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
