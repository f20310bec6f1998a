"""Groups of elementwise operations that run as one step, and reductions, which may end a group."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field
from typing import Iterator, Sequence, Union

from ferrule._native import packing
from ferrule._native.ir import Node
from ferrule._native.ir.primitives import replaced
from ferrule._native.ir.sizes import Shape, larger, product
from ferrule._native.tensors.steps import (
    COPY,
    ELEMENT_COST,
    FOLD,
    PAIRS,
    STRIP_BYTES,
    Step,
    Steps,
    code_of,
)
from ferrule._native.views import View, itemsize, merge_axes, typical

#: So that a group's strips stay near the first cache, and within MAX_SLOTS of record.h.
MAX_INPUTS, MAX_VALUES, MAX_REQUESTS = 18, 38, 8
_LONG_AXIS = 16


@dataclass(eq=False)
class Load:
    view: View


@dataclass(eq=False)
class Computed:
    function: str
    operands: list[Value]


Value = Union[Load, Computed]


@dataclass(eq=False)
class Group:
    """Values of one dtype and shape. Their nodes may have other shapes of as many elements."""

    dtype: str
    shape: Shape
    loads: list[Load] = field(default_factory=list)
    computed: list[Computed] = field(default_factory=list)
    members: dict[Node, Value] = field(default_factory=dict)
    #: Reductions, all along `fold_axes`, and the value that each combines.
    folds: dict[Node, Value] = field(default_factory=dict)
    fold_axes: tuple[int, ...] = ()
    #: How often its own members and folds use each member.
    inner_uses: collections.Counter[Node] = field(default_factory=collections.Counter)

    def can_take(self, shape: Shape) -> bool:
        if shape == self.shape:
            return True
        return not self.folds and all(load.view.reshaped(shape) for load in self.loads)

    def take(self, shape: Shape) -> None:
        if shape != self.shape:
            for load in self.loads:
                load.view = load.view.reshaped(shape) or load.view
        self.shape = shape

    def absorb(self, other: Group) -> None:
        other.take(self.shape)
        self.loads += other.loads
        self.computed += other.computed
        self.members.update(other.members)
        self.folds.update(other.folds)
        self.fold_axes = self.fold_axes or other.fold_axes
        self.inner_uses += other.inner_uses

    def load(self, view: View) -> Load:
        found = next((load for load in self.loads if load.view == view), None)
        if found is None:
            self.loads.append(found := Load(view))
        return found

    def loaded_views(self) -> list[View]:
        """Groups that have joined may each have loaded the same."""
        return list(dict.fromkeys(load.view for load in self.loads))

    def outgrows(self, axes: Sequence[int]) -> bool:
        """Whether it is far larger than all that it reads, and long along each of these axes.
        Rearranging its inputs for a fold then costs less than storing it would."""
        if any(typical(self.shape[axis]) < _LONG_AXIS for axis in axes):
            return False
        largest = max(typical(product(load.view.lean().shape)) for load in self.loads)
        return typical(product(self.shape)) >= _LONG_AXIS * largest

    def order(self) -> list[int]:
        """It walks memory as its fullest input lies, and ends on an axis that it folds."""

        def fullness(view: View) -> tuple[int, bool]:
            return sum(n != 1 for n in view.lean().shape), view.buffer.constant is None

        order = max((load.view for load in self.loads), key=fullness).order()
        folded = [axis for axis in order if axis in self.fold_axes]
        return [axis for axis in order if axis not in folded[-1:]] + folded[-1:]


def _laid_out(steps: Steps, view: View, dtype: str) -> View:
    """If its last axis is strided, a constant is stored anew and what repeats is copied once, so
    that each is read in place. What repeats is also converted only once."""
    lean = view.lean()
    # The strides of an empty array may be 0 though nothing repeats.
    if view.dtype != dtype and lean.shape != view.shape and 0 not in view.shape:
        return steps.copy(lean, dtype=dtype).expanded(view.shape)
    if view.strides[-1] in (0, 1):
        return view
    if view.is_known:
        return packing.stored(packing.node_of(lean)).expanded(view.shape)
    return view if lean.shape == view.shape else steps.copy(lean).expanded(view.shape)


def _join_pairs(group: Group, kept: Sequence[Value]) -> None:
    readers = collections.Counter([*kept, *(x for value in group.computed for x in value.operands)])
    if group.dtype != "int64":
        for value in list(group.computed):
            inner, *others = value.operands
            if (
                isinstance(inner, Computed)
                and readers[inner] == 1
                and (value.function, inner.function) in PAIRS
            ):
                value.function = PAIRS[value.function, inner.function]
                value.operands = inner.operands + others
                group.computed.remove(inner)


def _without_casts(value: Value) -> Value:
    """A cast's operand has the group's dtype once it is loaded."""
    while isinstance(value, Computed) and value.function == "copy":
        value = value.operands[0]
    return value


def _depth_first(roots: Sequence[Value]) -> list[Computed]:
    """In this order most values are used at once, and so stay in a chain's registers."""
    found: dict[Computed, None] = {}

    def visit(value: Value) -> None:
        if isinstance(value, Computed) and value not in found:
            value.operands = list(map(_without_casts, value.operands))
            for operand in reversed(value.operands):
                visit(operand)
            found[value] = None

    for root in roots:
        visit(root)
    return list(found)


def _instructions(
    group: Group, outputs: Sequence[Value], folds: Sequence[tuple[str, Value]]
) -> Iterator[tuple[int, ...]]:
    """Slots number the outputs, the folds, the loads and then the temporaries."""
    first_load = len(outputs) + len(folds)
    views = group.loaded_views()
    slots: dict[Value, int] = {load: first_load + views.index(load.view) for load in group.loads}
    last_reader = {each: value for value in group.computed for each in value.operands}
    kept = {value for _, value in folds}
    free: list[int] = []
    fresh = first_temporary = first_load + len(views)
    for value in group.computed:
        operands = [slots[each] for each in value.operands]
        for each in dict.fromkeys(value.operands):
            if last_reader[each] is value and each not in kept and slots[each] >= first_temporary:
                free.append(slots[each])
        if value in outputs:
            slots[value] = outputs.index(value)
        else:
            slots[value], fresh = (free.pop(), fresh) if free else (fresh, fresh + 1)
        yield code_of(value.function, group.dtype), slots[value], *(operands * 3)[:3]
    for slot, output in enumerate(outputs):
        if slots[output] != slot:
            yield COPY, slot, *[slots[output]] * 3
    for slot, (how, folded) in enumerate(folds, len(outputs)):
        yield FOLD + code_of(how, group.dtype), slot, *[slots[folded]] * 3


def emit_group(
    steps: Steps,
    group: Group,
    outputs: Sequence[tuple[Value, View]],
    folds: Sequence[tuple[str, Value]] = (),
) -> list[View]:
    """Add the group's step. Returns the result of each fold."""
    is_one_cast = [value.function for value in group.computed] == ["copy"]
    folds = [(how, _without_casts(value)) for how, value in folds]
    ends = [value for value, _ in outputs] + [value for _, value in folds]
    group.computed = _depth_first(ends)
    _join_pairs(group, ends)
    order = group.order()
    views = [view.permuted(order) for view in [v for _, v in outputs] + group.loaded_views()]
    if is_one_cast and not folds and [view.dtype for _, view in outputs] == [group.dtype]:
        steps.move(*views)
        return []
    partials = []
    if folds:
        # Only the innermost run of folded axes is folded. What is left goes outermost.
        run = 1
        while run < len(order) and order[-run - 1] in group.fold_axes:
            axes = range(len(order) - run - 1, len(order))
            if len(merge_axes([view.permuted(axes) for view in views])[0].shape) > 1:
                break
            run += 1
        outer, length = order[:-run], product(group.shape[axis] for axis in order[-run:])
        shape = (*(group.shape[axis] for axis in outer), length)
        views = [
            view._replace(
                shape=shape,
                strides=(
                    *view.strides[:-run],
                    merge_axes([view.permuted(range(len(outer), len(order)))])[0].strides[0],
                ),
            )
            for view in views
        ]
        strips = larger(-(-length // (STRIP_BYTES // itemsize(group.dtype))), 1)
        kept = [i for i, axis in enumerate(outer) if axis not in group.fold_axes]
        rest = [i for i in range(len(shape)) if i not in kept]
        partials = [steps.fresh(group.dtype, (*shape[:-1], strips), rest + kept) for _ in folds]
    views[len(outputs) : len(outputs)] = partials
    written = len(outputs) + len(partials)
    _, *views = merge_axes([views[-1], *views], [len(views[0].shape) - 1] if folds else ())

    instructions = list(_instructions(group, [value for value, _ in outputs], folds))
    temporaries = max(max(instruction[1] for instruction in instructions) + 1 - len(views), 0)
    parameters = [written, temporaries, *(word for each in instructions for word in each)]
    cost = product(group.shape) * (len(instructions) * ELEMENT_COST)
    read = [_laid_out(steps, view, group.dtype) for view in views[written:]]
    steps.add(Step("map", views[:written], read, parameters, group.dtype, cost))

    results = []
    for (how, _), partial in zip(folds, partials):
        total = _reduce_across(steps, partial, how, rest)
        strides = dict(zip(outer, total.strides))
        shape = tuple(1 if i in group.fold_axes else n for i, n in enumerate(group.shape))
        results.append(
            total._replace(shape=shape, strides=tuple(strides.get(i, 0) for i in range(len(shape))))
        )
    return results


def folds_inner_axis(order: Sequence[int], axes: Sequence[int]) -> bool:
    return order[-1] in axes


def reduce_view(steps: Steps, view: View, how: str, axes: Sequence[int]) -> View:
    order = view.order()
    if folds_inner_axis(order, axes):
        group = Group(view.dtype, view.shape, fold_axes=tuple(axes))
        return emit_group(steps, group, [], [(how, group.load(view))])[0]
    return _reduce_across(
        steps, view if view.is_adjacent(order[-1]) else steps.copy(view, order), how, axes
    )


def _reduce_across(steps: Steps, view: View, how: str, axes: Sequence[int]) -> View:
    """The innermost of the axes that stay, if any do, is adjacent in memory."""
    order = view.order()
    reduced = [axis for axis in order if axis in axes and view.shape[axis] != 1]
    if not reduced:
        return view
    while len((depth := merge_axes([view.permuted(reduced)])[0]).shape) > 1:
        reduced = reduced[1:]
    shape = view.shape
    for axis in reduced:
        shape = replaced(shape, axis, 1)
    total = steps.fresh(view.dtype, shape, order)
    to, source = merge_axes([total.permuted(order), view._replace(shape=shape).permuted(order)])
    if not source.is_adjacent(-1):
        to, source = (
            v._replace(shape=(*v.shape, 1), strides=(*v.strides, 0)) for v in (to, source)
        )
    source = source._replace(
        shape=(*source.shape[:-1], *depth.shape, source.shape[-1]),
        strides=(*source.strides[:-1], *depth.strides, source.strides[-1]),
    )
    cost = product(view.shape) * ELEMENT_COST
    steps.add(Step("reduce", [to], [source], [code_of(how, view.dtype)], view.dtype, cost))
    return _reduce_across(steps, total, how, axes)
