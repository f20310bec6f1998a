"""Weights that differ by a row's class, as by an atom's element: turns a product with a one-hot row
into a lookup, and finds the layers whose matrix is looked up."""

from __future__ import annotations

import math
from typing import NamedTuple, cast

import numpy as np

from ferrule._native import packing
from ferrule._native.ir import Node, families
from ferrule._native.ir import primitives as p
from ferrule._native.ir.sizes import Size, numbers
from ferrule._native.passes.rewrites.folding import nan_for_infinity
from ferrule._native.passes.rewrites.usage import literal
from ferrule._native.passes.rewrites.views import kept_axes, under_views, viewed
from ferrule._native.rows.numbering import row_shape
from ferrule._native.rows.regions.batches import CHOSEN_PANEL_BYTES
from ferrule._native.rows.regions.domains import Domains
from ferrule._native.rows.regions.nans import is_finite
from ferrule._native.views import itemsize

#: With fewer classes a dense layer is as fast, unless each channel would need one of its own.
_FEWEST_CLASSES = 12
#: Of the weights of one such class. Every row gets a copy of them.
_MOST_LOOKED_UP = 1 << 15
#: A matrix with fewer rows or columns is gathered like any other values.
_NARROWEST_CHOSEN = 24


class _OneHot(NamedTuple):
    """An array that is `factor` at each row's class, and zero times that at the others."""

    #: [rows, 1]. Any class that sets nothing is the count of classes.
    classes: Node
    rows_axis: int
    class_axis: int
    factor: Node | None


def _compared(node: Node) -> _OneHot | None:
    index, range_ = sorted(node.inputs, key=lambda each: each.is_constant)
    if index.dtype != "int64" or not range_.is_constant or range_.depends_on_weights:
        return None
    own, others = ([a for a, n in enumerate(x.shape) if n != 1] for x in (index, range_))
    if len(own) != 1 or len(others) != 1 or own == others:
        return None
    values = node.graph.value(range_).ravel()
    if (values != np.arange(values.size)).any():
        return None
    index = p.reshape(index, [index.count, 1])
    classes = p.apply("where", (index >= 0) & (index < values.size), index, values.size)
    return _OneHot(classes, own[0], others[0], None)


def _multiplied(node: Node) -> _OneHot | None:
    for x, factor in (node.inputs, node.inputs[::-1]):
        hot = None if x.is_constant else _one_hot(x)
        if hot and node.is_real and factor.shape[hot.class_axis] == 1:
            return hot._replace(factor=hot.factor * factor if hot.factor else factor)
    return None


def _viewed(view: Node) -> _OneHot | None:
    x = view.inputs[0]
    hot, axes = _one_hot(x), kept_axes(x, [view])
    if not hot or hot.rows_axis not in axes or hot.class_axis not in axes:
        return None
    shape = p.replaced(x.shape, hot.class_axis, 1)
    factor = hot.factor and viewed(p.expand(hot.factor, shape), [view])
    return _OneHot(hot.classes, axes[hot.rows_axis], axes[hot.class_axis], factor)


def _one_hot(node: Node) -> _OneHot | None:
    function = node.attributes.get("function")
    if node.op in families.REARRANGEMENTS:
        return _viewed(node)
    if function == "equal":
        return _compared(node)
    if function == "mul":
        return _multiplied(node)
    if function == "multiply_add" and node.inputs[0] is node.inputs[2]:
        return _one_hot(node.inputs[0]) if literal(node.inputs[1]) == 0 else None
    hot = _one_hot(node.inputs[0]) if node.op == "cast" else None
    return hot if hot and not hot.factor else None


def _looked_up(constant: Node, hot: _OneHot) -> Node | None:
    rows, axis = hot.rows_axis, hot.class_axis
    if constant.shape[rows] != 1 or not is_finite(constant):
        return None
    others = [each for each in range(constant.rank) if each not in (rows, axis)]
    slices = p.permute(constant, [axis, rows, *others])
    table = p.reshape(slices, [slices.shape[0], math.prod(numbers(slices.shape[1:]))])
    zeros = p.expand(table.graph.constant(0, table.dtype), [1, table.shape[1]])
    found = p.gather(p.concat([table, zeros], 0), hot.classes, 0)
    found = p.reshape(found, [found.shape[0], *slices.shape[1:]])
    return p.permute(found, np.argsort([rows, axis, *others]).tolist())


def _pays(layer: Node, class_count: Size) -> bool:
    extents = enumerate(zip(*(row_shape(each.shape, {}) for each in layer.inputs)))
    has_channels = any(min(pair) > 1 and axis not in layer["axes"] for axis, pair in extents)
    weights = max(cast(int, each.count) for each in layer.inputs if each.is_constant)
    is_light = weights <= _MOST_LOOKED_UP * cast(int, class_count)
    return (has_channels and is_light) or cast(int, class_count) >= _FEWEST_CLASSES


def _selected(x: Node, hot: _OneHot) -> Node | None:
    """Each row's own class of a layer's outputs, as in a gradient."""
    layer, views = under_views(x)
    axes = {after: before for before, after in kept_axes(layer, views).items()}
    if layer.op != "contract" or hot.rows_axis not in axes or hot.class_axis not in axes:
        return None
    hot = hot._replace(rows_axis=axes[hot.rows_axis], class_axis=axes[hot.class_axis])
    values, weights = sorted(layer.inputs, key=lambda each: each.is_constant)
    if not weights.is_constant or values.shape[hot.class_axis] != 1:
        return None
    own = _looked_up(weights, hot) if _pays(layer, layer.shape[hot.class_axis]) else None
    return own and viewed(p.contract(nan_for_infinity(values), own, layer["axes"]), views)


def by_lookup(node: Node) -> Node | None:
    """A `contract` without its sum over classes. The zeros that it skips still make NaN of an
    infinite factor."""
    for x, other in (node.inputs, node.inputs[::-1]):
        hot = None if x.is_constant else _one_hot(x)
        if not hot or hot.class_axis not in node["axes"]:
            continue
        if other.is_constant and not _pays(node, x.shape[hot.class_axis]):
            continue
        factor = p.with_rank(p.unexpanded(hot.factor or node.graph.constant(1, node.dtype)), x.rank)
        if other.is_constant and factor.is_constant:
            if own := _looked_up(other * factor if hot.factor else other, hot):
                whole = p.replaced(p.broadcast_shape(node.inputs), hot.class_axis, 1)
                return p.reduce("sum", p.expand(own, whole), node["axes"])
        elif own := (_looked_up if other.is_constant else _selected)(other, hot):
            factor = p.expand(nan_for_infinity(factor), p.replaced(x.shape, hot.class_axis, 1))
            return p.contract(factor, own, node["axes"])
    return None


class ChosenLayer(NamedTuple):
    """A `contract` of `x` with the matrix that `lookup` takes from a constant."""

    node: Node
    x: Node
    lookup: Node
    #: A row for each class, as `Chosen` reads them.
    matrices: Node
    output_count: int
    depth: int
    #: The node's axes, with those of the outputs and then the summed ones last.
    order: list[int]


def chosen_layer(node: Node, domains: Domains) -> ChosenLayer | None:
    if node.op == "contract":
        for x, own in (node.inputs, node.inputs[::-1]):
            lookup, views = under_views(own)
            if lookup.op != "gather" or lookup not in domains.links or x not in domains.places:
                continue
            table, rows = lookup.inputs[0], kept_axes(lookup, views).get(lookup["axis"])
            if (
                not table.is_constant
                or rows is None
                or row_shape(lookup.inputs[1].shape, {})[lookup["axis"]] != 1
            ):
                continue
            shape, summed = row_shape(own.shape, {}), list(node["axes"])
            outputs = [axis for axis, n in enumerate(shape) if n != 1 and axis not in summed]
            count, depth = (math.prod(shape[axis] for axis in axes) for axes in (outputs, summed))
            is_matrix = all(x.shape[axis] == 1 for axis in outputs)
            if not is_matrix or min(count, depth) < _NARROWEST_CHOSEN or not is_finite(table):
                continue
            others = [axis for axis in range(node.rank) if axis not in outputs + summed]
            classes = table.shape[lookup["axis"]]
            matrices = p.permute(viewed(table, views), others + summed + outputs)
            width = CHOSEN_PANEL_BYTES // itemsize(node.dtype)
            panels = packing.panels(p.reshape(matrices, [classes, depth, count]), width)
            matrices = p.reshape(panels, [classes, math.prod(numbers(panels.shape[1:]))])
            return ChosenLayer(node, x, lookup, matrices, count, depth, others + outputs + summed)
    return None
