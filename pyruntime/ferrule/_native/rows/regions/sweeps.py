"""Deals batches into sweeps, and decides what a sweep computes again and what is kept for it."""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass, field
from typing import Iterable, Sequence

import numpy as np

from ferrule._native.rows.regions.batches import (
    Array,
    Batch,
    Index,
    Read,
    Write,
    sources_of,
    write,
)
from ferrule._native.rows.regions.cuts import Network

#: What it costs to put a value aside and take it back, like `Batch.cost`. Within a band it stays in
#: cache. Otherwise it goes through main memory, of which a large system would also need a lot.
ASIDE_COST = {"held": 10, "kept": 64}


@dataclass(eq=False)
class Sweep:
    """One pass over the rows of a domain. The sweeps of a band take a chunk of rows in turn."""

    domain: int
    band: int
    #: The numbers of its writes, and of all batches that those need.
    sinks: list[int]
    closure: set[int]
    batches: list[Batch] = field(default_factory=list)
    #: What later sweeps want put aside, by the number of its batch and the place.
    demands: dict[tuple[int, str], list[Read]] = field(default_factory=dict)


def orders_of(batches: Iterable[Batch]) -> dict[int, Index]:
    """For each domain that scatters, the index that carries most. Its rows are sorted by that."""
    widths: collections.Counter[Index] = collections.Counter()
    for move in dict.fromkeys(move for batch in batches for move in batch.moves):
        if isinstance(move, Write) and move.index:
            widths[move.index] += move.sources.size
    return {index.domain: index for index, _ in reversed(widths.most_common())}


class _Planner:
    def __init__(self, batches: Sequence[Batch], element_count: int) -> None:
        self.batches, self.element_count = batches, element_count
        self.sources = sources_of(batches, element_count)
        self.orders = orders_of(batches)
        writers = {b.array: n for n, b in enumerate(batches) if isinstance(b, Write)}
        #: For each read of a table, the write that fills it.
        self.fillers = {
            number: writers[batch.array]
            for number, batch in enumerate(batches)
            if isinstance(batch, Read) and batch.array in writers
        }
        self.sweeps: list[Sweep] = []
        #: The first sweep that needs a batch, and the first in which it costs nothing extra.
        self.home: dict[int, int] = {}
        self.ready: dict[int, int] = {}

    def closure(self, numbers: Iterable[int]) -> set[int]:
        found = set(numbers)
        pending = list(found)
        while pending:
            new = set(self.sources[pending.pop()]) - found
            found |= new
            pending += new
        return found

    def can_read(self, number: int, band: int) -> bool:
        """Whether this batch's table is complete for a sweep that now joins the band."""
        filler = self.fillers[number]
        if filler not in self.home:
            return False
        if self.sweeps[self.home[filler]].band < band:
            return True
        read, written = self.batches[number], self.batches[filler]
        assert isinstance(read, Read) and isinstance(written, Write)
        return read.index is not None and read.index == written.index == self.orders.get(
            read.domain
        )

    def form_sweeps(self) -> None:
        levels: list[int] = []
        groups = collections.defaultdict(list)
        for number, batch in enumerate(self.batches):
            after = [levels[self.fillers[number]] + 1] if number in self.fillers else [0]
            levels.append(max(after + [levels[source] for source in self.sources[number]]))
            if isinstance(batch, Write):
                groups[levels[number], batch.domain].append(number)
        waiting = [
            Sweep(key[1], 0, sinks, self.closure(sinks)) for key, sinks in sorted(groups.items())
        ]
        while waiting:
            last = self.sweeps[-1] if self.sweeps else None
            sweep = next((each for each in waiting if last and each.domain == last.domain), None)
            reads = self.fillers.keys() & sweep.closure if sweep else ()
            if last and sweep and all(self.can_read(number, last.band) for number in reads):
                sweep.band = last.band
            else:
                sweep = self.first_of_band(waiting)
                sweep.band = last.band + 1 if last else 0
            waiting.remove(sweep)
            self.append(sweep)

    def first_of_band(self, waiting: Sequence[Sweep]) -> Sweep:
        """Sweeps whose rows are not sorted go as soon as they can, so as not to cut a band."""
        for sweep in {each.domain: each for each in reversed(waiting)}.values():
            fillers = (self.fillers[number] for number in self.fillers.keys() & sweep.closure)
            if sweep.domain not in self.orders and all(each in self.home for each in fillers):
                return sweep
        return waiting[0]

    def append(self, sweep: Sweep) -> None:
        for number, batch in enumerate(self.batches):
            is_leaf = batch.domain == sweep.domain and not self.sources[number]
            if is_leaf and (number not in self.fillers or self.can_read(number, sweep.band)):
                self.ready.setdefault(number, len(self.sweeps))
        for number in sweep.closure:
            self.home.setdefault(number, len(self.sweeps))
        self.sweeps.append(sweep)

    def find_ready(self) -> None:
        home, ready = self.home, self.ready
        for number, sources in enumerate(self.sources):
            if sources:
                ready[number] = max(
                    home[s] if home[s] < home[number] else ready[s] for s in sources
                )

    def supplier(self, number: int, turn: int) -> int | None:
        """The earlier sweep that could put this batch's elements aside."""
        supplier = self.home[number] if self.home[number] < turn else self.ready[number]
        return supplier if supplier < turn and not isinstance(self.batches[number], Write) else None

    def place(self, supplier: int, turn: int) -> str:
        return "held" if self.sweeps[supplier].band == self.sweeps[turn].band else "kept"

    def computed(self, turn: int, ends: Sequence[int]) -> set[int]:
        """The batches that a sweep computes itself, at the least cost."""
        network, ends = Network(), list(ends)
        for number in ends:
            network.connect("source", (number, "computed"), math.inf)
        for number in self.closure(ends):
            batch, supplier = self.batches[number], self.supplier(number, turn)
            aside = math.inf if supplier is None else ASIDE_COST[self.place(supplier, turn)]
            network.connect(
                (number, "needed"), (number, "computed"), aside * max(batch.outputs.size, 1)
            )
            # Work that no earlier sweep needs has to be done once, wherever that is.
            if self.home[number] < turn:
                network.connect((number, "computed"), "sink", batch.cost)
            for source in self.sources[number]:
                network.connect((number, "computed"), (source, "needed"), math.inf)
        side = network.source_side("source", "sink")
        return {number for number in self.closure(ends) if (number, "computed") in side}

    def saves(self, sweep: Sweep) -> list[Write]:
        found = []
        for (_, place), reads in sweep.demands.items():
            elements = np.unique(np.concatenate([read.outputs for read in reads]))
            array = Array(place, sweep.domain, elements.size)
            for read in reads:
                read.array, read.columns = array, np.searchsorted(elements, read.outputs)
            found.append(write(sweep.domain, array, elements))
        return found

    def fill(self, turn: int) -> None:
        """All later sweeps have been filled."""
        sweep = self.sweeps[turn]
        computed = self.computed(turn, [*sweep.sinks, *(number for number, _ in sweep.demands)])
        live = np.zeros(self.element_count, bool)
        found: list[Batch] = [*self.saves(sweep)]
        for save in found:
            live[save.inputs] = True
        for number in sorted(computed.union(*(self.sources[n] for n in computed)), reverse=True):
            batch = self.batches[number]
            marks = live[batch.outputs]
            if not isinstance(batch, Write) and not marks.any():
                continue
            if number in computed:
                found.append(batch if marks.all() else batch.part(marks))
                live[found[-1].inputs] = True
                continue
            supplier = self.supplier(number, turn)
            assert supplier is not None
            place, elements = self.place(supplier, turn), batch.outputs[marks]
            read = Read(sweep.domain, elements, Array(place, sweep.domain, 0), elements)
            self.sweeps[supplier].demands.setdefault((number, place), []).append(read)
            found.append(read)
        sweep.batches = found[::-1]


def plan_sweeps(batches: Sequence[Batch], element_count: int) -> list[Sweep]:
    """The batches are in order, and all needed."""
    planner = _Planner(batches, element_count)
    planner.form_sweeps()
    planner.find_ready()
    for turn in reversed(range(len(planner.sweeps))):
        planner.fill(turn)
    return planner.sweeps
