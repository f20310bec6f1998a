"""Turns the sums of one channel into the steps of `Tiles`, in an order that needs few slots."""

from __future__ import annotations

import collections
import itertools
from typing import NamedTuple, Sequence

import numpy as np

from ferrule._native.rows.regions.arithmetic import Terms
from ferrule._native.rows.regions.batches import (
    ONE,
    TILE_CHANNELS,
    Array,
    Batch,
    Item,
    Read,
    Sums,
    TileMove,
    Tiles,
    Write,
    write,
)
from ferrule._native.rows.regions.coefficients import PLUS_ONE
from ferrule._native.rows.regions.fusion import fused, in_levels
from ferrule._native.rows.regions.polynomials import refactored

_NOTHING, _NO_FACTORS = np.empty(0, np.int64), np.empty((0, 3), np.int64)


class Run(NamedTuple):
    """Values that lie side by side in an array, one channel after the other, from `column` on."""

    move: Read | Write
    column: int
    #: Their places among the template's.
    values: np.ndarray


class _Task(NamedTuple):
    """A step whose values have no slots yet. They go by the first channel's elements."""

    reads: Sequence[int]
    makes: Sequence[int]
    step: Item | Run


class Template:
    def __init__(
        self,
        elements: np.ndarray,
        outputs: np.ndarray,
        coefficients: np.ndarray,
        factors: np.ndarray,
        owners: np.ndarray,
    ) -> None:
        """`elements` is [channels, values]. The next three are the first channel's terms, and
        `owners` has the number of each element's batch."""
        self.elements = elements
        self.runs: list[Run] = []
        #: For each sum over channels, the element with the share of these.
        self.totals: dict[int, int] = {}
        self._places = {element: place for place, element in enumerate(elements[0].tolist())}
        self._sums: list[Sums] = []
        for run in np.split(np.arange(outputs.size), np.flatnonzero(np.diff(owners[outputs])) + 1):
            firsts = np.flatnonzero(np.diff(outputs[run], prepend=-1))
            counts = np.diff(firsts, append=run.size)
            self._sums.append(
                Sums(0, outputs[run][firsts], counts, coefficients[run], factors[run])
            )

    def add_totals(self, terms: Terms) -> None:
        wholes = [e for sums in self._sums for e in sums.outputs.tolist() if e not in self._places]
        self.totals = dict(zip(wholes, terms.new(len(wholes)).tolist()))

    def _cheapest(self, ends: Sequence[int], terms: Terms) -> list[Sums]:
        """The sums that make these elements, as they are or as polynomials."""

        def finished(sums: Sequence[Sums]) -> list[Sums]:
            kept = write(0, Array("held", 0, len(ends)), np.array([*ends, *ends], np.int64))
            batches: list[Batch] = [*in_levels(sums, terms.new), kept]
            batches = fused(batches, terms.element_count, terms.coefficients)
            return [batch for batch in batches if isinstance(batch, Sums)]

        ways = filter(None, [self._sums, refactored(self._sums, ends, terms)])
        return min(map(finished, ways), key=lambda way: sum(each.cost for each in way))

    def _tasks(self, is_read: np.ndarray, terms: Terms) -> list[_Task]:
        first = self.elements[0]
        made = {element for sums in self._sums for element in sums.outputs.tolist()}
        given = [e for e in first[is_read[self.elements].any(0)].tolist() if e in made]
        tasks = []
        for run in self.runs:
            values = first[run.values].tolist()
            is_gather = isinstance(run.move, Read)
            tasks.append(_Task([], values, run) if is_gather else _Task(values, [], run))
        scattered = [element for task in tasks for element in task.reads]
        ends = [element for element in (*given, *scattered, *self.totals) if element in made]
        batches = self._cheapest(list(dict.fromkeys(ends)), terms)
        own = {*self._places, *(element for sums in batches for element in sums.outputs.tolist())}
        read = {*scattered, *(element for sums in batches for element in sums.inputs.tolist())}
        for sums in batches:
            cuts = np.cumsum(sums.counts)[:-1]
            parts = np.split(sums.coefficients, cuts), np.split(sums.factors, cuts)
            for element, coefficients, factors in zip(sums.outputs.tolist(), *parts):
                reads = [each for each in dict.fromkeys(factors.ravel().tolist()) if each in own]
                item = Item("sum", 0, _NOTHING, coefficients, factors)
                if element in self.totals:
                    total = np.array([self.totals[element]])
                    tasks.append(_Task(reads, [], item._replace(kind="total", elements=total)))
                    continue
                if element in read:
                    tasks.append(_Task(reads, [element], item))
                    reads, itself = [element], np.array([[element, ONE, ONE]])
                    item = item._replace(coefficients=np.array([PLUS_ONE]), factors=itself)
                if element in given:
                    lines = self.elements[:, self._places[element]]
                    tasks.append(_Task(reads, [], item._replace(kind="give", elements=lines)))
        for element in sorted(read.intersection(own).difference(*(task.makes for task in tasks))):
            lines = self.elements[:, self._places[element]]
            tasks.append(_Task([], [element], Item("take", 0, lines, _NOTHING, _NO_FACTORS)))
        return tasks

    def tiles(self, domain: int, is_read: np.ndarray, terms: Terms) -> Tiles:
        """`is_read` marks the elements that other batches read."""
        steps, slot_count = _with_slots(_in_order(self._tasks(is_read, terms)))
        items = (step for step in steps if isinstance(step, Item) and step.kind != "take")
        outputs = np.concatenate([_NOTHING, *(item.elements for item in items)])
        return Tiles(domain, outputs, len(self.elements), slot_count, steps)


def _in_order(tasks: Sequence[_Task]) -> list[_Task]:
    """Each value is made when it is first needed. A task that frees a slot goes when it can."""
    makers = {value: number for number, task in enumerate(tasks) for value in task.makes}
    readers = collections.defaultdict(set)
    for number, task in enumerate(tasks):
        for value in task.reads:
            readers[value].add(number)
    lacking = [len(task.reads) for task in tasks]
    done: dict[int, None] = {}

    def frees_a_slot(number: int) -> bool:
        task = tasks[number]
        return not task.makes or any(len(readers[value]) == 1 for value in task.reads)

    pending = [number for number, task in enumerate(tasks) if not task.makes][::-1]
    while pending:
        number = pending[-1]
        task = tasks[number]
        if lacking[number]:
            pending += [makers[v] for v in reversed(task.reads) if makers[v] not in done]
            continue
        if pending.pop() in done:
            continue
        done[number] = None
        for value in task.reads:
            readers[value].remove(number)
        near = [each for value in task.makes for each in sorted(readers[value])]
        for each in near:
            lacking[each] -= 1
        near += [
            each for value in task.reads if len(readers[value]) == 1 for each in readers[value]
        ]
        pending += [each for each in near if not lacking[each] and frees_a_slot(each)]
    return [tasks[number] for number in done]


def _with_slots(tasks: Sequence[_Task]) -> tuple[list[Item | TileMove], int]:
    last = {value: n for n, task in enumerate(tasks) for value in (*task.makes, *task.reads)}
    slots: dict[int, int] = {}
    free: list[int] = []
    fresh = itertools.count()
    steps: list[Item | TileMove] = []
    for number, (reads, makes, step) in enumerate(tasks):
        free += [slots[value] for value in reads if last[value] == number]
        slots.update((value, free.pop() if free else next(fresh)) for value in makes)
        free += [slots[value] for value in makes if last[value] == number]
        if isinstance(step, Run):
            firsts = TILE_CHANNELS * np.array([slots[value] for value in (*reads, *makes)])
            cells = np.add.outer(np.arange(TILE_CHANNELS), firsts).ravel()
            steps.append(TileMove(step.move, step.column, cells))
            continue
        named = [~slots[each] if each in slots else each for each in step.factors.ravel().tolist()]
        factors = np.array(named, np.int64).reshape(-1, 3)
        factors = np.take_along_axis(factors, np.argsort(factors >= 0, 1, kind="stable"), 1)
        steps.append(step._replace(slot=slots[makes[0]] if makes else 0, factors=factors))
    return steps, next(fresh)
