"""Makes the direct variant of a program whose rows are narrow and independent."""

from __future__ import annotations

import itertools
import math
from typing import Sequence

import numpy as np

from ferrule._native.format import (
    MAX_RANK,
    Data,
    Port,
    PortFlag,
    Variant,
    VariantFlag,
    input_flags,
    variant_flags,
)
from ferrule._native.ir import Input, Node, Program, families, in_order
from ferrule._native.ir.primitives import broadcast_shape
from ferrule._native.ir.sizes import Symbol, of_factor, product, symbols_in
from ferrule._native.passes.axes import Places, places_of
from ferrule._native.rows.direct import costs
from ferrule._native.rows.direct.scheduler import Scheduler
from ferrule._native.rows.direct.signature import Signature, Unsuited
from ferrule._native.rows.direct.tasks import Task, Tasks
from ferrule._native.rows.numbering import Numbering, can_number, has_valid_index, row_shape

#: Limits for one row: the elements of one array and of all that are computed, and the terms of a
#: product of two factors that both vary. Beyond them the tensor executor is faster.
_MAX_ARRAY, _MAX_COMPUTED, _MAX_TERMS = 1 << 15, 1 << 19, 1 << 13
_MAX_GROUPS = 256
#: A reduction over so many elements fills vectors as they lie.
_LONG_REDUCTION = 16


def _varying_nodes(roots: Sequence[Node]) -> list[Node]:
    return [node for node in in_order(roots) if not node.is_constant]


def _check_work(nodes: Sequence[Node]) -> None:
    """From the operations and their static shapes."""
    computed = 0
    for node in nodes:
        if node.op == "input":
            continue
        size = math.prod(row_shape(node.shape, {})) if can_number(node) else math.inf
        computed += 0 if node.op in families.MOVES else size  # type: ignore[assignment]
        if size > _MAX_ARRAY or computed > _MAX_COMPUTED:
            raise Unsuited
        both_vary = node.op == "contract" and not any(each.is_constant for each in node.inputs)
        if both_vary and math.prod(row_shape(broadcast_shape(node.inputs), {})) > _MAX_TERMS:
            raise Unsuited
        if node.op in families.INDEXED and not has_valid_index(node):
            raise Unsuited
        if node.op == "conv" and node["groups"] > _MAX_GROUPS:
            raise Unsuited


def _only_reduces_long_lines(nodes: Sequence[Node]) -> bool:
    """Then turning the rows into blocks would take longer than the work on them."""
    plain = families.VIEWS | families.ELEMENTWISE | {"input", "reduce"}
    if any(node.op not in plain for node in nodes):
        return False
    reduced = [[n.inputs[0].shape[axis] for axis in n["axes"]] for n in nodes if n.op == "reduce"]
    return any(math.prod(row_shape(shape, {})) >= _LONG_REDUCTION for shape in reduced)


def _crosses_batches(arrays: Sequence[Node], batch: Sequence[Symbol]) -> bool:
    """Whether each of two inputs has a batch axis that the other lacks. Every pair of their rows
    would be a row here, and all work on either would be repeated for each."""
    symbols = [
        {each for size in array.shape for each in symbols_in(size)} & {*batch} for array in arrays
    ]
    return any(a - b and b - a for a, b in itertools.combinations(symbols, 2))


class _Builder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.nodes = _varying_nodes(program.roots)
        _check_work(self.nodes)
        if _only_reduces_long_lines(self.nodes):
            raise Unsuited
        self.signature = signature = Signature(program, self.nodes)
        if _crosses_batches(signature.arrays, signature.batch):
            raise Unsuited
        everything = in_order([*program.roots, *signature.arrays])
        self.places: list[Places] = [places_of(everything, symbol) for symbol in signature.batch]
        if any(math.prod(self.shape(array)) > _MAX_ARRAY for array in signature.arrays):
            raise Unsuited
        for result in program.results.values():
            runs = all(places.get(result) for places in self.places)
            if not runs or not result.is_real or result.rank > MAX_RANK or 0 in result.shape:
                raise Unsuited
        self.result_axes = [self.axes(result) for result in program.results.values()]

    def shape(self, node: Node) -> tuple[int, ...]:
        return row_shape(node.shape, self.signature.widths)

    def axes(self, node: Node) -> tuple[tuple[int, int], ...]:
        """In a port's axis, the batch axes come first and in order."""
        numbers: list[list[int]] = [[] for _ in node.shape]
        for number, places in enumerate(self.places):
            if place := places[node]:
                earlier = numbers[place.axis]
                if place.outer != product(of_factor(self.signature.batch[n]) for n in earlier):
                    raise Unsuited
                earlier.append(number)
        return tuple(zip((sum(1 << n for n in each) for each in numbers), self.shape(node)))

    def input_port(self, entry: Input, offsets: dict[Node, int]) -> Port:
        flags = input_flags(entry)
        if entry.node is None or entry.is_unread:
            return Port(entry.key, flags)
        port = Port(entry.key, flags, entry.node.dtype, offsets[entry.node], self.axes(entry.node))
        for run in self.signature.runs:
            if entry.node in run:
                axes = (*port.axes[:-1], (0, sum(self.shape(part)[-1] for part in run)))
                return port._replace(
                    flags=flags | PortFlag.JOINED, axes=axes, place=run.index(entry.node)
                )
        return port

    def build(self, data: Data) -> Variant:
        program, signature, work = self.program, self.signature, Tasks()
        results = list(program.results.values())
        numbering = Numbering(work, self.nodes, results, results[0].dtype, signature.widths)
        joined = {part for run in signature.runs for part in run}
        runs = signature.runs + [[array] for array in signature.arrays if array not in joined]
        for run in runs:
            sizes = [math.prod(self.shape(part)) for part in run]
            elements = work.add(Task("input", run[0].dtype, sum(sizes)))
            for part, own in zip(run, np.split(elements, np.cumsum(sizes))):
                numbering.give(part, own, part.dtype)
        for node in self.nodes:
            if node.op != "input":
                numbering.add(node)
        ends = [numbering.elements(result, result.dtype).ravel() for result in results]

        scheduler = Scheduler(work, data)
        starts = [scheduler.allocate(number) for number in range(len(runs))]
        offsets = {part: start for run, start in zip(runs, starts) for part in run}
        scheduler.run(ends)
        ports = [
            Port(key, 0, result.dtype, scheduler.contiguous(end, result.dtype), axes)
            for (key, result), end, axes in zip(program.results.items(), ends, self.result_axes)
        ]
        return Variant(
            flags=variant_flags(program) | VariantFlag.SKIPS_ONE * signature.bounds.skips_one,
            batch_rank=len(signature.batch),
            least_batch=signature.bounds.least,
            most_batch=signature.bounds.most,
            inputs=tuple(self.input_port(entry, offsets) for entry in program.inputs),
            results=tuple(ports),
            steps=tuple(scheduler.steps),
            row_bytes=scheduler.row.size,
        )


def whole(program: Program, data: Data, only_if_quicker: bool = False) -> Variant | None:
    """None, with `data` unchanged, if the program is one for the tensor executor."""
    if program.slots or program.updates or program.checks or program.measures:
        return None
    try:
        builder = _Builder(program)
    except Unsuited:
        return None
    if only_if_quicker and costs.is_better_in_place(builder.nodes, program.roots):
        return None
    return builder.build(data)
