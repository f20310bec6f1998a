"""What a direct variant can say of its inputs: batch axes with bounds, and joined widths."""

from __future__ import annotations

import itertools
from typing import NamedTuple, Sequence

from ferrule._native.format import MAX_RANK, UNBOUNDED
from ferrule._native.ir import Formula, Node, Program
from ferrule._native.ir.conditions import Condition
from ferrule._native.ir.sizes import Symbol, lone_factor, symbols_in, terms_of
from ferrule._native.rows.numbering import row_shape


class Unsuited(Exception):
    """The program needs the tensor executor, or runs better there."""


class Bounds(NamedTuple):
    least: int = 0
    most: int = UNBOUNDED
    skips_one: bool = False


def _joined_runs(nodes: Sequence[Node], ends: Sequence[Node]) -> list[list[Node]]:
    """Runs of inputs that are only ever concatenated, so that only their total width counts."""
    reads = [*ends, *(each for node in nodes for each in node.inputs)]
    runs = []
    for node in nodes:
        if node.op != "concat" or node["axis"] != node.rank - 1:
            continue
        if any(extent != 1 for extent in row_shape(node.shape[:-1], {})):
            continue
        for is_free, parts in itertools.groupby(
            node.inputs, lambda part: part.op == "input" and reads.count(part) == 1
        ):
            run = list(parts)
            widths = [part.shape[-1] for part in run]
            varying = [i for i, width in enumerate(widths) if isinstance(width, Formula)]
            if is_free and varying and isinstance(sum(widths), int):
                runs.append(run[varying[0] : varying[-1] + 1])
    return runs


def _splits(run: Sequence[Node]) -> list[dict[Symbol, int]]:
    """The extreme ways to split a run's width. The variant takes these and all between them."""
    lone = [lone_factor(part.shape[-1]) for part in run]
    symbols = [symbol for symbol in lone if isinstance(symbol, Symbol)]
    total = sum(part.shape[-1] for part in run)
    if not len(symbols) == len(set(symbols)) == len(run) - 1 or not isinstance(total, int):
        raise Unsuited
    return [{each: total * (each is wide) for each in symbols} for wide in (None, *symbols)]


class Signature:
    def __init__(self, program: Program, nodes: Sequence[Node]) -> None:
        self.arrays = [entry.node for entry in program.inputs if entry.node and not entry.is_unread]
        self.runs = _joined_runs(nodes, program.roots)
        self._splits = [_splits(run) for run in self.runs]
        #: One split of the joined widths, which stands for all.
        self.widths = {symbol: n for splits in self._splits for symbol, n in splits[0].items()}
        self.batch: list[Symbol] = []
        joined = {part for run in self.runs for part in run}
        for array in self.arrays:
            if not array.is_real or array.rank > MAX_RANK:
                raise Unsuited
            extents = array.shape[: -1 if array in joined else None]
            symbols = [lone_factor(extent) for extent in extents if isinstance(extent, Formula)]
            if 0 in extents or len(set(symbols)) < len(symbols):
                raise Unsuited
            for symbol in symbols:
                if not isinstance(symbol, Symbol) or symbol in self.widths:
                    raise Unsuited
                if symbol not in self.batch:
                    self.batch.append(symbol)
        sizes = [size for node in nodes if node not in joined for size in node.shape]
        for node in nodes:
            sizes += map(program.graph.conditions.resolve, node.attributes.get("starts", ()))
        if len(self.batch) > MAX_RANK or not {s for n in sizes for s in symbols_in(n)} <= {
            *self.batch
        }:
            raise Unsuited
        if len(self.widths) < sum(len(run) - 1 for run in self.runs):
            raise Unsuited
        self.bounds = self._common_bounds(list(program.graph.conditions))

    def _common_bounds(self, conditions: Sequence[Condition]) -> Bounds:
        bounds = dict.fromkeys(self.batch, Bounds())
        for condition in conditions:
            symbols = set(symbols_in(condition.size))
            if not self._holds_for_every_split(condition, symbols):
                if not symbols or not symbols <= set(bounds):
                    raise Unsuited
                bounds.update((s, _narrowed(bounds[s], condition)) for s in symbols)
        # An empty batch, which one axis may allow and another not, is left to another variant.
        least = max((each.least for each in bounds.values()), default=0)
        distinct = {each._replace(least=max(each.least, min(least, 1))) for each in bounds.values()}
        if len(distinct) > 1:
            raise Unsuited
        return distinct.pop() if distinct else Bounds()

    def _holds_for_every_split(self, condition: Condition, symbols: set[Symbol]) -> bool:
        terms = terms_of(condition.size)
        is_linear = all(len(f) < 2 and all(isinstance(s, Symbol) for s in f) for f in terms)
        return (is_linear and condition.relation == ">=") and any(
            symbols <= set(splits[0]) and all(map(condition.holds, splits))
            for splits in self._splits
        )


def _narrowed(bounds: Bounds, condition: Condition) -> Bounds:
    """The bounds on each symbol of a condition such as `a * batch + b >= 0`."""
    terms = dict(terms_of(condition.size))
    constant = terms.pop((), 0)
    (factors, slope), *others = terms.items()
    if others or not all(isinstance(factor, Symbol) for factor in factors):
        raise Unsuited
    if condition.relation == ">=":
        found = Bounds(max(-(constant // slope), 0)) if slope > 0 else Bounds(0, constant // -slope)
    elif condition.relation == "!=" and constant % slope:
        found = Bounds()
    elif condition.relation == "!=" and -constant // slope <= 1:
        found = Bounds(int(constant == 0), skips_one=-constant // slope == 1)
    else:
        raise Unsuited
    if found.most < 0 or (len(factors) > 1 and found not in (Bounds(), Bounds(1))):
        raise Unsuited
    least, most = max(bounds.least, found.least), min(bounds.most, found.most)
    return Bounds(least, most, bounds.skips_one or found.skips_one)
