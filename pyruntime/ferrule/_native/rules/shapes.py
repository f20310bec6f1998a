"""Rules that change a tensor's shape or dtype, and those that make a tensor of a given shape."""

from __future__ import annotations

import functools
import math
from typing import Any, Sequence

import numpy as np
import torch

from ferrule._native.constants import Constant
from ferrule._native.errors import MixesRows, NotLowerable, WrongRank
from ferrule._native.graph import REALS, Graph, check_size
from ferrule._native.rules.elementwise import truth
from ferrule._native.rules.table import factory, named_dtype, require_cpu, rule, structural
from ferrule._native.values import Extent, Rows, as_rows, make_extent, split_extent

#: In place, these would change the tensor that other names refer to.
CHANGE_THE_SHAPE = frozenset(["squeeze", "unsqueeze", "t", "transpose", "swapaxes", "swapdims"])


def _places(labels: Sequence[Sequence[int]], extents: Sequence[int]) -> list[tuple[int, int]]:
    """Each batch axis in row-major order, with the number of elements that it lies within."""
    return [(b, math.prod(extents[:axis])) for axis, label in enumerate(labels) for b in label]


def _with_symbolic_batch(x: Rows, size: Sequence[int], batch: int, within: int) -> list[Any]:
    """Finds the batch axis again in a shape that has its extent as a plain number."""
    known = -math.prod(size)
    extents: list[Any] = [x.index.size * batch // known if n == -1 else n for n in size]
    for axis, extent in enumerate(extents):
        if math.prod(extents[:axis]) == within and extent % batch == 0:
            extents[axis] = Extent((0,), extent // batch)
            break
    return extents


@rule("view", "_unsafe_view")
def view(x: Rows, size: Sequence[Any]) -> Rows:
    if not isinstance(x, Rows):
        raise MixesRows
    places = _places(x.labels, x.index.shape)
    if places and x.graph.fixed_batch and all(isinstance(extent, int) for extent in size):
        size = _with_symbolic_batch(x, size, x.graph.fixed_batch, within=places[0][1])
    order = [batch for batch, _ in places]
    batches = [set(split_extent(extent)[0]) for extent in size]
    extents = [split_extent(extent)[1] for extent in size]
    if -1 in extents:
        free, known = extents.index(-1), -math.prod(extents)
        x.graph.require(x.index.size, known, known > 0 and x.index.size % known == 0)
        extents[free] = x.index.size // known
        batches[free] = set(order).difference(*batches)
    labels = tuple(tuple(b for b in order if b in batch) for batch in batches)
    if sum(map(len, batches)) != len(order):
        raise MixesRows
    x.graph.require(x.index.size, math.prod(extents))
    if _places(labels, extents) != places:
        raise MixesRows
    return x.view(x.index.reshape(extents), labels)


@rule("reshape")
def reshape(x: Rows, shape: Sequence[Any]) -> Rows:
    return view(x, shape).view_or_copy()


@rule("alias", "detach", "data", "positive", "lift_fresh", "resolve_conj", "resolve_neg")
def alias(x: Rows) -> Rows:
    return x


@rule("flatten", "ravel")
def flatten(x: Rows, start_dim: int = 0, end_dim: int = -1) -> Rows:
    x = at_least(x, 1)
    start, end = x.axis(start_dim), x.axis(end_dim) + 1
    if start >= end:
        raise WrongRank
    merged = make_extent(sum(x.labels[start:end], ()), math.prod(x.index.shape[start:end]))
    return reshape(x, [*x.shape[:start], merged, *x.shape[end:]])


@rule("unflatten")
def unflatten(x: Rows, dim: int, sizes: Sequence[Any]) -> Rows:
    axis = x.axis(dim)
    return view(x, [*x.shape[:axis], *sizes, *x.shape[axis + 1 :]])


@rule("squeeze")
def squeeze(x: Rows, dim: int | Sequence[int] | None = None) -> Rows:
    if x.rank == 0:
        return x
    dims = range(x.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    ones = {x.axis(d) for d in dims if x.index.shape[x.axis(d)] == 1}
    x.graph.skips_one |= any(x.labels[axis] for axis in ones)
    kept = [axis for axis in range(x.rank) if axis not in ones or x.labels[axis]]
    return view(x, [x.shape[axis] for axis in kept])


@rule("unsqueeze")
def unsqueeze(x: Rows, dim: int) -> Rows:
    axis = x.axis(dim, extra=1)
    return x.view(np.expand_dims(x.index, axis), (*x.labels[:axis], (), *x.labels[axis:]))


def at_least(x: Rows, rank: int) -> Rows:
    if not isinstance(x, Rows):
        raise NotLowerable("it calls atleast_1d or atleast_2d on a list")
    while x.rank < rank:
        x = unsqueeze(x, 0)
    return x


@rule("permute")
def permute(x: Rows, dims: Sequence[int]) -> Rows:
    order = [x.axis(dim) for dim in dims]
    if sorted(order) != list(range(x.rank)):
        raise WrongRank
    return x.view(x.index.transpose(order), tuple(x.labels[axis] for axis in order))


@rule("transpose", "swapdims")
def transpose(x: Rows, dim0: int, dim1: int) -> Rows:
    order = list(range(x.rank))
    order[x.axis(dim0)], order[x.axis(dim1)] = x.axis(dim1), x.axis(dim0)
    return permute(x, order)


@rule("movedim", "moveaxis")
def movedim(x: Rows, source: Any, destination: Any) -> Rows:
    pairs = zip(np.atleast_1d(source).tolist(), np.atleast_1d(destination).tolist())
    moves = {x.axis(to): x.axis(start) for start, to in pairs}
    others = (axis for axis in range(x.rank) if axis not in moves.values())
    return permute(x, [moves[axis] if axis in moves else next(others) for axis in range(x.rank)])


def _lifted(graph: Graph, x: Rows | Constant) -> Rows:
    if isinstance(x, Rows):
        return x
    if x.dtype not in (*REALS, "bool"):
        raise NotLowerable(f"it makes a tensor of {x.dtype} for each row")
    return as_rows(graph, x, x.dtype if x.dtype in REALS else "float32")


@factory("expand", "broadcast_to")
def _expand(graph: Graph, x: Any, size: Sequence[Any], implicit: bool = False) -> Rows:
    if isinstance(x, Constant):
        # Writing through this view would change the module, so it may not be written to.
        return _expand(graph, _lifted(graph, x), size).read_only()
    if len(size) < x.rank:
        raise WrongRank
    x = at_least(x, len(size))
    shape = [
        had if wanted == -1 or (had, wanted) == (Extent((0,)), graph.fixed_batch) else wanted
        for had, wanted in zip(x.shape, size)
    ]
    labels, extents = zip(*map(split_extent, shape)) if shape else ((), ())
    for axis, had in enumerate(x.shape):
        if had != 1:
            if x.labels[axis] != labels[axis]:
                raise MixesRows
            graph.require(x.index.shape[axis], extents[axis])
    check_size(math.prod(extents))
    return x.view(np.broadcast_to(x.index, extents), tuple(labels))


@factory("repeat")
def _repeat(graph: Graph, x: Any, repeats: Sequence[Any]) -> Rows:
    x = at_least(_lifted(graph, x), len(repeats))
    if len(repeats) != x.rank:
        raise WrongRank
    if any(label and count != 1 for label, count in zip(x.labels, repeats)):
        raise MixesRows
    batches, counts = zip(*map(split_extent, repeats))
    check_size(x.index.size * math.prod(counts))
    labels = tuple(batch + label for batch, label in zip(batches, x.labels))
    return x.like(np.tile(x.elements, counts), labels)


rule["expand"] = rule["broadcast_to"] = lambda x, size, implicit=False: _expand(x.graph, x, size)
rule["repeat"] = lambda x, repeats: _repeat(x.graph, x, repeats)
rule["tile"] = lambda x, dims: _repeat(x.graph, x, [1] * (x.rank - len(dims)) + list(dims))


rule.update(
    view_as=lambda x, other: view(x, other.shape),
    reshape_as=lambda x, other: reshape(x, other.shape),
    expand_as=lambda x, other: _expand(
        other.graph if isinstance(other, Rows) else x.graph, x, other.shape
    ),
    contiguous=lambda x, memory_format=None: x.view_or_copy(),
    clone=lambda x, memory_format=None: x.like(x.elements),
    numpy_T=lambda x: permute(x, range(x.rank)[::-1]),
    mT=lambda x: transpose(x, -2, -1),
    t=lambda x: permute(x, [1, 0]) if x.rank > 1 else x,
    swapaxes=lambda x, axis0, axis1: transpose(x, axis0, axis1),
    atleast_1d=lambda x: at_least(x, 1),
    atleast_2d=lambda x: at_least(x, 2),
)


@rule("to")
def to(
    x: Any,
    dtype: Any = None,
    other: Any = None,
    device: Any = None,
    copy: bool = False,
    **layout: Any,
) -> Any:
    require_cpu(device)
    target = other.dtype if other is not None else x.dtype if dtype is None else named_dtype(dtype)
    if target not in (*REALS, "bool"):
        raise NotLowerable(f"it converts values to {target}")
    if isinstance(x, Constant):
        if x.dtype == target:
            return x
        return other.graph.constants.derive(_convert_constant, x, target)
    x.graph.casts |= dtype is not None or other is not None
    if target == x.dtype:
        if copy:
            return x.like(x.elements)
        return x if layout.get("memory_format") is None else x.view_or_copy()
    if target == "bool":
        return truth(x)
    return Rows(x.graph, x.to(target).elements, x.labels, target)


def _convert_constant(value: Any, dtype: str) -> Any:
    return getattr(value, {"float32": "float", "float64": "double", "bool": "bool"}[dtype])()


rule.update(
    type_as=lambda x, other: to(x, other=other),
    _to_copy=functools.partial(to, copy=True),
    cpu=alias,
)


@structural("tensor", "as_tensor")
def tensor(graph: Graph, data: Any, dtype: Any = None, device: Any = None, *rest: Any) -> Any:
    """`torch.ops` cannot call these, because their schemas are generic."""
    if isinstance(data, Rows):
        graph.uses.update([data.key] if data.key else [])
        return to(data, dtype, device=device)
    require_cpu(device)
    target = None if dtype is None else getattr(torch, named_dtype(dtype))
    try:
        return graph.constants.derive(torch.as_tensor, data, dtype=target)
    except (RuntimeError, TypeError) as error:
        raise NotLowerable("it makes a tensor from its batch size or inputs") from error


@factory("full")
def full(
    graph: Graph,
    size: Sequence[Extent | int],
    fill_value: Any,
    dtype: Any = None,
    device: Any = None,
    **layout: Any,
) -> Rows:
    require_cpu(device)
    by_value = {float: "float32", bool: "bool"}.get(type(fill_value), "int64")
    target = by_value if dtype is None else named_dtype(dtype)
    if target not in (*REALS, "bool"):
        raise NotLowerable(f"it makes a tensor of {target} for each row")
    value = bool(fill_value) if target == "bool" else fill_value
    one = as_rows(graph, value, "float32" if target == "bool" else target)
    one.is_bool = target == "bool"
    filled = _expand(graph, one, size)
    return filled.like(filled.elements)


@rule("new_full")
def new_full(x: Any, size: Sequence[Any], fill_value: Any, dtype: Any = None, **rest: Any) -> Rows:
    return _new_full(x.graph, x, size, fill_value, dtype, **rest)


@factory("new_full")
def _new_full(
    graph: Graph, x: Any, size: Sequence[Any], fill_value: Any, dtype: Any = None, **rest: Any
) -> Rows:
    return full(graph, size, fill_value, x.dtype if dtype is None else dtype, **rest)


@rule("full_like")
def full_like(x: Rows, fill_value: Any, **rest: Any) -> Rows:
    return new_full(x, x.shape, fill_value, **rest)


for _name, _value in {"zeros": 0.0, "empty": 0.0, "ones": 1.0}.items():
    factory[_name] = functools.partial(full, fill_value=_value)
    factory[f"new_{_name}"] = functools.partial(_new_full, fill_value=_value)
    rule[f"new_{_name}"] = functools.partial(new_full, fill_value=_value)
    rule[f"{_name}_like"] = functools.partial(full_like, fill_value=_value)
