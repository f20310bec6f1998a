"""An attribute that is state, as the array that the native engine keeps for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule._values.arrays import dtype_name, to_numpy, to_torch

_NARROW = ("int8", "int16", "int32", "uint8")
_HALVES = ("float16", "bfloat16")
_KEPT = ("float32", "float64", "int64", "bool")
#: Stands for None, as in an optional tensor before the first call. No model makes such an array.
NOTHING = np.zeros((0, 0, 0), bool)


def is_nothing(array: Any) -> bool:
    return (dtype_name(array.dtype), tuple(array.shape)) == ("bool", NOTHING.shape)


def as_slot(value: Any) -> np.ndarray | None:
    """A copy, or None for what no plan can keep."""
    if value is None or isinstance(value, (bool, int, float)):
        return NOTHING if value is None else np.array(value)
    kind = dtype_name(value.dtype) if hasattr(value, "dtype") else ""
    if kind not in (*_KEPT, *_NARROW, *_HALVES) or "sparse" in str(getattr(value, "layout", "")):
        return None
    held = "int64" if kind in _NARROW else "float32" if kind in _HALVES else kind
    return np.array(to_numpy(value), held, order="C")


def from_slot(array: np.ndarray, former: Any) -> Any:
    """A copy, of the type that the attribute had. What was None becomes a tensor."""
    if is_nothing(array):
        return None
    if isinstance(former, (bool, int, float)):
        return type(former)(array.item())
    kind = "" if former is None else dtype_name(former.dtype)
    copy = np.array(array, kind if kind in _NARROW else None)
    is_half = kind in _HALVES and copy.dtype == "float32"
    if isinstance(former, np.ndarray):
        return copy.astype(kind) if is_half else copy
    return to_torch(copy).to(former.dtype) if is_half else to_torch(copy)
