"""The Python side of a model object of the C library."""

from __future__ import annotations

import contextlib
from typing import Any, Hashable, Mapping

from ferrule._base.errors import Error, Status, check, describe
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._host import imports
from ferrule._model import plan_cache, slots
from ferrule._model.loaded import LoadedModel
from ferrule._model.shared_turn import SharedTurn
from ferrule._native import NeedsExamples, NotLowerable
from ferrule._native.passes.noise import DRAWS, SEED
from ferrule._values.flat import Examples
from ferrule.capi import ffi, lib

#: C offers the inputs of each call that no plan covers, until this many offers are used up. Trying
#: one takes time, and a plan must not grow for ever. One that adds nothing uses half of the rest,
#: which still allows for a wrong call before the right one.
_MOST_OFFERS = 16
_DRAWS_NOISE = 2


def _reason_of(obstacle: Exception) -> str:
    return str(obstacle) if isinstance(obstacle, NotLowerable) else describe(obstacle)


class ModelPeer(LoadedModel):
    """A loaded model that keeps its C object's plan and facts up to date."""

    def __init__(self, address: Any, source: Source, options: Options) -> None:
        super().__init__(source, options)
        self.address = address
        self._plan = b""
        self._plan_is_old = False
        #: What `derive` has said since the plan was set.
        self._answers: dict[Hashable, str] = {}
        self._needs_examples = False
        self._offers_left = _MOST_OFFERS
        self.turn: SharedTurn = SharedTurn(address, self._take_slots, self._give_slots)
        #: The calls that the plan was extended to, and those that the engine has yet to see.
        self._examples: list[Examples] = []
        self._unseen: list[Examples] = []
        self._is_as_in_file = True
        self.set_facts(
            engine=self.engine.name,
            device=self.engine.device,
            format=self.format,
            hash=self.sha256,
            returns="dict" if self.engine.returns_dict else "",
        )
        self.show_seed()

    def set_facts(self, **facts: str) -> None:
        for key, value in facts.items():
            text = value.encode(errors="backslashreplace")
            check(lib.ferrule_internal_model_set_fact(self.address, key.encode(), text))

    def set_plan(self, plan: bytes) -> None:
        """Have C run `plan` from now on, or no plan if it is empty."""
        check(lib.ferrule_internal_model_set_plan(self.address, ffi.from_buffer(plan), len(plan)))
        self._plan, self._plan_is_old = plan, False
        self._answers.clear()
        self.turn.is_news = True

    def adopt_plan(self, examples: list[Examples]) -> None:
        """C has a stored plan, which was extended to these calls."""
        self._examples, self._unseen = list(examples), list(examples)
        with self.turn:
            self.show_seed()

    def keep(self, derivatives: Mapping[str, bytes]) -> None:
        """Put the plan, and those of these derivatives, in the cache for later runs."""
        if self._is_as_in_file:
            plan_cache.store(self, self._plan, self._examples, derivatives)

    def _take_slots(self, packed: bytes) -> None:
        native = slots.unpack(packed)
        entries = self.stream.entries_of_slots(native)
        if entries.get("seed", self.stream.seed) != self.stream.seed:
            self.stream.set_entries({**self._initial_stream, **entries})
        self.stream.native_draws = entries.get("native_draws", self.stream.native_draws)
        if native.keys() - {SEED, DRAWS}:
            self._remember_start()
            self.recent_calls.clear()
            self.engine.set_state(slots.into_state(self.engine.get_state(), native))

    def _give_slots(self) -> bytes | None:
        use = lib.ferrule_internal_model_state_use(self.address)
        if not use:
            return None
        native = slots.from_state(self.engine.get_state())
        if use == _DRAWS_NOISE:
            native.update(self.stream.get_slots())
            if self._initial_stream["seed"] is None:
                self._initial_stream["seed"] = self.stream.seed
            self.show_seed()
        return slots.pack(native)

    def outdate(self, weights: bool) -> None:
        """Most steps are not followed by a forward, so the plan waits for `refresh`."""
        super().outdate(weights)
        self._plan_is_old = bool(lib.ferrule_internal_model_outdate_plan(self.address))
        self._plan, self._is_as_in_file = b"", False
        self.turn.is_news = True

    def set_entries(self, entries: Mapping[str, Any]) -> None:
        with self.turn:
            self.turn.is_news = True
            super().set_entries(entries)
            self.show_seed()

    def show_seed(self) -> None:
        self.set_facts(seed="" if self.stream.seed is None else str(self.stream.seed))

    def refresh(self) -> None:
        with self.turn:
            if self._plan_is_old:
                self.lower()
            if self._plan_is_old:
                self.set_plan(b"")

    def lower(self, examples: Examples | None = None) -> None:
        """Give C a plan if the model lowers, and the reason if it does not."""
        if self.options.engine not in ("auto", "native"):
            self.set_facts(reason=f"the {self.options.engine} engine was asked for")
            return
        with self.turn, imports.undisturbed():
            try:
                self.lower_unseen()
                plan = self.engine.lower(examples)
            except Error:
                raise
            except Exception as obstacle:
                self._note_obstacle(obstacle, examples)
                plan = self._plan
            if examples is not None:
                left = self._offers_left
                self._offers_left = left // 2 if plan is self._plan else left - 1
            if plan is not self._plan:
                self.set_plan(plan)
                if examples is not None and examples not in self._examples:
                    self._examples.append(examples)
                self.keep({})
            wanted = (self._plan or self._needs_examples) and self._offers_left > 0
            lib.ferrule_internal_model_await_examples(self.address, bool(wanted))

    def lower_unseen(self) -> None:
        """Have the engine cover what the stored plan did."""
        while self._unseen:
            with contextlib.suppress(NotLowerable):
                self.engine.lower(self._unseen.pop(0))

    def derive(self, name: str, examples: Examples) -> str:
        """Give C the plan of a derivative for inputs like these, or say why there is none."""
        call = name, *((key, dtype, len(shape)) for key, dtype, shape in examples)
        with self.turn:
            if call not in self._answers:
                try:
                    with imports.undisturbed():
                        plan = self._derived(name, examples)
                    given = name.encode(), ffi.from_buffer(plan), len(plan)
                    check(lib.ferrule_internal_model_add_derivative(self.address, *given))
                    self._answers[call] = ""
                    self.keep({name: plan})
                except Exception as obstacle:
                    self._answers[call] = _reason_of(obstacle)
            return self._answers[call]

    def _derived(self, name: str, examples: Examples) -> bytes:
        # The peer of a stored plan has not read the model yet.
        for offered in (None, examples):
            self.lower(offered)
            lowering = self.engine.lowering
            if lowering and (places := lowering.derivatives.variants_for(examples)):
                return lowering.derivatives.plan(name, places)
        raise NotLowerable("no plan takes these inputs")

    def _note_obstacle(self, obstacle: Exception, examples: Examples | None) -> None:
        # Even a fault in the lowering must not keep a model from running on its own engine.
        reason = _reason_of(obstacle)
        self.set_facts(reason=reason)
        if examples is None and isinstance(obstacle, NeedsExamples):
            self._needs_examples = True
        elif self.options.engine == "native" and not self._plan:
            raise Error(
                Status.ENGINE,
                f'the native engine cannot run it: {reason}. Load it with engine="auto".',
            ) from obstacle

    def close(self) -> None:
        self.turn.close()
        self.engine.drop_lowering()
        self.engine.close()
