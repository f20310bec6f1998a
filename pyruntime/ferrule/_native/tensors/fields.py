"""The steps for Fourier transforms and for sampling: see capi/native/fields/."""

from __future__ import annotations

from typing import Sequence

from ferrule._native.ir import Node
from ferrule._native.ir.definitions.fourier import FORMS
from ferrule._native.ir.definitions.sampling import OUTSIDES
from ferrule._native.ir.sizes import product
from ferrule._native.tensors.fusion import view_of_constant
from ferrule._native.tensors.steps import ELEMENT_COST, Step, Steps
from ferrule._native.views import View, merge_axes, packed


def emit_fourier(steps: Steps, node: Node, real: View, imaginary: View, roots: View) -> View:
    """Each part of the result lies as the real input does, whose closest lines share a vector."""
    axis, parts = node.rank - 2, node.rank - 1
    order = [each for each in real.order() if each != parts]
    result = steps.fresh(node.dtype, node.shape, [parts, *order])
    second = result._replace(offset=result.strides[parts])
    axes = [parts, *(each for each in order if each != axis), axis]
    views = [
        view._replace(shape=(*view.shape[:-1], 1)).permuted(axes)
        for view in (result, second, real, imaginary)
    ]
    has_one_line = all(extent == 1 for extent in node.shape[:-2])
    views = merge_axes(views, [parts, 0] if has_one_line else [parts])
    if node["form"] == "to_reals":
        views[1] = views[1]._replace(shape=(*views[1].shape[:-1], 0))
    read, code = [*views[2:], roots], FORMS.index(node["form"])
    cost, lines = node.count * (8 * ELEMENT_COST), views[0].shape[-2]
    steps.add(Step("fourier", views[:2], read, [code], node.dtype, cost, lines))
    return result


def emit_sampling(steps: Steps, node: Node, x: View, places: Sequence[View]) -> View:
    channels = node.rank - len(places) - 1

    def with_packed_grid(view: View) -> View:
        expected = packed(view.buffer, view.shape).strides
        grid = range(channels + 1, node.rank)
        is_packed = all(view.shape[i] == 1 or view.strides[i] == expected[i] for i in grid)
        return view if is_packed else steps.copy(view)

    def in_a_line(view: View, lead: int) -> View:
        shape = (*view.shape[:lead], product(view.shape[channels + 1 :]))
        return view._replace(shape=shape, strides=(*view.strides[:lead], 1))

    result, x = steps.fresh(node.dtype, node.shape), with_packed_grid(x)
    if node.op == "sample":
        to = values = in_a_line(result, channels + 1)
    else:
        x = values = in_a_line(x, channels + 1)
        to = result
    weights = view_of_constant(node.graph.constant(node["weights"], node.dtype))
    read = [x, weights, *(in_a_line(with_packed_grid(each), channels) for each in places)]
    cost = product(values.shape) * len(node["weights"][0]) ** len(places) * ELEMENT_COST
    steps.add(Step(node.op, [to], read, [OUTSIDES.index(node["outside"])], node.dtype, cost))
    return result
