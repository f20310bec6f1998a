"""Gives sums their final lengths: cuts long ones into levels, and writes a short one that is read
only once into the term that reads it."""

from __future__ import annotations

from typing import Callable, Iterator, Sequence

import numpy as np

from ferrule._native.rows.regions.batches import ONE, Batch, Sums, spans
from ferrule._native.rows.regions.coefficients import MINUS_ONE, PLUS_ONE, Coefficients

#: A sum takes in others only while both are short, which bounds its rounding error.
_SHORT_OUTER, _SHORT_INNER = 8, 48
#: Longer sums go in levels, for accuracy.
_LONGEST_SUM = 64


def _degrees(factors: np.ndarray) -> np.ndarray:
    return (factors != ONE).sum(1)


def are_delicate(sums: Sums, may_be_exact: np.ndarray | None = None) -> np.ndarray:
    """Which have exact terms that may cancel, and so must be added up before anything else."""
    degrees = _degrees(sums.factors)
    is_bare = (degrees == 1) & (sums.coefficients <= MINUS_ONE)
    if may_be_exact is not None:
        is_bare &= may_be_exact[sums.factors[:, 0]]
    is_exact = (is_bare | (degrees == 0)).astype(np.int64)
    return np.add.reduceat(is_exact, np.cumsum(sums.counts) - sums.counts) > 1


class _Fuser:
    def __init__(self, uses: np.ndarray, coefficients: Coefficients) -> None:
        self.is_private, self.table = uses == 1, coefficients
        #: The terms of each sum that may be taken in, in the arrays below.
        self.starts, self.counts = np.zeros_like(uses), np.zeros_like(uses)
        self.is_delicate = np.zeros(uses.size, bool)
        self.is_taken = np.zeros(uses.size, bool)
        self.coefficients, self.factors = np.zeros(1024, np.int64), np.ones((1024, 3), np.int64)
        self.size = 0

    def offer(self, sums: Sums) -> None:
        end = self.size + sums.coefficients.size
        if end > self.coefficients.size:
            self.coefficients = np.resize(self.coefficients, 2 * end)
            self.factors = np.resize(self.factors, (2 * end, 3))
        self.coefficients[self.size : end], self.factors[self.size : end] = (
            sums.coefficients,
            sums.factors,
        )
        starts = np.cumsum(sums.counts) - sums.counts
        is_extreme = np.add.reduceat(self.table.are_extreme(sums.coefficients), starts) > 0
        self.is_delicate[sums.outputs] = are_delicate(sums)
        self.starts[sums.outputs] = self.size + starts
        self.counts[sums.outputs] = sums.counts * (self.is_private[sums.outputs] & ~is_extreme)
        self.size = end

    def with_products(self, sums: Sums) -> Sums:
        """A factor that is a single term becomes that term's factors."""
        coefficients, factors = sums.coefficients.copy(), sums.factors.copy()
        for column in (1, 0):
            terms = np.flatnonzero(self.counts[factors[:, column]] == 1)
            inner = self.starts[factors[terms, column]]
            fits = _degrees(factors[terms]) + _degrees(self.factors[inner]) <= 4
            terms, inner = terms[fits], inner[fits]
            self.is_taken[factors[terms, column]] = True
            factors[terms, column] = ONE
            joined = np.concatenate([factors[terms], self.factors[inner]], 1)
            order = np.argsort(joined == ONE, 1, kind="stable")[:, :3]
            factors[terms] = np.take_along_axis(joined, order, 1)
            coefficients[terms] = self.table.product(coefficients[terms], self.coefficients[inner])
        return Sums(sums.domain, sums.outputs, sums.counts, coefficients, factors)

    def with_sums(self, sums: Sums) -> Sums:
        """A term whose only factor is a sum becomes that sum's terms."""
        starts, inner = np.cumsum(sums.counts) - sums.counts, sums.factors[:, 0]
        leads = np.zeros(inner.size, bool)
        leads[starts] = sums.coefficients[starts] <= MINUS_ONE
        takes = (sums.factors[:, 1] == ONE) & (leads | ~self.is_delicate[inner])
        takes &= (self.counts[inner] > 0) & (self.counts[inner] <= _SHORT_INNER)
        takes &= np.repeat(sums.counts <= _SHORT_OUTER, sums.counts)
        if not takes.any():
            return sums
        self.is_taken[inner[takes]] = True
        widths = np.where(takes, self.counts[inner], 1)
        is_new, taken = np.repeat(takes, widths), spans(self.starts[inner[takes]], widths[takes])
        coefficients, factors = (
            np.repeat(sums.coefficients, widths),
            np.repeat(sums.factors, widths, 0),
        )
        coefficients[is_new] = self.table.product(coefficients[is_new], self.coefficients[taken])
        factors[is_new] = self.factors[taken]
        return Sums(
            sums.domain, sums.outputs, np.add.reduceat(widths, starts), coefficients, factors
        )


def in_levels(batches: Sequence[Batch], new: Callable[[int], np.ndarray]) -> Iterator[Batch]:
    """`new` gives so many new elements."""
    for batch in batches:
        while isinstance(batch, Sums) and batch.counts.max() > _LONGEST_SUM:
            parts = -(-batch.counts // _LONGEST_SUM)
            counts = np.full(parts.sum(), _LONGEST_SUM)
            counts[np.cumsum(parts) - 1] = batch.counts - (parts - 1) * _LONGEST_SUM
            partial = new(counts.size)
            yield Sums(batch.domain, partial, counts, batch.coefficients, batch.factors)
            factors = np.pad(partial[:, None], [(0, 0), (0, 2)], constant_values=ONE)
            batch = Sums(
                batch.domain, batch.outputs, parts, np.full_like(counts, PLUS_ONE), factors
            )
        yield batch


def fused(batches: Sequence[Batch], element_count: int, coefficients: Coefficients) -> list[Batch]:
    uses = np.bincount(np.concatenate([batch.inputs for batch in batches]), minlength=element_count)
    fuser, changed = _Fuser(uses, coefficients), []
    for batch in batches:
        if isinstance(batch, Sums):
            batch = fuser.with_sums(fuser.with_products(batch))
            fuser.offer(batch)
        changed.append(batch)
    found = []
    for batch in changed:
        is_left = ~fuser.is_taken[batch.outputs]
        if is_left.all():
            found.append(batch)
        elif is_left.any():
            found.append(batch.part(is_left))
    return found
