"""The Python side of a model of the C library. It borrows the model's numbers, and gives them back
when C asks: see capi/model/model.h."""

from __future__ import annotations

import contextlib
from typing import Any, ContextManager, Iterator, Mapping

from ferrule._base.errors import check
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._model import slots
from ferrule._model.loaded import LoadedModel
from ferrule._model.verdicts import Verdicts
from ferrule._native.passes.noise import DRAWS, SEED
from ferrule.capi import ffi, lib


class ModelPeer(LoadedModel):
    def __init__(self, address: Any, source: Source, options: Options) -> None:
        super().__init__(source, options, lib.ferrule_internal_model_first_draw(address))
        self.address = address
        self._has_state = self.engine.is_stateful() or self.engine.draws(False)
        self._holds_state = self._holds_weights = False
        self.verdicts = Verdicts(self, address, source)
        self.set_facts(
            engine=self.engine.name,
            device=self.engine.device,
            format=self.format,
            hash=self.sha256,
            returns="dict" if self.engine.returns_dict else "",
        )
        with self.turn:
            self.show_seed()

    def set_facts(self, **facts: str) -> None:
        for key, value in facts.items():
            text = value.encode(errors="backslashreplace")
            check(lib.ferrule_internal_model_set_fact(self.address, key.encode(), text))

    def show_seed(self) -> None:
        self.set_facts(seed="" if self.stream.seed is None else str(self.stream.seed))

    @property
    def turn(self) -> ContextManager[Any]:
        return self._with_state()

    @contextlib.contextmanager
    def _with_state(self) -> Iterator[None]:
        with self._turn:
            if self._has_state and not self._holds_state:
                self._borrow_state()
            yield

    def _borrow_state(self) -> None:
        data, size = ffi.new("void **"), ffi.new("size_t *")
        check(lib.ferrule_internal_model_lend_state(self.address, data, size))
        if data[0]:
            self._take_slots(slots.unpack(ffi.buffer(ffi.gc(data[0], lib.free), size[0])[:]))
        self._holds_state = True

    def _take_slots(self, native: Mapping[str, Any]) -> None:
        entries = self.stream.entries_of_slots(native)
        if entries.get("seed", self.stream.seed) != self.stream.seed:
            self.stream.set_entries({**self._initial_stream, **entries})
        self.stream.native_draws = entries.get("native_draws", self.stream.native_draws)
        if native.keys() - {SEED, DRAWS}:
            self._remember_start()
            self.recent_calls.clear()
            self.engine.set_state(slots.into_state(self.engine.get_state(), native))

    def outdate(self, weights: bool, by_forward: bool = False) -> None:
        """Even a change of state may touch what some plan takes for a constant."""
        super().outdate(weights)
        self.verdicts.is_trained |= weights
        self._holds_weights = True
        if self.verdicts.has_plans or not by_forward:
            lib.ferrule_internal_model_lend_weights(self.address)

    def catch_up(self) -> None:
        if self._holds_weights:
            self.verdicts.catch_up()
            self._holds_weights = False

    def give_back(self) -> None:
        """All that has been borrowed, so that plans can run."""
        with self._turn:
            self.catch_up()
            if self._holds_state and self.verdicts.has_plans:
                stream = self.stream.get_slots() if self.engine.draws(False) else {}
                packed = slots.pack({**self.get_slots(), **stream})
                check(lib.ferrule_internal_model_return_state(self.address, packed, len(packed)))
                self._holds_state = False

    def take_weights(self, weights: Mapping[str, Any], has_forgotten: bool) -> None:
        with self.changing():
            self.engine.trainable().engine.set_weights(weights)
            if has_forgotten:
                self.verdicts.forget()

    def set_entries(self, entries: Mapping[str, Any]) -> None:
        with self.turn:
            super().set_entries(entries)
            self.show_seed()

    def remap_devices(self) -> bool:
        with self.turn:
            has_changed = super().remap_devices()
            if has_changed:  # The engine has another module now.
                self.verdicts.is_trained = True
                self.verdicts.forget()
            return has_changed

    def close(self) -> None:
        del self.verdicts  # It holds the weights, and this in a cycle.
        self.engine.close()
