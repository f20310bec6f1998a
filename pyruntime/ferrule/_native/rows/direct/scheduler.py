"""Turns tasks into steps: drops dead ones, fuses activations and lays out a row."""

from __future__ import annotations

import collections
from dataclasses import replace
from typing import Collection, Iterator, Sequence

import numpy as np

from ferrule._native import packing
from ferrule._native.format import ALIGNMENT, Data, aligned, bytes_of
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.rows.direct.tasks import Task, Tasks
from ferrule._native.rows.numbering import Elements, Layer
from ferrule._native.rows.steps import Gaps, Operand, OperandFlag, Step

_OTHER_KIND = {"float32": "float64", "float64": "float32"}
_LEAST_SPARSE = 64


def item_size(dtype: str) -> int:
    return np.dtype(dtype).itemsize


class Scheduler:
    def __init__(self, work: Tasks, data: Data) -> None:
        self.tasks = list(work.tasks)
        self.firsts = np.array(work.firsts)
        self.data = data
        self.row = Gaps(ALIGNMENT)
        self.steps: list[Step] = []
        #: Where each element lies in the row, while its task is alive.
        self.address = np.full(work.size, -1)
        self.buffers: dict[int, int] = {}
        self.temporaries: list[int] = []

    def owners(self, operands: Sequence[Elements]) -> list[int]:
        """The numbers of the tasks that make these elements."""
        if not operands:
            return []
        return np.unique(self.firsts.searchsorted(np.concatenate(operands), "right") - 1).tolist()

    def live_tasks(self, results: Sequence[Elements]) -> dict[int, list[int]]:
        """The tasks that the results need, in order, each with the tasks that it reads."""
        needed, reads = set(self.owners(results)), {}
        for number in reversed(range(len(self.tasks))):
            if number in needed:
                reads[number] = self.owners(self.tasks[number].operands)
                needed.update(reads[number])
        return dict(reversed(reads.items()))

    def fuse(self, reads: dict[int, list[int]], kept: Collection[int]) -> None:
        """Let a dense layer apply the activation that is its only reader."""
        readers = collections.Counter(number for read in reads.values() for number in read)
        for number in list(reads):
            task = self.tasks[number]
            if task.kind != "map" or task.op not in ("relu", "leaky_relu"):
                continue
            values, *slope = task.operands
            source = self.owners([values[:1]])[0]
            dense = self.tasks[source]
            if (
                dense.layer is not None
                and dense.op == "plain"
                and readers[source] == 1
                and source not in kept
                and np.array_equal(values, dense.elements)
                and all(self.literal_of(s) and (s == s[0]).all() for s in slope)
            ):
                operands = (*dense.operands, *slope)
                self.tasks[number] = replace(dense, op=task.op, first=task.first, operands=operands)
                reads[number] = reads.pop(source)

    def literal_of(self, elements: Elements) -> Task | None:
        owners = self.owners([elements])
        task = self.tasks[owners[0]]
        return task if len(owners) == 1 and task.kind == "literal" else None

    def allocate(self, number: int) -> int:
        task = self.tasks[number]
        # The last vector of a repeat starts anywhere, so it may run over the usual padding.
        margin = ALIGNMENT if task.repeats > 1 else 0
        if task.kind == "rounded":  # See `pairs_offset` in capi/native/rows/steps.h.
            margin = 2 * ALIGNMENT + task.repeats * aligned(2 * task.depth)
        start = self.buffers[number] = self.row.allocate(task.size * item_size(task.dtype) + margin)
        self.locate(task, start)
        return start

    def locate(self, task: Task, start: int) -> None:
        self.address[task.elements] = start + np.arange(task.size) * item_size(task.dtype)

    def temporary(self, size: int, dtype: str) -> int:
        self.temporaries.append(self.row.allocate(size * item_size(dtype)))
        return self.temporaries[-1]

    def constant(self, task: Task, elements: Elements) -> Operand:
        assert task.value is not None
        index = elements - task.first
        repeated = (index == index[0]).all()
        node = packing.elements(p.cast(task.value, task.dtype), index[:1] if repeated else index)
        form, offset = self.data.address(node)
        flags = OperandFlag.CONSTANT | (OperandFlag.REPEATED if repeated else 0)
        return Operand(flags, offset, form)

    def addresses(self, elements: Elements) -> np.ndarray:
        """Where these elements lie, once any literals among them are copied into the row."""
        for number in self.owners([elements]):
            task = self.tasks[number]
            if task.kind == "literal":
                start = self.temporary(task.size, task.dtype)
                self.locate(task, start)
                value = self.constant(task, task.elements)
                self.steps.append(
                    Step("map", "maximum", task.dtype, start, task.size, (value, value))
                )
        return self.address[elements]

    def table(self, addresses: np.ndarray) -> tuple[Operand, Operand]:
        table = self.data.place(addresses.astype(np.uint32))
        return Operand(), Operand(OperandFlag.CONSTANT, table)

    def contiguous(self, elements: Elements, dtype: str) -> int:
        """Where these elements start in the row, once they are gathered if they lie apart."""
        addresses = self.addresses(elements)
        if (np.diff(addresses) == item_size(dtype)).all():
            return int(addresses[0])
        start = self.temporary(elements.size, dtype)
        self.steps.append(Step("reduce", "sum", dtype, start, elements.size, self.table(addresses)))
        return start

    def operand(self, elements: Elements, dtype: str) -> Operand:
        literal = self.literal_of(elements)
        if literal is not None:
            return self.constant(literal, elements)
        if (elements == elements[0]).all():
            return Operand(OperandFlag.REPEATED, self.contiguous(elements[:1], dtype))
        return Operand(0, self.contiguous(elements, dtype))

    def group_of(self, node: Node, layer: Layer) -> Operand:
        """All groups of a layer lie in one form."""
        form, start = self.data.address(node)
        offset = start + layer.group * bytes_of(p.narrow(node, 0, 0, 1))
        return Operand(OperandFlag.CONSTANT, offset, form)

    def dense_operands(self, task: Task, layer: Layer) -> Iterator[Operand]:
        inputs, *slope = task.operands
        weights, is_sparse = layer.weights, self.is_sparse(task)
        matrices = p.permute(weights, (0, 2, 1))
        zeros = p.expand(weights.graph.constant(0, weights.dtype), weights.shape[:2])
        yield Operand(OperandFlag.SPARSE * is_sparse, self.contiguous(inputs, task.dtype))
        yield self.group_of(packing.dense_panels(matrices), layer)
        yield self.group_of(packing.canonical(layer.biases or zeros), layer)
        if is_sparse:
            yield self.sum_of(weights)
        else:
            yield self.operand(slope[0], task.dtype) if slope else Operand()
        if layer.rounds:
            yield self.group_of(packing.dense_panels(packing.paired(matrices)), layer)

    def is_sparse(self, dense: Task) -> bool:
        """Whether a layer follows ReLU, and is large enough to gain from looking for zeros."""
        if dense.op == "leaky_relu" or min(dense.count, dense.depth) < _LEAST_SPARSE:
            return False
        return all(self.tasks[number].op == "relu" for number in self.owners(dense.operands))

    def sum_of(self, weights: Node) -> Operand:
        whole = packing.canonical(p.permute(weights, (0, 2, 1)))
        form, offset = self.data.address(p.reduce("sum", whole, range(whole.rank)))
        return Operand(OperandFlag.CONSTANT, offset, form)

    def operands(self, task: Task) -> tuple[Operand, ...]:
        first = task.operands[0]
        if task.kind == "reduce":
            return self.table(self.addresses(first))
        if task.kind == "cast":
            return (Operand(0, self.contiguous(first, _OTHER_KIND[task.dtype])),)
        if task.layer is not None:
            return tuple(self.dense_operands(task, task.layer))
        return tuple(self.operand(elements, task.dtype) for elements in task.operands)

    def run(self, results: Sequence[Elements]) -> None:
        """Emit the steps. The inputs must have their places."""
        kept = set(self.owners(results))
        reads = self.live_tasks(results)
        self.fuse(reads, kept)
        last_reader = {source: number for number, read in reads.items() for source in read}
        for number, read in reads.items():
            task = self.tasks[number]
            if not task.operands:
                continue
            operands = self.operands(task)
            sizes = task.count, operands, task.depth, task.repeats, task.stride
            self.steps.append(Step(task.kind, task.op, task.dtype, self.allocate(number), *sizes))
            finished = [n for n in read if last_reader[n] == number and n not in kept]
            for start in self.temporaries + [
                self.buffers[n] for n in finished if n in self.buffers
            ]:
                self.row.free(start)
            self.temporaries.clear()
