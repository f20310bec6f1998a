"""Sizes: integers, or polynomials in symbols that are bound for each call.

A `Formula` is kept in one canonical form, and is never a plain number, so `==` tells that two sizes
are written alike. Whether they are equal, or which is larger, is a question for `Conditions`.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Callable, Dict, Iterable, Iterator, NamedTuple, Tuple, Union

_serials = itertools.count()
_ORDER = operator.attrgetter("order")


class Symbol:
    """An extent that is not known until a call."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.order = (0, next(_serials))

    def __repr__(self) -> str:
        return self.name


class Operation(NamedTuple):
    """What a polynomial cannot say: `//` or `max` of two sizes."""

    op: str
    left: Size
    right: Size

    @property
    def order(self) -> tuple[int, str]:
        return 1, repr(self)

    def __repr__(self) -> str:
        if self.op == "max":
            return f"max({self.left}, {self.right})"
        left, right = (f"({s})" if len(terms_of(s)) > 1 else s for s in (self.left, self.right))
        return f"({left} // {right})"


Factor = Union[Symbol, Operation]
Terms = Dict[Tuple[Factor, ...], int]


class Formula:
    __slots__ = ("_hash", "_symbols", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self._symbols: tuple[Symbol, ...] | None = None

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        if self._symbols is None:
            found: list[Symbol] = []
            for factor in itertools.chain.from_iterable(self.terms):
                if isinstance(factor, Symbol):
                    found.append(factor)
                else:
                    found += [*symbols_in(factor.left), *symbols_in(factor.right)]
            self._symbols = tuple(found)
        return self._symbols

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.terms == other.terms

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self} is zero is not known until a call")

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, (int, Formula)):
            return NotImplemented
        terms = dict(self.terms)
        for factors, coefficient in terms_of(other).items():
            terms[factors] = terms.get(factors, 0) + coefficient
        return from_terms(terms)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, (int, Formula)):
            return NotImplemented
        if other == 1:
            return self
        terms: Terms = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), terms_of(other).items()):
            factors = tuple(sorted(left + right, key=_ORDER))
            terms[factors] = terms.get(factors, 0) + a * b
        return from_terms(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, (int, Formula)) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        parts = [
            " * ".join(map(repr, ([coefficient] if coefficient != 1 or not f else []) + list(f)))
            for f, coefficient in self.terms.items()
        ]
        return " + ".join(sorted(parts, key=lambda part: part.lstrip("-").isdigit())).replace(
            "+ -", "- "
        )


Size = Union[int, Formula]
Shape = Tuple[Size, ...]


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Formula) else {(): size} if size else {}


def from_terms(terms: Terms) -> Size:
    terms = {factors: coefficient for factors, coefficient in terms.items() if coefficient}
    return Formula(terms) if any(terms) else terms.get((), 0)


def of_factor(factor: Factor) -> Formula:
    return Formula({(factor,): 1})


def lone_factor(size: Size) -> Factor | None:
    """The symbol or operation that is all of this size, if one is."""
    if isinstance(size, Formula) and len(size.terms) == 1:
        ((factors, coefficient),) = size.terms.items()
        if coefficient == 1 and len(factors) == 1:
            return factors[0]
    return None


@functools.lru_cache(maxsize=4096)
def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """`size / divisor` if it is a polynomial."""
    below = terms_of(divisor)
    if not below:
        return None
    if size == divisor:
        return 1

    def degree(factors: tuple[Factor, ...]) -> tuple[int, list[str]]:
        return len(factors), sorted(repr(factor.order) for factor in factors)

    def highest(terms: Terms) -> tuple[Factor, ...]:
        return max(terms, key=degree) if len(terms) > 1 else next(iter(terms))

    leading = highest(below)
    quotient: Size = 0
    while size != 0:
        top = highest(terms_of(size))
        left = list(top)
        for factor in leading:
            if factor not in left:
                return None
            left.remove(factor)
        coefficient, remainder = divmod(terms_of(size)[top], below[leading])
        if remainder:
            return None
        term = from_terms({tuple(left): coefficient})
        quotient, size = quotient + term, size - term * divisor
    return quotient


def _floor_divide(size: Size, divisor: Size) -> Size:
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    if isinstance(divisor, Formula):
        exact = exact_quotient(size, divisor)
        return of_factor(Operation("//", size, divisor)) if exact is None else exact
    if divisor < 0:
        return _floor_divide(-size, -divisor)
    whole = from_terms({factors: c // divisor for factors, c in terms_of(size).items()})
    rest = size - whole * divisor
    if isinstance(rest, int):
        return whole
    constant = rest.terms.get((), 0)
    inner = lone_factor(rest - constant)
    if isinstance(inner, Operation) and inner.op == "//" and isinstance(inner.right, int):
        return whole + _floor_divide(inner.left + constant * inner.right, inner.right * divisor)
    common = divisor
    for factors, coefficient in rest.terms.items():
        common = math.gcd(common, coefficient) if factors else common
    reduced = from_terms({factors: c // common for factors, c in rest.terms.items()})
    return whole + of_factor(Operation("//", reduced, divisor // common))


def larger(a: Size, b: Size) -> Size:
    """`Conditions.larger` also knows the symbols' ranges, and so gives simpler sizes."""
    difference = a - b
    if isinstance(difference, int):
        return a if difference >= 0 else b
    return of_factor(Operation("max", *sorted((a, b), key=repr)))


def product(sizes: Iterable[Size]) -> Size:
    return _product(tuple(size if isinstance(size, Formula) else int(size) for size in sizes))


@functools.lru_cache(maxsize=4096)
def _product(sizes: Shape) -> Size:
    return _product(sizes[1:]) * sizes[0] if sizes else 1


def is_static(sizes: Iterable[Size]) -> bool:
    return not any(isinstance(size, Formula) for size in sizes)


def numbers(sizes: Iterable[Size]) -> tuple[int, ...]:
    """Sizes that are known to be static."""
    return tuple(map(operator.index, sizes))  # type: ignore[arg-type]


def symbols_in(size: Size) -> Iterator[Symbol]:
    return iter(size.symbols if isinstance(size, Formula) else ())


def substitute(size: Size, replacement: Callable[[Factor], Size | None]) -> Size:
    """Division by zero gives zero, as it does when a plan is bound."""
    if not isinstance(size, Formula):
        return size

    def replaced(factor: Factor) -> Size:
        if isinstance(factor, Operation):
            left, right = (substitute(side, replacement) for side in (factor.left, factor.right))
            result = larger(left, right) if factor.op == "max" else right != 0 and left // right
            if lone_factor(result) != factor:
                return substitute(result + 0, replacement)
        known = replacement(factor)
        return of_factor(factor) if known is None else known

    total: Size = 0
    for factors, coefficient in size.terms.items():
        total = total + product(map(replaced, factors)) * coefficient
    return total


def value_of(size: Size, values: dict[Symbol, int]) -> int:
    if not isinstance(size, Formula):
        return size
    total = 0
    for factors, term in size.terms.items():
        for factor in factors:
            if isinstance(factor, Symbol):
                term *= values[factor]
                continue
            left, right = value_of(factor.left, values), value_of(factor.right, values)
            term *= max(left, right) if factor.op == "max" else right and left // right
        total += term
    return total
