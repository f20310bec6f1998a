"""Guesses the calls that a model will get, so that their verdicts are there before they come.

Each guess goes through `lowering.compile` like any call, so none changes what a call gets.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Hashable, Iterator, Sequence

from ferrule._native import lowering
from ferrule._native.errors import Misfit, NeedsExamples, NotLowerable
from ferrule._native.frontends.source import Source
from ferrule._native.ir import REALS
from ferrule._native.lowering import Verdict
from ferrule._native.passes import noise
from ferrule._native.store import Store
from ferrule._native.variants import extents, ranks, siblings
from ferrule._native.variants.attempt import Attempt
from ferrule._native.variants.signature import Array, Signature

#: If the layers allow more shapes than this, they get no siblings.
_MOST_FAMILIES = 4
#: Of more inputs with fill values than this, not every mix of kinds is guessed.
_MOST_MIXED = 3


def likeliest(source: Source) -> list[Attempt]:
    """For the inputs that the model's layers suggest. Raises `NotLowerable`."""
    source.begin_verdict()
    source.is_training = False
    return extents.from_layers(ranks.guess(source))


class Ahead:
    """The verdicts on `forward` for the guessed calls, for some given ones, and for their like."""

    def __init__(self, source: Source, store: Store, calls: Sequence[Signature] = ()) -> None:
        self._source, self._store = source, store
        while True:
            self.verdicts: list[Verdict] = []
            self._covered: set[Hashable] = set()
            self._state: set[str] | None = None
            #: Why the last of the given calls has no plan or, without any, the likeliest call.
            self.obstacle = self._add_guessed()
            for call in calls:
                self.obstacle = self._add_family(call, None, with_siblings=True).obstacle
            # Otherwise an earlier variant may take for a constant what a later one changes.
            if self._state in (None, source.state):
                break

    @property
    def accepted(self) -> list[Verdict]:
        return [each for each in self.verdicts if each.plan]

    def _add_guessed(self) -> NotLowerable | None:
        try:
            first, *others = likeliest(self._source)
        except NotLowerable as obstacle:
            return obstacle
        with_siblings = len(others) < _MOST_FAMILIES
        refusal = self._add_family(first.one_call(), first, with_siblings).obstacle
        if refusal:
            is_guess = isinstance(refusal, Misfit) or not siblings.is_made_of_rows(first)
            return refusal.recast(NeedsExamples) if is_guess else refusal
        for other in others:
            self._add_family(other.one_call(), other, with_siblings)
        return None

    def _add_family(self, call: Signature, guess: Attempt | None, with_siblings: bool) -> Verdict:
        verdict = self._add(call)
        first = guess or verdict.reading.attempt
        if not verdict.plan or not first:
            return verdict
        self._covered.add(first.coverage)
        self._add_keyed(first, call, every_form=True)
        for attempt in (first, *siblings.with_other_flags(first)):
            others: Iterator[Attempt] = iter(())
            if with_siblings and not attempt.failure:
                others = siblings.of(attempt, verdict.reading.exact, verdict.plan.is_direct)
            for other in itertools.chain([attempt], others):
                if not other.failure and other.coverage not in self._covered:
                    self._covered.add(other.coverage)
                    like = _like(call, other)
                    if self._add(like).plan:
                        self._add_keyed(other, like)
        return verdict

    def _add_keyed(self, attempt: Attempt, call: Signature, every_form: bool = False) -> None:
        """A model that draws also takes a `noise_key`."""
        if not noise.draws_of(attempt.program):
            return
        inputs = tuple(each for each in call.inputs if each.key != noise.KEY)
        for shape in [(), *noise.likely_keys(attempt.program, every_form)]:
            key = [Array(noise.KEY, "int64", shape)] if shape else []
            if (keyed := replace(call, inputs=(*inputs, *key))) != call:
                self._add(keyed)

    def _add(self, call: Signature) -> Verdict:
        """With the other kinds of the inputs that may hold fill values."""
        verdict = self._add_one(call)
        places = verdict.reading.by_key(range(len(call.inputs)))
        chosen = [places[key] for key in verdict.with_fills]
        for kinds in itertools.product(REALS, repeat=min(len(chosen), _MOST_MIXED)):
            by_place = dict(zip(chosen, itertools.cycle(kinds)))
            inputs = (x._replace(dtype=by_place.get(i, x.dtype)) for i, x in enumerate(call.inputs))
            if (other := replace(call, inputs=tuple(inputs))) != call:
                self._add_one(other)
        return verdict

    def _add_one(self, call: Signature) -> Verdict:
        verdict = lowering.compile(self._source, "", call, self._store)
        self.verdicts.append(verdict)
        if verdict.plan and self._state is None:
            self._state = set(self._source.state)
        return verdict


def _like(call: Signature, attempt: Attempt) -> Signature:
    """A call for the attempt, with the given call's samples."""
    own = attempt.one_call()
    keys = attempt.source.name_inputs([each.key for each in call.inputs])
    by_key = {keys[place]: sample for place, sample in call.samples.items()}
    samples = {place: by_key[x.key] for place, x in enumerate(own.inputs) if x.key in by_key}
    return replace(own, samples=samples)
