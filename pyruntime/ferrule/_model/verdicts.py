"""What the compiler has said of a loaded model's calls. C gets the plans, and the cache all."""

from __future__ import annotations

import contextlib
import gc
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Sequence

import numpy as np

from ferrule._base.errors import Error, check, describe
from ferrule._base.source import Source
from ferrule._host import collector, imports
from ferrule._model import stored
from ferrule._model.loaded import LoadedModel
from ferrule._model.plan_cache import Entry, Refusal
from ferrule._native import NeedsExamples, NotLowerable, lowering, probe
from ferrule._native.ahead import Ahead
from ferrule._native.errors import NoTrial
from ferrule._native.format import Plan
from ferrule._native.lowering import Verdict
from ferrule._native.store import Store
from ferrule._native.training import optimizers
from ferrule._native.variants.attempt import changed_slots
from ferrule._native.variants.signature import Array, Region, Signature
from ferrule._values.arrays import to_numpy
from ferrule._values.flat import Inputs
from ferrule.capi import ffi, lib

if TYPE_CHECKING:
    from ferrule._engines import Readable

#: Beyond this many, all are dropped and made again as calls need them.
_MOST_VERDICTS = 1024
_LARGE_BYTES = 1 << 21
_NOT_TAKEN = "its plan does not take the values or the memory of this call"


class Verdicts:
    """Every method needs the model's turn."""

    def __init__(self, model: LoadedModel, address: Any, file: Source) -> None:
        self._model, self._address = model, address
        self._entry = Entry(model, file)
        self._store = Store(lib.ferrule_internal_model_store(address))
        self._readable: Readable | None = None
        #: A region that has a plan is here too, for the calls in it that the plan does not take.
        self._known: list[Refusal] = []
        #: Those that `next_noise` has needed, with their graphs.
        self._drawing: list[Verdict] = []
        #: The attributes that plans take for slots.
        self._state: set[str] = set()
        #: Some came from files, so what they read of the model is not known here.
        self._has_stored = False
        self.has_plans = self._has_graphs = False
        #: More may have changed than the model's state.
        self.is_trained = False

    def adopt(self, state: Iterable[str]) -> None:
        """C has started the model from a file, whose plans take these attributes for slots."""
        self._state, self._has_stored, self.has_plans = set(state), True, True
        self._known = self._entry.read().refusals

    def begin(self) -> tuple[str, bool]:
        """At load: compile for the likely calls. Returns the obstacles to the likeliest, one a
        line, and whether a call's inputs may remove them."""
        try:
            readable = self._open()
        except NotLowerable as obstacle:
            return _lines(obstacle), False
        earlier = self._entry.read()
        self._known, self._has_stored = earlier.refusals, bool(earlier.refusals)
        self._state = readable.state = set(earlier.state)
        if earlier.guess and earlier.guess[0]:
            self._has_stored = True
            return earlier.guess
        try:
            ahead = _carefully(lambda: Ahead(readable, self._store))
        except NotLowerable as fault:
            return _lines(fault), False
        self._state = set(readable.state)
        found = ahead.obstacle
        guess = _lines(found) if found else "", isinstance(found, NeedsExamples)
        # Without a call's values, that no trial could be made is no verdict.
        self._take([v for v in ahead.verdicts if not isinstance(v.obstacle, NoTrial)], guess)
        return guess

    def compile(self, name: str, inputs: Inputs, catch_up: Callable[[], None]) -> tuple[str, int]:
        """Give C a plan of the program `name` for this call, or else return the obstacles, one a
        line, and the calls that they are for."""
        try:
            readable = self._open()
        except NotLowerable as obstacle:
            return _lines(obstacle), lib.FERRULE_INTERNAL_ALL_CALLS
        signature, reach = self._signature(inputs), lib.FERRULE_INTERNAL_THESE_INPUTS
        if readable.first_slots:
            reach = lib.FERRULE_INTERNAL_THIS_STATE
        for known in self._known:
            if known.name == name and known.region.holds(signature):
                return known.obstacles, reach
        catch_up()
        if len(self._known) >= _MOST_VERDICTS:
            self.forget()
        if lowering.is_for_training(name):
            self.prepare_to_learn()
            self._store.add_parameters(self._open())
        if name.startswith(optimizers.KIND):
            self._add_plan(name, lowering.plan_of_update(name, self._store))
            self._known.append(Refusal(name, Region(signature.outline, (), ()), _NOT_TAKEN))
            return "", reach
        try:
            verdict = _carefully(
                lambda: lowering.compile(self._open(), name, signature, self._store)
            )
        except NotLowerable as fault:
            self._known.append(Refusal(name, Region(signature.outline, (), ()), _lines(fault)))
            return _lines(fault), reach
        if isinstance(verdict.obstacle, NoTrial):
            # If the fault lies in this call's values, it fails here and leaves no verdict behind.
            with self._model.calling("forward", advance=False):
                self._model.run_for_plan(inputs)
        found_state = set(self._open().state)
        is_news, self._state = found_state != self._state, found_state
        if is_news and self.has_plans:  # They may take for a constant what this one changes.
            self.forget()
            return self.compile(name, inputs, catch_up)
        self._take([verdict])
        return _lines(verdict.obstacle) if verdict.obstacle else "", reach

    def next_noise(self, inputs: Inputs) -> dict[int, np.ndarray]:
        """What the plan for this call of `forward` would draw, by the number of each draw."""
        signature = self._signature(inputs)
        found = next((each for each in self._drawing if each.region.holds(signature)), None)
        if found is None:
            found = _carefully(lambda: lowering.compile(self._open(), "", signature, self._store))
            self._drawing.append(found)
        state = {**self._model.get_slots(), **self._model.stream.get_slots()}
        return found.next_noise([to_numpy(value) for _, value in inputs], state)

    def _signature(self, inputs: Inputs) -> Signature:
        now = (
            Array(name, x.dtype.name, x.shape)
            for name, x in sorted(self._model.get_slots().items())
        )
        return Signature.of(inputs, changed_slots(self._open(), now))

    def _open(self) -> Readable:
        if self._readable is None:
            self._readable = _carefully(lambda: self._model.readable(self._state))
        return self._readable

    def _take(self, verdicts: Sequence[Verdict], guess: tuple[str, bool] | None = None) -> None:
        refusals = [Refusal(v.name, v.region, _lines(v.obstacle)) for v in verdicts if v.obstacle]
        plans, self._has_graphs = stored.distinct_plans(verdicts), True
        for name, plan in plans:
            self._add_plan(name, plan)
        self._known += refusals + [
            Refusal(v.name, v.region, _NOT_TAKEN) for v in verdicts if v.plan
        ]
        # An entry has no weights, which a trainer's plans count on.
        if self._is_as_in_file() and not any(lowering.is_for_training(v.name) for v in verdicts):
            self._entry.add(stored.plan_blobs(plans, self._store), refusals, self._state, guess)
        if not self.has_plans and self._store.packers:
            self._empty_store()

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Graphs hold the weights in cycles, which must go soon if those are large."""
        with collector.only_new_objects():
            yield
            readers = self._store.readers.values() if self._has_graphs else ()
            if sum(read().nbytes for read in readers) > _LARGE_BYTES:
                gc.collect()
        self._has_graphs = False

    def _add_plan(self, name: str, plan: Plan) -> None:
        content = ffi.from_buffer(plan.content), len(plan.content)
        check(lib.ferrule_internal_model_add_plan(self._address, name.encode(), *content))
        self.has_plans = True

    # ---- When the model has changed ----

    def prepare_to_learn(self) -> None:
        """Plans from files may have forms that nothing can make again."""
        if self._has_stored:
            self.forget()

    def _is_as_in_file(self) -> bool:
        """But for its slots."""
        return not self.is_trained and self._model.is_as_loaded(but_for=self._state)

    def catch_up(self) -> None:
        """Give the store the model's present weights, or drop what no longer fits the model."""
        if self._has_stored:
            is_current = self._is_as_in_file()
        else:
            is_current = self._readable is None or self._readable.is_current()
        if not is_current or not self._return_weights():
            self.forget()
            self._return_weights()

    def _return_weights(self) -> bool:
        holds, give = ffi.new("int32_t *"), lib.ferrule_internal_model_return_weights
        weights = {name: read() for name, read in self._store.readers.items()}
        with probe.described(weights) as arrays:
            return not give(self._address, arrays, len(arrays), holds) and bool(holds[0])

    def forget(self) -> None:
        self._empty_store()
        self._readable, self._known, self._drawing = None, [], []
        self._has_stored = self.has_plans = False

    def _empty_store(self) -> None:
        lib.ferrule_internal_model_forget(self._address)
        self._store = Store(self._store.address)


def _carefully(work: Callable[[], Any]) -> Any:
    """Even a fault in the compiler must not keep a model from running on its own engine."""
    try:
        with imports.undisturbed():
            return work()
    except (Error, NotLowerable):
        raise
    except Exception as fault:
        raise NotLowerable(describe(fault)) from fault


def _lines(obstacle: NotLowerable) -> str:
    return "\n".join(" ".join(each.split()) for each in obstacle.obstacles)
