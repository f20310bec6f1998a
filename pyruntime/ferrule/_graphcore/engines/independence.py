"""Whether the batch of a portable model may be split: by the compiler's analysis, or a probe."""

from __future__ import annotations

from typing import Mapping, Sequence

from ferrule._base.errors import Error
from ferrule._engines import row_probe
from ferrule._graphcore.engines.ports import Ports
from ferrule._graphcore.engines.programs import Replica
from ferrule._graphcore.engines.source import AnchoredSource
from ferrule._native.errors import DependsOnValues
from ferrule._native.ir import in_order
from ferrule._native.ir.sizes import of_factor
from ferrule._native.passes import axes, noise
from ferrule._native.variants.attempt import Attempt, Open
from ferrule._torch import jit
from ferrule._torch.effects import find_effects
from ferrule._values.arrays import Value, to_numpy

_MIXES = "a row's results depend on other rows, or on its place in the batch"
_DRAWS = "it draws random numbers"
_BY_SIZE = "its results depend on the size of the batch"


def may_draw(replica: Replica) -> bool:
    methods = (jit.method(replica.module, each.method) for each in replica.main if each.method)
    return any(find_effects(method.inlined_graph).may_draw for method in methods)


def coupling_in(attempt: Attempt) -> str:
    """Why the rows of a program that has been read for any batch cannot be split, or ""."""
    program, conditions = attempt.program, attempt.graph.conditions
    if noise.draws_of(program):
        return _DRAWS
    if program.slots:
        return "it has state"
    if len(attempt.symbols) != 1 or attempt.symbols != attempt.independent:
        return _MIXES
    (rows,) = attempt.symbols
    if any(result.shape[:1] != (of_factor(rows),) for result in program.results.values()):
        return "an output is not per row"
    holds = [check.holds for check in program.checks]
    if not set(holds) <= axes.places_of(in_order(holds), rows).keys():
        return "it checks the values of the batch as a whole"
    # `squeeze` sets one row apart, which changes no value.
    return _BY_SIZE if any(other[rows] > 1 for other in conditions.other_answers([rows])) else ""


def find_coupling(
    replica: Replica,
    step: row_probe.Function,
    ports: Ports,
    fed: Sequence[Mapping[str, Value]],
    examples: Sequence[Value],
) -> str:
    """`step` runs one micro-batch on `replica`, which has no state. `fed` is for each program."""
    rows, per_row = ports.micro_rows, ports.per_row
    # Another size shows whether results depend on it, and lets a micro-batch of one be probed.
    shapes = [
        (rows + 2, *port.shape[1:]) if has_rows else port.shape
        for port, has_rows in zip(ports.inputs, per_row)
    ]
    larger = row_probe.draw(examples, shapes)
    for index, example in enumerate(map(to_numpy, examples)):
        if not per_row[index] and example.dtype.kind != "f":
            larger[index] = example
    exact = [array[:rows] if has_rows else array for array, has_rows in zip(larger, per_row)]
    try:
        results = step(larger)
    except Error:
        if rows == 1:  # It never sees two rows together.
            return _DRAWS if may_draw(replica) else ""
        results = None

    is_read = True
    for program, values in zip(replica.main, fed):
        if not program.method:
            continue
        source = AnchoredSource(replica, program, ports, values)
        attempt = source.attempt(rows if results is None else Open(rows + 2, "rows"))
        if failure := attempt.failure:
            steered = [x for x in (failure, *failure.others) if isinstance(x, DependsOnValues)]
            if steered or may_draw(replica):
                return str(steered[0]) if steered else _DRAWS
        elif results is not None and (coupling := coupling_in(attempt)):
            numbers = replica.number_parameters(program)
            switches = (x.dtype == "bool" and x.count == 1 for x in attempt.nodes)
            if numbers and any(switches):
                coupling += f', and its parameter "{numbers[0].name}" may steer what it computes'
            return coupling
        is_read = is_read and not failure and results is not None
    try:
        inputs = exact if results is None else larger
        found = "" if is_read else row_probe.find_state(step, inputs)
        found = found or ("" if is_read else row_probe.find_mixing(step, inputs, per_row))
        return found or ("" if results is None else _by_size(step, exact, larger, results, rows))
    except Error:
        return "it fails on test inputs, so nothing is known about its rows"


def _by_size(
    step: row_probe.Function,
    exact: Sequence[Value],
    larger: Sequence[Value],
    results: Sequence[Value],
    rows: int,
) -> str:
    places = [index for index, result in enumerate(results) if result.shape[:1] == (rows + 2,)]

    def by_row(outputs: Sequence[Value], count: int) -> list[Value]:
        """A program may squeeze away the axis of a single row."""
        flat = (to_numpy(outputs[index]).reshape(-1) for index in places)
        return [a if a.size % count else a.reshape(count, a.size // count) for a in flat]

    def on_larger(values: Sequence[Value]) -> list[Value]:
        return by_row(step(values), rows + 2)

    found, expected = by_row(step(exact), rows), by_row(results, rows + 2)
    is_same = row_probe.has_same_rows(found, expected, on_larger, larger, slice(rows))
    return "" if is_same else _BY_SIZE
