"""The steps that factor matrices and solve with their factors: see capi/native/matrices/."""

from __future__ import annotations

from typing import Sequence

from ferrule._native.ir import Node
from ferrule._native.ir.sizes import Size
from ferrule._native.tensors.steps import Step, Steps
from ferrule._native.views import View, merge_axes

#: In the order of their codes, each with its results in the order of the step's operands.
_METHODS = {
    "cholesky": ("factor",),
    "lu": ("triangles", "pivots", "determinant", "log_determinant"),
    "eigen": ("eigenvalues", "eigenvectors"),
    "upper_eigen": ("eigenvalues", "eigenvectors"),
    "svd": ("singular_values", "left", "right"),
}
#: The kernels hold these transposed.
_AS_ROWS = ("factor", "eigenvectors", "left", "complement", "right")


def _transposed(view: View) -> View:
    rank = len(view.shape)
    return view.permuted([*range(rank - 2), rank - 1, rank - 2])


def _backwards(view: View, axes: Sequence[int]) -> View:
    starts: list[Size] = [0] * len(view.shape)
    directions = [1] * len(view.shape)
    for axis in axes:
        starts[axis], directions[axis] = view.shape[axis] - 1, -1
    return view.region(starts, view.shape, directions)


def _add(steps: Steps, kind: str, views: list[View], written: int, code: int, cost: Size) -> None:
    """The last of the leading axes is the one along which matrices go side by side."""
    views = [v._replace(shape=(1, *v.shape), strides=(0, *v.strides)) for v in views]
    rank = len(views[0].shape)
    kept = [rank - 2, rank - 1]
    is_lone = all(n == 1 for n in views[0].shape[:-2])
    views = merge_axes(views, [*kept, 0] if is_lone else kept)
    dtype, lines = views[0].dtype, views[0].shape[-3]
    steps.add(Step(kind, views[:written], views[written:], [code], dtype, cost, lines))


def emit_factors(steps: Steps, node: Node, x: View, others: Sequence[Node]) -> dict[Node, View]:
    """For the node, and for all the others that are results of the same work."""
    method, (*lead, rows, order) = node["method"], x.shape
    wanted = {
        each["name"]: each
        for each in others
        if each.op == "factor" and (each.inputs, each["method"]) == (node.inputs, method)
    }
    results = {}
    for name in _METHODS[method]:
        height = 1 if name not in (*_AS_ROWS, "triangles") else order
        width = 1 if name.endswith("determinant") else rows if name == "left" else order
        if name == "left" and "complement" in wanted:
            height = rows
        elif name not in wanted:
            height = 0
        results[name] = steps.fresh(x.dtype, (*lead, height, width))
    operands = [*results.values(), _transposed(x) if method == "cholesky" else x]
    if method == "upper_eigen":
        operands[1:] = _backwards(operands[1], [-1]), _backwards(x, [-2, -1])
    cost = node.inputs[0].count * (order + 16) * (1 if method in ("cholesky", "lu") else 16)
    _add(steps, "factor", operands, len(results), list(_METHODS).index(method), cost)

    def view_of(name: str) -> View:
        whole = results["left" if name == "complement" else name]
        whole = _transposed(whole) if name in _AS_ROWS else whole
        starts = [*[0] * (node.rank - 1), order if name == "complement" else 0]
        return whole.region(starts, wanted[name].shape, [1] * node.rank)

    return {each: view_of(name) for name, each in wanted.items()}


def emit_solve(steps: Steps, node: Node, operands: Sequence[View]) -> View:
    """Single columns that share their matrix along an axis become the columns of one system."""
    result, axes = steps.fresh(node.dtype, node.shape), list(range(node.rank))
    views = [result, *(view.expanded((*node.shape[:-2], *view.shape[-2:])) for view in operands)]
    shared = [i for i in axes[:-2] if node.shape[i] != 1 and node.inputs[0].shape[i] == 1]
    if shared and node.shape[-1] == 1:
        axis = shared[-1]
        kept = axes[:axis] + axes[axis + 1 :]
        views = [
            view.permuted([*kept[:-1], axis] if place in (0, 2) else kept)
            for place, view in enumerate(views)
        ]
    flags = sum(is_set << bit for bit, is_set in enumerate(node["form"]))
    _add(steps, "solve", views, 1, flags, node.count * (node.shape[-2] + 16))
    return result
