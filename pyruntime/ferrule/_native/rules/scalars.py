"""Rules for what is not a tensor's value: shapes, containers, and sums on the batch size."""

from __future__ import annotations

import math
import operator
from typing import Any, NoReturn, Sequence

import torch

from ferrule._native.constants import Constant, FrozenDict
from ferrule._native.errors import NotLowerable, WrongExtent, WrongRank
from ferrule._native.graph import Graph
from ferrule._native.rules.table import SCALAR_TYPES, on_lists, rule, structural
from ferrule._native.values import Extent, Rows, make_extent, split_extent

_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_SAME_NUMBER = ("NumToTensor", "Int", "IntImplicit", "ScalarImplicit", "item", "scalar_tensor")

structural.update(
    device=lambda graph, tensor: torch.device("cpu"),
    is_cpu=lambda graph, tensor: True,
    is_cuda=lambda graph, tensor: False,
    is_nested=lambda graph, tensor: False,
    is_grad_enabled=lambda graph: True,
    set_grad_enabled=lambda graph, enabled: None,
    warn=lambda graph, *message: None,
    __is__=lambda graph, a, b: _is(a, b),
    __isnot__=lambda graph, a, b: not _is(a, b),
    unchecked_unwrap_optional=lambda graph, value: value,
    _unwrap_optional=lambda graph, value: value,
    is_floating_point=lambda graph, tensor: "float" in _observed(graph, tensor).dtype,
    dtype=lambda graph, tensor: SCALAR_TYPES.index(_observed(graph, tensor).dtype),
    dim=lambda graph, tensor: len(_observed(graph, tensor, in_part=True).shape),
    list=lambda graph, items: list(items),
    keys=lambda graph, entries: list(entries.keys()),
    values=lambda graph, entries: list(_dict(entries).values()),
    items=lambda graph, entries: list(entries.items()),
    get=lambda graph, entries, key, default=None: entries.get(key, default),
    append=lambda graph, items, item: _changed(items, "append", item),
    extend=lambda graph, items, more: _changed(items, "extend", more),
    insert=lambda graph, items, index, item: _changed(items, "insert", index, item),
    reverse=lambda graph, items: _changed(items, "reverse"),
    update=lambda graph, entries, more: _changed(entries, "update", dict(more.items())),
    _set_item=lambda graph, items, key, item: _changed(items, "__setitem__", key, item),
    pop=lambda graph, items, *key: _own(items).pop(*key),
    detach_=lambda graph, tensor: tensor,
    _assert_tensor_metadata=lambda graph, *expected: None,
)
on_lists.update(
    add=lambda items, more: [*items, *more],
    add_=lambda items, more: _changed(items, "extend", more),
    copy=list,
    slice=lambda items, *bounds: list(items[slice(*bounds)]),
)


@rule("Bool", "is_nonzero", "item", "_local_scalar_dense", "Float", "Int", "IntImplicit")
def _as_number(x: Rows) -> NoReturn:
    raise NotLowerable("it turns a tensor into a number, as control flow that depends on data does")


@structural("_assert_scalar")
def _assert(graph: Graph, holds: Any, message: str) -> None:
    if holds is not True:
        raise NotLowerable(f"it asserts what may not hold: {message}")


class _Message:
    """Text that may hold the batch size or data, so that it serves only to be raised."""


@structural("format")
def _format(graph: Graph, text: str, *values: Any) -> str | _Message:
    if any(type(value) not in (int, str) for value in values):
        return _Message()
    first, *others = text.split("{}")
    return first + "".join(f"{value}{after}" for value, after in zip(values, others))


def _is(a: Any, b: Any) -> bool:
    if a is not None and b is not None and not isinstance(a, bool):
        raise NotLowerable("it asks whether two tensors are the same object")
    return a is b


def _dict(entries: Any) -> Any:
    if isinstance(entries, (Rows, Constant)):
        raise NotLowerable("it uses sparse tensors")
    return entries


def _own(container: Any) -> Any:
    if isinstance(container, (tuple, FrozenDict)):
        raise NotLowerable("it keeps state: it changes a list or dict of its own")
    return container


def _changed(container: Any, method: str, *arguments: Any) -> Any:
    getattr(_own(container), method)(*arguments)
    return container


def _observed(graph: Graph, tensor: Any, in_part: bool = False) -> Any:
    """Notes that an input is looked at: for its rank, dtype or batch size, or else in full."""
    if isinstance(tensor, Extent):
        raise NotLowerable("it computes with the batch size")
    if isinstance(tensor, Rows) and tensor.key:
        graph.uses[tensor.key] += not in_part
    return tensor


@structural("size", "sym_size")
def size(graph: Graph, tensor: Any, dim: int | None = None) -> Any:
    if dim is None:
        return list(_observed(graph, tensor).shape)
    if not -len(tensor.shape) <= dim < len(tensor.shape):
        raise WrongRank
    return _observed(graph, tensor, isinstance(tensor.shape[dim], Extent)).shape[dim]


@structural("numel", "sym_numel")
def numel(graph: Graph, tensor: Any) -> Extent | int:
    parts = [split_extent(extent) for extent in _observed(graph, tensor).shape]
    return make_extent(sum((batch for batch, _ in parts), ()), math.prod(n for _, n in parts))


@structural("len")
def length(graph: Graph, items: Any) -> Any:
    return size(graph, items, 0) if isinstance(items, (Rows, Constant)) else len(items)


@structural("__getitem__")
def getitem(graph: Graph, items: Any, key: Any) -> Any:
    if isinstance(key, (Extent, Rows)):
        raise _depends_on_batch()
    try:
        return items[key]
    except IndexError:
        raise WrongRank from None


@structural("__contains__")
def contains(graph: Graph, items: Any, item: Any) -> bool:
    if isinstance(items, (list, tuple)):
        return any(_equal(graph, member, item) for member in items)
    return item in items


def _depends_on_batch() -> NotLowerable:
    return NotLowerable("what it does depends on the batch size")


def note_comparison(graph: Graph, name: str, arguments: Sequence[Any]) -> None:
    if name in _COMPARISONS and all(type(argument) is int for argument in arguments):
        graph.comparison = arguments[0], arguments[1]
    elif name in ("eq", "ne") and isinstance(arguments[0], (list, tuple)):
        for pair in zip(*arguments):
            if pair[0] != pair[1] and type(pair[0]) is int:
                graph.comparison = pair


def _equal(graph: Graph, a: Any, b: Any) -> bool:
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all(_equal(graph, *pair) for pair in zip(a, b))
    if isinstance(a, Extent) or isinstance(b, Extent):
        return _compare(graph, "eq", a, b)
    if isinstance(a, (Rows, Constant, _Message)) or isinstance(b, _Message):
        raise NotLowerable("its control flow depends on data")
    if a != b:
        note_comparison(graph, "eq", (a, b))
    return a == b


def _compare(graph: Graph, name: str, a: Any, b: Any) -> bool:
    """The answer for batches of 2 and more. Batches of 0 or 1 that differ are not covered."""
    (a_batch, a_factor), (b_batch, b_factor) = split_extent(a), split_extent(b)
    if a_batch and b_batch and sorted(a_batch) != sorted(b_batch):
        raise _depends_on_batch()

    def answer(batch: float) -> bool:
        return _COMPARISONS[name](
            a_factor * (batch if a_batch else 1), b_factor * (batch if b_batch else 1)
        )

    usual = answer(2.0**62)
    fixed, factor = (b_factor, a_factor) if a_batch else (a_factor, b_factor)
    if answer(2) != usual or (not (a_batch and b_batch) and fixed > 2 * factor):
        raise _depends_on_batch()
    graph.skips_zero |= answer(0) != usual
    graph.skips_one |= answer(1) != usual
    return usual


def on_extents(graph: Graph, name: str, arguments: Sequence[Any]) -> Any:
    """Arithmetic on the batch size. A traced model does it on tensors, which stay `Extent`s."""
    if name in _SAME_NUMBER:
        return arguments[0]
    a, b, *rest = [graph.constants.plain(value) for value in (*arguments, None)]
    if name in ("eq", "ne"):
        return _equal(graph, a, b) == (name == "eq")
    if not all(isinstance(value, (int, Extent)) for value in (a, b)):
        raise _depends_on_batch()
    if name in _COMPARISONS:
        return _compare(graph, name, a, b)
    (a_batch, a_factor), (b_batch, b_factor) = split_extent(a), split_extent(b)
    if name == "mul" and min(a_factor, b_factor) > 0 and not set(a_batch) & set(b_batch):
        return make_extent(a_batch + b_batch, a_factor * b_factor)
    rounds = name in ("floordiv", "floor_divide") or (name == "div" and rest[0] is not None)
    if rounds and b_factor > 0 and set(b_batch) <= set(a_batch):
        if a_factor % b_factor:
            raise WrongExtent(a_factor, b_factor)
        return make_extent([axis for axis in a_batch if axis not in b_batch], a_factor // b_factor)
    raise _depends_on_batch()
