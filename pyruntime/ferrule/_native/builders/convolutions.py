"""Convolutions of [batch, channels, *grid] on 1 to 3 axes, and their transposes."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Iterator, Sequence

from ferrule._native.builders import padding, shapes
from ferrule._native.builders.padding import Widths
from ferrule._native.errors import WrongKind
from ferrule._native.ir import Node, Size, sizes
from ferrule._native.ir import primitives as p


def per_channel(x: Node, values: Node) -> Node:
    """A vector, shaped to run along axis 1 of `x`."""
    if values.dtype != x.dtype:
        raise WrongKind(x.dtype, values.dtype)
    x.graph.conditions.require_equal(x.shape[shapes.axis_of(x, 1)], values.count)
    return shapes.along(values, 1, x.rank)


def reach_of(taps: Size, dilation: int) -> Size:
    return (taps - 1) * dilation + 1


def windows(
    x: Node, taps: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Iterator[Node]:
    """For each tap of a window on the last axes, in row-major order, a view of what it sees."""
    kept = x.rank - len(taps)
    shape = list(x.shape[:kept])
    for extent, count, step, spacing in zip(x.shape[kept:], taps, stride, dilation):
        x.graph.conditions.require_at_least(extent, reach_of(count, spacing))
        shape.append((extent - reach_of(count, spacing)) // step + 1)
    for tap in itertools.product(*map(range, taps)):
        starts = [0] * kept + [index * spacing for index, spacing in zip(tap, dilation)]
        yield p.take_region(x, starts, shape, [1] * kept + list(stride))


def convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sequence[int],
    widths: Widths,
    dilation: Sequence[int],
    groups: int = 1,
) -> Node:
    """The weight is [outputs, channels / groups, *taps], and need not be constant."""
    shapes.require_rank(weight, len(stride) + 2)
    shapes.require_rank(x, weight.rank)
    if x.dtype != weight.dtype:
        raise WrongKind(x.dtype, weight.dtype)
    x, widths = _without_zeros(*padding.cropped(x, widths))
    if weight.is_constant and x.is_real:
        y = p.conv(x, weight, stride, widths, dilation, groups)
    else:
        y = _sum_over_taps(padding.constant(x, widths), weight, stride, dilation, groups)
    return y if bias is None else y + per_channel(y, bias)


def _without_zeros(x: Node, widths: Widths) -> tuple[Node, Widths]:
    """If the model pads with zeros itself, that becomes the convolution's own padding."""
    if x.op != "update" or set(x["steps"]) != {1}:
        return x, widths
    filler, inner = p.unexpanded(x.inputs[0]), x.inputs[1]
    is_literal = filler.is_constant and not filler.depends_on_weights
    if not is_literal or inner.shape[:2] != x.shape[:2] or x.graph.value(filler).any():
        return x, widths
    places = zip(widths, x["starts"][2:], inner.shape[2:], x.shape[2:])
    return inner, [(a + start, b + whole - own - start) for (a, b), start, own, whole in places]


def _sum_over_taps(
    x: Node, weight: Node, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Node:
    conditions = x.graph.conditions
    outputs, channels = weight.shape[:2]
    conditions.require_equal(x.shape[1], channels * groups)
    taps = [conditions.fix(count) for count in weight.shape[2:]]
    x = p.reshape(x, (x.shape[0], groups, 1, channels, *x.shape[2:]))
    kernels = p.reshape(weight, (1, groups, outputs // groups, channels, math.prod(taps)))
    one_tap = (*kernels.shape[:4], *(1 for _ in taps))
    terms = (
        p.contract(seen, p.reshape(p.narrow(kernels, 4, tap, 1), one_tap), [3])
        for tap, seen in enumerate(windows(x, taps, stride, dilation))
    )
    return shapes.flatten(functools.reduce(operator.add, terms), 1, 3)


def transposed(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sequence[int],
    starts: Sequence[Size],
    grid: Sequence[Size],
    dilation: Sequence[int],
    groups: int = 1,
) -> Node:
    """The adjoint of `convolution` with this weight, for an input with the extents `grid` that is
    padded by `starts` in front. So the weight is [channels, outputs / groups, *taps]."""
    conditions = x.graph.conditions
    shapes.require_rank(weight, len(stride) + 2)
    shapes.require_rank(x, weight.rank)
    conditions.require_equal(x.shape[1], weight.shape[0])
    for extent in grid:
        conditions.require_at_least(extent, 1)
    starts = [conditions.resolve(start) for start in starts]
    if not sizes.is_static(starts):
        known = [start if isinstance(start, int) else 0 for start in starts]
        extra = [start - own for start, own in zip(starts, known)]
        wider = [extent + more for extent, more in zip(grid, extra)]
        whole = transposed(x, weight, bias, stride, known, wider, dilation, groups)
        return p.take_region(whole, (0, 0, *extra), (*whole.shape[:2], *grid))

    taps = [conditions.fix(count) for count in weight.shape[2:]]
    kernels = shapes.transpose(shapes.unflatten(weight, 0, [groups, -1]), 1, 2)
    is_even = all(s == 1 or (d == 1 and k % s == 0) for k, s, d in zip(taps, stride, dilation))
    build = _all_phases_at_once if is_even else _phase_by_phase
    return build(x, kernels, bias, stride, list(map(conditions.fix, starts)), grid, dilation)


def _shifted(
    x: Node,
    kernels: Node,
    bias: Node | None,
    before: Sequence[int],
    grid: Sequence[Size],
    dilation: Sequence[int],
) -> Node:
    """Convolves by [groups, outputs, channels, *taps], with the zeros behind that `grid` needs."""
    larger = x.graph.conditions.larger
    widths = [
        (max(first, 0), larger(wanted + reach_of(taps, spacing) - 1 - first - extent, 0))
        for first, wanted, extent, taps, spacing in zip(
            before, grid, x.shape[2:], kernels.shape[3:], dilation
        )
    ]
    groups = x.graph.conditions.fix(kernels.shape[0])
    y = convolution(
        x, shapes.flatten(kernels, 0, 1), bias, [1] * len(grid), widths, dilation, groups
    )
    return p.take_region(y, (0, 0, *(max(-first, 0) for first in before)), (*y.shape[:2], *grid))


def _all_phases_at_once(
    x: Node,
    kernels: Node,
    bias: Node | None,
    stride: Sequence[int],
    starts: Sequence[int],
    grid: Sequence[Size],
    dilation: Sequence[int],
) -> Node:
    """One convolution gives each place within a stride as channels, which then move to the grid."""
    (groups, outputs, channels, *taps), axes = kernels.shape, range(len(stride))
    own = [count // step for count, step in zip(taps, stride)]
    kernels = p.reshape(kernels, (groups, outputs, channels, *itertools.chain(*zip(own, stride))))
    for axis in axes:
        kernels = shapes.flip(kernels, 3 + 2 * axis)
    kernels = p.permute(kernels, [0, *(4 + 2 * a for a in axes), 1, 2, *(3 + 2 * a for a in axes)])
    kernels = shapes.flatten(kernels, 1, len(stride) + 1)
    if bias is not None:
        spread = (groups, math.prod(stride), outputs)
        bias = shapes.flatten(p.expand(p.reshape(bias, (groups, 1, outputs)), spread))

    within = [start % step for start, step in zip(starts, stride)]
    coarse = [(a + extent + step - 1) // step for a, extent, step in zip(within, grid, stride)]
    before = [(k - 1) * d - a // s for k, d, a, s in zip(own, dilation, starts, stride)]
    y = _shifted(x, kernels, bias, list(map(x.graph.conditions.fix, before)), coarse, dilation)
    y = p.reshape(y, (x.shape[0], groups, *stride, outputs, *coarse))
    last = 2 + len(stride)
    y = p.permute(y, [0, 1, last, *itertools.chain(*((last + 1 + a, 2 + a) for a in axes))])
    y = p.reshape(y, (x.shape[0], groups * outputs, *map(operator.mul, coarse, stride)))
    return p.take_region(y, (0, 0, *within), (*y.shape[:2], *grid))


def _phase_by_phase(
    x: Node,
    kernels: Node,
    bias: Node | None,
    stride: Sequence[int],
    starts: Sequence[int],
    grid: Sequence[Size],
    dilation: Sequence[int],
) -> Node:
    """Each place within a stride has a convolution by just the taps that reach it."""
    y = shapes.full(x.graph, (x.shape[0], sizes.product(kernels.shape[:2]), *grid), 0, x.dtype)
    y = y if bias is None else p.expand(per_channel(y, bias), y.shape)
    common = list(map(math.gcd, stride, dilation))
    coarse = [(extent + step - 1) // step for extent, step in zip(grid, stride)]
    for phase in itertools.product(*map(range, stride)):
        own, before = kernels, []
        for axis, (place, start, step, spacing) in enumerate(zip(phase, starts, stride, dilation)):
            taps = range(x.graph.conditions.fix(kernels.shape[3 + axis]))
            reaching = [tap for tap in taps if (tap * spacing - place - start) % step == 0]
            if not reaching:
                break
            own = p.narrow(own, 3 + axis, reaching[-1], len(reaching), -step // common[axis])
            before.append((reaching[-1] * spacing - place - start) // step)
        else:
            part = _shifted(
                x, own, bias, before, coarse, list(map(operator.floordiv, dilation, common))
            )
            counts = [(n - place + step - 1) // step for n, place, step in zip(grid, phase, stride)]
            part = p.take_region(part, (0,) * x.rank, (*part.shape[:2], *counts))
            y = p.update(y, part, (0, 0, *phase), (1, 1, *stride))
    return y


def depth_to_space(x: Node, factor: int, channels_outermost: bool = True) -> Node:
    """[..., channels * factor * factor, height, width] to [..., channels, taller, wider]."""
    split = [-1, factor, factor] if channels_outermost else [factor, factor, -1]
    blocks = shapes.unflatten(x, -3, split)
    blocks = shapes.move_axes(blocks, [-4, -3] if channels_outermost else [-5, -4], [-3, -1])
    return p.reshape(blocks, (*blocks.shape[:-4], x.shape[-2] * factor, x.shape[-1] * factor))


def space_to_depth(x: Node, factor: int, channels_outermost: bool = True) -> Node:
    blocks = shapes.unflatten(shapes.unflatten(x, -2, [-1, factor]), -1, [-1, factor])
    blocks = shapes.move_axes(blocks, [-3, -1], [-4, -3] if channels_outermost else [-5, -4])
    return shapes.flatten(blocks, -5, -3)
