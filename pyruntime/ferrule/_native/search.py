"""Finds the shapes of a model's inputs, which its file seldom records.

It guesses, interprets, and mends the guess from where the interpretation stopped. That may find
the wrong shapes but never a wrong plan: a plan is right for its shapes, and takes no others.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from dataclasses import replace
from typing import Iterator

from ferrule._native.errors import (
    Misfit,
    MixesRows,
    NeedsExamples,
    NotLowerable,
    WrongExtent,
    WrongKind,
)
from ferrule._native.graph import REALS
from ferrule._native.inputs import Examples, Layout, Shape, Source, name_examples, other_kind
from ferrule._native.trace import Trace

_MAX_ATTEMPTS = 300
_MAX_WORK = 60_000
_MAX_EXTENT = 1 << 17
#: Pooling lets several lengths of a column end in one dense layer, but not more than this.
_MAX_SLACK = 16


def _first_kind(source: Source) -> str:
    return "float64" if source.weight_kinds == {"float64"} else "float32"


def _in_either_kind(source: Source, layout: Layout) -> Trace:
    trace = Trace(source, layout)
    if isinstance(trace.failure, WrongKind):
        other = Trace(source, replace(layout, kind=other_kind(layout.kind)))
        if other.failure is None or other.graph.progress > trace.graph.progress:
            return other
    return trace


def _score(trace: Trace) -> tuple[float, float]:
    failure = trace.failure
    if failure is None:
        return math.inf, 0
    if isinstance(failure, WrongExtent):
        gap = abs(failure.found - failure.expected)
        return trace.graph.progress, -gap / (abs(failure.found) + abs(failure.expected) + 1)
    return trace.graph.progress, -2 if isinstance(failure, Misfit) else 0


def _resized(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _better_extents(extent: int, found: int, expected: int) -> list[int]:
    """Either number may be the one that depends on this extent, by a sum or by a product."""
    guesses = []
    for has, needs in ((found, expected), (expected, found)):
        guesses += [extent + needs - has, round(extent * needs / max(has, 1))]
    guesses += [extent + 1, extent - 1, 2 * extent]
    return [max(guess, 1) for guess in guesses if guess <= _MAX_EXTENT]


def _repairs(trace: Trace) -> Iterator[dict[str, Shape]]:
    failure = trace.failure
    if not isinstance(failure, Misfit):
        return
    suspects = {k: s for k, s in trace.shapes.items() if k in (failure.sources or trace.shapes)}
    # Inputs that are added together must change together.
    groups = [[key] for key in suspects]
    groups += [[k for k in suspects if suspects[k] == s] for s in dict.fromkeys(suspects.values())]
    if isinstance(failure, WrongExtent):
        for group in groups:
            shape = suspects[group[0]]
            for axis, extent in enumerate(shape):
                for guess in _better_extents(extent, failure.found, failure.expected):
                    yield dict.fromkeys(group, _resized(shape, axis, guess))
    for group in groups:
        shape = suspects[group[0]]
        for changed in (shape[1:], (*shape, 2), (2, *shape)):
            if len(changed) <= 3:
                yield dict.fromkeys(group, changed)


class _Search:
    """Depth first, through guesses that each do better than the one before."""

    def __init__(self, source: Source, start: Layout) -> None:
        self.source = source
        self.best = _in_either_kind(source, start)
        self.tried = [self.best.shapes]
        self.work = 0
        self.descend(self.best)

    def is_over(self) -> bool:
        spent = len(self.tried) > _MAX_ATTEMPTS or self.work > _MAX_WORK
        return spent or not isinstance(self.best.failure, Misfit)

    def descend(self, start: Trace) -> None:
        nearer = []
        for change in _repairs(start):
            shapes = {**start.shapes, **change}
            if self.is_over():
                return
            if shapes in self.tried:
                continue
            self.tried.append(shapes)
            trial = _in_either_kind(self.source, start.layout.with_shapes(shapes))
            self.work += trial.graph.progress
            self.best = max(self.best, trial, key=_score)
            if _score(trial)[0] > _score(start)[0]:
                self.descend(trial)
            elif _score(trial) > _score(start):
                nearer.append(trial)
        if nearer:
            self.descend(max(nearer, key=_score))


def _undetermined(keys: str) -> NeedsExamples:
    return NeedsExamples(f"its layers do not fix the shape of {keys}, so it waits for a call")


def _fits(trace: Trace, changes: dict[str, Shape]) -> Trace | None:
    other = Trace(trace.source, trace.layout.with_shapes(changes))
    return other if other.failure is None else None


def _slack(trace: Trace, key: str, axis: int, step: int) -> list[Shape]:
    """The neighbouring shapes that fit too, in one direction."""
    shape = trace.shapes[key]
    extents = range(shape[axis] + step, max(shape[axis] + step * (_MAX_SLACK + 1), 0), step)
    shapes = (_resized(shape, axis, extent) for extent in extents)
    return list(itertools.takewhile(lambda other: _fits(trace, {key: other}), shapes))


def _does_the_same(trace: Trace, key: str, shape: Shape) -> bool:
    """Whether a wider input leaves the work unchanged, as when the model only slices it."""
    wider = _fits(trace, {key: shape})

    def work(of: Trace) -> list[object]:
        sizes = [(node.size, node.depth) for node in of.graph.nodes if node.operands]
        return [sizes, [result.shape for result in of.results.values()]]

    return wider is not None and work(wider) == work(trace)


def _surplus(trace: Trace, key: str, shape: Shape) -> int:
    """By how much this shape overfills a later layer, or 0."""
    failure = Trace(trace.source, trace.layout.with_shapes({key: shape})).failure
    return failure.found - failure.expected if isinstance(failure, WrongExtent) else 0


def _check_split(trace: Trace, key: str, misfit: Shape) -> None:
    """Concatenated inputs may trade width. The plan follows that only for those that it joins."""
    partners = next((run for run in trace.joined() if key in run), [key])
    surplus = _surplus(trace, key, misfit) if min(misfit) > 0 else 0
    for other, shape in trace.shapes.items():
        if not surplus or other in partners or not trace.is_read(other):
            continue
        for axis, extent in enumerate(shape):
            changes = {key: misfit, other: _resized(shape, axis, extent - surplus)}
            if extent > surplus and _fits(trace, changes):
                raise _undetermined(f'"{key}" and "{other}"')


def _alternatives(trace: Trace) -> list[dict[str, Shape]]:
    """The other shapes that the model may be meant for, if they are few."""
    others = []
    joined = {key for run in trace.joined() for key in run}
    for key, shape in trace.shapes.items():
        for axis in range(len(shape) if trace.is_read(key) else 0):
            # A network that pools and upsamples takes any multiple of some length.
            far = _resized(shape, axis, shape[axis] * (_MAX_SLACK + 2))
            if _fits(trace, {key: far}):
                if not _does_the_same(trace, key, far):
                    raise _undetermined(f'"{key}"')
                continue
            wider, narrower = _slack(trace, key, axis, 1), _slack(trace, key, axis, -1)
            for beyond in (len(wider) + 1, -len(narrower) - 1):
                _check_split(trace, key, _resized(shape, axis, shape[axis] + beyond))
            near = wider + narrower
            broadcast = _resized(shape, axis, 1)
            if len(trace.shapes) > 1 and key not in joined and broadcast not in (shape, *near):
                near += [broadcast] if _fits(trace, {key: broadcast}) else []
            others += [{key: other} for other in near]
    return others


def _infer_layouts(source: Source) -> list[Layout]:
    start = Layout(kind=_first_kind(source), guessing=True)
    # A model that treats every element alike takes arrays of any shape: all their axes are batch.
    for_elements = _in_either_kind(source, replace(start, first_guess=()))
    if for_elements.failure is not None:
        return _fitting_layouts(source, start)
    layouts = [replace(for_elements.layout, guessing=False)]
    if Trace(source, replace(layouts[0], batch_rank=2)).failure is not None:
        with contextlib.suppress(NotLowerable):
            layouts += _fitting_layouts(source, start)
    return layouts


def _fitting_layouts(source: Source, start: Layout) -> list[Layout]:
    trace = _Search(source, start).best
    if isinstance(trace.failure, Misfit) and not isinstance(trace.failure, MixesRows):
        raise NeedsExamples(f"no shape was found for its inputs: {trace.failure}")
    if isinstance(trace.failure, MixesRows) and len(trace.shapes) > 1:
        # An input without batch axes looks like this too.
        shared = (replace(trace.layout, shared=frozenset([key])) for key in trace.shapes)
        if any(_score(Trace(source, layout)) > _score(trace) for layout in shared):
            raise _undetermined("every input")
    if trace.failure is not None:
        raise trace.failure
    trace.layout = trace.layout.with_shapes(trace.shapes)
    layout = replace(trace.layout, guessing=False)
    return [layout, *map(layout.with_shapes, _alternatives(trace))]


def _example_layout(source: Source, examples: Examples) -> Layout:
    """The layout that covers these inputs with the most batch axes."""
    named = name_examples(source.parameters, examples)
    reals = {key: shape for key, (dtype, shape) in named.items() if dtype in REALS}
    longest = max(reals.values(), key=len, default=())
    failure: NotLowerable = NotLowerable("it has no real input with a batch axis")
    # A lone row without a batch axis is all that a vector can be taken for.
    for rank in range(len(longest), 0 if len(longest) > 1 else -1, -1):
        shared = frozenset(key for key, shape in reals.items() if shape[:rank] != longest[:rank])
        layout = Layout(
            shapes={key: s if key in shared else s[rank:] for key, s in reals.items()},
            batch_rank=max(rank, 1),
            shared=shared,
            kind=_first_kind(source),
            offered=tuple(named),
        )
        trace = _in_either_kind(source, layout)
        if trace.failure is None:
            return trace.layout
        if rank:
            failure = trace.failure
    raise NotLowerable(str(failure))


def find_layouts(source: Source, examples: Examples | None) -> list[Layout]:
    """The layouts that the model is most likely to be called with, the likeliest first."""
    failure = None
    for layout in source.declared_layouts(examples):
        failure = Trace(source, layout).failure
        if failure is None:
            return [layout]
    if failure is not None:
        raise failure
    return _infer_layouts(source) if examples is None else [_example_layout(source, examples)]
