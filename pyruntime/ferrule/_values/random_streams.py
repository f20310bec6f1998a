"""Streams of random numbers that belong to one model or trainer."""

from __future__ import annotations

import abc
import contextlib
import random
import threading
import zlib
from typing import Any, Callable, Iterator

import numpy as np

from ferrule._host import imports

#: The input that has a plan draw by grid point, and not from a stream.
NOISE_KEY = "noise_key"

#: Models draw from generators that the whole process shares, which streams take turns at.
generator_turn = threading.RLock()


class _Drawing(threading.local):
    def __init__(self) -> None:
        self.streams: list[Stream] = []


_drawing = _Drawing()


def fold_seed(seed: int) -> int:
    """Generators use only 32 bits of a seed, so larger and negative ones are hashed."""
    return seed if 0 <= seed < 2**32 else zlib.crc32((seed % 2**64).to_bytes(8, "little"))


def bookmark() -> Callable[[], None]:
    """A function that takes the streams that this thread is drawing from back to here."""
    places = [(stream, stream.read()) for stream in _drawing.streams]

    def go_back() -> None:
        for stream, states in places:
            stream.rewind(states)

    return go_back


def place_of_python() -> Any:
    """It changes with every draw from `numpy.random` or `random`."""
    _, words, *rest = np.random.get_state()
    return np.asarray(words).tobytes(), rest, random.getstate()


class Stream(abc.ABC):
    #: By generator. They are replaced and never changed.
    states: dict[str, Any]

    @abc.abstractmethod
    def read(self) -> dict[str, Any]:
        """The states that the process's generators are in."""

    @abc.abstractmethod
    def rewind(self, states: dict[str, Any]) -> None:
        """Inside `drawing`, go back to earlier `states`."""

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """The block draws from this stream. Afterwards, the process's goes on where it was."""
        with generator_turn:
            shared = self.read()
            _drawing.streams.append(self)
            try:
                self.rewind(self.states)
                yield
            finally:
                _drawing.streams.pop()
                self.states = self.read()
                self.rewind(shared)


class RandomStream(Stream):
    """For torch's operators. Its states are by type of device."""

    def __init__(self, device: str, seed: int) -> None:
        """It draws what torch would after `torch.manual_seed(seed)`."""
        torch = imports.require_torch()
        place = torch.device(device)
        self._kind = place.type
        self._generators = {"cpu": torch.default_generator}
        self.states = {"cpu": torch.Generator().manual_seed(seed).get_state()}
        if place.type == "cuda":
            self.states["cuda"] = torch.Generator(place).manual_seed(seed).get_state()
            self._generators["cuda"] = torch.cuda.default_generators[place.index]

    @classmethod
    def resumed(cls, device: str, state: Any) -> RandomStream:
        """One that goes on from a `device_state`."""
        stream = cls(device, 0)
        stream.states[stream._kind] = state.cpu()
        return stream

    @property
    def device_state(self) -> Any:
        """That of the generator of its own device."""
        return self.states[self._kind]

    def read(self) -> dict[str, Any]:
        return {kind: generator.get_state() for kind, generator in self._generators.items()}

    def rewind(self, states: dict[str, Any]) -> None:
        for kind, generator in self._generators.items():
            generator.set_state(states[kind])


class PythonStream(Stream):
    """For the functions of `numpy.random` and `random`, as after their `seed(seed)`."""

    def __init__(self, seed: int) -> None:
        self.states = {
            "numpy": np.random.RandomState(seed).get_state(legacy=False),
            "python": random.Random(seed).getstate(),
        }

    def read(self) -> dict[str, Any]:
        return {"numpy": np.random.get_state(legacy=False), "python": random.getstate()}

    def rewind(self, states: dict[str, Any]) -> None:
        np.random.set_state(states["numpy"])
        random.setstate(states["python"])
