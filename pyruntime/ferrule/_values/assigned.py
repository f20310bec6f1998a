"""An array of the caller's that was given the values of a tensor in an autograd graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule._values.arrays import Value, to_torch


class Assigned:
    """Joins the array to the graph only on demand, which spares a small step several operations.

    `source` is on the host and has the array's dtype. It has its shape too, or is a scalar.
    """

    __slots__ = ("_values", "array", "source")

    def __init__(self, array: np.ndarray[Any, Any], source: Value) -> None:
        self.array, self.source = array, source
        self._values = array[...] = source.detach().numpy()

    def stand_in(self) -> Value:
        """`source`, if it can stand for the array: neither has changed since. Otherwise None."""
        is_same = self._values.shape == self.array.shape
        return self.source if is_same and self._values.tobytes() == self.array.tobytes() else None

    def joined(self) -> Value:
        """A tensor over the array, whatever it holds by now, in the graph of `source`."""
        tensor = self.source.reshape(self.array.shape).clone()
        tensor.data = to_torch(self.array)
        return tensor
