"""The other calls that a model which takes one is likely to get."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Callable, Collection, Iterator

from ferrule._native.format import MAX_RANK
from ferrule._native.ir import Shape, sizes
from ferrule._native.ir.sizes import Symbol, of_factor
from ferrule._native.variants import kinds, ranks
from ferrule._native.variants.attempt import Attempt, Extents, Open
from ferrule._native.variants.extents import Uses

#: More than this many batch axes are covered only while interpreting them stays cheap.
_USUAL_BATCH_RANK = 4
_WORK_FOR_HIGH_RANKS = 300
_BATCH_RANK_OF_TENSOR_VARIANTS = 3
#: Of the nodes of the variants that mix rows, beyond those that must be there.
_WORK_FOR_TENSOR_VARIANTS = 500
_MOST_TENSOR_VARIANTS = 10
_MOST_SHAPES_OF_STATE = 3
_MOST_FLAGS = 4
#: Enough for a U-Net of four levels. A branch on a grid below the least is left to a call.
_MOST_GRIDS, _LEAST_GRID = 16, 16


def is_made_of_rows(attempt: Attempt) -> bool:
    """Its variant is likely to be a cheap one."""
    return not attempt.program.slots and not Uses(attempt).others


def _in_other_ranks(attempt: Attempt, is_direct: bool) -> Iterator[Attempt]:
    if attempt.source.is_declared:
        return
    # In another rank an example's long batch could land on an axis that the model splits up.
    guesses = {key: _as_called(x.shape, None) for key, x in attempt.arrays.items()}
    if not all(attempt.graph.conditions.is_guessed(of_factor(s)) for s in attempt.symbols):
        guessed = attempt.again(attempt.pinned().with_shapes(guesses))
        attempt = attempt if guessed.failure else guessed
    keys = ranks.batched_keys(attempt)
    other = ranks.shifted(attempt, -1, keys)
    while other is not None and is_made_of_rows(other):
        yield other
        other = ranks.shifted(other, -1, keys)
    other = attempt
    most = MAX_RANK if is_direct else _BATCH_RANK_OF_TENSOR_VARIANTS
    for rank in range(len(attempt.independent) + 1, most + 1):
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
            shapes = {key: _as_called(x.shape, values) for key, x in attempt.arrays.items()}
            if not (other := attempt.again(attempt.pinned().with_shapes(shapes))).failure:
                yield other


def _on_other_grids(attempt: Attempt) -> Iterator[Attempt]:
    """For every way through branches on a grid's size, as where a U-Net resizes an odd one."""
    seen, pending = {attempt.coverage}, [attempt]
    while pending and len(seen) < _MOST_GRIDS:
        for other in with_other_answers(pending.pop(0), lambda extent: extent > _LEAST_GRID):
            is_open = len(other.symbols) == len(attempt.symbols)
            if is_open and other.coverage not in seen and len(seen) < _MOST_GRIDS:
                seen.add(other.coverage)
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


def _as_called(shape: Shape, values: dict[Symbol, int] | None) -> Extents:
    """With examples for its open extents, or else with guesses."""
    return tuple(
        n if isinstance(n, int) else Open(sizes.value_of(n, values) if values else None)
        for n in shape
    )


def _in_later_calls(attempt: Attempt, depth: int = _MOST_SHAPES_OF_STATE) -> Iterator[Attempt]:
    """A call may leave its state with another shape, such as that of its batch. The next call
    is likely to have that batch too, but may have another."""
    program, conditions = attempt.program, attempt.graph.conditions
    changed = {
        name: new
        for name, new in program.updates.items()
        if (new.dtype, new.rank) != ((old := program.slots[name]).dtype, old.rank)
        or not all(map(conditions.same, new.shape, old.shape))
    }
    if changed and depth:
        for hints in (conditions.hints, None):
            slots = {name: (x.dtype, _as_called(x.shape, hints)) for name, x in changed.items()}
            shapes = {key: _as_called(x.shape, hints) for key, x in attempt.arrays.items()}
            supposition = attempt.pinned().with_shapes(shapes)
            later = attempt.again(replace(supposition, slots={**supposition.slots, **slots}))
            if not later.failure and later.coverage != attempt.coverage:
                yield later
                yield from _in_later_calls(later, depth - 1) if hints else ()


def of(attempt: Attempt, free: Collection[str], is_direct: bool) -> Iterator[Attempt]:
    """`free` is what `kinds.free` gave. `is_direct` says that its own variant is one of rows."""
    for each in itertools.chain([attempt], _of_one_width(attempt, free, is_direct)):
        yield each
        yield from _in_other_width(each)


def _in_other_width(attempt: Attempt) -> Iterator[Attempt]:
    """Fortran's integers are int32, and torch's are int64."""
    inputs = () if attempt.failure else attempt.program.inputs
    if keys := [entry.key for entry in inputs if entry.is_exact and entry.needs_32_bits]:
        other = "int64" if attempt.narrow else "int32"
        yield attempt.again(attempt.pinned().with_dtypes(dict.fromkeys(keys, other)))


def _of_one_width(attempt: Attempt, free: Collection[str], is_direct: bool) -> Iterator[Attempt]:
    if is_made_of_rows(attempt):
        for each in itertools.chain([attempt], kinds.others(attempt, free)):
            yield each
            yield from with_other_answers(each, lambda extent: extent > 0)
            yield from _in_other_ranks(each, is_direct)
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


def with_other_flags(attempt: Attempt) -> Iterator[Attempt]:
    """For each other choice of its `bool` parameters. Of many, only one changes at a time."""
    flags = attempt.flags
    for count in range(1, len(flags) + 1 if len(flags) <= _MOST_FLAGS else 2):
        for keys in itertools.combinations(flags, count):
            other = {**flags, **{key: not flags[key] for key in keys}}
            yield attempt.again(replace(attempt.supposition, flags=other))


def _without_batch(attempt: Attempt) -> Iterator[Attempt]:
    if not attempt.source.is_declared and not attempt.program.slots:
        yield from filter(None, [ranks.shifted(attempt, -1, ranks.batched_keys(attempt))])
