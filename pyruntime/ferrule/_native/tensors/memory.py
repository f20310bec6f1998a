"""Which results each step serves, and which buffers can share a place in scratch memory."""

from __future__ import annotations

import collections
from typing import Iterator, Mapping, Sequence

from ferrule._native.ir.sizes import product
from ferrule._native.tensors.steps import Step
from ferrule._native.views import Buffer, itemsize, typical

#: As a step's or buffer's need.
ALWAYS = -1

_SCREENED = ("check", "gather", "scatter")
#: The share of a call's work that screening may repeat.
_MOST_REPEATED = 0.1
#: Of testing one index, in the units of a step's cost.
_INDEX_COST = 4


def flattened(steps: Sequence[Step]) -> Iterator[Step]:
    """Each scan is followed by its body."""
    for step in steps:
        yield step
        yield from flattened(step.body)


def result_bit(index: int) -> int:
    return 1 << index if index < 63 else -(1 << 63)


def find_needs(steps: Sequence[Step], ends: Mapping[Buffer, int]) -> dict[Step | Buffer, int]:
    """The results that need each step and buffer, from those that each of `ends` is."""
    needs: dict[Step | Buffer, int] = collections.defaultdict(int, ends)  # type: ignore[arg-type]
    backwards, before = list(flattened(steps))[::-1], None
    while needs != before:  # a scan's later steps feed its earlier ones
        before = dict(needs)
        for step in backwards:
            needs[step] |= ALWAYS if step.kind == "check" else 0
            for inner in step.body:
                needs[step] |= needs[inner]
            for view in step.written:
                needs[step] |= needs[view.buffer.root]
            for view in step.read:
                needs[view.buffer.root] |= needs[step]
    return needs


def needs_for_screening(
    steps: Sequence[Step], ends: Mapping[Buffer, int]
) -> dict[Step | Buffer, int] | None:
    """The same, where the last bit also marks what the indices need. Then a call can find out
    whether it will fail before it writes a result. None if that would repeat much of its work."""
    failing = [step for step in flattened(steps) if step.may_fail]
    can_screen = all(step in steps and step.kind in _SCREENED for step in failing)
    if not can_screen or any(step.kind == "exchange" for step in flattened(steps)):
        return None
    last, marked = result_bit(63), dict(ends)
    for index in (step.read[-1].buffer.root for step in failing):
        marked[index] = marked.get(index, 0) | last
    needs = find_needs(steps, marked)
    repeated = sum(typical(step.cost) for step in steps if needs[step] & last)
    repeated += sum(typical(product(step.read[-1].lean().shape)) for step in failing) * _INDEX_COST
    return needs if repeated <= _MOST_REPEATED * sum(typical(step.cost) for step in steps) else None


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
    lifetimes: dict[Buffer, tuple[int, int]] = {}

    def visit(level: Sequence[Step], time: int, scans: list[tuple[int, int]]) -> None:
        for step in level:
            end = time + sum(1 for _ in flattened(step.body))
            for view in (*step.written, *step.read):
                # What was made outside a scan lives through all of its turns.
                root = view.buffer.root
                span = (*scans, (time, time))[min(root.depth, len(scans))]
                first, last = lifetimes.get(root, span)
                lifetimes[root] = min(first, span[0]), max(last, span[1])
            visit(step.body, time + 1, [*scans, (time, end)])
            time = end + 1

    visit(steps, 0, [])
    return lifetimes


def typical_bytes(buffer: Buffer) -> int:
    return typical(buffer.count) * itemsize(buffer.dtype)


def assign_places(
    steps: Sequence[Step], given: Sequence[Buffer], ends: Sequence[Buffer]
) -> list[list[Buffer]]:
    """The scratch buffers in each place. Those `given` that nothing reads are in none."""
    lifetimes, finish = _lifetimes(steps), sum(1 for _ in flattened(steps))
    for buffer in ends:
        lifetimes[buffer] = lifetimes.get(buffer, (finish,))[0], finish
    lifetimes.update(
        (buffer, (-1, lifetimes[buffer][1])) for buffer in given if buffer in lifetimes
    )
    places: list[list[Buffer]] = []
    sizes: list[int] = []
    for buffer in sorted(lifetimes, key=lifetimes.__getitem__):
        if buffer.constant is not None:
            continue
        size = typical_bytes(buffer)
        free = [
            i for i, place in enumerate(places) if lifetimes[place[-1]][1] < lifetimes[buffer][0]
        ]
        # A small buffer that lives long must not keep a large place from others.
        free = [i for i in free if sizes[i] <= 4 * size + 1024]
        if not free:
            free = [len(places)]
            places.append([])
            sizes.append(0)
        best = min(
            free,
            key=lambda i: (abs(sizes[i] - size), -lifetimes[places[i][-1]][1] if places[i] else 0),
        )
        places[best].append(buffer)
        sizes[best] = max(sizes[best], size)
    return places
