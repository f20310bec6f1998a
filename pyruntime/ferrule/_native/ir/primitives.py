"""The few operations that a graph is made of. Builders make all others from them.

Each function checks its operands, requires what their sizes must meet, and simplifies where that is
plainly right. Axes count from 0. An axis of static extent 1 broadcasts wherever one can, and
`expand` is moved behind other operations, so that nothing is computed more often than it must be.
"""

from __future__ import annotations

from typing import Sequence

from ferrule._native.errors import Misfit, NotLowerable
from ferrule._native.ir import functions
from ferrule._native.ir.node import Node, Operand
from ferrule._native.ir.settled import is_settled
from ferrule._native.ir.sizes import Formula, Shape, Size, product


def _resolved(x: Node, sizes: Sequence[Size]) -> Shape:
    return tuple(map(x.graph.conditions.resolve, sizes))


def _require_rank(x: Node, rank: int) -> None:
    if x.rank != rank:
        raise Misfit(f"an array has {x.rank} axes where the model needs {rank}")


def _is_implied(x: Node, difference: Size) -> bool:
    """Whether a pass may take it to be zero. Operands that plainly do not fit still fail."""
    return is_settled.get() and x.graph.conditions.hint(difference) == 0


def _require_equal(x: Node, found: Size, expected: Size) -> None:
    if found != expected and not _is_implied(x, found - expected):
        x.graph.conditions.require_equal(found, expected)


def _require_alike(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if node.dtype != nodes[0].dtype:
            raise NotLowerable(f"it combines {nodes[0].dtype} values with {node.dtype} values")


def replaced(shape: Sequence[Size], axis: int, extent: Size) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def unexpanded(x: Node) -> Node:
    return x.inputs[0] if x.op == "expand" else x


def broadcast_shape(nodes: Sequence[Node]) -> Shape:
    """By NumPy's rules."""
    rank = max(node.rank for node in nodes)
    shape: list[Size] = [1] * rank
    for node in nodes:
        for axis, extent in enumerate(node.shape, rank - node.rank):
            shape[axis] = node.graph.conditions.broadcast(shape[axis], extent)
    return _resolved(nodes[0], shape)


# ---- Views ----


def reshape(x: Node, shape: Sequence[Size]) -> Node:
    _require_equal(x, x.count, product(shape))
    shape = _resolved(x, shape)
    if x.op == "reshape":
        x = x.inputs[0]
    if shape == x.shape:
        return x
    if x.op == "expand":
        inner = x.inputs[0]
        if inner.count == 1:
            return expand(reshape(inner, (1,) * len(shape)), shape)
        if [n for n in shape if n != 1] == [n for n in x.shape if n != 1]:
            narrow = (own for own, wide in zip(inner.shape, x.shape) if wide != 1)
            return expand(reshape(inner, [1 if n == 1 else next(narrow) for n in shape]), shape)
    return x.graph.node("reshape", [x], x.dtype, shape)


def with_rank(x: Node, rank: int) -> Node:
    """With axes of extent 1 in front."""
    return x if x.rank >= rank else reshape(x, (1,) * (rank - x.rank) + x.shape)


def permute(x: Node, axes: Sequence[int]) -> Node:
    _require_rank(x, len(axes))
    assert sorted(axes) == list(range(x.rank)), axes
    shape = [x.shape[axis] for axis in axes]
    if x.op == "expand":
        return expand(permute(x.inputs[0], axes), shape)
    if x.op == "permute":
        return permute(x.inputs[0], [x["axes"][axis] for axis in axes])
    moved = [axis for axis in axes if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    return x.graph.node("permute", [x], x.dtype, shape, axes=tuple(axes))


def expand(x: Node, shape: Sequence[Size]) -> Node:
    """Broadcast to `shape`, which may have more axes."""
    x = with_rank(x, len(shape))
    _require_rank(x, len(shape))
    conditions = x.graph.conditions
    for axis, extent in enumerate(shape):
        if x.shape[axis] != 1 and x.shape[axis] != extent:
            conditions.require_equal(conditions.broadcast(extent, x.shape[axis]), extent)
    x = unexpanded(x)
    shape = [new if own == 1 else own for own, new in zip(x.shape, _resolved(x, shape))]
    return x if tuple(shape) == x.shape else x.graph.node("expand", [x], x.dtype, shape)


def take_region(
    x: Node, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[int] | None = None
) -> Node:
    """The op "slice": element i of an axis is x's `start + i * step`, and a step may be negative.
    The caller sees to it that the region lies within `x`."""
    starts, shape = _resolved(x, starts), _resolved(x, shape)
    steps = tuple(1 if n == 1 else step for n, step in zip(shape, steps or (1,) * x.rank))
    if x.op == "expand":
        inner = x.inputs[0]
        spread = [extent == 1 for extent in inner.shape]
        within = [[0 if s else a, 1 if s else n] for s, a, n in zip(spread, starts, shape)]
        return expand(take_region(inner, *zip(*within), steps), shape)  # type: ignore[call-arg]
    if x.op == "iota" and shape == (1,):
        return reshape(scalar_like(x, starts[0]), shape)
    if x.op == "slice":
        starts = tuple(a + b * step for a, b, step in zip(x["starts"], starts, x["steps"]))
        return take_region(x.inputs[0], starts, shape, [a * b for a, b in zip(steps, x["steps"])])
    if _is_whole(x, starts, shape, steps):
        return x
    if _updates_region(x, starts, shape, steps):
        return x.inputs[1]
    return x.graph.node("slice", [x], x.dtype, shape, starts=starts, steps=steps)


def _is_whole(x: Node, starts: Shape, shape: Shape, steps: Sequence[int]) -> bool:
    return shape == x.shape and all(a == 0 and step == 1 for a, step in zip(starts, steps))


def _updates_region(x: Node, starts: Shape, shape: Shape, steps: Sequence[int]) -> bool:
    return x.op == "update" and (x["starts"], x.inputs[1].shape, x["steps"]) == (
        starts,
        shape,
        steps,
    )


def narrow(x: Node, axis: int, start: Size, count: Size, step: int = 1) -> Node:
    """`take_region` along one axis."""
    steps = [step if each == axis else 1 for each in range(x.rank)]
    return take_region(
        x, replaced((0,) * x.rank, axis, start), replaced(x.shape, axis, count), steps
    )


# ---- Moving data ----


def update(
    base: Node, part: Node, starts: Sequence[Size], steps: Sequence[int] | None = None
) -> Node:
    """`base` with `part` in place of the region that `take_region` would give."""
    _require_alike([base, part])
    _require_rank(part, base.rank)
    starts = _resolved(base, starts)
    steps = tuple(1 if n == 1 else step for n, step in zip(part.shape, steps or (1,) * base.rank))
    if part.count == 0:
        return base
    if _is_whole(base, starts, part.shape, steps):
        return part
    if _updates_region(base, starts, part.shape, steps):
        base = base.inputs[0]
    return base.graph.node(
        "update", [base, part], base.dtype, base.shape, starts=starts, steps=steps
    )


def concat(parts: Sequence[Node], axis: int) -> Node:
    first = parts[0]
    _require_alike(parts)
    for part in parts:
        _require_rank(part, first.rank)
        for other in set(range(first.rank)) - {axis}:
            _require_equal(first, part.shape[other], first.shape[other])
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    if len(parts) == 1:
        return parts[0]
    shape = replaced(first.shape, axis, sum(part.shape[axis] for part in parts))
    return first.graph.node("concat", parts, first.dtype, shape, axis=axis)


def gather(x: Node, index: Node, axis: int) -> Node:
    """Along `axis` the result has x's elements at `index`. Both have one rank, and their other
    axes broadcast. An index that is negative or too large fails the call."""
    _require_rank(index, x.rank)
    assert index.dtype == "int64", index
    conditions = x.graph.conditions
    shape = [
        index.shape[axis]
        if each == axis
        else conditions.broadcast(x.shape[each], index.shape[each])
        for each in range(x.rank)
    ]
    index = unexpanded(index)
    x = expand(unexpanded(x), replaced(unexpanded(x).shape, axis, x.shape[axis]))
    own = [
        i if each == axis or n == 1 else n for each, (n, i) in enumerate(zip(x.shape, index.shape))
    ]
    return expand(x.graph.node("gather", [x, index], x.dtype, own, axis=axis), shape)


def scatter(how: str, x: Node, index: Node, axis: int, count: Size) -> Node:
    """Along `axis` the result has `count` elements: each combines, in order, those of `x` whose
    `index` names it. `index` broadcasts to `x`, and fails the call as in `gather`."""
    _require_rank(index, x.rank)
    assert index.dtype == "int64" and how in functions.COMBINATIONS, (index, how)
    index = unexpanded(expand(index, x.shape))
    shape = replaced(x.shape, axis, count)
    return x.graph.node("scatter", [x, index], x.dtype, shape, how=how, axis=axis)


def argsort(x: Node, axis: int, descending: bool = False) -> Node:
    """Stable, with NaN as the largest value."""
    return x.graph.node("argsort", [x], "int64", x.shape, axis=axis, descending=descending)


# ---- Arithmetic ----


def cast(x: Node, dtype: str) -> Node:
    """Reals go to integers by truncation, and to bool by `!= 0`."""
    if x.dtype == dtype:
        return x
    if dtype == "bool":
        return apply("not_equal", x, 0)
    inner = unexpanded(x)
    return expand(x.graph.node("cast", [inner], dtype, inner.shape), x.shape)


def scalar_like(x: Node, value: Operand) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, Formula):
        return cast(x.graph.size(value), x.dtype)
    assert x.is_real or value == int(value), (x, value)
    return x.graph.constant(value, x.dtype)


def apply(function: str, *operands: Operand) -> Node:
    """The op "map": one of `functions.FUNCTIONS`. Nothing is promoted: cast first."""
    first = int(function == "where")
    like = next(each for each in operands[first:] if isinstance(each, Node))
    nodes = [scalar_like(like, each) for each in operands]
    _require_alike(nodes[first:])
    assert function in functions.FUNCTIONS and (not first or nodes[0].dtype == "bool"), function
    assert function not in (functions.FOR_INTEGERS if like.is_real else functions.FOR_REALS), like
    shape = broadcast_shape(nodes)
    nodes = [with_rank(unexpanded(node), len(shape)) for node in nodes]
    own = [n if any(x.shape[axis] != 1 for x in nodes) else 1 for axis, n in enumerate(shape)]
    dtype = "bool" if function in functions.COMPARISONS else like.dtype
    return expand(like.graph.node("map", nodes, dtype, own, function=function), shape)


def reduce(how: str, x: Node, axes: Sequence[int]) -> Node:
    """Combine along `axes`, which stay with extent 1. On bool, "max" is any and "min" is all."""
    assert how in functions.COMBINATIONS and (x.dtype != "bool" or how in ("max", "min")), how
    axes = tuple(sorted({axis for axis in axes if x.shape[axis] != 1}))
    if not axes:
        return x
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    return x.graph.node("reduce", [x], x.dtype, shape, how=how, axes=axes)


def contract(a: Node, b: Node, axes: Sequence[int]) -> Node:
    """`reduce("sum", a * b, axes)` without the product in memory, for operands of one rank."""
    _require_rank(b, a.rank)
    _require_alike([a, b])
    whole = broadcast_shape([a, b])
    shape = [1 if axis in axes else extent for axis, extent in enumerate(whole)]

    def lean(x: Node) -> Node:
        own = unexpanded(x).shape
        return expand(unexpanded(x), [x.shape[i] if i in axes else n for i, n in enumerate(own)])

    a, b = lean(a), lean(b)
    shared = tuple(sorted(axis for axis in axes if a.shape[axis] != 1 and b.shape[axis] != 1))
    a, b = (reduce("sum", x, [axis for axis in axes if axis not in shared]) for x in (a, b))
    if not shared or not a.is_real or 0 in whole:
        return expand(reduce("sum", a * b, shared), shape)
    own = [1 if a.shape[axis] == 1 == b.shape[axis] else n for axis, n in enumerate(shape)]
    return expand(a.graph.node("contract", [a, b], a.dtype, own, axes=shared), shape)


def conv(
    x: Node,
    weight: Node,
    stride: Sequence[int],
    padding: Sequence[tuple[Size, Size]],
    dilation: Sequence[int],
    groups: int = 1,
) -> Node:
    """Correlates [batch, channels, *grid] with a constant [outputs, channels / groups, *taps], on
    1 to 3 axes. `padding` is the zeros before and after each axis, and is not negative."""
    assert weight.is_constant and 3 <= weight.rank <= 5, weight
    _require_rank(x, weight.rank)
    _require_alike([x, weight])
    conditions = x.graph.conditions
    conditions.require_equal(x.shape[1], weight.shape[1] * groups)
    shape = [x.shape[0], weight.shape[0]]
    for axis, (step, (before, after), spacing) in enumerate(zip(stride, padding, dilation), 2):
        padded, reach = x.shape[axis] + before + after, (weight.shape[axis] - 1) * spacing + 1
        if not is_settled.get():
            conditions.require_at_least(padded, reach)
            if isinstance(x.shape[axis], Formula):  # As torch does, and as the adjoint needs.
                conditions.require_at_least(x.shape[axis], 1)
        shape.append((padded - reach) // step + 1)
    padding = tuple(_resolved(x, pair) for pair in padding)  # type: ignore[misc]
    geometry = {"stride": tuple(stride), "padding": padding, "dilation": tuple(dilation)}
    return x.graph.node("conv", [x, weight], x.dtype, shape, **geometry, groups=groups)


def rounding(x: Node) -> Node:
    """A product, with leave to round its factors to bfloat16. Anything else stays as it is."""
    if x.op not in ("contract", "conv"):
        return x
    return x.graph.node(x.op, x.inputs, x.dtype, x.shape, **{**x.attributes, "rounds": True})


# ---- Derivatives ----


def detach(x: Node) -> Node:
    """The same values, through which no derivative passes."""
    if (x.is_constant and not x.depends_on_weights) or not x.is_real or x.op == "detach":
        return x
    return x.graph.node("detach", [x], x.dtype, x.shape)


def variable(x: Node) -> Node:
    """The same values as a node that is never merged with another, to differentiate by."""
    return x.graph.node("variable", [x], x.dtype, x.shape, serial=x.graph.count)


# ---- Nodes with several results ----


def part(whole: Node, index: int, dtype: str, shape: Sequence[Size]) -> Node:
    return whole.graph.node("part", [whole], dtype, shape, index=index)
