"""Gives each element of a sweep a line of scratch memory, if it can one that is still in cache."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ferrule._native.rows.regions.batches import ONE, Batch

#: After the lines of ZERO and ONE: one that takes what nobody wants.
WASTE = 2


class Lines:
    def __init__(
        self, batches: Sequence[Batch], element_count: int, first: int = WASTE + 1
    ) -> None:
        """It leaves the lines before `first` alone."""
        self.of = np.zeros(element_count, np.int64)
        self.of[ONE], self.count = ONE, first
        self._last_use = np.full(element_count, -1)
        for number, batch in enumerate(batches):
            self._last_use[batch.outputs] = self._last_use[batch.inputs] = number
        self._last_use[: ONE + 1] = -1
        self._free: list[int] = []

    def _take(self, count: int) -> list[int]:
        reused = self._free[max(len(self._free) - count, 0) :]
        del self._free[len(self._free) - len(reused) :]
        fresh = range(self.count, self.count + count - len(reused))
        self.count += len(fresh)
        return [*sorted(reused), *fresh]

    def assign(self, batch: Batch, number: int) -> None:
        """An output takes the line of an input that nothing reads after it, or else a free one."""
        (inputs, readers), outputs = batch.reads, batch.outputs.ravel()
        is_last = self._last_use[inputs] == number
        ending, places = np.unique(inputs[is_last][::-1], return_index=True)
        ends = readers[is_last][::-1][places]
        order, steps = np.argsort(ends, kind="stable"), np.arange(ends.size)
        heirs = steps + np.maximum.accumulate(ends[order] - steps)
        freed, is_taken = self.of[ending[order]], heirs < outputs.size
        is_new = np.ones(outputs.size, bool)
        is_new[heirs[is_taken]] = False
        self.of[outputs[heirs[is_taken]]] = freed[is_taken]
        self.of[outputs[is_new]] = self._take(int(is_new.sum()))
        unread = outputs[self._last_use[outputs] == number]
        self._free += [*self.of[unread].tolist(), *freed[~is_taken].tolist()]
