"""What a graph supposes about its sizes. A plan takes only the calls that meet these conditions.

Each symbol has a hint: its extent in an example, or else a guess. *Requiring* something records it
and solves for a symbol where it can. *Deciding* answers by the hints, and records the answer.
"""

from __future__ import annotations

import itertools
import math
from typing import Callable, Iterator, NamedTuple, Sequence

from ferrule._native.errors import Misfit, NeedsExamples
from ferrule._native.ir import sizes
from ferrule._native.ir.sizes import Factor, Formula, Operation, Size, Symbol

_FIRST_GUESS, _GUESS_STEP = 64, 32
#: How far a guess is moved, and how many neighbours are tried around each likely value.
_LARGEST_GUESS, _NEIGHBOURS = 1 << 24, 64


class Condition(NamedTuple):
    """`size == 0`, `size != 0` or `size >= 0`."""

    size: Size
    relation: str

    def holds(self, values: dict[Symbol, int]) -> bool:
        value = sizes.value_of(self.size, values)
        return value >= 0 if self.relation == ">=" else (value == 0) == (self.relation == "==")

    def __str__(self) -> str:
        return f"{self.size} {self.relation} 0"


class Conditions:
    def __init__(self) -> None:
        self.hints: dict[Symbol, int] = {}
        #: Counts the solutions so far, so that a node knows when its shape is out of date.
        self.version = 0
        #: For each question that the hints settled: what had to hold before, and the answer.
        self.decisions: list[tuple[int, Condition]] = []
        #: The sizes that were taken to equal another, though 1 would broadcast too.
        self.stretched: set[Size] = set()
        self._guessed: set[Symbol] = set()
        self._measured: set[Symbol] = set()
        self._least: dict[Symbol, int] = {}
        self._solved: dict[Factor, Size] = {}
        self._resolved: dict[Formula, Size] = {}
        self._recorded: dict[Condition, None] = {}

    def symbol(self, name: str, example: int | None = None, is_measured: bool = False) -> Formula:
        """A new size of at least 0. A measured one comes from values, so it is never solved for."""
        symbol = Symbol(name)
        guess = _FIRST_GUESS + _GUESS_STEP * len(self._guessed)
        self.hints[symbol] = guess if example is None else example
        self._least[symbol] = 0
        if example is None:
            self._guessed.add(symbol)
        if is_measured:
            self._measured.add(symbol)
        return sizes.of_factor(symbol)

    def resolve(self, size: Size) -> Size:
        """The size in terms of the symbols that are still free."""
        if not isinstance(size, Formula):
            return int(size)
        if not self._solved:
            return size
        if size not in self._resolved:
            self._resolved[size] = sizes.substitute(size, self._solution)
        return self._resolved[size]

    def _set_solution(self, factor: Factor, solution: Size) -> None:
        self._solved[factor] = solution
        self._resolved.clear()
        self.version += 1

    def _solution(self, factor: Factor) -> Size | None:
        return self.resolve(self._solved[factor]) if factor in self._solved else None

    def hint(self, size: Size) -> int:
        return sizes.value_of(self.resolve(size), self.hints)

    def symbols_of(self, size: Size) -> set[Symbol]:
        return set(sizes.symbols_in(self.resolve(size)))

    def is_guessed(self, size: Size) -> bool:
        return any(symbol in self._guessed for symbol in sizes.symbols_in(self.resolve(size)))

    def __iter__(self) -> Iterator[Condition]:
        """The conditions on the free symbols."""
        return iter(self.earliest(len(self._recorded)))

    def earliest(self, count: int) -> list[Condition]:
        """Those that follow from the first so many that were recorded."""

        def symbols_only(factor: Factor) -> Size | None:
            solution = self._solved.get(factor) if isinstance(factor, Symbol) else None
            return None if solution is None else sizes.substitute(solution, symbols_only)

        recorded = itertools.islice(self._recorded, count)
        found = (Condition(sizes.substitute(s, symbols_only), how) for s, how in recorded)
        return [c for c in dict.fromkeys(found) if isinstance(c.size, Formula) or not c.holds({})]

    # ---- What is certain ----

    def bounds(self, size: Size) -> tuple[float, float]:
        """The least and the most that it can be, or wider."""
        low = high = 0.0
        for factors, coefficient in sizes.terms_of(self.resolve(size)).items():
            ends = [float(coefficient)]
            for factor in factors:
                ends = [a and b and a * b for a in ends for b in self._factor_bounds(factor)]
                ends = [min(ends), max(ends)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def _factor_bounds(self, factor: Factor) -> tuple[float, float]:
        if isinstance(factor, Symbol):
            return self._least[factor], math.inf
        (low, high), (least, most) = self.bounds(factor.left), self.bounds(factor.right)
        if factor.op == "max":
            return max(low, least), max(high, most)
        if least == most > 0:
            return tuple(end // least if math.isfinite(end) else end for end in (low, high))  # type: ignore[return-value]
        return (0, high) if low >= 0 and least >= 0 else (-math.inf, math.inf)

    def same(self, a: Size, b: Size) -> bool:
        """Whether they are equal in every call that the plan takes."""
        if a == b:
            return True
        difference = self.resolve(a - b)
        if isinstance(difference, int):
            return difference == 0
        # An equation may have been recorded before one of its symbols was solved for.
        zeros = [self.resolve(each.size) for each in self._recorded if each.relation == "=="]
        return difference in zeros or -difference in zeros

    def is_at_least(self, a: Size, b: Size) -> bool:
        """Whether `a >= b` in every call that the plan takes."""
        difference = self.resolve(a - b)
        if isinstance(difference, int):
            return difference >= 0
        return self.bounds(difference)[0] >= 0 or Condition(difference, ">=") in self._recorded

    def larger(self, a: Size, b: Size) -> Size:
        a, b = self.resolve(a), self.resolve(b)
        return a if self.is_at_least(a, b) else b if self.is_at_least(b, a) else sizes.larger(a, b)

    def smaller(self, a: Size, b: Size) -> Size:
        return a + b - self.larger(a, b)

    # ---- Requiring: raises Misfit if it cannot hold ----

    def require_equal(self, found: Size, expected: Size) -> None:
        if self.same(found, expected):
            return
        difference = self.resolve(found - expected)
        low, high = self.bounds(difference)
        is_possible = low <= 0 <= high and (
            self.is_guessed(difference) or not self.hint(difference)
        )
        if is_possible and not self._solve(difference):
            self._record(Condition(difference, "=="))
            self._name_operation(difference)
        if not is_possible or not self._mend_guesses():
            found, expected = self.hint(found), self.hint(expected)
            raise Misfit(f"an axis has extent {found} where the model needs {expected}")

    def require_at_least(self, found: Size, least: Size) -> None:
        if self.is_at_least(found, least):
            return
        difference = self.resolve(found - least)
        if isinstance(difference, Formula):
            self._record(Condition(difference, ">="))
        if isinstance(difference, int) or not self._mend_guesses():
            found, least = self.hint(found), self.hint(least)
            raise Misfit(f"an axis has extent {found} where the model needs at least {least}")

    def require_different(self, a: Size, b: Size) -> None:
        difference = self.resolve(a - b)
        low, high = self.bounds(difference)
        if low > 0 or high < 0:
            return
        if low == 0 or high == 0:
            self.require_at_least(difference if low == 0 else -difference, 1)
            return
        self._record(Condition(difference, "!="))
        if not self._mend_guesses():
            raise Misfit(f"an axis has extent {self.hint(a)}, which the model does not take")

    def _record(self, condition: Condition) -> None:
        self._recorded[condition] = None
        constant = sizes.terms_of(condition.size).get((), 0)
        symbol = sizes.lone_factor(condition.size - constant)
        if condition.relation == ">=" and isinstance(symbol, Symbol):
            self._least[symbol] = max(self._least[symbol], -constant)

    def _solve(self, difference: Size) -> bool:
        """Solve `difference == 0` for the latest symbol that it fixes."""
        candidates = set(sizes.symbols_in(difference)) - self._measured
        for symbol in sorted(candidates, key=lambda s: (s in self._guessed, s.order), reverse=True):
            coefficient = sizes.terms_of(difference).get((symbol,), 0)
            rest = difference - sizes.of_factor(symbol) * coefficient
            solution = sizes.exact_quotient(-rest, coefficient)
            if solution is None or {symbol, *self._measured} & set(sizes.symbols_in(rest)):
                continue
            self._set_solution(symbol, solution)
            self._record(Condition(solution - self._least[symbol], ">="))
            return True
        return False

    def _name_operation(self, difference: Size) -> None:
        """If `difference == 0` makes a quotient static, as after pooling, let sizes say so."""
        varying = [term for term in sizes.terms_of(difference).items() if term[0]]
        (factors, coefficient), constant = varying[0], sizes.terms_of(difference).get((), 0)
        is_lone = len(varying) == len(factors) == 1 and isinstance(factors[0], Operation)
        if is_lone and constant % coefficient == 0:
            self._set_solution(factors[0], -constant // coefficient)

    def hold_throughout(self, symbol: Symbol, last: Size) -> bool:
        """Put in place of the conditions on a loop's symbol what makes them hold from 0 to `last`.
        False if that cannot be said."""
        own = [each for each in self._recorded if symbol in sizes.symbols_in(each.size)]
        for condition in own:
            del self._recorded[condition]
        self.decisions = [
            (count, each)
            for count, each in self.decisions
            if symbol not in self.symbols_of(each[0])
        ]
        for size, relation in own:
            slope = sizes.terms_of(size).get((symbol,), 0)
            first = size - sizes.of_factor(symbol) * slope
            if relation != ">=" or symbol in sizes.symbols_in(first):
                return False
            self.require_at_least(first + last * min(slope, 0), 0)
        return True

    def _mend_guesses(self) -> bool:
        """Move guessed hints until all conditions hold: one, or all those in a condition alike."""
        conditions = list(self)
        for condition in conditions:
            if condition.holds(self.hints):
                continue
            kept = [condition, *(each for each in conditions if each.holds(self.hints))]
            movable = self._guessed.intersection(sizes.symbols_in(condition.size))
            ordered = sorted(movable, key=lambda symbol: symbol.order, reverse=True)
            groups = [[symbol] for symbol in ordered]
            if len(ordered) > 1:
                groups.append(ordered)
            if not any(self._move(group, kept) for group in groups):
                before = dict(self.hints)
                for symbol in ordered:
                    self.shrink(self.hints, symbol, kept[1:], 2)
                moves = (self._move(group, kept) for group in groups)
                if not condition.holds(self.hints) and not any(moves):
                    self.hints.update(before)
                    return False
        return True

    def _move(self, symbols: Sequence[Symbol], conditions: list[Condition]) -> bool:
        """To where the first condition holds, and the others still do."""
        values = dict(self.hints)

        def gap(value: int) -> int:
            values.update(dict.fromkeys(symbols, value))
            return sizes.value_of(conditions[0].size, values)

        for value in _likely_values(self.hints[symbols[0]], gap):
            values.update(dict.fromkeys(symbols, value))
            if all(condition.holds(values) for condition in conditions):
                self.hints.update(values)
                return True
        return False

    @staticmethod
    def shrink(
        values: dict[Symbol, int], symbol: Symbol, conditions: Sequence[Condition], wanted: int
    ) -> None:
        """Give the symbol the value nearest above `wanted` that meets the conditions, if one is
        found. The others keep theirs."""
        start = values[symbol]
        own = [each for each in conditions if symbol in sizes.symbols_in(each.size)]

        def holds(value: int, relations: tuple[str, ...] = ("==", "!=", ">=")) -> bool:
            values[symbol] = value
            return all(each.holds(values) for each in own if each.relation in relations)

        least = wanted
        if start > wanted and not holds(wanted, (">=",)):
            least = _first_where(lambda value: holds(value, (">=",)), wanted, start)
        near = range(least, least + _NEIGHBOURS if start < least else min(start, least + 4096))
        values[symbol] = next(filter(holds, near), start)

    # ---- Deciding ----

    def decide_equal(self, a: Size, b: Size) -> bool:
        answer, count = self.hint(a) == self.hint(b), len(self._recorded)
        (self.require_equal if answer else self.require_different)(a, b)
        self._note_decision(count, Condition(a - b, "==" if answer else "!="))
        return answer

    def decide_at_least(self, a: Size, b: Size) -> bool:
        answer, count = self.hint(a) >= self.hint(b), len(self._recorded)
        self.require_at_least(*((a, b) if answer else (b, a + 1)))
        self._note_decision(count, Condition(a - b if answer else b - a - 1, ">="))
        return answer

    def _note_decision(self, count: int, answer: Condition) -> None:
        if len(self._recorded) > count:
            self.decisions.append((count, answer))

    def other_answers(self, symbols: Sequence[Symbol]) -> Iterator[dict[Symbol, int]]:
        """For each decision, values that settle it the other way, if moving one symbol does."""
        for count, (size, relation) in self.decisions:
            answer, earlier = Condition(self.resolve(size), relation), self.earliest(count)
            for symbol in (each for each in symbols if each in self.symbols_of(size)):
                values = dict(self.hints)

                def gap(value: int) -> int:
                    values[symbol] = value  # noqa: B023
                    return sizes.value_of(answer.size, values)  # noqa: B023

                for value in _likely_values(self.hints[symbol], gap):
                    values[symbol] = value
                    if not answer.holds(values) and all(each.holds(values) for each in earlier):
                        yield values
                        break

    def fix(self, size: Size) -> int:
        """The size as a number, to which the plan is then tied."""
        if self.is_guessed(size):
            raise NeedsExamples("its layers do not fix the shapes of its inputs")
        value = self.hint(size)
        self.require_equal(size, value)
        return value

    def broadcast(self, a: Size, b: Size) -> Size:
        """The extent of two axes that broadcast. Two that vary are taken to be equal."""
        a, b = self.resolve(a), self.resolve(b)
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        if self.hint(a) != self.hint(b):
            for one, other in ((a, b), (b, a)):
                if self.hint(one) == 1 and not self.is_guessed(one):
                    self.require_equal(one, 1)
                    self.decide_equal(other, 1)  # Two extents of 1 are taken to be equal.
                    return self.resolve(other)
        self.stretched.update(each for each in (a, b) if isinstance(each, Formula))
        self.require_equal(a, b)
        return self.resolve(b if isinstance(b, int) else a)


def _first_where(holds: Callable[[int], bool], low: int, high: int) -> int:
    """By bisection, given that it holds at `high` and not at `low`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def _likely_values(start: int, gap: Callable[[int], int]) -> Iterator[int]:
    """Where `gap` changes its sign or is a remainder of 0: nearby, at a root, or a round number."""
    yield from range(start + 1, start + _NEIGHBOURS)
    is_rising = gap(_LARGEST_GUESS) > 0
    if (gap(0) > 0) != is_rising:
        root = _first_where(lambda value: (gap(value) > 0) == is_rising, 0, _LARGEST_GUESS)
        yield from range(root - 1, max(root - _NEIGHBOURS, -1), -1)
        yield from range(root, root + _NEIGHBOURS)
    yield from (-(-start // step) * step for step in (128, 1024, 5040))
    yield from reversed(range(min(start, _NEIGHBOURS)))
