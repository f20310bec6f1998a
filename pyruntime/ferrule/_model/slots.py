"""A model's state as the native engine has it: named arrays, packed as in capi/native/state.h."""

from __future__ import annotations

import struct
from typing import Any, Mapping

import numpy as np

from ferrule._values.arrays import DTYPES, dtype_code
from ferrule._values.slots import as_slot, from_slot

_HEAD = struct.Struct("<4q")


def pack(slots: Mapping[str, np.ndarray]) -> bytes:
    parts = []
    for name, array in slots.items():
        key = name.encode() + b"\0"
        head = _HEAD.pack(len(key), array.nbytes, dtype_code(array.dtype.name), array.ndim)
        parts += [head, struct.pack(f"<{array.ndim}q", *array.shape), key, array.tobytes()]
    return b"".join(parts)


def unpack(packed: bytes) -> dict[str, np.ndarray]:
    slots, at = {}, 0
    while at < len(packed):
        name_size, data_size, code, rank = _HEAD.unpack_from(packed, at)
        shape = struct.unpack_from(f"<{rank}q", packed, at + _HEAD.size)
        start = at + _HEAD.size + 8 * rank + name_size
        at = start + data_size
        name = packed[start - name_size : start - 1].decode()
        slots[name] = np.frombuffer(packed[start:at], DTYPES[code]).reshape(shape)
    return slots


def from_state(state: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Those entries of an engine's state that a plan can use."""
    return {name: x for name, value in state.items() if (x := as_slot(value)) is not None}


def into_state(state: Mapping[str, Any], slots: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The engine's state with the values of these slots. Unchanged ones stay the same objects."""
    former, result = from_state(state), dict(state)
    for name in former.keys() & slots.keys():
        if pack({name: slots[name]}) != pack({name: former[name]}):
            result[name] = from_slot(slots[name], state[name])
    return result


def from_text(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(errors="backslashreplace") + b"\0", "uint8")


def to_text(array: np.ndarray) -> str:
    return array.tobytes()[:-1].decode(errors="surrogateescape")
