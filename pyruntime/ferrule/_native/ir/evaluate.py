"""The meaning of each primitive, in NumPy. It folds constants, and tests compare plans with it."""

from __future__ import annotations

import itertools
from typing import Any, Callable, Dict, Iterable

import numpy as np

from ferrule._native.ir.functions import COMBINATIONS, FUNCTIONS, identity_of
from ferrule._native.ir.node import Node, in_order
from ferrule._native.ir.sizes import Size, Symbol, value_of

Values = Dict[Node, Any]


class _Call:
    """One node, with its sizes as numbers."""

    def __init__(self, node: Node, values: Values, symbols: dict[Symbol, int]) -> None:
        self.node, self.values, self.symbols = node, values, symbols
        self.shape = tuple(map(self.number, node.shape))

    def number(self, size: Size) -> int:
        return value_of(self.node.graph.conditions.resolve(size), self.symbols)

    def region(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        region = []
        for start, step, count in zip(
            map(self.number, self.node["starts"]), self.node["steps"], shape
        ):
            stop = start + step * count
            region.append(slice(start, stop if stop >= 0 else None, step) if count else slice(0))
        return tuple(region)


def _update(call: _Call, base: np.ndarray, part: np.ndarray) -> np.ndarray:
    result = base.copy()
    result[call.region(part.shape)] = part
    return result


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64) if array.dtype == np.float32 else array


def _reduce(call: _Call, x: np.ndarray) -> np.ndarray:
    how = call.node["how"]
    initial = identity_of(how, call.node.dtype)
    return COMBINATIONS[how].reduce(_wide(x), call.node["axes"], keepdims=True, initial=initial)


def _contract(call: _Call, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    operands: list[Any] = []
    for x in (a, b):
        axes = [axis for axis, extent in enumerate(x.shape) if extent != 1]
        operands += [_wide(x).reshape([x.shape[axis] for axis in axes]), axes]
    kept = [axis for axis, extent in enumerate(call.shape) if extent != 1]
    return np.einsum(*operands, kept, optimize=True).reshape(call.shape)


def _conv(call: _Call, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    node, (batch, outputs, *grid) = call.node, call.shape
    x = np.pad(_wide(x), [(0, 0), (0, 0), *(tuple(map(call.number, p)) for p in node["padding"])])
    groups, channels = node["groups"], weight.shape[1]
    whole: Any = slice(None)
    total = np.zeros((batch, groups, outputs // groups, int(np.prod(grid))))
    for tap in itertools.product(*map(range, weight.shape[2:])):
        steps = zip(tap, node["dilation"], node["stride"], grid)
        window = x[(whole, whole, *(slice(t * d, t * d + s * n, s) for t, d, s, n in steps))]
        matrices = weight[(whole, whole, *tap)].reshape(groups, -1, channels)
        total += matrices @ window.reshape(batch, groups, channels, total.shape[-1])
    return total.reshape(call.shape)


def _check_range(index: np.ndarray, count: int) -> None:
    if index.size and not 0 <= index.min() <= index.max() < count:
        raise IndexError(f"an index is out of range for an axis of extent {count}")


def _gather(call: _Call, x: np.ndarray, index: np.ndarray) -> np.ndarray:
    _check_range(index, x.shape[call.node["axis"]])
    return np.take_along_axis(x, index, call.node["axis"])


def _scatter(call: _Call, x: np.ndarray, index: np.ndarray) -> np.ndarray:
    axis, how = call.node["axis"], call.node["how"]
    _check_range(index, call.shape[axis])
    result = np.full(call.shape, identity_of(how, call.node.dtype), x.dtype)
    places: list[Any] = list(np.indices(x.shape, sparse=True))
    places[axis] = index
    COMBINATIONS[how].at(result, tuple(places), x)
    return result


def _argsort(call: _Call, x: np.ndarray) -> np.ndarray:
    axis = call.node["axis"]
    if not call.node["descending"]:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def _scan(call: _Call, *inputs: np.ndarray) -> list[np.ndarray]:
    body = call.node["body"]
    carried = list(inputs[: len(body.carried)])
    sequences = inputs[len(body.carried) : len(body.carried) + len(body.items)]
    turns = range(call.number(call.node["turns"]))
    emitted = [np.empty((len(turns), *map(call.number, n.shape)), n.dtype) for n in body.emitted]
    for turn in reversed(turns) if call.node["reverse"] else turns:
        values = dict(zip(body.captured, inputs[len(carried) + len(sequences) :]))
        values.update(zip(body.carried, carried))
        values.update((item, np.asarray(each[turn])) for item, each in zip(body.items, sequences))
        evaluate([*body.following, *body.emitted], values, call.symbols)
        carried = [values[node] for node in body.following]
        for stack, node in zip(emitted, body.emitted):
            stack[turn] = values[node]
    return carried + emitted


_MEANINGS: dict[str, Callable[..., Any]] = {
    "constant": lambda call: call.node["value"].array,
    "weight": lambda call: call.node["read"](),
    "size": lambda call: call.number(call.node["size"]),
    "iota": lambda call: np.arange(call.shape[0]),
    "detach": lambda call, x: x,
    "variable": lambda call, x: x,
    "cast": lambda call, x: x,
    "reshape": lambda call, x: x.reshape(call.shape),
    "permute": lambda call, x: x.transpose(call.node["axes"]),
    "expand": lambda call, x: np.broadcast_to(x, call.shape),
    "slice": lambda call, x: x[call.region(call.shape)],
    "update": _update,
    "concat": lambda call, *parts: np.concatenate(parts, call.node["axis"]),
    "map": lambda call, *operands: FUNCTIONS[call.node["function"]](*operands),
    "reduce": _reduce,
    "contract": _contract,
    "conv": _conv,
    "gather": _gather,
    "scatter": _scatter,
    "argsort": _argsort,
    "scan": _scan,
    "part": lambda call, parts: parts[call.node["index"]],
}


def moved(node: Node, inputs: Iterable[np.ndarray]) -> np.ndarray:
    """What a node of static sizes that only moves elements makes of arrays of any dtype."""
    return _MEANINGS[node.op](_Call(node, {}, {}), *inputs)


def evaluate(roots: Iterable[Node], values: Values, symbols: dict[Symbol, int]) -> None:
    """Add the roots to `values`, which must hold the inputs, slots and noise that they need."""
    with np.errstate(all="ignore"):
        for node in in_order(roots, stops=values.__contains__):
            call = _Call(node, values, symbols)
            result = _MEANINGS[node.op](call, *(values[each] for each in node.inputs))
            if node.dtype:
                result = np.asarray(result).astype(node.dtype, copy=False)
                assert result.shape == call.shape or node.op == "weight", (node, result.shape)
            values[node] = result
