"""Guesses the ranks and dtypes of a model's inputs, which its file seldom records.

A wrong guess costs coverage but never a wrong plan: a plan takes only the calls that it is for.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Collection, Iterator

from ferrule._native.errors import BeyondRule, Misfit, NeedsExamples, WrongDtype
from ferrule._native.frontends.source import Source
from ferrule._native.ir.sizes import lone_factor
from ferrule._native.variants.attempt import Attempt, Open, Supposition

_LIKELY_RANKS = (2, 3, 4, 1, 5)
_MOST_ATTEMPTS = 60
#: Of the operations read in all attempts.
_MOST_WORK = 20_000


def other_kind(kind: str) -> str:
    return "float32" if kind == "float64" else "float64"


def _score(attempt: Attempt) -> tuple[bool, int, int]:
    """An obstacle that no shape mends may hide how far the shapes were right."""
    failure = attempt.failure
    found = 0 if failure is None or isinstance(failure, Misfit) else 1 + len(failure.others)
    return not failure, attempt.progress, found


class _Search:
    """Best first: the attempt that came furthest has its neighbours tried."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._tried: set[tuple[object, ...]] = set()
        self._frontier: list[Attempt] = []
        self._work = 0
        self.best = self._attempt(Supposition(kind=source.kind))

    def _attempt(self, supposition: Supposition) -> Attempt:
        attempt = Attempt(self._source, supposition)
        self._work += attempt.progress
        failure = attempt.failure
        if isinstance(failure, WrongDtype) and failure.key not in supposition.dtypes:
            return self._attempt(supposition.with_dtypes({failure.key: failure.dtype}))
        self._frontier.append(attempt)
        return attempt

    def _neighbours(self, attempt: Attempt) -> Iterator[Supposition]:
        supposition = attempt.supposition
        if not supposition.shapes:
            yield from (replace(supposition, rank=rank) for rank in _LIKELY_RANKS)
        yield replace(supposition, kind=other_kind(supposition.kind))
        arrays = [*attempt.arrays.items()] if len(attempt.arrays) > 1 else []
        for step, (key, node) in itertools.product((-1, 1, -2, 2), reversed(arrays)):
            if 0 <= node.rank + step <= max(_LIKELY_RANKS):
                yield supposition.with_shapes({key: (Open(),) * (node.rank + step)})

    def run(self) -> Attempt:
        self._is_new(self.best.supposition)
        while self.best.failure and self._frontier and not self._source.is_declared:
            start = max(self._frontier, key=_score)
            self._frontier.remove(start)
            if _score(start) < _score(self.best) and not isinstance(self.best.failure, Misfit):
                break
            for supposition in filter(self._is_new, self._neighbours(start)):
                if len(self._tried) > _MOST_ATTEMPTS or self._work > _MOST_WORK:
                    return self.best
                self.best = max(self.best, self._attempt(supposition), key=_score)
                if not self.best.failure:
                    break
        return self.best

    def _is_new(self, supposition: Supposition) -> bool:
        shapes = {(k, len(s)) for k, s in supposition.shapes.items() if len(s) != supposition.rank}
        count = len(self._tried)
        self._tried.add((supposition.kind, supposition.rank, frozenset(shapes)))
        return len(self._tried) > count


def batched_keys(attempt: Attempt) -> list[str]:
    """The inputs whose first axis is a batch of independent rows."""
    firsts = {key: lone_factor(node.shape[0]) for key, node in attempt.arrays.items() if node.rank}
    return [key for key, first in firsts.items() if first in attempt.independent]


def shifted(attempt: Attempt, step: int, keys: Collection[str]) -> Attempt | None:
    """With one more or one fewer open axis in front of these inputs, if the model takes that."""
    supposition = attempt.pinned()
    shapes = {key: supposition.shapes[key] for key in keys}
    fronts = [isinstance(extent, Open) for shape in shapes.values() for extent in shape[:1]]
    if not keys or (step < 0 and fronts.count(True) < len(keys)):
        return None
    moved = {key: (Open(), *shape) if step > 0 else shape[1:] for key, shape in shapes.items()}
    other = attempt.again(supposition.with_shapes(moved))
    return None if other.failure else other


def guess(source: Source) -> Attempt:
    """The likeliest inputs. Raises `NeedsExamples` if none are found that the model takes."""
    best = _Search(source).run()
    if isinstance(best.failure, Misfit):
        raise NeedsExamples(f"no shapes were found for its inputs: {best.failure}")
    obstacles = [best.failure, *best.failure.others] if best.failure else []
    if obstacles and not source.is_declared and all(isinstance(x, BeyondRule) for x in obstacles):
        raise obstacles[0].recast(NeedsExamples)
    if best.failure is not None:
        raise best.failure
    if source.is_declared:
        return best
    best = _with_one_index_a_row(best)
    if batched_keys(best):
        return best
    # Convolutions, recurrent layers and attention also take one member of a batch alone.
    batched = _with_one_more_axis(best)
    if batched.failure or len(batched.symbols) <= len(best.symbols):
        return best
    return batched if batched_keys(batched) or _with_one_more_axis(batched).failure else best


def _with_one_index_a_row(attempt: Attempt) -> Attempt:
    """An index with an axis too many passes too, since the other inputs then broadcast."""
    firsts = {size for x in attempt.arrays.values() for size in x.shape[:1] if lone_factor(size)}
    shapes = {
        key: (Open(),) * (node.rank - 1)
        for key, node in attempt.arrays.items()
        if node.dtype == "int64" and not firsts.isdisjoint(node.shape[1:])
    }
    other = attempt.again(attempt.supposition.with_shapes(shapes)) if shapes else attempt
    return attempt if other.failure else other


def _with_one_more_axis(attempt: Attempt) -> Attempt:
    shapes = {key: (Open(),) * (node.rank + 1) for key, node in attempt.arrays.items()}
    return attempt.again(attempt.supposition.with_shapes(shapes))
