"""Which extents stay open in a plan, and which become numbers.

Batches, grids, sequences and graphs stay open, so that one plan serves them all. The width of a
row becomes a number, since rows of a known width run much faster.
"""

from __future__ import annotations

import functools
import itertools
from typing import Iterable

from ferrule._native.errors import NeedsExamples
from ferrule._native.ir import Size, families, in_order, sizes
from ferrule._native.ir.sizes import Symbol
from ferrule._native.variants.attempt import Attempt

#: Pooling lets several lengths of a column end in one dense layer, but not more than this.
_MOST_SLACK = 16
#: An axis of an example that is no longer than this holds components, such as x, y and z.
_MOST_COMPONENTS = 4
#: A lone axis that is longer than this is no row's width.
_MOST_WIDTH = 512
#: A multiple of every likely stride.
_FAR = 2**12 * 3**3 * 5**2 * 7
#: Nothing is computed along the axes of these.
_IDLE = (families.VIEWS | families.MARKS | {"input"}) - {"expand"}


def _symbols(extents: Iterable[Size]) -> set[Symbol]:
    return {symbol for size in extents for symbol in sizes.symbols_in(size)}


def _is_a_count(size: Size) -> bool:
    """Or a sum of them, such as edges with a loop for each node. A product may hold a width."""
    terms = [term for term in sizes.terms_of(size) if term]
    is_sum = all(len(term) == 1 and isinstance(term[0], Symbol) for term in terms)
    return is_sum or len(_symbols([size])) == 1


class Uses:
    """What a program does with each of its free symbols."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        #: They are a convolution's grid, a scan's length, or count indices or their targets.
        self.spatial: set[Symbol] = set()
        #: A layer is applied all along them.
        self.layered: set[Symbol] = set()
        #: Something is computed along them.
        self.busy: set[Symbol] = set()
        #: They count the rows of reals that are computed.
        self.rows: set[Symbol] = set()
        #: An input indexes an axis whose extent varies, as edges do atoms.
        self.is_graph = False
        for node in attempt.nodes:
            own = _symbols(node.shape)
            if node.op not in _IDLE:
                self.busy |= own
                if node.is_real:
                    self.rows |= own & {sizes.lone_factor(n) for n in node.shape[:1]}
            self.layered |= own if node.op in families.PRODUCTS else set()
            if node.op == "conv":
                self.spatial |= _symbols(node.shape[2:]) | _symbols(node.inputs[0].shape[2:])
            elif node.op == "scan":
                self.spatial |= attempt.graph.conditions.symbols_of(node["turns"])
            elif node.op in families.INDEXED and node.inputs[1] in self._from_inputs:
                axis = node["axis"]
                counts = node.shape[axis], node.inputs[0].shape[axis]
                self.spatial |= _symbols(filter(_is_a_count, counts))
                self.is_graph |= not sizes.is_static([counts[node.op == "gather"]])
            elif node.op in ("reduce", "gather"):
                self.busy |= _symbols(node.inputs[0].shape)
        shapes = [node.shape for node in attempt.arrays.values()]
        self.trailing = _symbols(size for shape in shapes for size in shape[1:])
        self.spatial |= self._tied_to_measures()
        #: They are neither a batch nor a width that a layer fixes together with others.
        self.others = [
            symbol
            for symbol in attempt.symbols
            if symbol not in attempt.independent and not self._is_joined(symbol)
        ]

    @functools.cached_property
    def _from_inputs(self) -> set[object]:
        found: set[object] = set()
        for node in self._attempt.nodes:
            if node.op == "input" or not found.isdisjoint(node.inputs):
                found.add(node)
        return found

    def _tied_to_measures(self) -> set[Symbol]:
        """The extents that a measured size is computed from, as by a scale factor, and the first
        axes that bound one, as that of the source of `masked_scatter` does."""
        measures, found = self._attempt.program.measures, set()
        of_sizes = [scalar for scalar in measures.values() if scalar not in self._from_inputs]
        for condition in self._attempt.graph.conditions:
            if not (bounds := _symbols([condition.size])).isdisjoint(measures):
                found |= bounds - self.trailing
        return found | _symbols(node["size"] for node in in_order(of_sizes) if node.op == "size")

    def _is_joined(self, symbol: Symbol) -> bool:
        """Only inputs have it, and they are put side by side."""
        nodes = self._attempt.nodes
        own = [node for node in nodes if symbol in _symbols(node.shape)]
        users = [node for node in nodes if not set(own).isdisjoint(node.inputs)]
        return all(node.op == "input" for node in own) and [n.op for n in users] == ["concat"]


def _waits(attempt: Attempt, symbol: Symbol) -> NeedsExamples:
    keys = [f'"{key}"' for key, node in attempt.arrays.items() if symbol in _symbols(node.shape)]
    names = " and ".join(keys)
    return NeedsExamples(f"its layers do not fix the shape of {names}, so it waits for a call")


def _allows(attempt: Attempt, symbol: Symbol, value: int) -> bool:
    conditions = attempt.graph.conditions
    values = {**conditions.hints, symbol: value}
    return value > 0 and all(condition.holds(values) for condition in conditions)


def _slack(attempt: Attempt, symbol: Symbol) -> list[int]:
    """The values around its hint that the conditions allow."""
    hint, allows = (
        attempt.graph.conditions.hints[symbol],
        functools.partial(_allows, attempt, symbol),
    )
    below = itertools.takewhile(allows, range(hint, hint - _MOST_SLACK - 1, -1))
    above = itertools.takewhile(allows, range(hint + 1, hint + _MOST_SLACK + 1))
    return [*reversed(list(below)), *above]


def _folded_rows(attempt: Attempt, symbol: Symbol) -> list[Size]:
    """The counts of rows that are made from this axis and a batch, as by `view(-1, n)`."""
    firsts = dict.fromkeys(size for node in attempt.nodes for size in node.shape[:1])
    quotients = (size for size in firsts if isinstance(sizes.lone_factor(size), sizes.Operation))
    return [size for size in quotients if symbol in _symbols([size]) and len(_symbols([size])) > 1]


def _width_of_one_row(attempt: Attempt, symbol: Symbol) -> int | None:
    """A width that is too large can hide as more rows."""
    results = [size for x in attempt.program.results.values() for size in x.shape[:1]]
    for count in (*results, *_folded_rows(attempt, symbol)):
        symbols = _symbols([count])
        if len(symbols) == 2 and symbol in symbols:
            rows = sizes.value_of(count, dict.fromkeys(symbols, _FAR))
            if sizes.value_of(count, dict.fromkeys(symbols, 2 * _FAR)) != 4 * rows:
                continue  # It is no product, but their sum or the length of a diagonal.
            width, rest = divmod(_FAR * _FAR, rows or _FAR + 1)
            return width if not rest and _allows(attempt, symbol, width) else None
    return None


def _from_layers(attempt: Attempt, uses: Uses, symbol: Symbol) -> list[int] | None:
    """The values that a guessed symbol is meant to have, or None to leave it open."""
    conditions = attempt.graph.conditions
    least = dict(conditions.hints)
    conditions.shrink(least, symbol, list(conditions), 1)
    holders = [x for x in attempt.arrays.values() if symbol in _symbols(x.shape)]
    # Such as the two ends of a graph's edges.
    is_pair = all(x.dtype == "int64" for x in holders) and 1 < least[symbol] <= _MOST_COMPONENTS
    if is_pair and symbol not in uses.rows | uses.spatial | uses.layered:
        return [least[symbol]]
    if attempt.source.is_declared:
        return None
    if symbol in uses.trailing and (width := _width_of_one_row(attempt, symbol)):
        return [width]
    if uses.is_graph and symbol in uses.spatial and symbol not in uses.trailing:
        return None  # It counts nodes or edges, even if another count bounds it.
    if not _allows(attempt, symbol, conditions.hints[symbol] + _FAR):
        equations = (each.size for each in conditions if each.relation == "==")
        tied = [s for s in map(conditions.symbols_of, equations) if symbol in s and len(s) > 1]
        is_traded = (
            len({size for x in holders for size in x.shape if symbol in _symbols([size])}) > 1
        )
        values = _slack(attempt, symbol)
        if len(values) <= _MOST_SLACK and not tied and not is_traded:
            return values
        if is_traded:
            raise _waits(attempt, symbol)
    if symbol in uses.spatial or symbol in uses.layered:
        return None
    if symbol not in uses.busy and symbol not in _result_symbols(attempt):
        return [least[symbol]]
    if symbol in uses.trailing:
        raise _waits(attempt, symbol)
    return None


def _result_symbols(attempt: Attempt) -> set[Symbol]:
    return _symbols(size for node in attempt.program.results.values() for size in node.shape)


def from_layers(attempt: Attempt) -> list[Attempt]:
    """The attempts to compile for guessed inputs, the likeliest first."""
    uses = Uses(attempt)
    for symbol in sorted(uses.others, key=lambda each: each not in uses.trailing):
        values = _from_layers(attempt, uses, symbol)
        if values is not None:
            pinned = [attempt.again(attempt.pinned({symbol: value})) for value in values]
            found = [each for one in pinned if not one.failure for each in from_layers(one)]
            if not found:
                raise _waits(attempt, symbol)
            return found[:_MOST_SLACK]
    return [attempt]


def _widths(attempt: Attempt) -> list[Symbol]:
    """The next symbols to become numbers. Where a symbol's value decides that, the attempt gets a
    condition, so that its variant takes no call for which the rule says something else."""
    uses, conditions = Uses(attempt), attempt.graph.conditions

    def at_most(symbols: list[Symbol], most: int) -> list[Symbol]:
        return [s for s in symbols if conditions.decide_at_least(most, sizes.of_factor(s))]

    others = [symbol for symbol in uses.others if symbol not in uses.spatial]
    inner = [s for s in others if s in uses.trailing or s not in uses.rows]
    # Until its components are numbers, a graph's count of edges may look like a width.
    is_free_graph = uses.is_graph and not attempt.source.is_declared
    if is_free_graph and (components := at_most(inner, _MOST_COMPONENTS)):
        return components
    needs_call = False
    for symbol in sorted(uses.others, key=lambda each: each not in uses.trailing):
        try:
            if _from_layers(attempt, uses, symbol) is not None:
                return [symbol]
        except NeedsExamples:
            needs_call = True
    if attempt.source.is_declared or not (needs_call or uses.is_graph):
        return []
    idle = [s for s in others if s not in uses.busy]
    folded = [s for s in others if s in uses.trailing and _folded_rows(attempt, s)]
    # Several such axes are a grid's.
    lone = [s for s in others if s in uses.trailing and s not in uses.layered]
    # Each group may free others from what made them look like widths.
    return (
        at_most(inner, _MOST_COMPONENTS)
        or idle
        or folded
        or at_most(lone if len(lone) == 1 else [], _MOST_WIDTH)
    )


def with_widths(attempt: Attempt) -> Attempt:
    """For a call, with those of its extents as numbers that the fixed rule makes constant."""
    while not attempt.failure and (symbols := _widths(attempt)):
        conditions = attempt.graph.conditions
        pinned = attempt.again(attempt.pinned({s: conditions.hints[s] for s in symbols}))
        if pinned.failure:
            for symbol in symbols:
                conditions.fix(sizes.of_factor(symbol))
            break
        attempt = pinned
    return attempt
