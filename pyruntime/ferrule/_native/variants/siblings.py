"""The other calls that a model which takes one is likely to get."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Callable, Collection, Iterator

from ferrule._native.format import MAX_RANK
from ferrule._native.ir import Formula, sizes
from ferrule._native.variants import kinds, ranks
from ferrule._native.variants.attempt import Attempt, Open
from ferrule._native.variants.extents import Uses

#: More than this many batch axes are covered only while interpreting them stays cheap.
_USUAL_BATCH_RANK = 4
_WORK_FOR_HIGH_RANKS = 300
#: Of the nodes of the variants that mix rows, beyond those that must be there.
_WORK_FOR_TENSOR_VARIANTS = 500
_MOST_TENSOR_VARIANTS = 10
_MOST_SHAPES_OF_STATE = 3
#: Enough for a U-Net of four levels. A branch on a grid below the least is left to a call.
_MOST_GRIDS, _LEAST_GRID = 16, 16


def is_made_of_rows(attempt: Attempt) -> bool:
    """Its variant is likely to be a cheap one."""
    return not attempt.program.slots and not Uses(attempt).others


def _in_other_ranks(attempt: Attempt) -> Iterator[Attempt]:
    if attempt.source.is_declared:
        return
    keys = ranks.batched_keys(attempt)
    other = ranks.shifted(attempt, -1, keys)
    while other is not None and is_made_of_rows(other):
        yield other
        other = ranks.shifted(other, -1, keys)
    other = attempt
    for rank in range(len(attempt.independent) + 1, MAX_RANK + 1):
        ports = [*other.arrays.values(), *other.program.results.values()]
        is_cheap = attempt.offered is None and other.progress * rank <= _WORK_FOR_HIGH_RANKS
        is_usual = rank <= _USUAL_BATCH_RANK
        if max(node.rank for node in ports) >= MAX_RANK or not (is_usual or is_cheap):
            return
        if not is_usual and other.graph.conditions.decisions:
            return
        higher = ranks.shifted(other, 1, keys or list(attempt.arrays))
        if higher is None or len(higher.symbols) != len(other.symbols) + 1:
            return
        other = higher
        if is_usual and not is_made_of_rows(other):
            return
        yield other


def with_other_answers(attempt: Attempt, is_wanted: Callable[[int], bool]) -> Iterator[Attempt]:
    """For the sizes at which it takes another branch, as `squeeze` does for a batch of one."""
    conditions = attempt.graph.conditions
    for values in list(conditions.other_answers(attempt.symbols)):
        moved = [value for symbol, value in values.items() if value != conditions.hints[symbol]]
        if all(map(is_wanted, moved)):
            shapes = {
                key: tuple(
                    Open(sizes.value_of(n, values)) if isinstance(n, Formula) else n
                    for n in node.shape
                )
                for key, node in attempt.arrays.items()
            }
            if not (other := attempt.again(attempt.pinned().with_shapes(shapes))).failure:
                yield other


def _on_other_grids(attempt: Attempt) -> Iterator[Attempt]:
    """For every way through branches on a grid's size, as where a U-Net resizes an odd one."""
    seen, pending = {attempt.signature}, [attempt]
    while pending and len(seen) < _MOST_GRIDS:
        for other in with_other_answers(pending.pop(0), lambda extent: extent > _LEAST_GRID):
            is_open = len(other.symbols) == len(attempt.symbols)
            if is_open and other.signature not in seen and len(seen) < _MOST_GRIDS:
                seen.add(other.signature)
                pending.append(other)
                yield other


def _broadcasting(attempt: Attempt) -> Iterator[Attempt]:
    """With 1 for a width that was taken to match another input's."""
    if len(attempt.arrays) < 2 or attempt.source.is_declared:
        return
    supposition = attempt.pinned()
    for key, first in attempt.first_shapes.items():
        for axis, extent in enumerate(shape := supposition.shapes[key]):
            is_width = isinstance(extent, int) and extent != 1
            if is_width and first[axis] in attempt.graph.conditions.stretched:
                narrow = (*shape[:axis], 1, *shape[axis + 1 :])
                other = attempt.again(supposition.with_shapes({key: narrow}))
                if not other.failure and is_made_of_rows(other):
                    yield other


def _in_later_calls(attempt: Attempt) -> Iterator[Attempt]:
    """A call may leave its state with another shape, such as that of its batch."""
    for _ in range(_MOST_SHAPES_OF_STATE):
        program, same = attempt.program, attempt.graph.conditions.same
        slots = {
            name: (new.dtype, tuple(n if isinstance(n, int) else Open() for n in new.shape))
            for name, new in program.updates.items()
            if (new.dtype, new.rank) != ((old := program.slots[name]).dtype, old.rank)
            or not all(map(same, new.shape, old.shape))
        }
        supposition = replace(attempt.supposition, slots={**attempt.supposition.slots, **slots})
        if supposition == attempt.supposition:
            return
        attempt = attempt.again(supposition)
        if attempt.failure:
            raise attempt.failure
        yield attempt


def of(attempt: Attempt, free: Collection[str]) -> Iterator[Attempt]:
    """`free` is what `kinds.free` gave."""
    if is_made_of_rows(attempt):
        for each in itertools.chain([attempt], kinds.others(attempt, free)):
            yield from [each] * (each is not attempt)
            yield from with_other_answers(each, lambda extent: extent > 0)
            yield from _in_other_ranks(each)
        yield from _broadcasting(attempt)
        return
    yield from _in_later_calls(attempt)
    # A graph without edges is as common as any other.
    yield from itertools.islice(with_other_answers(attempt, lambda extent: extent == 0), 2)
    if any(node.op == "conv" for node in attempt.nodes):
        yield from _on_other_grids(attempt)
    others = itertools.chain(
        with_other_answers(attempt, lambda extent: extent == 1),
        kinds.others(attempt, free),
        _without_batch(attempt),
        with_other_answers(attempt, lambda extent: extent > 1),
    )
    count = min(_WORK_FOR_TENSOR_VARIANTS // len(attempt.nodes), _MOST_TENSOR_VARIANTS)
    for other in itertools.islice(others, count):
        yield other
        yield from _in_later_calls(other)


def _without_batch(attempt: Attempt) -> Iterator[Attempt]:
    if not attempt.source.is_declared and not attempt.program.slots:
        yield from filter(None, [ranks.shifted(attempt, -1, ranks.batched_keys(attempt))])
