"""Attention as one step, which never holds all of its scores.

It is found by its arithmetic, so it may be written out by hand: a product of queries and keys, some
elementwise functions, a softmax whose weights nothing else reads, and a product with the values.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Callable, Hashable, Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.sizes import Size, product
from ferrule._native.tensors.steps import ELEMENT_COST, Step, Steps, code_of
from ferrule._native.views import View, merge_axes

_CAUSAL, _ALLOWS_NONE = 1, 2
#: Each may have two terms: see MAX_SCORE_TERMS of attention.h.
_MOST_FUNCTIONS = 4
_KEYS, _DEPTH = "keys", "depth"


class _Mismatch(Exception):
    """The nodes compute something else."""


class _Named(NamedTuple):
    """A node, with a name for each axis: that axis of the result, `_KEYS` or `_DEPTH`."""

    node: Node
    names: tuple[Hashable, ...]

    @property
    def extents(self) -> dict[Hashable, Size]:
        """Of the axes along which it runs."""
        return {name: n for name, n in zip(self.names, self.node.shape) if n != 1}

    @property
    def inputs(self) -> list[_Named]:
        return [self._replace(node=each) for each in self.node.inputs]

    def computes(self, function: str) -> bool:
        return self.node.op == "map" and self.node["function"] == function

    def is_always(self, value: float) -> bool:
        node = p.unexpanded(self.node)
        is_literal = node.is_constant and node.count == 1 and not node.depends_on_weights
        return is_literal and node.graph.value(node).item() == value

    def source(self, passed: list[Node]) -> _Named:
        """What it only rearranges. The nodes on the way are added to `passed`."""
        node, own = self.node, self.extents
        if node.op == "permute":
            names = [self.names[node["axes"].index(axis)] for axis in range(node.rank)]
        elif node.op == "reshape" and [n for n in node.inputs[0].shape if n != 1] == [
            *own.values()
        ]:
            kept = iter(own)
            names = [None if n == 1 else next(kept) for n in node.inputs[0].shape]
        else:
            return self
        passed.append(node)
        return _Named(node.inputs[0], tuple(names)).source(passed)

    def factors(self, summed: str) -> list[_Named]:
        """Of a product along one axis, which gets this name."""
        _require(self.node.op == "contract" and len(self.node["axes"]) == 1)
        names = p.replaced(self.names, self.node["axes"][0], summed)  # type: ignore[arg-type]
        return self._replace(names=names).inputs


def _require(holds: object) -> None:
    if not holds:
        raise _Mismatch


@dataclass
class Attention:
    result: _Named
    #: The nodes that the step stands for, but its result.
    inner: list[Node] = field(default_factory=list)
    #: What is done to the scores in turn. They are the operand that is None.
    functions: list[tuple[str, list[_Named | None]]] = field(default_factory=list)
    flags: int = 0
    #: The comparison of places that makes it causal, which the step does not read.
    order: Node | None = None
    query: _Named = field(init=False)
    key: _Named = field(init=False)
    value: _Named = field(init=False)
    #: The names of the axes of the queries, and of the values' width.
    rows: Hashable = None
    width: Hashable = None


def find_attention(node: Node, users: Mapping[Node, Sequence[Node | None]]) -> Attention | None:
    """That whose result is the node. Either its weights are scaled, or their product is."""
    for side in (0, 1):
        found = Attention(_Named(node, tuple(range(node.rank))))
        try:
            _read_result(found, side)
        except _Mismatch:
            continue
        inside = {node, *found.inner}
        if all(inside.issuperset(users.get(each, [None])) for each in found.inner):
            return found
    return None


def _read_result(found: Attention, side: int) -> None:
    result, inner = found.result, found.inner
    if result.computes("mul"):
        weighted, scale = result.inputs[0].source(inner), result.inputs[1]
        factors = weighted.factors(_KEYS)
        inner.append(weighted.node)
        powers = factors[side].source(inner)
    else:
        factors = result.factors(_KEYS)
        weights = factors[side].source(inner)
        _require(weights.computes("mul"))
        inner.append(weights.node)
        powers, scale = weights.inputs
    found.value = factors[1 - side]
    scores = _read_softmax(found, powers, scale.source(inner))
    widths = [name for name in result.extents if name not in scores.extents]
    _require(len(widths) == 1 and widths[0] in found.value.extents)
    found.width = widths[0]
    _read_scores(found, scores)


def _read_softmax(found: Attention, powers: _Named, scale: _Named) -> _Named:
    """Gives the scores, if the two factors are as `builders.norms.softmax_terms` makes them."""
    _require(powers.computes("exp") and powers.inputs[0].computes("sub") and scale.computes("div"))
    (shifted,), (one, total) = powers.inputs, scale.inputs
    scores, largest = shifted.inputs
    found.inner += [powers.node, shifted.node, scale.node]
    if total.computes("at_least") and largest.computes("maximum"):
        found.flags |= _ALLOWS_NONE
        found.inner += [total.node, largest.node]
        (total, half), (largest, lowest) = total.inputs, largest.inputs
        _require(half.is_always(0.5) and lowest.is_always(float(np.finfo(total.node.dtype).min)))
    rows = {name: n for name, n in scores.extents.items() if name != _KEYS}
    _require(one.is_always(1) and _KEYS in scores.extents and [*total.extents] == [*rows])
    for each, how, source in ((total, "sum", powers), (largest, "max", scores)):
        _require(each.node.op == "reduce" and each.node.inputs[0] is source.node)
        _require((each.node["how"], each.node["axes"]) == (how, (scores.names.index(_KEYS),)))
        found.inner.append(each.node)
    return scores


def _from_product(scores: _Named, most: int) -> list[_Named] | None:
    """A way to the scores from a product, through so many functions at most."""
    source = scores.source([])
    if source.node.op == "contract":
        return [scores]
    if source.node.op == "map" and most:
        for each in source.inputs:
            is_whole = each.node.is_real and each.extents == source.extents
            if is_whole and (way := _from_product(each, most - 1)):
                return [*way, scores]
    return None


def _read_scores(found: Attention, scores: _Named) -> None:
    way = _from_product(scores, _MOST_FUNCTIONS) or []
    _require(way)
    sources = [each.source(found.inner) for each in way]
    found.inner += [each.node for each in sources]
    for before, own in zip(way, sources[1:]):
        operands = [None if each.node is before.node else each for each in own.inputs]
        found.functions.append((own.node["function"], operands))
    found.query, found.key = sorted(sources[0].factors(_DEPTH), key=lambda x: _KEYS in x.extents)
    shared = {*found.key.extents, *found.value.extents}
    rows = [name for name in found.query.extents if name not in shared]
    _require(rows and _KEYS not in found.query.extents)
    found.rows = rows[-1]
    terms = [x for _, operands in found.functions for x in operands if x]
    _require(
        {x.node for x in (found.query, found.key, found.value, *terms)}.isdisjoint(found.inner)
    )
    if found.functions and _hides_later_keys(found, sources[-1]):
        found.flags |= _CAUSAL
        found.order = sources[-1].node.inputs[0]
        found.functions.pop()


def _hides_later_keys(found: Attention, scores: _Named) -> bool:
    if not scores.computes("where") or found.functions[-1][1][2] is not None:
        return False
    is_hidden, fill, _ = scores.inputs
    places = [(x.node.op, *x.extents) for x in (each.source([]) for each in is_hidden.inputs)]
    is_later = is_hidden.computes("less") and places == [("iota", found.rows), ("iota", _KEYS)]
    return is_later and fill.is_always(-math.inf)


def emit_attention(
    steps: Steps, found: Attention, view_of: Callable[[Node], View], hint: View | None
) -> View:
    node, rows, width = found.result.node, found.rows, found.width
    extents = {**found.key.extents, **found.result.extents}
    outer = [name for name in found.result.extents if name not in (rows, width)]

    def arranged(x: _Named, last: Sequence[Hashable], view: View | None = None) -> View:
        view = view or view_of(x.node)
        if view.dtype != node.dtype:
            view = steps.copy(view.lean(), dtype=node.dtype).expanded(view.shape)
        strides = {name: view.strides[x.names.index(name)] for name in x.extents}
        names = [*outer, *last]
        shape = tuple(extents[name] for name in names)
        return view._replace(shape=shape, strides=tuple(strides.get(name, 0) for name in names))

    read = [
        arranged(found.query, [rows, _DEPTH]),
        arranged(found.key, [_KEYS, _DEPTH]),
        arranged(found.value, [_KEYS, width]),
    ]
    terms = list(dict.fromkeys(x for _, operands in found.functions for x in operands if x))
    read += [arranged(term, [rows, _KEYS]) for term in terms]
    parameters = [found.flags]
    for function, operands in found.functions:
        slots = [terms.index(each) + 1 if each else 0 for each in operands]
        parameters += [code_of(function, node.dtype), *(slots * 3)[:3]]
    result = hint or steps.fresh(node.dtype, node.shape)
    views = [arranged(found.result, [rows, width], result), *read]
    to, *read = merge_axes(views, apart=[len(outer), len(outer) + 1])
    pairs = product(extents[name] for name in (*outer, rows, _KEYS))
    cost = pairs * (extents[_DEPTH] + extents[width] + ELEMENT_COST)
    steps.add(Step("attention", [to], read, parameters, node.dtype, cost))
    return result
