"""Multiplies out the sums of one channel, joins the terms that then are alike, and factors anew.

A symmetric contraction, as in MACE, multiplies with the same vector several times. As it is
written, it makes each product of those in every order.
"""

from __future__ import annotations

import collections
import itertools
from typing import Dict, List, Sequence, Tuple

import numpy as np

from ferrule._native.rows.regions.arithmetic import Terms
from ferrule._native.rows.regions.batches import ONE, Sums
from ferrule._native.rows.regions.coefficients import PLUS_ONE
from ferrule._native.rows.regions.fusion import are_delicate

#: Elements in order.
Monomial = Tuple[int, ...]
#: Each monomial has a sum of products of coefficients.
Polynomial = Dict[Monomial, List[Tuple[int, ...]]]

#: Smaller sums have little to gain.
_FEWEST_TERMS = 256
#: It gives up once it has made so many times the terms that it was given.
_MOST_GROWTH = 16


def _expanded(batches: Sequence[Sums], budget: int) -> dict[int, Polynomial] | None:
    found: dict[int, Polynomial] = {}
    for sums in batches:
        for owner, coefficient, factors in zip(
            sums.owners.tolist(), sums.coefficients.tolist(), sums.factors.tolist()
        ):
            parts = [((), () if coefficient == PLUS_ONE else (coefficient,))]
            inners = [found.get(each, {(each,): [()]}) for each in factors if each != ONE]
            if sum(len(inner) > 1 for inner in inners) > 1:
                return None  # If both sums are small, the terms of their product cancel far more.
            for inner in inners:
                budget -= len(parts) * sum(map(len, inner.values()))
                if budget < 0:
                    return None
                parts = [(a + b, c + d) for a, c in parts for b in inner for d in inner[b]]
            polynomial = found.setdefault(owner, {})
            for monomial, product in parts:
                polynomial.setdefault(tuple(sorted(monomial)), []).append(product)
    return found


def _coefficients(polynomials: Sequence[Polynomial], terms: Terms) -> list[int]:
    """One for each monomial."""
    sums = [products for polynomial in polynomials for products in polynomial.values()]
    products = [product for each in sums for product in each]
    numbers = np.full(len(products), PLUS_ONE)
    for factors in itertools.zip_longest(*products, fillvalue=PLUS_ONE):
        numbers = terms.coefficients.product(numbers, np.array(factors))
    owners = np.repeat(np.arange(len(sums)), list(map(len, sums)))
    return terms.coefficients.sums(numbers, owners).tolist()


def _without(monomial: Monomial, element: int) -> Monomial:
    place = monomial.index(element)
    return monomial[:place] + monomial[place + 1 :]


class _Factoring:
    """Horner's rule, with the commonest element first."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        #: By their height above the given elements: sums, with their coefficients and factors.
        self.levels: dict[int, dict[int, list[tuple[int, Monomial]]]] = {}

    def add(self, output: int, polynomial: list[tuple[int, Monomial]]) -> int:
        """Returns its level."""
        own, level = [], 0
        while polynomial:
            counts = collections.Counter(e for _, m in polynomial for e in dict.fromkeys(m))
            common, count = max(counts.items(), key=lambda pair: pair[1], default=(ONE, 0))
            if count < 3 and all(len(monomial) <= 3 for _, monomial in polynomial):
                break
            inner = [(c, _without(m, common)) for c, m in polynomial if common in m]
            polynomial = [(c, m) for c, m in polynomial if common not in m]
            element = int(self._terms.new(1)[0])
            level = max(level, self.add(element, inner) + 1)
            own.append((PLUS_ONE, (element, common)))
        self.levels.setdefault(level, {})[output] = own + polynomial
        return level

    def batches(self) -> list[Sums]:
        found = []
        for _, sums in sorted(self.levels.items()):
            terms = [term for each in sums.values() for term in each]
            factors = np.array([(*monomial, ONE, ONE, ONE)[:3] for _, monomial in terms])
            counts = np.array([len(each) for each in sums.values()])
            coefficients = np.array([coefficient for coefficient, _ in terms])
            found.append(Sums(0, np.array(list(sums)), counts, coefficients, factors))
        return found


def refactored(batches: Sequence[Sums], ends: Sequence[int], terms: Terms) -> list[Sums] | None:
    """Other sums that make `ends`, unless multiplying out would take long or cost accuracy."""
    count = sum(sums.coefficients.size for sums in batches)
    if count < _FEWEST_TERMS or any(
        terms.coefficients.are_extreme(s.coefficients).any() for s in batches
    ):
        return None
    is_given = np.ones(terms.element_count, bool)
    is_given[np.concatenate([sums.outputs for sums in batches])] = False
    if any(are_delicate(sums, is_given).any() for sums in batches):
        return None
    expanded = _expanded(batches, _MOST_GROWTH * count)
    if expanded is None:
        return None
    coefficients = iter(_coefficients([expanded[end] for end in ends], terms))
    factoring = _Factoring(terms)
    for end in ends:
        factoring.add(end, [(next(coefficients), monomial) for monomial in expanded[end]])
    return factoring.batches()
