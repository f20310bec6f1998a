"""A program as a tensor variant: a stage for each size that it measures, and one for the rest."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ferrule._native.errors import NotLowerable
from ferrule._native.format import (
    ALIGNMENT,
    MAX_RANK,
    UNBOUNDED,
    Data,
    Port,
    PortFlag,
    Variant,
    VariantFlag,
    input_flags,
    variant_flags,
)
from ferrule._native.ir import Node, Program, families, sizes
from ferrule._native.ir import primitives as p
from ferrule._native.ir.sizes import Symbol
from ferrule._native.passes.axes import mentions
from ferrule._native.passes.bands import Band
from ferrule._native.tensors import pairwise, products
from ferrule._native.tensors.placement import stored_dtype
from ferrule._native.tensors.record import Stage, StagePort, write_record
from ferrule._native.tensors.scheduler import Scheduler
from ferrule._native.tensors.steps import Step, Steps

_MAX_STAGES = 64


def _as_steps_take_it(node: Node, inputs: Sequence[Node]) -> Node | None:
    if node.op in families.MARKS:
        return inputs[0]
    if node.op == "contract" and products.is_better_as_sum(node):
        return p.reduce("sum", inputs[0] * inputs[1], node["axes"])
    if node.op == "reduce" and (
        terms := pairwise.written_out(node["how"], inputs[0], node["axes"])
    ):
        return terms
    # The extreme of no reals is infinite, which is no truth value.
    if node.op == "reduce" and node.dtype == "bool":
        return p.reduce(node["how"], p.cast(inputs[0], "float32"), node["axes"]) > 0
    if node.op == "scatter" and node.dtype == "bool":
        how = {"sum": "max", "product": "min"}.get(node["how"], node["how"])
        count = node.shape[node["axis"]]
        return p.scatter(how, p.cast(inputs[0], "float32"), inputs[1], node["axis"], count) > 0
    return None


def _stage(
    program: Program,
    measured: list[Symbol],
    row_symbol: Symbol | None = None,
    band: Band | None = None,
) -> Stage:
    steps = Steps()
    inputs = {e.key: e.node for e in program.inputs if e.node is not None and not e.is_unread}
    leaves = [*inputs.values(), *program.slots.values()]
    given = {node: steps.fresh(stored_dtype(node.dtype), node.shape) for node in leaves}
    ends = [*program.results.values(), *program.updates.values()]
    scheduler = Scheduler(steps, given, [*(check.holds for check in program.checks), *ends])
    for holds, message in program.checks:
        scheduler.compute([holds])
        scalar = scheduler.values.view(holds).permuted([])
        steps.add(Step("check", [], [scalar], [message], may_fail=True))
    scheduler.compute(ends)

    def ports(nodes: dict[str, Node]) -> list[StagePort]:
        view = scheduler.values.view
        return [
            StagePort(key, node.dtype, view(node)._replace(shape=node.shape))
            for key, node in nodes.items()
        ]

    results = [
        port._replace(dtype=program.narrow_results.get(port.key, port.dtype))
        for port in ports(dict(program.results))
    ]
    slots, updates = ports(dict(program.slots)), ports(dict(program.updates))
    later = set(program.graph.measures) - set(measured)
    conditions = [
        c for c in program.graph.conditions if not later.intersection(sizes.symbols_in(c.size))
    ]
    narrow = {entry.key: entry.narrow for entry in program.inputs}
    taken = [port._replace(dtype=narrow[port.key] or port.dtype) for port in ports(inputs)]
    return Stage(taken, slots, results, updates, steps.all, conditions, measured, row_symbol, band)


def _port(key: str, flags: int, dtype: str, node: Node) -> Port:
    if node.rank > MAX_RANK:
        raise NotLowerable(f"it has an array of more than {MAX_RANK} axes")
    axes = tuple((0, n) if isinstance(n, int) and n < UNBOUNDED else (1, 1) for n in node.shape)
    return Port(key, flags, dtype, axes=axes)


def _can_chunk(program: Program, symbol: Symbol) -> bool:
    """Whether each port runs along the rows on at most one axis, which is just the rows.
    No update may run along them."""
    leaves = [entry.node for entry in program.inputs if entry.node and not entry.is_unread]
    for node in (*leaves, *program.slots.values(), *program.results.values()):
        along = [n for n in node.shape if symbol in sizes.symbols_in(n)]
        if along != [sizes.of_factor(symbol)] and (along or node in program.results.values()):
            return False
    updated = (node.count for node in program.updates.values())
    return not mentions(updated, symbol) and not program.measures


def tensor_variant(
    program: Program, data: Data, independent: Sequence[Symbol] = (), bands: Sequence[Band] = ()
) -> Variant:
    """Rows along the `independent` symbols may be computed apart, and so may `bands`."""
    checks = [
        c._replace(holds=p.reduce("min", c.holds, range(c.holds.rank))) for c in program.checks
    ]
    program = replace(program, checks=tuple(checks)).rewritten(_as_steps_take_it)
    if len(program.measures) >= _MAX_STAGES:
        raise NotLowerable(f"more than {_MAX_STAGES - 1} of its sizes depend on values")
    symbols = list(program.measures)
    stages = [
        _stage(replace(program, results={"": scalar}, updates={}, checks=()), symbols[:i])
        for i, scalar in enumerate(program.measures.values())
    ]
    choices = [symbol for symbol in independent if _can_chunk(program, symbol)]
    # A chunk of a result's first axis is written where it stays.
    firsts = {extent for result in program.results.values() for extent in result.shape[:1]}
    row_symbol = max(choices, key=lambda each: sizes.of_factor(each) in firsts, default=None)
    band = next((band for band in bands if band.symbol is not row_symbol), None)
    stages.append(_stage(program, symbols, row_symbol, band))
    record = write_record(stages, data)

    inputs = tuple(
        Port(entry.key, input_flags(entry))
        if entry.node is None or input_flags(entry) & PortFlag.UNREAD
        else _port(entry.key, input_flags(entry), entry.narrow or entry.node.dtype, entry.node)
        for entry in program.inputs
    )
    results = tuple(
        _port(port.key, 0, port.dtype, node)
        for port, node in zip(stages[-1].results, program.results.values())
    )
    where = data.place(record) // ALIGNMENT, len(record)
    flags = VariantFlag.TENSORS | variant_flags(program)
    return Variant(flags, 0, 0, 0, inputs, results, steps=(), row_bytes=0, record=where)
