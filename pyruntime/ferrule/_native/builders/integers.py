"""Integers that are narrower than the int64 in which the graph holds them."""

from __future__ import annotations

import numpy as np

from ferrule._native.ir import Check, Node
from ferrule._native.ir import primitives as p

NARROW = ("uint8", "int8", "uint16", "int16", "uint32", "int32")


def wrapped_number(value: int, dtype: str) -> int:
    return int(np.int64(value).astype(dtype))


def wrapped(x: Node, dtype: str) -> Node:
    """What is left of int64 values in a narrower integer."""
    if x.op == "cast" and x.inputs[0].dtype == "bool":
        return x
    if dtype == "int32" and x.op in ("size", "iota"):  # Sizes are taken to fit, and stay known.
        return x
    limits = np.iinfo(dtype)
    return ((x - limits.min) & (limits.max - limits.min)) + limits.min


def from_reals(x: Node, dtype: str) -> Node:
    """The same for truncated reals. NaN and what is beyond int32 give its least value, as they do
    in torch and ONNX Runtime on x86. So as an index they fail the call."""
    if dtype != "int32":
        return wrapped(x, dtype)
    limits = np.iinfo(dtype)
    return p.apply("where", x <= limits.max, p.apply("maximum", x, limits.min), limits.min)


def as_wide_as(x: Node, lender: Node) -> Node:
    """Marks int64 values that have their dtype from others. `widths.guarded` drops the mark."""
    if x.dtype != "int64" or lender.dtype != "int64" or lender.is_constant or x is lender:
        return x
    return p.apply("guided", x, p.reshape(p.reduce("max", lender, range(lender.rank)), ()))


def is_width_mark(x: Node) -> bool:
    return x.dtype == "int64" and x.attributes.get("function") == "guided"


def fit(values: np.ndarray, dtype: str) -> bool:
    return dtype not in NARROW or bool((values.astype(dtype) == values).all())


def range_check(x: Node, dtype: str) -> Check:
    """For an input that the model declares narrow, since a caller may pass any width."""
    limits = np.iinfo(dtype)
    message = f'input "{x["key"]}" holds a value beyond {dtype}, which is what the model takes'
    return Check((x >= limits.min) & (x <= limits.max), message)
