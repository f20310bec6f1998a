"""Turns a traced graph into steps: drops dead nodes, fuses activations and lays out a row."""

from __future__ import annotations

import collections
from dataclasses import replace
from typing import Collection, Sequence

import numpy as np
import torch

from ferrule._native.constants import Constant
from ferrule._native.errors import NotLowerable
from ferrule._native.format import (
    ALIGNMENT,
    MAX_RANK,
    MAX_ROW_BYTES,
    Data,
    Port,
    PortFlag,
    Variant,
    VariantFlag,
    aligned,
)
from ferrule._native.graph import Elements, Kind, Node
from ferrule._native.inputs import other_kind
from ferrule._native.rows.steps import Operand, OperandFlag, Step, pack_panels
from ferrule._native.trace import Input, Trace
from ferrule._native.values import Rows


def _itemsize(dtype: str) -> int:
    return 4 if dtype == "float32" else 8


def _array(constant: Constant, dtype: str) -> np.ndarray:
    return constant.value.to(getattr(torch, dtype)).numpy()


def _axes(value: Rows) -> tuple[tuple[int, int], ...]:
    if value.rank > MAX_RANK:
        raise NotLowerable(f"it has an array of more than {MAX_RANK} axes")
    bits = [sum(1 << axis for axis in label) for label in value.labels]
    return tuple(zip(bits, value.index.shape))


class _Row:
    """Scratch memory for one row. A buffer goes in the first gap that holds it."""

    def __init__(self) -> None:
        self.size = 0
        self._ends: dict[int, int] = {}

    def allocate(self, size: int) -> int:
        start = 0
        for taken in sorted(self._ends):
            if taken - start >= size:
                break
            start = self._ends[taken]
        self._ends[start] = start + aligned(size)
        self.size = max(self.size, self._ends[start])
        if self.size > MAX_ROW_BYTES:
            raise NotLowerable(f"one row needs more than {MAX_ROW_BYTES} bytes")
        return start

    def free(self, start: int) -> None:
        del self._ends[start]


class _Scheduler:
    def __init__(self, trace: Trace, data: Data) -> None:
        self.nodes = list(trace.graph.nodes)
        self.firsts = np.array([node.first for node in self.nodes])
        self.data = data
        self.row = _Row()
        self.steps: list[Step] = []
        #: Where each element lies in the row, while its node is alive.
        self.address = np.full(self.nodes[-1].first + self.nodes[-1].size, -1)
        self.buffers: dict[int, int] = {}
        self.temporaries: list[int] = []

    def owners(self, operands: Sequence[Elements]) -> list[int]:
        """The numbers of the nodes that make these elements."""
        if not operands:
            return []
        return np.unique(self.firsts.searchsorted(np.concatenate(operands), "right") - 1).tolist()

    def live_nodes(self, results: Sequence[Elements]) -> dict[int, list[int]]:
        """The nodes that the results need, in order, each with the nodes that it reads."""
        needed, reads = set(self.owners(results)), {}
        for number in reversed(range(len(self.nodes))):
            if number in needed:
                reads[number] = self.owners(self.nodes[number].operands)
                needed.update(reads[number])
        return dict(reversed(reads.items()))

    def fuse(self, reads: dict[int, list[int]], kept: Collection[int]) -> None:
        """Let a dense layer apply the activation that is its only reader."""
        readers = collections.Counter(number for read in reads.values() for number in read)
        for number in list(reads):
            node = self.nodes[number]
            if node.kind is not Kind.MAP or node.op not in ("relu", "leaky_relu"):
                continue
            values, *slope = node.operands
            source = self.owners([values[:1]])[0]
            dense = self.nodes[source]
            if (
                dense.kind is Kind.DENSE
                and dense.op == "plain"
                and readers[source] == 1
                and source not in kept
                and np.array_equal(values, dense.elements)
                and all(self.literal_of(s) and (s == s[0]).all() for s in slope)
            ):
                operands = (*dense.operands, *slope)
                self.nodes[number] = replace(dense, op=node.op, first=node.first, operands=operands)
                reads[number] = reads.pop(source)

    def literal_of(self, elements: Elements) -> Node | None:
        owners = self.owners([elements])
        node = self.nodes[owners[0]]
        return node if len(owners) == 1 and node.kind is Kind.LITERAL else None

    def allocate(self, number: int) -> int:
        node = self.nodes[number]
        # The last vector of a repeat starts anywhere, so it may run over the usual padding.
        margin = ALIGNMENT if node.repeats > 1 else 0
        start = self.buffers[number] = self.row.allocate(node.size * _itemsize(node.dtype) + margin)
        self.locate(node, start)
        return start

    def locate(self, node: Node, start: int) -> None:
        self.address[node.elements] = start + np.arange(node.size) * _itemsize(node.dtype)

    def temporary(self, size: int, dtype: str) -> int:
        self.temporaries.append(self.row.allocate(size * _itemsize(dtype)))
        return self.temporaries[-1]

    def constant(self, node: Node, elements: Elements) -> Operand:
        (value,), index = node.constants, elements - node.first
        repeated = (index == index[0]).all()
        index = index[:1] if repeated else index
        key = value, node.dtype, index.tobytes()
        offset = self.data.place(key, lambda: _array(value, node.dtype).ravel()[index])
        return Operand(OperandFlag.CONSTANT | (OperandFlag.REPEATED if repeated else 0), offset)

    def addresses(self, elements: Elements) -> np.ndarray:
        """Where these elements lie, once any literals among them are copied into the row."""
        for number in self.owners([elements]):
            node = self.nodes[number]
            if node.kind is Kind.LITERAL:
                start = self.temporary(node.size, node.dtype)
                self.locate(node, start)
                value = self.constant(node, node.elements)
                self.steps.append(
                    Step("map", "maximum", node.dtype, start, node.size, (value, value))
                )
        return self.address[elements]

    def table(self, addresses: np.ndarray) -> tuple[Operand, Operand]:
        table = addresses.astype(np.uint32)
        return Operand(), Operand(
            OperandFlag.CONSTANT, self.data.place(table.tobytes(), lambda: table)
        )

    def contiguous(self, elements: Elements, dtype: str) -> int:
        """Where these elements start in the row, once they are gathered if they lie apart."""
        addresses = self.addresses(elements)
        if (np.diff(addresses) == _itemsize(dtype)).all():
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

    def panels(self, node: Node) -> Operand:
        weight, bias = node.constants

        def make() -> np.ndarray:
            offsets = None if bias is None else _array(bias, node.dtype)
            return pack_panels(_array(weight, node.dtype), offsets)

        return Operand(OperandFlag.CONSTANT, self.data.place((weight, bias), make))

    def operands(self, node: Node) -> tuple[Operand, ...]:
        first, *others = node.operands
        if node.kind is Kind.REDUCE:
            return self.table(self.addresses(first))
        if node.kind is Kind.CAST:
            return (Operand(0, self.contiguous(first, other_kind(node.dtype))),)
        if node.kind is Kind.DENSE:
            line = Operand(0, self.contiguous(first, node.dtype))
            return line, self.panels(node), *(self.operand(s, node.dtype) for s in others)
        return tuple(self.operand(elements, node.dtype) for elements in node.operands)

    def run(self, results: Sequence[Elements]) -> None:
        """Emit the steps. The inputs must have their places."""
        kept = set(self.owners(results))
        reads = self.live_nodes(results)
        self.fuse(reads, kept)
        last_reader = {source: number for number, read in reads.items() for source in read}
        for number, read in reads.items():
            node = self.nodes[number]
            if not node.operands:
                continue
            operands = self.operands(node)
            sizes = node.count, operands, node.depth, node.repeats, node.stride
            kind = node.kind.name.lower()
            self.steps.append(Step(kind, node.op, node.dtype, self.allocate(number), *sizes))
            finished = [n for n in read if last_reader[n] == number and n not in kept]
            for start in self.temporaries + [
                self.buffers[n] for n in finished if n in self.buffers
            ]:
                self.row.free(start)
            self.temporaries.clear()


def _input_ports(scheduler: _Scheduler, trace: Trace, exact: Collection[str]) -> list[Port]:
    by_key = {entry.key: entry for entry in trace.inputs}
    ports = {}

    def port(entry: Input, flags: int, *where: object) -> Port:
        assert entry.node is not None
        flags |= PortFlag.NEEDS_KEY * entry.needs_key | PortFlag.EXACT_KIND * (entry.key in exact)
        return Port(entry.key, flags, entry.node.dtype, *where)  # type: ignore[arg-type]

    for run in trace.joined():
        nodes = [node for key in run if (node := by_key[key].node)]
        width, itemsize = sum(node.size for node in nodes), _itemsize(nodes[0].dtype)
        start = position = scheduler.row.allocate(width * itemsize)
        for place, (key, node) in enumerate(zip(run, nodes)):
            value = by_key[key].value
            assert value is not None
            axes = (*_axes(value)[:-1], (0, width))
            ports[key] = port(by_key[key], PortFlag.JOINED, start, axes, place)
            scheduler.locate(node, position)
            position += node.size * itemsize
    for entry in trace.inputs:
        if entry.value is None:
            ports[entry.key] = Port(entry.key, PortFlag.ABSENT)
        elif not trace.is_read(entry.key):
            ports[entry.key] = port(entry, PortFlag.UNREAD)
        elif entry.key not in ports:
            assert entry.node is not None
            start = scheduler.allocate(scheduler.nodes.index(entry.node))
            ports[entry.key] = port(entry, 0, start, _axes(entry.value))
    absent = trace.entries.absent if trace.entries is not None else []
    flags = PortFlag.ABSENT | PortFlag.NEEDS_KEY
    return [ports[key] for key in by_key] + [Port(key, flags) for key in absent]


def schedule(trace: Trace, data: Data, exact: Collection[str]) -> Variant:
    """The variant for a trace. The inputs in `exact` do not convert from the other real kind."""
    scheduler = _Scheduler(trace, data)
    inputs = _input_ports(scheduler, trace, exact)
    scheduler.run([value.elements.ravel() for value in trace.results.values()])
    results = [
        Port(key, 0, v.kind, scheduler.contiguous(v.elements.ravel(), v.kind), _axes(v))
        for key, v in trace.results.items()
    ]
    flags = VariantFlag.SKIPS_ONE * trace.graph.skips_one
    flags |= VariantFlag.IGNORES_KEYS * trace.source.ignores_other_keys
    if trace.entries is not None:
        flags |= VariantFlag.ORDERED if trace.entries.seen_whole else VariantFlag.IGNORES_KEYS
    return Variant(
        flags=flags,
        batch_rank=0 if trace.layout.single_row else trace.layout.batch_rank,
        least_batch=max(trace.layout.least_batch, int(trace.graph.skips_zero)),
        most_batch=trace.layout.most_batch,
        inputs=tuple(inputs),
        results=tuple(results),
        steps=tuple(scheduler.steps),
        row_bytes=scheduler.row.size,
    )
