"""Finds the sums of a sweep that do the same for each of many channels, and makes `Tiles` of them.

A *wide* element belongs to one channel, and the others are shared. The channels are what falls
apart once the shared elements and the *totals* over all channels are left out.
"""

from __future__ import annotations

import collections
from typing import Iterator, Sequence

import numpy as np

from ferrule._native.rows.regions.arithmetic import Terms
from ferrule._native.rows.regions.batches import (
    ONE,
    TILE_CHANNELS,
    Batch,
    Read,
    Sums,
    Write,
    joined,
    owners_of,
    sources_of,
)
from ferrule._native.rows.regions.coefficients import PLUS_ONE
from ferrule._native.rows.regions.templates import Run, Template

#: The outputs of a batch with so many are wide.
_WIDE = 2 * TILE_CHANNELS
#: Tiles copy what they have from lines or give to them, and must read values so much more often.
_LEAST_READS_OF_A_COPY = 2
#: MAX_TILE_MOVES of capi/native/rows/sweeps.h.
_MOST_MOVES = 128


def _groups(batches: Sequence[Batch], count: int, tried: set[Batch]) -> Iterator[list[int]]:
    """Sets of linked sums, the costliest first, between which no other work has to be done."""
    sources = sources_of(batches, count)
    is_wide = _wide_elements(batches, count)
    is_inner = [isinstance(b, Sums) and b.outputs.size >= _WIDE for b in batches]
    # Sets of batches as bits: all that one needs, and those that it needs through other work.
    needed: list[int] = []
    beyond: list[int] = []
    for own in sources:
        needed.append(0)
        beyond.append(0)
        for source in own:
            needed[-1] |= needed[source] | 1 << source
            beyond[-1] |= beyond[source] if is_inner[source] else needed[source] | 1 << source
    wide_parts = {
        number: {each for each in (number, *sources[number]) if batches[each].outputs.size >= _WIDE}
        for number, batch in enumerate(batches)
        if batch not in tried and (is_inner[number] or _is_total(batch, is_wide))
    }
    waiting = sorted(wide_parts, key=lambda number: -batches[number].cost)
    while waiting:
        group: list[int] = []
        members = barred = 0
        reached, size = set(wide_parts[waiting[0]]), -1
        while size < len(group):
            size = len(group)
            for number in waiting:
                is_barred = (members | barred) >> number & 1 or beyond[number] & members
                if not is_barred and reached & wide_parts[number]:
                    group.append(number)
                    members, barred = members | 1 << number, barred | beyond[number]
                    reached |= wide_parts[number]
        waiting = [number for number in waiting if not members >> number & 1]
        yield sorted(group)


def _wide_elements(batches: Sequence[Batch], count: int) -> np.ndarray:
    is_wide = np.zeros(count, bool)
    for batch in batches:
        is_wide[batch.outputs] = batch.outputs.size >= _WIDE
    return is_wide


def _is_total(batch: Batch, is_wide: np.ndarray) -> bool:
    if not isinstance(batch, Sums) or batch.counts.min() < TILE_CHANNELS:
        return False
    return bool(is_wide[batch.factors].any(1).all())


def _runs(columns: np.ndarray, move: Read | Write) -> Iterator[Run]:
    """`columns` is [channels, values], or -1 where the move lacks one. A run is of values that fill
    a range of columns, one channel after the other."""
    strides = columns[1] - columns[0]
    is_even = (columns >= 0).all(0) & (np.diff(columns, axis=0) == strides).all(0) & (strides > 0)
    values = np.flatnonzero(is_even)
    values = values[np.argsort(columns[0, values])]
    while values.size:
        first, stride = int(columns[0, values[0]]), int(strides[values[0]])
        run, values = values[:stride], values[stride:]
        if not np.array_equal(columns[0, run], first + np.arange(stride)):
            values = np.concatenate([run[1:], values])
        elif (strides[run] == stride).all():
            yield Run(move, first, run)


class _Group:
    """The terms of some batches of sums, with the channels that they fall into."""

    def __init__(self, batches: Sequence[Batch], numbers: Sequence[int], terms: Terms) -> None:
        self.batches, self.terms, count = batches, terms, terms.element_count
        self.sums = {n: batch for n in numbers if isinstance(batch := batches[n], Sums)}
        self.owners, self.is_wide = owners_of(batches, count), _wide_elements(batches, count)
        self.outputs = np.concatenate([each.owners for each in self.sums.values()])
        self.coefficients = np.concatenate([each.coefficients for each in self.sums.values()])
        self.factors = np.concatenate([each.factors for each in self.sums.values()])

    def alike(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each kind of channel its wide elements and its terms, with a row for each channel."""
        named = np.column_stack([self.outputs, self.factors])
        is_wide = self.is_wide[named]
        anchors = (named * is_wide).max(1)
        links = np.stack([np.repeat(anchors, is_wide.sum(1)), named[is_wide]])
        labels = joined(links, self.is_wide.size)
        members = np.flatnonzero(np.bincount(links[1]))
        members = members[np.argsort(labels[members], kind="stable")]
        channels, starts = np.unique(labels[members], return_index=True)
        ranks = np.zeros_like(labels)
        ranks[members] = (
            np.arange(members.size) - starts[np.searchsorted(channels, labels[members])]
        )
        rows = np.column_stack([np.where(is_wide, ~ranks[named], named), self.coefficients])
        order = np.argsort(labels[anchors], kind="stable")
        terms = np.split(order, np.searchsorted(labels[anchors[order]], channels[1:]))
        kinds = collections.defaultdict(list)
        for elements, own in zip(np.split(members, starts[1:]), terms):
            kinds[self.owners[elements].tobytes(), rows[own].tobytes()].append((elements, own))
        for found in kinds.values():
            if whole := found[: len(found) - len(found) % TILE_CHANNELS]:
                yield np.array([each for each, _ in whole]), np.array([each for _, each in whole])

    def runs(self, elements: np.ndarray, move: Read | Write) -> list[Run]:
        columns = np.full(self.is_wide.size, -1)
        if isinstance(move, Read):
            columns[move.outputs] = move.columns
        else:
            columns[move.sources] = np.arange(move.sources.size)
        return list(_runs(columns[elements], move))

    def template(self, elements: np.ndarray, own: np.ndarray) -> Template | None:
        """That of the first channel, if it pays."""
        outputs, factors = self.outputs[own[0]], self.factors[own[0]]
        template = Template(elements, outputs, self.coefficients[own[0]], factors, self.owners)
        for number in np.unique(self.owners[elements[0]]):
            read = self.batches[number]
            if isinstance(read, Read) and read.array.place in ("table", "operand"):
                template.runs += self.runs(elements, read)
        del template.runs[_MOST_MOVES:]
        gathered = sum(run.values.size for run in template.runs)
        taken = np.isin(elements[0], outputs, invert=True).sum() - gathered
        given = np.isin(elements[0], factors, invert=True).sum() * (not gathered)
        reads = (factors != ONE).sum()
        return template if reads >= _LEAST_READS_OF_A_COPY * (taken + given) else None

    def takes_in(self, batch: Batch, templates: Sequence[Template]) -> bool:
        """Whether it is a scatter that the templates will now make, all of it."""
        if not isinstance(batch, Write) or not batch.index:
            return False
        runs = {each: self.runs(each.elements, batch) for each in templates}
        moved = sum(len(t.elements) * run.values.size for t, own in runs.items() for run in own)
        has_room = all(len(each.runs) + len(own) <= _MOST_MOVES for each, own in runs.items())
        if moved < batch.sources.size or not has_room:
            return False
        for template, own in runs.items():
            template.runs += own
        return True

    def left_over(self, is_tiled: np.ndarray, templates: Sequence[Template]) -> dict[int, Sums]:
        """By their numbers, the sums with the other terms, and with the templates' totals."""
        totals = np.array([pair for each in templates for pair in each.totals.items()], np.int64)
        wholes, shares = totals.reshape(-1, 2).T
        outputs = np.concatenate([self.outputs[~is_tiled], wholes])
        coefficients = np.append(self.coefficients[~is_tiled], np.full_like(shares, PLUS_ONE))
        added = np.pad(shares[:, None], [(0, 0), (0, 2)], constant_values=ONE)
        factors, found = np.concatenate([self.factors[~is_tiled], added]), {}
        for number in np.unique(self.owners[outputs]):
            own = np.flatnonzero(self.owners[outputs] == number)
            own = own[np.argsort(outputs[own], kind="stable")]
            distinct, counts = np.unique(outputs[own], return_counts=True)
            domain = self.batches[number].domain
            found[number] = Sums(domain, distinct, counts, coefficients[own], factors[own])
        return found

    def rewritten(self, tried: set[Batch]) -> list[Batch] | None:
        """The sweep's batches with tiles, if there are any."""
        templates, is_tiled = [], np.zeros(self.outputs.size, bool)
        for elements, own in self.alike():
            if template := self.template(elements, own):
                template.add_totals(self.terms)
                templates.append(template)
                is_tiled[own] = True
        if not templates:
            return None
        left = self.left_over(is_tiled, templates)
        tried.update(left.values())
        others = [
            left.get(number, batch)
            for number, batch in enumerate(self.batches)
            if number in left or not (number in self.sums or self.takes_in(batch, templates))
        ]
        is_read = np.zeros(self.terms.element_count, bool)
        is_read[np.concatenate([[ONE], *(batch.inputs for batch in others)])] = True
        tiles = [each.tiles(self.batches[0].domain, is_read, self.terms) for each in templates]
        return _tidied([*others, *tiles], self.terms.element_count)


def _tidied(batches: Sequence[Batch], count: int) -> list[Batch]:
    """In an order in which they can run, and without what only tiles now read for themselves."""
    sources, is_read = sources_of(batches, count), np.zeros(count, bool)
    is_read[np.concatenate([batch.inputs for batch in batches])] = True
    done: dict[int, None] = {}
    pending = list(reversed(range(len(batches))))
    while pending:
        if lacking := [source for source in sources[pending[-1]] if source not in done]:
            pending += lacking
        else:
            done[pending.pop()] = None
    ordered = (batches[number] for number in done)
    parts = (b.part(is_read[b.outputs]) if isinstance(b, Read) else b for b in ordered)
    return [batch for batch in parts if batch.outputs.size or not isinstance(batch, Read)]


def in_tiles(batches: list[Batch], terms: Terms) -> list[Batch]:
    tried: set[Batch] = set()
    while True:
        for numbers in _groups(batches, terms.element_count, tried):
            tried.update(batches[number] for number in numbers)
            if changed := _Group(batches, numbers, terms).rewritten(tried):
                batches = changed
                break
        else:
            return batches
