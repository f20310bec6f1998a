"""Steps that are driven by indices, or make them."""

from __future__ import annotations

from typing import Iterable, Sequence

from ferrule._native.ir import Node, functions
from ferrule._native.ir.primitives import replaced
from ferrule._native.ir.sizes import product
from ferrule._native.tensors import ranges
from ferrule._native.tensors.steps import ELEMENT_COST, Parameter, Step, Steps, code_of
from ferrule._native.views import View, merge_axes


def index_failure(node: Node) -> str:
    where = f" ({node.origin})" if node.origin else ""
    return f"an index is out of range{where}. Check the indices among the inputs."


def _emit_indexed(steps: Steps, node: Node, walked: View, picked: View, index: View) -> None:
    axis = node["axis"]
    picked = picked.expanded(replaced(walked.shape, axis, picked.shape[axis]))
    order = walked.order()
    views = [view.permuted(order) for view in (walked, picked, index.expanded(walked.shape))]
    position = order.index(axis)
    before = merge_axes([view.permuted(range(position + 1)) for view in views], [position])
    walked, picked, index = merge_axes(views, [position])
    extent = (node if node.op == "scatter" else node.inputs[0]).shape[axis]
    may_fail = not ranges.is_within(node.inputs[1], extent)
    parameters: list[Parameter] = [
        len(before[0].shape) - 1,
        index_failure(node) if may_fail else "",
    ]
    if node.op == "scatter":
        parameters.append(code_of(node["how"], walked.dtype))
    written, source = (picked, walked) if node.op == "scatter" else (walked, picked)
    cost = product(walked.shape) * ELEMENT_COST
    steps.add(
        Step(node.op, [written], [source, index], parameters, walked.dtype, cost, may_fail=may_fail)
    )


def emit_gather(steps: Steps, node: Node, x: View, index: View) -> View:
    result = steps.fresh(x.dtype, node.shape)
    _emit_indexed(steps, node, result, x, index)
    return result


def find_bases(only_users: Iterable[tuple[Node, Node]]) -> dict[Node, tuple[Node, Node]]:
    """For each map that only combines a scatter with other values: that scatter, and those values,
    from which its step can start."""
    return {
        user: (node, next(each for each in user.inputs if each is not node))
        for node, user in only_users
        if node.op == "scatter"
        and user.attributes.get("function") == functions.COMBINING[node["how"]]
        and user.shape == node.shape
    }


def emit_scatter(steps: Steps, node: Node, x: View, index: View, start: View) -> View:
    result = steps.copy(start.expanded(node.shape), x.order())
    _emit_indexed(steps, node, x, result, index)
    return result


def emit_sort(steps: Steps, node: Node, x: View, users: Sequence[Node | None]) -> View:
    """If its only user is a slice, as for `topk`, only the ranks in that are found and stored."""
    axis, (user, *others) = node["axis"], users
    start, count = 0, node.shape[axis]
    if user is not None and not others and user.op == "slice" and user["steps"][axis] == 1:
        start, count = user["starts"][axis], user.shape[axis]
    order = [each for each in range(node.rank) if each != axis] + [axis]
    result = steps.fresh("int64", replaced(node.shape, axis, count), order)
    to, source = merge_axes([result.permuted(order), x.permuted(order)], [node.rank - 1])
    parameters = [int(node["descending"]), start]
    cost, lines = node.count * (32 * ELEMENT_COST), product(to.shape[:-1])
    steps.add(Step("sort", [to], [source], parameters, x.dtype, cost, lines))
    return result._replace(offset=-start * result.strides[axis], shape=node.shape)


def emit_forest(steps: Steps, node: Node, operands: list[View]) -> View:
    result = steps.fresh(node.dtype, node.shape)
    read = [each if each.is_adjacent(1) else steps.copy(each) for each in operands]
    parameters: list[Parameter] = [
        node["trees"],
        node["cut_levels"],
        "its table of trees is corrupt",
    ]
    cost = node.shape[0] * node["trees"] * (8 * ELEMENT_COST)
    steps.add(Step("forest", [result], read, parameters, node.dtype, cost))
    return result
