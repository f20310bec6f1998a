"""Streams of random numbers that belong to one model or trainer."""

from __future__ import annotations

import contextlib
import threading
from typing import Iterator

import torch

#: torch's operators draw from one generator for each device, which streams take turns at.
generator_turn = threading.RLock()


class RandomStream:
    def __init__(self, device: str, seed: int) -> None:
        """It draws what torch would after `torch.manual_seed(seed)`."""
        self._device = torch.device(device)
        #: By type of device. They are replaced and never changed.
        self.states = {
            kind: torch.Generator(self._device if kind == "cuda" else kind)
            .manual_seed(seed)
            .get_state()
            for kind in {"cpu", self._device.type}
        }

    @classmethod
    def resumed(cls, device: str, state: torch.Tensor) -> RandomStream:
        """One that goes on from a `device_state`."""
        stream = cls(device, 0)
        stream.states[stream._device.type] = state.cpu()
        return stream

    @property
    def device_state(self) -> torch.Tensor:
        """That of the generator of its own device."""
        return self.states[self._device.type]

    def _generators(self) -> dict[str, torch.Generator]:
        generators = {"cpu": torch.default_generator}
        if self._device.type == "cuda":
            generators["cuda"] = torch.cuda.default_generators[self._device.index]
        return generators

    def _read(self) -> dict[str, torch.Tensor]:
        return {kind: generator.get_state() for kind, generator in self._generators().items()}

    def rewind(self, states: dict[str, torch.Tensor]) -> None:
        """Inside `drawing`, go back to earlier `states`."""
        for kind, generator in self._generators().items():
            generator.set_state(states[kind])

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """In the block torch draws from this stream. Afterwards, its own goes on where it was."""
        with generator_turn:
            shared = self._read()
            try:
                self.rewind(self.states)
                yield
            finally:
                self.states = self._read()
                self.rewind(shared)
