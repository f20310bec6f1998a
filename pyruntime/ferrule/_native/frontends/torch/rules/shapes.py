"""Rules for views, conversions, and copies that join or rearrange."""

from __future__ import annotations

import functools
from typing import Any, Sequence

from ferrule._native.builders import elementwise, indexing, shapes
from ferrule._native.errors import Misfit, NotLowerable
from ferrule._native.frontends.torch.rules.promotion import alike
from ferrule._native.frontends.torch.rules.table import Number, Rule, rule, view
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p

# ---- The same elements ----

view("alias", "positive", "contiguous", "cpu", "lift_fresh", "resolve_conj", "resolve_neg")(
    lambda x: x
)
view("conj", "real")(rule["alias"])
view("detach", "data")(lambda x: p.detach(x))
rule("clone", "conj_physical")(rule["alias"])


@view("to", "type_as")
@rule("_to_copy")
def _to(x: Node, dtype: str | None = None, other: Node | None = None) -> Node:
    return p.cast(x, dtype or (x if other is None else other).dtype)


# ---- Other shapes ----

view("view", "_unsafe_view")(lambda x, size: shapes.reshape(x, size))
view("reshape")(lambda x, shape: shapes.reshape(x, shape))
view("view_as", "reshape_as")(lambda x, other: p.reshape(x, other.shape))
view("flatten", "ravel")(lambda x, start_dim=0, end_dim=-1: shapes.flatten(x, start_dim, end_dim))
view("unflatten")(lambda x, dim, sizes: shapes.unflatten(x, dim, sizes))
view("unsqueeze")(lambda x, dim: shapes.unsqueeze(x, dim))
view("permute")(lambda x, dims: shapes.permute(x, dims))
view("swapaxes")(lambda x, axis0, axis1: rule["transpose"](x, axis0, axis1))
view("numpy_T")(lambda x: p.permute(x, range(x.rank)[::-1]))
view("mT", "mH", "adjoint")(lambda x: shapes.transpose(x))
view("expand_as")(lambda x, other: p.expand(x, other.shape))
view("movedim", "moveaxis")(lambda x, source, destination: shapes.move_axes(x, source, destination))


@view("t", "matrix_H")
def _transposed_matrix(x: Node) -> Node:
    shapes.require_rank(x, 0, 1, 2)
    return p.permute(x, range(x.rank)[::-1])


@view("transpose", "swapdims")
def _transpose(x: Node, dim0: int, dim1: int) -> Node:
    return shapes.transpose(x, dim0, dim1) if x.rank else x


@view("squeeze")
def _squeeze(x: Node, dim: int | Sequence[int] | None = None) -> Node:
    dims = range(x.rank) if dim is None or not x.rank else [dim] if isinstance(dim, int) else dim
    is_equal = x.graph.conditions.decide_equal
    return shapes.squeeze(x, [d for d in dims if is_equal(x.shape[shapes.axis_of(x, d)], 1)])


@view("expand", "broadcast_to")
def _expand(x: Node, size: Sequence[Size]) -> Node:
    x = p.with_rank(x, len(size))
    shapes.require_rank(x, len(size))
    return p.expand(x, [own if wanted == -1 else wanted for own, wanted in zip(x.shape, size)])


def _with_axes(rank: int, x: Any) -> Any:
    if isinstance(x, list):
        return [_with_axes(rank, each) for each in x]
    if rank == 3 and x.rank < 3:
        return shapes.unsqueeze(p.with_rank(x, 2), 2)
    return p.with_rank(x, rank)


for _rank in (1, 2, 3):
    view(f"atleast_{_rank}d")(functools.partial(_with_axes, _rank))


@view("broadcast_tensors")
def _broadcast(tensors: Sequence[Node]) -> list[Node]:
    shape = p.broadcast_shape(tensors)
    return [p.expand(x, shape) for x in tensors]


@view("meshgrid")
def _meshgrid(tensors: Sequence[Node], indexing: str = "ij") -> list[Node]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    return _broadcast([shapes.along(x, axis, len(axes)) for x, axis in zip(tensors, axes)])


# ---- Parts ----


@view("slice")
def _slice(x: Node, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Node:
    return shapes.sliced(x, dim, start, end, x.graph.conditions.fix(step))


@view("select")
def _select(x: Node, dim: int, index: Size | Number) -> Node:
    if not isinstance(index, Number):
        return shapes.select(x, dim, index)
    axis = shapes.axis_of(x, dim)
    place = p.with_rank(indexing.from_start(index.node, x.shape[axis]), x.rank)
    return shapes.squeeze(indexing.gather(x, place, axis), axis)


@view("narrow")
def _narrow(x: Node, dim: int, start: Size | Node, length: Size) -> Node:
    if not isinstance(start, Node):
        return shapes.narrow(x, dim, start, length)
    axis = shapes.axis_of(x, dim)
    places = indexing.from_start(p.reshape(start, ()), x.shape[axis]) + x.graph.iota(length)
    return indexing.gather(x, shapes.along(places, axis, x.rank), axis)


@view("split_with_sizes", "unsafe_split_with_sizes")
def _split_with_sizes(x: Node, split_sizes: Sequence[Size], dim: int = 0) -> list[Node]:
    return shapes.split(x, dim, split_sizes)


@view("split", "unsafe_split")
def _split(x: Node, split_size: Any = None, dim: int = 0, split_sizes: Any = None) -> list[Node]:
    size = split_sizes if split_size is None else split_size
    if isinstance(size, list):
        return shapes.split(x, dim, size)
    conditions, extent = x.graph.conditions, x.shape[shapes.axis_of(x, dim)]
    if extent == 0:
        return [x]
    conditions.require_at_least(size, 1)
    return _pieces(x, dim, size, max(conditions.fix((extent + size - 1) // size), 1))


def _pieces(x: Node, dim: int, size: Size, count: int) -> list[Node]:
    return shapes.split(x, dim, [size] * (count - 1) + [x.shape[dim] - size * (count - 1)])


@view("chunk", "unsafe_chunk")
def _chunk(x: Node, chunks: int, dim: int = 0) -> list[Node]:
    extent = x.shape[shapes.axis_of(x, dim)]
    size = (extent + chunks - 1) // chunks
    if extent == 0 or x.graph.conditions.decide_at_least(extent - size * (chunks - 1), 1):
        return _pieces(x, dim, size, chunks)
    return _split(x, size, dim)


def _measured(x: Node, dim: int, cuts: Node) -> list[Size]:
    """Places along an axis that only the call gives, as a slice takes them."""
    if not cuts.rank:
        raise NotLowerable("the number of parts into which it splits a tensor is an input")
    shapes.require_rank(cuts, 1)
    extent = x.shape[shapes.axis_of(x, dim)]
    places = elementwise.clamp(indexing.from_start(cuts, extent), 0, extent)
    return list(map(x.graph.measure, shapes.unbind(places, 0)))


@view("tensor_split")
def _tensor_split(
    x: Node,
    sections: Any = None,
    indices: Any = None,
    tensor_indices_or_sections: Node | None = None,
    dim: int = 0,
) -> list[Node]:
    cuts = indices if sections is None else sections
    if (given := tensor_indices_or_sections) is not None:
        cuts = x.graph.known(given).tolist() if given.is_constant else _measured(x, dim, given)
    if isinstance(cuts, list):
        return [shapes.sliced(x, dim, *ends) for ends in zip([None, *cuts], [*cuts, None])]
    extent, count = x.shape[shapes.axis_of(x, dim)], x.graph.conditions.fix(cuts)
    return shapes.split(x, dim, [(extent + count - 1 - i) // count for i in range(count)])


def _split_along(axis: int) -> Rule:
    return lambda x, **cuts: _tensor_split(x, dim=min(axis, x.rank - 1), **cuts)


for _axis, _name in enumerate(["vsplit", "hsplit", "dsplit"]):
    view(_name)(_split_along(_axis))

view("unbind")(lambda x, dim=0: shapes.unbind(x, dim))
view("unfold")(lambda x, dimension, size, step: shapes.windows(x, dimension, size, step))
view("diagonal", "linalg_diagonal")(
    lambda x, offset=0, dim1=0, dim2=1: shapes.diagonal(x, offset, dim1, dim2)
)

for _name in (
    *("alias", "detach", "lift_fresh", "view", "expand", "permute", "transpose", "t", "squeeze"),
    *("unsqueeze", "slice", "select", "narrow", "split", "split_with_sizes", "unbind", "unfold"),
    "diagonal",
):
    rule[f"{_name}_copy"] = rule[_name]

# ---- Copies ----


@rule("cat", "concat", "concatenate")
def _cat(tensors: Sequence[Node], dim: int = 0) -> Node:
    tensors = alike(tensors)
    # For old code's sake, torch skips tensors of shape (0,).
    parts = [x for x in tensors if x.shape != (0,)]
    return shapes.concat(parts, dim) if parts else tensors[0]


@rule("column_stack")
def _column_stack(tensors: Sequence[Node]) -> Node:
    return _cat([x if x.rank > 1 else p.reshape(x, (x.count, 1)) for x in tensors], 1)


@rule("flip")
def _flip(x: Node, dims: Sequence[int]) -> Node:
    return functools.reduce(shapes.flip, dims, x) if x.rank else x


@rule("roll")
def _roll(x: Node, shifts: Any, dims: Any = ()) -> Node:
    shifts, dims = (v if isinstance(v, (list, tuple)) else [v] for v in (shifts, dims))
    if not dims:
        return p.reshape(shapes.roll(shapes.flatten(x), 0, *shifts), x.shape)
    if len(shifts) != len(dims):
        raise Misfit("it rolls by other numbers of shifts than of axes")
    for shift, dim in zip(shifts, dims):
        x = shapes.roll(x, dim, shift)
    return x


@rule("rot90")
def _rotate(x: Node, k: int = 1, dims: Sequence[int] = (0, 1)) -> Node:
    for _ in range(k % 4):
        x = shapes.transpose(shapes.flip(x, dims[1]), *dims)
    return x


rule("vstack", "row_stack")(lambda tensors: _cat(_with_axes(2, tensors), 0))
rule.update(
    stack=lambda tensors, dim=0: shapes.stack(alike(tensors), dim),
    hstack=lambda tensors: _cat(_with_axes(1, tensors), int(tensors[0].rank > 1)),
    dstack=lambda tensors: _cat(_with_axes(3, tensors), 2),
    fliplr=lambda x: shapes.flip(x, 1),
    flipud=lambda x: shapes.flip(x, 0),
    repeat=lambda x, repeats: shapes.tile(x, repeats),
    tile=lambda x, dims: shapes.tile(x, [1] * (x.rank - len(dims)) + list(dims)),
)


def _half_roll(sign: int, x: Node, dim: Sequence[int] | None = None) -> Node:
    for axis in range(x.rank) if dim is None else dim:
        x = shapes.roll(x, axis, sign * (x.shape[shapes.axis_of(x, axis)] // 2))
    return x


rule.update(
    fft_fftshift=functools.partial(_half_roll, 1), fft_ifftshift=functools.partial(_half_roll, -1)
)
