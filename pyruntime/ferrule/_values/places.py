"""Where in an array a bad value is, for a message.

Indices count from 0, in the order in which the caller described the array. The Fortran modules look
for the form "at index [2, 5]", and turn it into theirs.
"""

from __future__ import annotations

import re
from typing import Any, Sequence

import numpy as np

_PLACE = re.compile(r"(?<= at index \[)[\d, ]+(?=\])")


def first(marked: Any) -> tuple[int, ...]:
    """The index of the first true element of a NumPy array."""
    return tuple(map(int, np.unravel_index(np.argmax(marked), np.shape(marked))))


def at(index: Sequence[int]) -> str:
    """Words to follow a value, or none for a scalar."""
    return f" at index {list(index)}" if index else ""


def with_axes_reversed(message: str) -> str:
    return _PLACE.sub(lambda found: ", ".join(reversed(found[0].split(", "))), message)


def first_not_finite(array: Any, what: str) -> str:
    """Such as "input 1 holds nan at index [2, 5]", or "" if all of the NumPy array is finite."""
    if array.dtype.kind not in "fc" or np.isfinite(array).all():
        return ""
    index = first(~np.isfinite(array))
    return f"{what} holds {array[index]}{at(index)}"
