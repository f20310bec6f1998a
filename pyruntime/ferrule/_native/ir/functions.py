"""The elementwise functions of the `map` primitive, each defined by NumPy."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np

from ferrule._native.ir import special


def _each(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return np.vectorize(function, otypes=[np.float64])


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _mix(a: Any, b: Any) -> Any:
    """Stirs two words into one that passes for random: SplitMix64's finaliser, twice over."""

    def stirred(word: Any) -> Any:
        word = word + np.uint64(0x9E3779B97F4A7C15)
        word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return word ^ (word >> np.uint64(31))

    return stirred(stirred(a.astype(np.uint64)) ^ b.astype(np.uint64)).astype(np.int64)


def _to_bfloat16(x: Any) -> Any:
    bits = np.array(x, np.float32).view(np.uint32).astype(np.int64)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return np.where(np.isnan(x), x, np.asarray(nearest, np.uint32).view(np.float32))


#: Each gives the nearest value of a 16-bit kind. Derivatives pass through them as they are.
ROUNDINGS: dict[str, Callable[..., Any]] = {
    "to_float16": lambda x: x.astype(np.float16),
    "to_bfloat16": _to_bfloat16,
}

#: They give bool, from operands of any one dtype.
COMPARISONS: dict[str, Callable[..., Any]] = {
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "not_equal": np.not_equal,
}

#: For reals and integers; the choices and extremes also for bool.
GENERAL: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "fmod": np.fmod,
    "where": np.where,  # its first operand is bool
    "maximum": np.maximum,
    "minimum": np.minimum,
    # The same values, but on a tie all of the derivative goes to the first operand.
    "at_least": np.maximum,
    "at_most": np.minimum,
}

#: Division by zero gives zero: a builder adds the check.
FOR_INTEGERS: dict[str, Callable[..., Any]] = {
    "floor_divide": np.floor_divide,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "mix": _mix,
    # A count that is negative or beyond 63 shifts all bits out.
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}

FOR_REALS: dict[str, Callable[..., Any]] = {
    "div": np.divide,
    "multiply_add": lambda a, b, c: a * b + c,
    "round": np.rint,
    "exp2": np.exp2,
    **ROUNDINGS,
    "pow": np.power,
    "atan2": np.arctan2,
    **{
        name: getattr(np, name)
        for name in (
            *("sqrt", "floor", "exp", "expm1", "log", "log1p", "log2", "log10", "hypot"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
        )
    },
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "sigmoid": _sigmoid,
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    **{name: _each(getattr(special, name)) for name in ("lgamma", "digamma", "trigamma", "erfinv")},
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "elu": lambda x, alpha: np.where(x > 0, x, np.expm1(x) * alpha),
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: x * 0.5 * _each(math.erfc)(x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x: x * _sigmoid((x + 0.044715 * x**3) * math.sqrt(8 / math.pi)),
    "softplus": lambda x, beta, threshold: np.where(
        x * beta > threshold, x, np.log1p(np.exp(x * beta)) / beta
    ),
}

#: No plan has them: `simplify` drops them with `detach`.
FOR_DERIVATIVES: dict[str, Callable[..., Any]] = {
    # The first operand's values, with the second's derivative.
    "guided": lambda value, guide: np.broadcast_arrays(value, guide)[0],
}

FUNCTIONS = {**COMPARISONS, **GENERAL, **FOR_INTEGERS, **FOR_REALS, **FOR_DERIVATIVES}

#: What `reduce` and `scatter` combine with.
COMBINATIONS: dict[str, Any] = {
    "sum": np.add,
    "product": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
#: The function that does the same for two operands.
COMBINING = {"sum": "add", "product": "mul", "max": "maximum", "min": "minimum"}


def identity_of(combination: str, dtype: str) -> Any:
    """What combining no values gives."""
    if combination in ("sum", "product"):
        return int(combination == "product")
    ends: Any = {"bool": (False, True), "int64": (-(2**63), 2**63 - 1)}
    return ends.get(dtype, (-math.inf, math.inf))[combination == "min"]
