"""Operators on shapes, and those that move or pick elements."""

from __future__ import annotations

from typing import Any

from ferrule._native.builders import convolutions, elementwise, indexing, masks, padding, shapes
from ferrule._native.builders.elementwise import where
from ferrule._native.frontends.onnx import tensors
from ferrule._native.frontends.onnx.extents import require_outside_scans
from ferrule._native.frontends.onnx.scope import OPERATORS, Step, operator
from ferrule._native.ir import Node, Size, sizes
from ferrule._native.ir import primitives as p

#: Exporters write various huge numbers for "to the end".
_FAR = 10**9
_REDUCTIONS = {"none": None, "add": "sum", "mul": "product", "max": "max", "min": "min"}

OPERATORS.update(
    Size=lambda x: x.graph.size(x.count),
    Concat=lambda *parts, axis: shapes.concat(parts, axis),
    Transpose=lambda x, perm=None: shapes.permute(x, perm or range(x.rank)[::-1]),
    DepthToSpace=lambda x, blocksize, mode="DCR": convolutions.depth_to_space(
        x, blocksize, mode == "CRD"
    ),
    SpaceToDepth=lambda x, blocksize, mode="DCR": convolutions.space_to_depth(
        x, blocksize, mode == "CRD"
    ),
    Trilu=lambda x, k=None, upper=1: indexing.triangle(
        x, upper, 0 if k is None else p.reshape(k, ())
    ),
)


@operator("Shape")
def shape_of(x: Node, *, step: Step, start: int = 0, end: int | None = None) -> Node:
    return step.scope.extents.vector(x.shape[start:end])


@operator("Reshape")
def reshape(x: Node, shape: Node, *, step: Step, allowzero: int = 0) -> Node:
    extents = step.sizes(shape)
    return shapes.reshape(
        x, [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(extents)]
    )


@operator("Flatten")
def flatten(x: Node, *, axis: int = 1) -> Node:
    return p.reshape(x, [sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


@operator("Squeeze")
def squeeze(x: Node, axes: Any = None, *, step: Step) -> Node:
    given = [] if axes is None else step.numbers(axes)
    is_one = x.graph.conditions.decide_equal
    return shapes.squeeze(x, given or [axis for axis, n in enumerate(x.shape) if is_one(n, 1)])


@operator("Unsqueeze")
def unsqueeze(x: Node, axes: Any, *, step: Step) -> Node:
    given = step.numbers(axes)
    for axis in sorted(shapes.axis_of(x, axis, len(given)) for axis in given):
        x = shapes.unsqueeze(x, axis)
    return x


@operator("Expand")
def expand(x: Node, shape: Node, *, step: Step) -> Node:
    return p.expand(x, p.broadcast_shape([x, shapes.full(x.graph, step.sizes(shape), 0, "bool")]))


@operator("Tile")
def tile(x: Node, repeats: Node, *, step: Step) -> Node:
    return shapes.tile(x, step.sizes(repeats))


@operator("ConstantOfShape")
def constant_of_shape(shape: Node, *, step: Step, value: Any = None) -> Node:
    graph = step.graph
    filler = graph.constant(0, "float32") if value is None else tensors.constant(graph, value)
    return shapes.full(graph, step.sizes(shape), p.reshape(filler, ()), filler.dtype)


@operator("EyeLike")
def eye_like(x: Node, *, dtype: int | None = None, k: int = 0) -> Node:
    is_diagonal = elementwise.equal(shapes.positions(x, 1) - shapes.positions(x, 0), k)
    return p.cast(is_diagonal, tensors.held_dtype(dtype) if dtype else x.dtype)


@operator("Range")
def arange(start: Node, limit: Node, delta: Node, *, step: Step, stash_type: int = 1) -> Node:
    start, limit, delta = (p.reshape(each, ()) for each in (start, limit, delta))
    if start.is_real:
        exact = p.cast(
            elementwise.ceil(p.cast(limit - start, "float64") / p.cast(delta, "float64")), "int64"
        )
    else:
        exact = -elementwise.floor_divide(start - limit, delta, step.check)
    (count,) = step.sizes(p.apply("maximum", exact, 0))
    steps = p.cast(step.graph.iota(count), start.dtype)
    steps = steps if elementwise.is_literal(delta, 1) else steps * delta
    return steps if elementwise.is_literal(start, 0) else steps + start


@operator("Slice")
def take_slice(
    x: Node, starts: Any, ends: Any, axes: Any = None, steps: Any = None, *, step: Step
) -> Node:
    bounds = list(zip(step.sizes(starts), step.sizes(ends)))
    axes = range(len(bounds)) if axes is None else step.numbers(axes)
    strides = [1] * len(bounds) if steps is None else step.numbers(steps)
    for axis, (start, end), stride in zip(axes, bounds, strides):
        if stride < 0:
            is_before_all = start != -1 and x.graph.conditions.decide_at_least(
                -x.shape[axis] - 1, start
            )
            x, start, end = shapes.flip(x, axis), -1 if is_before_all else -1 - start, -1 - end
        x = shapes.sliced(x, axis, _bound(start), _bound(end), abs(stride))
    return x


def _bound(place: Size) -> Size:
    return place * _FAR if isinstance(place, int) and abs(place) >= _FAR else place


@operator("Split")
def split(
    x: Node, split: Any = None, *, step: Step, axis: int = 0, num_outputs: int = 0
) -> tuple[Node, ...]:
    if split is not None:
        return tuple(shapes.split(x, axis, step.sizes(split)))
    count, extent = len(step.node.output), x.shape[axis]
    each = (extent + count - 1) // count
    return tuple(shapes.split(x, axis, [each] * (count - 1) + [extent - each * (count - 1)]))


@operator("Pad")
def pad(
    x: Node, pads: Any, value: Any = None, axes: Any = None, *, step: Step, mode: str = "constant"
) -> Node:
    """A negative width crops before anything is added."""
    amounts, widths = step.sizes(pads), [(0, 0)] * x.rank  # type: list[Size], list[tuple[Size, Size]]
    axes = range(x.rank) if axes is None else step.numbers(axes)
    for axis, pair in zip(axes, zip(amounts, amounts[len(axes) :])):
        widths[axis] = pair
    if mode == "constant":
        is_given = isinstance(value, Node) and value.count != 0
        return padding.constant(
            x,
            widths,
            p.reshape(value, ()) if is_given else value if isinstance(value, float) else 0,
        )
    modes = {"reflect": padding.reflect, "edge": padding.replicate, "wrap": padding.circular}
    return modes[mode](*padding.cropped(x, widths))


@operator("ReverseSequence")
def reverse_sequence(
    x: Node, lengths: Node, *, step: Step, batch_axis: int = 1, time_axis: int = 0
) -> Node:
    if spans_all(lengths, x.shape[time_axis], step):
        return shapes.flip(x, time_axis)
    times, ends = shapes.positions(x, time_axis), shapes.along(lengths, batch_axis, x.rank)
    return p.gather(x, where(times < ends, ends - 1 - times, times), time_axis)


def spans_all(lengths: Node, extent: Size, step: Step) -> bool:
    """Whether each of the lengths is the whole extent."""
    while lengths.op in ("expand", "reshape"):
        lengths = lengths.inputs[0]
    is_plain = lengths.is_constant or lengths.op == "size"
    return is_plain and all(step.graph.conditions.same(n, extent) for n in step.sizes(lengths))


# ---- By indices ----


@operator("Gather")
def gather(x: Node, indices: Node, *, step: Step, axis: int = 0) -> Node:
    axis = shapes.axis_of(x, axis)
    if step.scope.item_at and (item := step.scope.item_at(x, axis, indices)):
        return item
    if indices.rank == 0 and (indices.is_constant or indices.op == "size"):
        return shapes.select(x, axis, *step.sizes(indices))
    return indexing.take(x, indexing.from_start(indices, x.shape[axis]), axis)


def _cut_to(x: Node, indices: Node, axis: int) -> Node:
    """Off `axis`, the indices may cover only the first part of `x`."""
    for other, (own, its) in enumerate(zip(x.shape, indices.shape)):
        if other != axis and sizes.is_static([own - its]):
            x = shapes.narrow(x, other, 0, its)
        elif other != axis:
            x.graph.conditions.require_equal(own, its)
    return x


@operator("GatherElements")
def gather_elements(x: Node, indices: Node, *, axis: int = 0) -> Node:
    axis = shapes.axis_of(x, axis)
    return indexing.gather(
        _cut_to(x, indices, axis), indexing.from_start(indices, x.shape[axis]), axis
    )


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Node, indices: Node, values: Node, *, axis: int = 0, reduction: str = "none"
) -> Node:
    axis = shapes.axis_of(x, axis)
    places = indexing.from_start(indices, x.shape[axis])
    part = indexing.scatter(_cut_to(x, indices, axis), places, values, axis, _REDUCTIONS[reduction])
    return p.update(x, part, (0,) * x.rank)


def _coordinates(x: Node, indices: Node, first: int = 0) -> dict[int, Node]:
    """The vectors in the last axis of `indices`, by the axis of `x` that each element is for."""
    if indices.op == "concat" and indices["axis"] == indices.rank - 1 == len(indices.shape) - 1:
        columns = [each for part in indices.inputs for each in shapes.unbind(part, -1)]
    else:
        columns = shapes.unbind(indices, -1)
    return {
        axis: indexing.from_start(each, x.shape[axis]) for axis, each in enumerate(columns, first)
    }


@operator("GatherND")
def gather_nd(x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    rows = {axis: shapes.squeeze(shapes.positions(indices, axis), -1) for axis in range(batch_dims)}
    return indexing.index(x, {**rows, **_coordinates(x, indices, batch_dims)})


@operator("ScatterND")
def scatter_nd(x: Node, indices: Node, values: Node, *, reduction: str = "none") -> Node:
    return indexing.put(x, _coordinates(x, indices), values, _REDUCTIONS[reduction])


@operator("NonZero")
def non_zero(x: Node) -> Node:
    require_outside_scans(x)
    return shapes.stack(masks.places(p.cast(x, "bool")))


@operator("Compress")
def compress(x: Node, condition: Node, *, axis: int | None = None) -> Node:
    require_outside_scans(condition)
    x, axis = (shapes.flatten(x), 0) if axis is None else (x, shapes.axis_of(x, axis))
    return indexing.take(x, masks.flat_places(condition), axis)


@operator("OneHot")
def one_hot(indices: Node, depth: Node, values: Node, *, step: Step, axis: int = -1) -> Node:
    (count,), classes = step.sizes(depth), p.cast(indices, "int64")
    is_on = indexing.one_hot(where(classes < 0, classes + count, classes), count)
    off, on = shapes.unbind(values, 0)
    return shapes.move_axes(where(is_on, on, off), -1, axis)
