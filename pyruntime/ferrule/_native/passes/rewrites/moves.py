"""Moves less data: reads a value where it was made, and writes each element once."""

from __future__ import annotations

from typing import Sequence

from ferrule._native.ir import Node, Size, families
from ferrule._native.ir import primitives as p
from ferrule._native.ir.regions import Region, common_axis, cuts_of
from ferrule._native.passes.rewrites.usage import Usage
from ferrule._native.passes.rewrites.views import kept_axes, moved, under_views, viewed

#: A slice across more parts of a concat than this reads the concat, if others need that too.
_MOST_PARTS_READ = 4
#: Limits that keep the time linear, and the recursion shallow.
_MOST_UPDATES_PASSED, _MOST_LEVELS = 512, 16


def rewritten(node: Node, usage: Usage, is_updated_further: bool) -> Node | None:
    if node.op == "slice":
        return _read(node.inputs[0], Region.of(node), usage, _MOST_LEVELS)
    if node.op == "update":
        return _overwritten(node) or (None if is_updated_further else _as_concat(node, usage))
    if node.op == "concat":
        return _flattened(node, usage)
    if node.op in families.REARRANGEMENTS:
        return _as_one_view(node)
    return None


def _read(x: Node, region: Region, usage: Usage, levels: int) -> Node:
    """A region of `x`, from as near to where its values were made as can be told."""
    conditions = x.graph.conditions
    for _ in range(_MOST_UPDATES_PASSED):
        if x.op != "update":
            break
        if inner := region.within(Region.of(x), conditions):
            x, region = x.inputs[1], inner
        elif region.misses(Region.of(x), conditions):
            x = x.inputs[0]
        else:
            break
    if not levels or not region.cut_axes(x.shape):
        return region.read(x)
    if x.op == "slice":
        whole = region.read(x)
        is_slice = whole.op == "slice"
        return _read(whole.inputs[0], Region.of(whole), usage, levels - 1) if is_slice else whole
    if x.op == "concat":
        return _read_parts(x, region, usage, levels - 1) or region.read(x)
    return _read_under_views(x, region, usage, levels - 1) or region.read(x)


def _read_parts(x: Node, region: Region, usage: Usage, levels: int) -> Node | None:
    conditions, axis = x.graph.conditions, x["axis"]
    (low, high), start = region.ends(axis), 0
    found: list[tuple[Node, Region]] = []
    for part in x.inputs:
        stop = start + part.shape[axis]
        if inner := region.within(Region.along(axis, start, part.shape[axis], x.shape), conditions):
            return _read(part, inner, usage, levels)
        if not (conditions.is_at_least(low, stop) or conditions.is_at_least(start, high + 1)):
            first, last = _larger(low, start, x), _larger(-high - 1, -stop, x)
            if first is None or last is None or region.steps[axis] != 1:
                return None
            starts = p.replaced(region.starts, axis, first - start)
            found.append(
                (
                    part,
                    region._replace(
                        starts=starts, shape=p.replaced(region.shape, axis, -last - first)
                    ),
                )
            )
        start = stop
    if not found or (len(found) > _MOST_PARTS_READ and not usage.is_private(x)):
        return None
    return p.concat([_read(part, inner, usage, min(levels, 1)) for part, inner in found], axis)


def _larger(a: Size, b: Size, like: Node) -> Size | None:
    conditions = like.graph.conditions
    return a if conditions.is_at_least(a, b) else b if conditions.is_at_least(b, a) else None


def _read_under_views(x: Node, region: Region, usage: Usage, levels: int) -> Node | None:
    base, views = under_views(x)
    if not views or base.op not in ("concat", "update", "slice"):
        return None
    kept = kept_axes(base, views)
    if not set(region.cut_axes(x.shape)) <= set(kept.values()):
        return None
    starts: list[Size] = [0] * base.rank
    shape, steps = list(base.shape), [1] * base.rank
    for below, above in kept.items():
        starts[below], shape[below] = region.starts[above], region.shape[above]
        steps[below] = region.steps[above]
    inner = Region(tuple(starts), tuple(shape), tuple(steps))
    found = _read(base, inner, usage, levels)
    return viewed(found, views) if base.op == "slice" or found is not inner.read(base) else None


def _overwritten(node: Node) -> Node | None:
    (base, part), region = node.inputs, Region.of(node)
    if part.op == "slice" and part.inputs[0] is base and Region.of(part) == region:
        return base
    if base.op == "update" and Region.of(base).within(region, node.graph.conditions):
        return region.write(base.inputs[0], part)
    return None


def _as_concat(node: Node, usage: Usage) -> Node | None:
    """A chain of updates that fill their array, or all of it but what stays one number."""
    parts, base = {Region.of(node): node.inputs[1]}, node.inputs[0]
    while base.op == "update" and usage.is_private(base):
        parts.setdefault(Region.of(base), base.inputs[1])
        base = base.inputs[0]
    axis = common_axis(list(parts), node.shape)
    if axis is None:
        return None
    cuts = cuts_of(list(parts), axis, node.shape[axis], node.graph.conditions)
    if cuts is None:
        return None
    runs = [Region.along(axis, a, b - a, node.shape) for a, b in zip(cuts, cuts[1:])]
    is_filled = len(runs) == len(parts)
    if not set(parts) <= set(runs) or not (is_filled or p.unexpanded(base).count == 1):
        return None
    return p.concat([parts.get(run) or run.read(base) for run in runs], axis)


def _flattened(node: Node, usage: Usage) -> Node | None:
    axis = node["axis"]
    parts: list[Node] = []
    for part in node.inputs:
        is_nested = part.op == "concat" and part["axis"] == axis and usage.is_private(part)
        for each in part.inputs if is_nested else [part]:
            both = _adjoining(parts[-1], each, axis) if parts else None
            if both:
                parts[-1] = both
            else:
                parts.append(each)
    return p.concat(parts, axis)


def _adjoining(a: Node, b: Node, axis: int) -> Node | None:
    """Both as one slice, or as one repeated value."""
    shape = p.replaced(a.shape, axis, a.shape[axis] + b.shape[axis])
    if p.unexpanded(a) is p.unexpanded(b) and p.unexpanded(a).shape[axis] == 1:
        return p.expand(p.unexpanded(a), shape)
    if a.op != "slice" or b.op != "slice" or a.inputs != b.inputs:
        return None
    first, second = Region.of(a), Region.of(b)
    after = p.replaced(first.starts, axis, first.starts[axis] + first.shape[axis])
    if (second.starts, second.steps) != (after, first.steps) or first.steps[axis] != 1:
        return None
    return first._replace(shape=shape).read(a.inputs[0])


def _as_one_view(node: Node) -> Node | None:
    """Views that only move axes about, as one permutation at most."""
    base, views = under_views(node)
    if _permutations(views) < 2:
        return None
    return moved(base, kept_axes(base, views), node.rank)


def _permutations(views: Sequence[Node]) -> int:
    return sum(view.op == "permute" for view in views)
