"""The steps of the rows back end, which capi/native/rows/steps.h defines."""

from __future__ import annotations

import enum
import struct
from typing import NamedTuple

from ferrule._values.arrays import dtype_code

_ACTIVATIONS = ("plain", "relu", "leaky_relu")
OPS = {
    "dense": _ACTIVATIONS,
    "map": (
        *("add", "sub", "mul", "div", "maximum", "minimum", "less", "less_equal", "equal"),
        *("not_equal", "multiply_add", "where", "neg", "abs", "sqrt", "floor", "round", "exp"),
        *("expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "erf", "erfc", "relu"),
        *("leaky_relu", "elu", "silu", "gelu", "gelu_tanh", "softplus"),
        *("pow", "fmod", "atan2", "hypot", "tan", "asin", "acos", "atan", "sinh", "cosh"),
        *("asinh", "acosh", "atanh", "log2", "log10", "to_float16", "to_bfloat16", "exp2"),
        *("lgamma", "digamma", "trigamma", "erfinv"),
    ),
    "reduce": ("sum", "product", "max", "min"),
    "cast": ("",),
    "rounded": _ACTIVATIONS,
}


class OperandFlag(enum.IntFlag):
    CONSTANT = 1
    REPEATED = 2
    SPARSE = 4


class Operand(NamedTuple):
    flags: int = OperandFlag.CONSTANT | OperandFlag.REPEATED
    offset: int = 0
    form: int = 0


class Step(NamedTuple):
    kind: str
    op: str
    dtype: str
    target: int
    length: int
    operands: tuple[Operand, ...]
    depth: int = 1
    repeats: int = 1
    stride: int = 0

    def pack(self) -> bytes:
        codes = list(OPS).index(self.kind), OPS[self.kind].index(self.op), dtype_code(self.dtype)
        sizes = self.target, self.length, self.depth, self.repeats, self.stride
        operands = (*self.operands, *[Operand()] * 4)[:5]
        words = [word for each in operands for word in (each.flags, each.form, each.offset)]
        return struct.pack("<23I", *codes, *sizes, *words)


class Gaps:
    """A stretch of memory, in which a buffer goes in the first gap that holds it."""

    def __init__(self, alignment: int = 1) -> None:
        self.size = 0
        self._alignment = alignment
        self._ends: dict[int, int] = {}

    def allocate(self, size: int) -> int:
        start = 0
        for taken in sorted(self._ends):
            if taken - start >= size:
                break
            start = self._ends[taken]
        self._ends[start] = start + size + -size % self._alignment
        self.size = max(self.size, self._ends[start])
        return start

    def free(self, start: int) -> None:
        del self._ends[start]
