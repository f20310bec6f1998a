"""Puts a plan together: a variant for each signature of inputs that the model takes."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import replace
from typing import Callable, Collection, Iterable, Iterator, NamedTuple, Sequence

import torch

from ferrule._native import probe
from ferrule._native.errors import NeedsExamples, NotLowerable
from ferrule._native.format import MAX_RANK, Data, Variant, Writer
from ferrule._native.inputs import Examples, Layout, Source
from ferrule._native.schedule import schedule
from ferrule._native.search import find_layouts
from ferrule._native.trace import Trace

#: More than this many batch axes are covered only while interpreting them stays cheap.
_USUAL_BATCH_RANK = 4
_WORK_FOR_HIGH_RANKS = 4000
#: The real kinds of more inputs than this are covered only where they are all alike.
_MAX_MIXED_KINDS = 3


class Candidate(NamedTuple):
    trace: Trace
    #: The inputs whose kind matters to the result, so that each kind has its own variant.
    exact: Collection[str]


def _traces(source: Source, layouts: Iterable[Layout]) -> Iterator[Trace]:
    return (trace for layout in layouts if (trace := Trace(source, layout)).failure is None)


def _in_all_kinds(trace: Trace) -> list[Candidate]:
    """As the torch engine does, convert an input only if the model cannot take it as it is."""
    source, layout = trace.source, trace.layout
    if layout.is_declared:
        return [Candidate(trace, ())]
    keys = [e.key for e in trace.inputs if e.value and not e.is_number and trace.is_read(e.key)]

    def flipped(choices: Sequence[Sequence[str]]) -> list[Trace]:
        return list(_traces(source, (replace(layout, flipped=frozenset(c)) for c in choices)))

    others = flipped([[key] for key in keys] + [keys] * (len(keys) > 1))
    free = [key for key in keys if any(key in other.layout.flipped for other in others)]
    if len(free) > 1:
        sizes = range(1, len(free) + 1) if len(free) <= _MAX_MIXED_KINDS else [len(free)]
        others = flipped([c for size in sizes for c in itertools.combinations(free, size)])
    return [Candidate(each, free) for each in (trace, *others)]


def _in_all_ranks(trace: Trace) -> Iterator[Trace]:
    """The trace, and those for other numbers of batch axes."""
    source, layout = trace.source, trace.layout
    yield trace
    if trace.graph.skips_one and layout.least_batch <= 1:
        yield from _traces(source, [replace(layout, single_row=True)])
    if layout.is_declared:
        return
    lower = (replace(layout, batch_rank=rank) for rank in reversed(range(layout.batch_rank)))
    yield from _traces(source, lower)
    for rank in range(layout.batch_rank + 1, MAX_RANK + 1):
        is_cheap = trace.graph.progress * rank <= _WORK_FOR_HIGH_RANKS and not trace.graph.skips_one
        if rank > _USUAL_BATCH_RANK and not is_cheap:
            return
        trace = Trace(source, replace(layout, batch_rank=rank))
        if trace.failure is not None:
            return
        yield trace


def _candidates(source: Source, layouts: Sequence[Layout]) -> Iterator[Candidate]:
    for number, layout in enumerate(layouts):
        trace = Trace(source, layout)
        if trace.failure is None:
            for each, exact in _in_all_kinds(trace):
                yield from (Candidate(ranked, exact) for ranked in _in_all_ranks(each))
        elif number == 0:
            raise trace.failure


class Lowering:
    """A model's plan, checked against torch."""

    plan: bytes

    def __init__(self, open_source: Callable[[], Source], examples: Examples | None = None) -> None:
        self._open_source = open_source
        self._examples = [] if examples is None else [list(examples)]
        self._lower()

    def _lower(self) -> None:
        self._source = self._open_source()
        self._data = Data()
        self._variants: list[Variant] = []
        obstacle = None
        for examples in (None, *self._examples):
            try:
                self._add(examples)
            except NotLowerable as reason:
                obstacle = reason
        if self._variants or obstacle is None:
            return
        if isinstance(obstacle, NeedsExamples) and self._source.differentiates:
            raise NotLowerable("it differentiates inside forward")
        raise obstacle

    def _add(self, examples: Examples | None) -> None:
        """Add the variants for these examples, or for the shapes that the model suggests."""
        source = self._source
        with torch.no_grad():
            pending = self._schedule(_candidates(source, find_layouts(source, examples)))
        try:
            checked = self._check(pending)
            self._variants += checked
        finally:
            # The data section has grown either way.
            if self._variants:
                self._writer = Writer(self._variants, self._data)
                self.plan = self._writer.write()

    def _schedule(self, candidates: Iterator[Candidate]) -> dict[Variant, Trace]:
        """The first candidate must lower. The others are kept if they can be."""
        pending: dict[Variant, Trace] = {}
        for trace, exact in candidates:
            try:
                variant = schedule(trace, self._data, exact)
            except NotLowerable:
                if not pending:
                    raise
                continue
            first = next(itertools.chain(self._variants, pending), variant)
            if len(variant.results) == len(first.results) and variant not in self._variants:
                pending.setdefault(variant, trace)
        return pending

    def _check(self, pending: dict[Variant, Trace]) -> list[Variant]:
        checked: list[Variant] = []
        if not pending:
            return checked
        with probe.opened(Writer(list(pending), self._data).write()) as handle, probe.one_thread():
            for variant, trace in pending.items():
                is_new = all(variant.steps != other.steps for other in checked)
                try:
                    probe.check_variant(handle, trace, variant, thorough=is_new)
                    checked.append(variant)
                except NotLowerable:
                    if not checked:
                        raise
        return checked

    def cover(self, examples: Examples) -> bool:
        """Try to extend the plan to a call with these inputs. True if `plan` has changed."""
        if list(examples) in self._examples:
            return False
        self.repack()
        self._examples.append(list(examples))
        count = len(self._variants)
        with contextlib.suppress(NotLowerable):
            self._add(examples)
        return len(self._variants) > count

    def repack(self) -> bytes:
        """The plan for the module's present weights and buffers.

        If something that shaped the plan has changed, such as a number attribute or a buffer of
        indices, the model is lowered afresh, which may raise `NotLowerable`.
        """
        with torch.no_grad():
            is_same_model = self._source.constants.refresh()
        if is_same_model:
            self.plan = self._writer.write()
        else:
            self._lower()
        return self.plan
