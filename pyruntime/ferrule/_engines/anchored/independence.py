"""Whether the batch of a portable model may be split: proven, or else refused with the reason."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, Sequence

import numpy as np

from ferrule._base.errors import Error
from ferrule._engines.anchored.ports import Ports
from ferrule._engines.anchored.programs import Replica, signature_of
from ferrule._engines.row_independence import probe, proof
from ferrule._torch import jit
from ferrule._torch.effects import find_effects
from ferrule._torch.graphs import all_nodes
from ferrule._values.arrays import Value, to_numpy, to_torch


def _graphs(replica: Replica) -> Iterator[tuple[Any, Any]]:
    for program in replica.main:
        if program.method:
            yield program, jit.method(replica.module, program.method).inlined_graph


def may_draw(replica: Replica) -> bool:
    return any(find_effects(graph).may_draw for _, graph in _graphs(replica))


def _only_scales(value: Any) -> bool:
    """Whether a number from the caller only ever enters arithmetic, and so steers nothing."""
    if value.type().kind() != "FloatType":
        return False
    return all(
        use.user.kind().startswith("aten::")
        and all(
            out.type().kind() == "TensorType" or _only_scales(out) for out in use.user.outputs()
        )
        for use in value.uses()
    )


def _find_blind_spot(replica: Replica) -> str:
    """What could send another call down a path that the proof has not seen."""
    for program, graph in _graphs(replica):
        if any(node.kind() in ("prim::tolist", "prim::PythonOp") for node in all_nodes(graph)):
            return "it takes numbers from its tensors"
        parameters = signature_of(replica, program.method).parameters
        for parameter, value in zip(parameters, list(graph.inputs())[1:]):
            if parameter in replica.number_parameters(program) and not _only_scales(value):
                return f'its parameter "{parameter.name}" may steer what it computes'
    return ""


def find_coupling(
    replica: Replica, step: probe.Function, ports: Ports, examples: Sequence[Value]
) -> str:
    """`step` runs one micro-batch on `replica`, which has no state and has not run yet."""
    rows, per_row = ports.micro_rows, ports.per_row
    # Another size shows whether results depend on it, and lets a micro-batch of one be proven.
    shapes = [
        (rows + 2, *port.shape[1:]) if has_rows else port.shape
        for port, has_rows in zip(ports.inputs, per_row)
    ]
    larger = probe.draw(examples, shapes)
    for index, example in enumerate(map(to_numpy, examples)):
        if not per_row[index] and example.dtype.kind != "f":
            larger[index] = example
    exact = [array[:rows] if has_rows else array for array, has_rows in zip(larger, per_row)]

    obstacle = _find_blind_spot(replica) or _prove(
        step, exact if rows > 1 else larger, per_row, replica.device
    )
    try:
        results = step(larger)
    except Error:
        if rows == 1:  # It never sees two rows together.
            return "it draws random numbers" if may_draw(replica) else ""
        return obstacle
    if obstacle:
        return obstacle
    places = [index for index, result in enumerate(results) if result.shape[:1] == (rows + 2,)]

    def by_row(outputs: Sequence[Value], count: int) -> list[Value]:
        """A program may squeeze away the axis of a single row."""
        flat = (to_numpy(outputs[index]).reshape(-1) for index in places)
        return [a if a.size % count else a.reshape(count, a.size // count) for a in flat]

    def on_larger(values: Sequence[Value]) -> list[Value]:
        return by_row(step(values), rows + 2)

    found, expected = by_row(step(exact), rows), by_row(results, rows + 2)
    is_same = probe.has_same_rows(found, expected, on_larger, larger, slice(rows))
    return "" if is_same else "its results depend on the size of the batch"


def _prove(
    step: probe.Function, inputs: Sequence[Any], per_row: Sequence[bool], device: str
) -> str:
    # The engine finds that a model needs float64 from torch's message, which the proof blanks.
    wide = [array.astype(float) if array.dtype.kind == "f" else array for array in inputs]
    for arrays in (inputs, wide):
        with contextlib.suppress(Error):
            tensors = [to_torch(np.array(array)).to(device) for array in arrays]
            return proof.find_obstacle(step, tensors, per_row)
    return "it fails on test inputs, so nothing is known about its rows"
