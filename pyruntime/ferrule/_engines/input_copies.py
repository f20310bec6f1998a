"""Lets a caller see what a model wrote to the copies that it got in place of its inputs."""

from __future__ import annotations

import threading
from typing import NamedTuple

from ferrule._values.arrays import Value
from ferrule._values.flat import Inputs


class Copy(NamedTuple):
    #: What the model got, with any graph that it has since joined.
    tensor: Value
    #: The same memory in the shape of the input, whatever the model did to `tensor`'s.
    memory: Value


_current = threading.local()


class Recording:
    """Gives the copies of this thread's last call in the block, by the position of the input."""

    def __enter__(self) -> dict[int, Copy]:
        _current.copies = {}
        return _current.copies

    def __exit__(self, *exception: object) -> None:
        _current.copies = None


def note(prepared: Inputs) -> None:
    copies = getattr(_current, "copies", None)
    if copies is not None:
        for index, (_, tensor) in enumerate(prepared):
            if tensor is not None:
                copies[index] = Copy(tensor, tensor.detach())
