"""Copies of arbitrary Python objects, which can be compared. They never leave this process."""

from __future__ import annotations

import io
import pickle
import types
from typing import Any, NamedTuple

import torch

from ferrule._values.arrays import to_numpy

_NOT_COPIED = (torch.nn.Module, torch.nn.Parameter, type, types.FunctionType, types.ModuleType)


class Image(NamedTuple):
    content: bytes
    #: What it refers to by identity: code, and the parts of the model.
    shared: list[Any]

    def thawed(self) -> Any:
        reader: Any = _Reader(io.BytesIO(self.content))
        reader.shared = self.shared
        return reader.load()


def image_of(value: Any) -> Image | None:
    """None for what has no value that Python can copy, such as a lock or an open file."""
    file = io.BytesIO()
    writer = _Writer(file)
    try:
        writer.dump(value)
    except Exception:
        return None
    return Image(file.getvalue(), writer.shared)


def is_unchanged(image: Image, value: Any) -> bool:
    present = image_of(value)
    return present is not None and present.content == image.content


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # No memo, so that equal values give equal bytes.
        self.shared: list[Any] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, _NOT_COPIED):
            return None
        self.shared.append(value)
        return len(self.shared) - 1

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        return _tensor, (to_numpy(value), value.dtype, str(value.device))  # torch's has an address


class _Reader(pickle.Unpickler):
    shared: list[Any]

    def persistent_load(self, index: int) -> Any:
        return self.shared[index]


def _tensor(array: Any, dtype: torch.dtype, device: str) -> torch.Tensor:
    return torch.tensor(array, dtype=dtype, device=device)
