"""The step that hands rows to the host, which always gets them as adjacent float64."""

from __future__ import annotations

from ferrule._native.ir import Node
from ferrule._native.ir.definitions.ranks import WAYS
from ferrule._native.ir.sizes import larger
from ferrule._native.tensors.steps import Step, Steps
from ferrule._native.views import View


def emit_exchange(steps: Steps, node: Node, x: View) -> View:
    way = node["way"]
    whole, own = (node.shape, x.shape) if way == "forward" else (x.shape, node.shape)
    # A call with fewer rows than own ones must come as far as the step, which says so.
    room = steps.fresh("float64", (larger(whole[0], own[0]), whole[1]))
    rows, start, result = (room.region((0, 0), s, (1, 1)) for s in (whole, x.shape, node.shape))
    steps.move(start, x)
    number = sum(step.kind == "exchange" for step in steps.all)
    steps.add(Step("exchange", [rows], [rows], [WAYS.index(way), own[0], number], may_fail=True))
    return result if node.dtype == "float64" else steps.copy(result, dtype=node.dtype)
