"""Scans that are a running sum, product or extreme, which have a step of their own."""

from __future__ import annotations

from ferrule._native.ir import Node
from ferrule._native.tensors.steps import ELEMENT_COST, Step, Steps, code_of
from ferrule._native.views import View, merge_axes

#: The dtype in which the step carries the total of each dtype.
_CARRIED = {"float32": "float64", "float64": "float64", "int64": "int64"}


def _before_cast(node: Node) -> Node:
    return node.inputs[0] if node.op == "cast" else node


def is_running(scan: Node) -> bool:
    """Whether each turn only combines its item with the carried value, and emits that."""
    body = scan["body"]
    if any(len(each) != 1 for each in (body.carried, body.items, body.emitted)):
        return False
    (carried,), (item,), (following,), (emitted,) = (
        body.carried,
        body.items,
        body.following,
        body.emitted,
    )
    return (
        following.attributes.get("function") in ("add", "mul", "maximum", "minimum")
        and set(map(_before_cast, following.inputs)) == {carried, item}
        and _before_cast(emitted) is following
        and (emitted.dtype, emitted.shape) == (item.dtype, item.shape)
        and carried.dtype == _CARRIED.get(item.dtype)
    )


def emit_running(steps: Steps, scan: Node, start: View, sequence: View) -> View:
    """Gives what the scan emits."""
    order = sequence.order()
    result = steps.fresh(sequence.dtype, sequence.shape, order)
    views = [result, sequence]
    if scan["reverse"]:
        others = [0] * len(start.shape)
        starts, directions = [sequence.shape[0] - 1, *others], [-1, *[1] * len(others)]
        views = [view.region(starts, view.shape, directions) for view in views]
    views.append(start._replace(shape=sequence.shape, strides=(0, *start.strides)))
    turns_last = [axis for axis in order if axis != 0] + [0]
    to, source, first = merge_axes([view.permuted(turns_last) for view in views], [len(order) - 1])
    first = first.permuted(range(len(first.shape) - 1))
    code = code_of(scan["body"].following[0]["function"], sequence.dtype)
    cost = scan.inputs[1].count * ELEMENT_COST
    steps.add(Step("running", [to], [source, first], [code], sequence.dtype, cost))
    return result
