"""Which extents stay open in a plan, and which become numbers.

Batches, grids, sequences and graphs stay open, so that one plan serves them all. The width of a
row becomes a number, since rows of a known width run much faster.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import replace
from typing import Iterable, Iterator

from ferrule._native.errors import Misfit, NeedsExamples, NotLowerable
from ferrule._native.frontends.source import Source
from ferrule._native.ir import REALS, Size, sizes
from ferrule._native.ir.sizes import Symbol
from ferrule._native.variants import ranks
from ferrule._native.variants.attempt import Attempt, Open, Supposition
from ferrule._values.flat import Examples

#: Pooling lets several lengths of a column end in one dense layer, but not more than this.
_MOST_SLACK = 16
#: An axis of an example that is no longer than this holds components, such as x, y and z.
_MOST_COMPONENTS = 4
#: A multiple of every likely stride.
_FAR = 2**12 * 3**3 * 5**2 * 7
_VIEWS = ("input", "slice", "reshape", "permute", "detach", "variable")


def _symbols(extents: Iterable[Size]) -> set[Symbol]:
    return {symbol for size in extents for symbol in sizes.symbols_in(size)}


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
        for node in attempt.nodes:
            own = _symbols(node.shape)
            if node.op not in _VIEWS:
                self.busy |= own
                self.rows |= own & {sizes.lone_factor(n) for n in node.shape[: node.is_real]}
            self.layered |= own if node.op in ("contract", "conv") else set()
            if node.op == "conv":
                self.spatial |= _symbols(node.shape[2:]) | _symbols(node.inputs[0].shape[2:])
            elif node.op == "scan":
                self.spatial |= attempt.graph.conditions.symbols_of(node["turns"])
            elif node.op in ("gather", "scatter") and node.inputs[1] in self._from_inputs:
                axis = node["axis"]
                counts = node.shape[axis], node.inputs[0].shape[axis]
                self.spatial |= _symbols(count for count in counts if len(_symbols([count])) == 1)
            elif node.op == "reduce":
                self.busy |= _symbols(node.inputs[0].shape)
        shapes = [node.shape for node in attempt.arrays.values()]
        self.trailing = _symbols(size for shape in shapes for size in shape[1:])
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


def _supposition(source: Source, examples: Examples) -> Supposition:
    keys = source.name_inputs([key for key, _, _ in examples])
    if "" in keys or len(set(keys)) < len(keys):
        raise NotLowerable("the call's inputs do not match its parameters")
    return Supposition(
        dtypes={key: dtype for key, (_, dtype, _) in zip(keys, examples)},
        shapes={key: tuple(map(Open, shape)) for key, (_, _, shape) in zip(keys, examples)},
        kind=source.kind,
        offered=tuple(keys),
    )


def _in_each_kind(source: Source, given: Supposition) -> Iterator[Supposition]:
    """As the torch engine does, convert the inputs only if the model cannot take them."""
    reals = [key for key, dtype in given.dtypes.items() if dtype in REALS]
    yield given
    for kind in () if source.is_declared else (source.kind, ranks.other_kind(source.kind)):
        if any(given.dtypes[key] != kind for key in reals):
            yield given.with_dtypes(dict.fromkeys(reals, kind))


def _as_numbers(supposition: Supposition, kept_axes: int) -> Supposition:
    shapes = {
        key: tuple(
            own.example if isinstance(own, Open) and axis >= kept_axes else own
            for axis, own in enumerate(shape)
        )
        for key, shape in supposition.shapes.items()
    }
    return replace(supposition, shapes=shapes)  # type: ignore[arg-type]


def _with_widths(attempt: Attempt) -> list[Attempt]:
    """With the example's widths as numbers, and then for other widths if they may be a grid's."""
    uses, hints = Uses(attempt), attempt.graph.conditions.hints
    others = [symbol for symbol in uses.others if symbol not in uses.spatial]
    inner = [s for s in others if s in uses.trailing or s not in uses.rows]
    small = [s for s in inner if hints[s] <= _MOST_COMPONENTS]
    idle = [s for s in others if s not in uses.busy]
    folded = [s for s in others if s in uses.trailing and _folded_rows(attempt, s)]
    widths = [s for s in others if s in uses.trailing and s not in uses.layered]
    # Each group may free others from what made them look like widths.
    for symbols in (small, idle, folded, widths * (len(widths) == 1)):
        if symbols:
            pinned = attempt.again(attempt.pinned({symbol: hints[symbol] for symbol in symbols}))
            if not pinned.failure:
                return _with_widths(pinned) + [attempt] * (symbols not in (small, idle, folded))
    return [attempt]


def from_examples(source: Source, examples: Examples) -> Iterator[list[Attempt]]:
    """Ways to cover a call, the widest first. The last may hold the failure that came furthest."""
    given, failures = _supposition(source, examples), []
    seen = []
    for supposition in _in_each_kind(source, given):
        for kept_axes in (None, 1, 0):
            narrowed = supposition if kept_axes is None else _as_numbers(supposition, kept_axes)
            if narrowed in seen:
                continue
            seen.append(narrowed)
            attempt = Attempt(source, narrowed)
            if attempt.failure is None:
                yield _with_widths(attempt)
            else:
                failures.append(attempt)
    if failures:
        yield [max(failures, key=lambda x: (x.progress, not isinstance(x.failure, Misfit)))]
