"""A model's attributes, as each of the types that a caller may ask for."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._model.loaded import LoadedModel
from ferrule._values.arrays import copy, to_numpy


def _attribute(model: LoadedModel, key: str, wanted: str, *types: type) -> Any:
    """The attribute if it has one of `types`. A tensor of one element counts as a number."""
    with model.turn:
        value = model.engine.attribute(key)
    if int in types and hasattr(value, "shape") and to_numpy(value).size == 1:
        value = to_numpy(value).item()
    if not isinstance(value, types):
        raise Error(
            Status.DTYPE,
            f'the attribute "{key}" is of type {type(value).__name__}, not {wanted}. Read it as '
            "what it is.",
        )
    return value


def integer(model: LoadedModel, key: str) -> int:
    return int(_attribute(model, key, "an integer", int))


def real(model: LoadedModel, key: str) -> float:
    return float(_attribute(model, key, "a real", float, int))


def length(model: LoadedModel, key: str) -> int:
    return len(_attribute(model, key, "a list", list, tuple))


def text(model: LoadedModel, key: str, index: int) -> str | bytes:
    if index == -1:
        return _attribute(model, key, "a string", str, bytes)
    members = _attribute(model, key, "a list of strings", list, tuple)
    if not 0 <= index < len(members):
        raise Error(
            Status.ARGUMENT,
            f'the attribute "{key}" has {len(members)} entries, so none has index {index}.',
        )
    if not isinstance(members[index], str):
        raise Error(Status.DTYPE, f'the attribute "{key}" is not a list of strings.')
    return members[index]


def array(model: LoadedModel, key: str) -> np.ndarray:
    with model.turn:
        value = model.engine.attribute(key)
        values = copy(to_numpy(value)) if hasattr(value, "shape") else np.array(value)
    if values.dtype.kind not in "biufc":
        raise Error(Status.DTYPE, f'the attribute "{key}" is no tensor or list of numbers.')
    return values
