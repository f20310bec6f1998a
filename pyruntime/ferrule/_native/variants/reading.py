"""The one program that a call gets. It follows from the model and the call's signature alone.

Whatever the rule here looks at becomes a condition of the variant. So a variant takes only calls
that would have got the same one, and it does not matter which call came first.
"""

from __future__ import annotations

from typing import Any, Callable, Collection, Iterator, Sequence

import numpy as np

from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import Misfit, NotLowerable, NoTrial
from ferrule._native.frontends.source import Source
from ferrule._native.ir import REALS, Program, Size
from ferrule._native.ir.conditions import Conditions
from ferrule._native.ir.sizes import value_of
from ferrule._native.passes import halo, noise
from ferrule._native.variants import extents, kinds
from ferrule._native.variants.attempt import Attempt, Extents, Open, Supposition
from ferrule._native.variants.ranks import other_kind
from ferrule._native.variants.signature import Array, Region, Signature

#: For a program: whether the model takes some of its inputs in their other real kind.
KindTest = Callable[[Program], Callable[[Sequence[str]], bool]]


class Reading:
    """Of the model for one call. `open_axes` is how many leading axes of each input may vary."""

    #: The last attempt, which may have failed.
    attempt: Attempt | None = None
    #: The real inputs that must come in the attempt's kind.
    exact: Collection[str] = ()

    def __init__(self, source: Source, signature: Signature, open_axes: int | None = None) -> None:
        self.source, self.signature, self._open_axes = source, signature, open_axes
        has_key = [x.key == noise.KEY and noise.KEY not in source.keys for x in signature.inputs]
        #: The number of axes of the call's `noise_key`, or 0.
        self.keyed = sum(len(x.shape) for x, is_key in zip(signature.inputs, has_key) if is_key)
        #: For a split call, the key of its halo.
        self.halo = next((x.key for x in signature.inputs if halo.is_key(x.key)), None)
        is_added = [is_key or halo.is_key(x.key) for x, is_key in zip(signature.inputs, has_key)]
        places = [place for place, added in enumerate(is_added) if not added]
        keys = self._name([signature.inputs[place].key for place in places])
        self._is_bound = "" not in keys and len(set(keys)) == len(keys)
        #: Of each input in the signature, by the model's key for it.
        self._places = dict(zip(keys, places))

    def _name(self, keys: list[str | None]) -> list[str]:
        if "" in self.source.name_inputs(keys):
            # Only reading a model shows the one entry of its dict that may come without a key.
            Attempt(self.source, Supposition(kind=self.source.kind))
        return self.source.name_inputs(keys)

    @property
    def samples(self) -> dict[str, np.ndarray]:
        given = self.signature.samples
        return {key: given[place] for key, place in self._places.items() if place in given}

    def by_key(self, values: Sequence[Any]) -> dict[str, Any]:
        """A value for each input of a call in the region, by the model's keys."""
        keyed = {x.key or "": values[place] for place, x in enumerate(self.signature.inputs)}
        return {**keyed, **{key: values[place] for key, place in self._places.items()}}

    def read(self, kind_test: KindTest) -> Attempt:
        """Raises `NotLowerable`."""
        if not self._is_bound:
            raise NotLowerable("the call's inputs do not match its parameters")
        given = self._supposition()
        failed: list[Attempt] = []
        for supposition, converts in self._in_each_kind(given):
            if converts and failed and not isinstance(failed[-1].failure, (Misfit, NoTrial)):
                continue
            self.attempt = attempt = extents.with_widths(Attempt(self.source, supposition))
            try:
                if not attempt.failure:
                    return self._in_given_kinds(attempt, given, kind_test if converts else None)
            except NoTrial as obstacle:
                attempt.failure = obstacle
            failed.append(attempt)
        self.attempt = max(failed, key=lambda x: (x.progress, not isinstance(x.failure, Misfit)))
        assert self.attempt.failure
        raise self.attempt.failure

    def _supposition(self) -> Supposition:
        def open_extents(array: Array) -> Extents:
            count = self._open_axes
            return (*map(Open, array.shape[:count]), *array.shape[len(array.shape[:count]) :])

        inputs = {key: self.signature.inputs[place] for key, place in self._places.items()}
        return Supposition(
            dtypes={key: x.dtype for key, x in inputs.items()},
            shapes={key: open_extents(x) for key, x in inputs.items()},
            kind=self.source.kind,
            offered=tuple(inputs),
            slots={x.key or "": (x.dtype, open_extents(x)) for x in self.signature.slots},
            flags={key: x.truth for key, x in inputs.items() if x.truth is not None},
        )

    def _in_each_kind(self, given: Supposition) -> Iterator[tuple[Supposition, bool]]:
        """The model's own kind comes first, whatever the call's, since its variant may take that
        call too. Each says whether its inputs may convert."""
        reals = [key for key, dtype in given.dtypes.items() if dtype in (*REALS, *HALVES)]
        if self.source.is_declared or not reals:
            yield given, True
            return
        own = given.with_dtypes(dict.fromkeys(reals, self.source.kind))
        yield own, True
        for half in self.source.halves:
            yield given.with_dtypes(dict.fromkeys(reals, half)), True
        yield given.with_dtypes(dict.fromkeys(reals, other_kind(self.source.kind))), True
        if given != own:
            yield given, False

    def _in_given_kinds(self, base: Attempt, given: Supposition, test: KindTest | None) -> Attempt:
        reals = [key for key, x in base.arrays.items() if x.is_real and key not in base.declared]
        self.exact = kinds.free(base, test(base.program)) if test and reals else reals
        wanted = base.supposition.with_dtypes({key: given.dtypes[key] for key in self.exact})
        self.attempt = attempt = base if wanted == base.supposition else base.again(wanted)
        if attempt.failure:
            raise attempt.failure
        self._exclude_first_state(attempt)
        return attempt

    def _exclude_first_state(self, attempt: Attempt) -> None:
        """A slot in its first shape has a variant of its own."""
        for name, dtype, shape, _ in self.signature.slots:
            first_dtype, first_shape = self.source.first_slots[name or ""]
            if name in attempt.slots and (dtype, len(shape)) == (first_dtype, len(first_shape)):
                gaps = [a - b for a, b in zip(attempt.slots[name].shape, first_shape)]
                attempt.graph.conditions.require_different(sum(gap * gap for gap in gaps), 0)

    # ---- The calls that would have come as far ----

    def _sizes(self) -> list[Size | None]:
        """For each extent of the signature, its size in the attempt. None if it was not read."""
        inputs, slots = (self.attempt.arrays, self.attempt.slots) if self.attempt else ({}, {})
        nodes = {self._places[key]: node for key, node in inputs.items() if key in self._places}
        pairs = [(x, nodes.get(place)) for place, x in enumerate(self.signature.inputs)]
        pairs += [(x, slots.get(x.key or "")) for x in self.signature.slots]
        return [
            size for x, node in pairs for size in (node.shape if node else [None] * len(x.shape))
        ]

    def _flags(self) -> list[int]:
        return [self._places[key] for key in self.attempt.flags] if self.attempt else []

    @property
    def _conditions(self) -> Conditions:
        return self.attempt.graph.conditions if self.attempt else Conditions()

    def region(self) -> Region:
        return Region.around(self.signature, self._sizes(), list(self._conditions), self._flags())

    def region_of_one(self) -> Region:
        return Region.of_one(self.signature, self._flags())

    def least_call(self) -> Signature:
        """The one call that stands for all of the region."""
        conditions = self._conditions
        values = dict(conditions.hints)
        for symbol in values:
            conditions.shrink(values, symbol, list(conditions), 2)
        pairs = zip(self._sizes(), self.signature.extents)
        least = [min(n, 2) if size is None else value_of(size, values) for size, n in pairs]
        return self.signature.with_extents(least)
