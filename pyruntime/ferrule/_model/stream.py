"""A model's own stream of random numbers, which is part of its state."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import secrets
import sys
from typing import Any, Iterator, Mapping

import numpy as np

from ferrule._engines import Engine
from ferrule._native.passes.noise import DRAWS, SEED
from ferrule._values.random_streams import (
    PythonStream,
    RandomStream,
    Stream,
    fold_seed,
    generator_turn,
)

#: A chosen seed fits Fortran's default integer, so that any program can pass it back.
_CHOSEN_SEEDS = 2**31

#: As in capi/base/seed.h.
_DRAWS_PER_RANK = 2**40

_seeds_chosen: collections.Counter[bytes] = collections.Counter()


def choose_seed() -> int:
    """Another one in each run, unless the program has seeded torch, which is left as it is."""
    torch = sys.modules.get("torch")
    if torch is None:
        return secrets.randbelow(_CHOSEN_SEEDS)
    with generator_turn:
        given, state = torch.initial_seed(), torch.get_rng_state()
        digest = hashlib.sha256(state.numpy().tobytes()).digest()
        earlier = _seeds_chosen[digest]
        _seeds_chosen.clear()
        _seeds_chosen[digest] = earlier + 1
    is_untouched = torch.equal(state, torch.Generator().manual_seed(given).get_state())
    if is_untouched and not earlier and given < _CHOSEN_SEEDS:
        return given  # The first model then draws what it would in plain torch.
    mixed = hashlib.sha256(digest + earlier.to_bytes(8, "little")).digest()
    return int.from_bytes(mixed, "little") % _CHOSEN_SEEDS


class ModelStream:
    """A seed, and how far each generator has come since. It needs the model's turn."""

    def __init__(self, engine: Engine, seed: int | None, first_draw: int) -> None:
        self._engine = engine
        #: Whether the user gave the seed. Code that cannot be analysed then draws from here too.
        self.is_seeded = seed is not None
        #: None while the model has neither been given one nor needed one.
        self.seed = choose_seed() if seed is None and engine.draws(False) else seed
        self._parts: dict[str, Stream] = {}
        #: How many calls have drawn on the native engine, which needs only this and the seed.
        #: Ranks that share their seed start far apart.
        self.native_draws = first_draw

    @property
    def is_used(self) -> bool:
        return self.seed is not None and self._engine.draws(self.is_seeded)

    def seed_of_rank(self) -> int:
        """For generators, which cannot start far apart. Rank 0 has the seed itself."""
        self.seed = choose_seed() if self.seed is None else self.seed
        rank = self.native_draws // _DRAWS_PER_RANK
        # An odd step gives each rank another seed, and is too large to reach a neighbouring run's.
        return (fold_seed(self.seed) + rank * 0x9E3779B9) % 2**32 if rank else self.seed

    def _part(self, name: str) -> Stream:
        if name not in self._parts:
            seed, device = fold_seed(self.seed_of_rank()), self._engine.device
            self._parts[name] = (
                RandomStream(device, seed) if name == "torch" else PythonStream(seed)
            )
        return self._parts[name]

    @contextlib.contextmanager
    def drawing(self, advance: bool = True) -> Iterator[None]:
        """The model draws from here in the block. If that fails, it has drawn nothing."""
        parts = [self._part(name) for name in self._engine.generators(self.is_seeded)]
        before = [part.states for part in parts]
        is_kept = False
        try:
            with contextlib.ExitStack() as stack:
                for part in parts:
                    stack.enter_context(part.drawing())
                yield
            is_kept = advance
        finally:
            if not is_kept:
                for part, states in zip(parts, before):
                    part.states = states

    def get_entries(self) -> dict[str, Any]:
        generators = {name: part.states for name, part in self._parts.items()}
        seeding = {"seed": self.seed, "is_seeded": self.is_seeded}
        return {**seeding, "generators": generators, "native_draws": self.native_draws}

    def get_slots(self) -> dict[str, np.ndarray]:
        self.seed = choose_seed() if self.seed is None else self.seed
        return {SEED: np.array(self.seed, "int64"), DRAWS: np.array(self.native_draws, "int64")}

    @staticmethod
    def entries_of_slots(slots: Mapping[str, np.ndarray]) -> dict[str, Any]:
        return (
            {"seed": int(slots[SEED]), "native_draws": int(slots[DRAWS])} if SEED in slots else {}
        )

    def set_entries(self, entries: Mapping[str, Any]) -> None:
        self.seed, self.is_seeded, self._parts = entries["seed"], entries["is_seeded"], {}
        self.native_draws = entries["native_draws"]
        for name, states in entries["generators"].items():
            part = self._part(name)
            # A state from another kind of device leaves this one's generator at its start.
            part.states = {**part.states, **states}
            with part.drawing():
                pass  # Refuses a state that the generator cannot take.
