"""Makes a table of polynomials for a function of one number.

The compiler only chooses the pieces. Their coefficients are nodes that follow from the weights, and
so is the test of each piece's error. A piece that fails holds no row, which leaves its rows to the
function itself. So a table stays right whatever becomes of the weights.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np
from numpy.polynomial import chebyshev

from ferrule._native import packing
from ferrule._native.format import aligned, bytes_of
from ferrule._native.ir import Node, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.evaluate import evaluate
from ferrule._native.ir.functions import COMPARISONS
from ferrule._native.ir.rewrite import remake
from ferrule._native.ir.sizes import Symbol, lone_factor, numbers
from ferrule._native.rows.numbering import row_shape
from ferrule._native.rows.regions.batches import COST_OF_POLYNOMIAL, PIECE_PANEL, PIECE_TERMS
from ferrule._native.rows.regions.factors import row_size
from ferrule._native.views import itemsize

#: These have a kink or a jump where their first two operands meet, and these where theirs is zero.
_SWITCHING = frozenset([*COMPARISONS, "maximum", "minimum", "at_least", "at_most"])
_BENDING = frozenset(["abs", "relu", "leaky_relu", "elu"])
#: All that a tabulated function may be made of.
FUNCTIONS = _SWITCHING | _BENDING | {
    "add", "sub", "mul", "div", "neg", "multiply_add", "where", "pow", "sqrt", "exp",
    "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "silu", "erf", "erfc", "gelu",
    "gelu_tanh", "softplus",
}  # fmt: skip

#: A piece is sampled at its ends and between them, for twice the terms that it keeps.
_SAMPLES = np.cos(np.linspace(np.pi, 0, 2 * PIECE_TERMS + 1))
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_SAMPLES, _SAMPLES.size - 1))
_TO_POWERS = np.column_stack(
    [
        np.pad(chebyshev.cheb2poly(row), (0, PIECE_TERMS))[:PIECE_TERMS]
        for row in np.eye(PIECE_TERMS)
    ]
)
#: Of a column's largest value in a piece: one unit in the last place.
_TOLERANCE = 2.0**-23
#: The terms of a polynomial may add up to so many times that value, which bounds its rounding.
_MOST_CANCELLING = 8
#: Pieces keep this share of a kink's place away from it, since rounding moves it a little.
_GAP = 2.0**-20
_MOST_KINKS, _MOST_PIECES, _FIRST_PIECES, _MOST_SPLITS = 8, 64, 16, 4
#: Where to look for the end of a function. If it has none, tables end at `_USUAL_END`.
_SCAN, _USUAL_END = 2 ** np.linspace(-2, 5, 7 * 64), 8.0
#: Tables start at this share of their end. Atoms seldom come closer.
_START = 1 / 10


def _rows_first(node: Node) -> list[int]:
    return sorted(range(node.rank), key=lambda axis: isinstance(node.shape[axis], int))


class Function:
    """`result` is in float32, has its rows first and follows from `argument` alone."""

    def __init__(self, argument: Node, result: Node) -> None:
        self.argument, self.result = argument, result
        self.nodes = in_order([result], stops=lambda node: node is argument or node.is_constant)

        def is_given(node: Node) -> bool:
            kinds = (each.dtype for each in (node, *node.inputs))
            return node is argument or (not node.is_constant and "float64" in kinds)

        #: What a region in float32 can compute of it, and what that must be given.
        self.in_float32 = in_order([result], stops=lambda x: x.is_constant or is_given(x))
        inputs = (each for node in self.in_float32 for each in node.inputs)
        self.given = list(dict.fromkeys(filter(is_given, inputs)))
        self.cost_as_table = COST_OF_POLYNOMIAL * row_size(result)

    def at(self, points: Node) -> tuple[Node, Node]:
        """In float64, for a vector of points: [points, values], and [points, sides] with the side
        of each kink that a point is on."""
        (count,), rows = numbers(points.shape), lone_factor(self.argument.count)
        assert isinstance(rows, Symbol)
        new = {self.argument: p.reshape(points, row_shape(self.argument.shape, {rows: count}))}
        sides = [p.expand(points.graph.constant(False), [count, 1])]
        for node in self.nodes:
            inputs = [new.get(x) or (p.cast(x, "float64") if x.is_real else x) for x in node.inputs]
            new[node] = _in_float64(node, inputs, row_shape(node.shape, {rows: count}))
            function = node.attributes.get("function")
            if function in _SWITCHING | _BENDING and inputs[0].is_real:
                side = inputs[0] < (inputs[1] if function in _SWITCHING else 0)
                sides.append(p.reshape(p.permute(side, _rows_first(node)), [count, row_size(node)]))
        return p.reshape(new[self.result], [count, row_size(self.result)]), p.concat(sides, 1)


def _in_float64(node: Node, inputs: Sequence[Node], shape: Sequence[int]) -> Node:
    if node.op == "cast":
        return p.cast(inputs[0], "float64" if node.is_real else node.dtype)
    if node.op == "slice":
        return p.take_region(inputs[0], node["starts"], shape, node["steps"])
    if node.op in ("reshape", "expand"):
        return getattr(p, node.op)(inputs[0], shape)
    return remake(node, inputs)


@dataclass(eq=False)
class Table:
    function: Function
    piece_count: int
    #: As the step "pieces" of capi/native/rows/sweeps.h reads them, with a last column of zeros.
    values: Node


def _now(node: Node) -> np.ndarray:
    """Its value with the present weights. The graph does not keep it."""
    values = {x: node.graph.value(x) for x in in_order([node]) if x.op == "weight"}
    evaluate([node], values, {})
    return values[node]


def _sampled(function: Function, points: np.ndarray) -> tuple[Node, Node]:
    return function.at(function.result.graph.constant(points.ravel(), "float64"))


def end_of_range(functions: Sequence[Function]) -> float:
    """Just beyond the first place where one of them dies away, as at a potential's cutoff."""
    for function in sorted(functions, key=lambda each: each.result.number)[:2]:
        sizes = np.abs(_now(_sampled(function, _SCAN)[0])).max(1)
        before = np.array([sizes[max(i - 32, 0) : i + 1].max() for i in range(sizes.size - 1)])
        (ends,) = np.nonzero((sizes[:-1] < 1e-3 * before) & (sizes[1:] >= sizes[:-1]))
        if ends.size:
            return float(_SCAN[ends[0] + 1])
    return _USUAL_END


def _kinks(function: Function, start: float, end: float) -> np.ndarray | None:
    """Unless there are too many."""
    points, shares = np.array([[start, end]]), np.linspace(0, 1, 129)
    while points.size and np.diff(points).max() > _GAP * start / 4:
        points = points[:, :1] + np.diff(points) * shares
        sides = _now(_sampled(function, points)[1]).reshape(*points.shape, -1)
        rows, places = np.nonzero(np.diff(sides, axis=1).any(2))
        if rows.size > _MOST_KINKS:
            return None
        points = np.column_stack([points[rows, places], points[rows, places + 1]])
    return points[:, 0]


def _heads(bounds: np.ndarray) -> np.ndarray:
    """For each piece its ends, its middle and the inverse of half its width, in float32."""
    heads = np.column_stack([bounds, bounds.mean(1), 2 / np.diff(bounds)[:, 0]])
    return heads.astype(np.float32).astype(np.float64)


def _fitted(function: Function, bounds: np.ndarray) -> tuple[Node, Node]:
    """[pieces, terms, 1, values] of coefficients, and [pieces] of their errors over what is
    allowed. The error is the rest of the Chebyshev series, or infinite for a piece with a kink."""
    graph, heads = function.result.graph, _heads(bounds)
    shape = len(bounds), 1, _SAMPLES.size
    values, sides = _sampled(function, heads[:, 2:3] + _SAMPLES / heads[:, 3:])
    values, sides = (p.reshape(each, (*shape, each.shape[1])) for each in (values, sides))
    series = p.contract(values, graph.constant(_TO_SERIES[None, :, :, None]), [2])
    dropped = p.narrow(series, 1, PIECE_TERMS, _SAMPLES.size - PIECE_TERMS)
    errors = p.reduce("sum", p.apply("abs", dropped), [1])
    largest = p.reduce("max", p.apply("abs", values), [2])
    shares = errors / (_TOLERANCE * largest + 2.0**-149)
    is_smooth = p.apply("equal", p.reduce("min", sides, [2]), p.reduce("max", sides, [2]))
    kept = p.permute(p.narrow(series, 1, 0, PIECE_TERMS), [0, 2, 1, 3])
    powers = p.contract(kept, graph.constant(_TO_POWERS[None, :, :, None]), [2])
    sizes = p.reduce("sum", p.apply("abs", powers), [1])
    is_tame = (sizes <= _MOST_CANCELLING * largest) & (largest < 2.0**100)
    is_fit = p.reduce("min", is_smooth, [3]) & p.reduce("min", is_tame, [3])
    worst = p.apply("where", is_fit, p.reduce("max", shares, [3]), np.inf)
    return powers, packing.flat(worst)


def _errors(function: Function, bounds: np.ndarray) -> np.ndarray:
    return np.nan_to_num(_now(_fitted(function, bounds)[1]), nan=np.inf, posinf=np.inf)


def _between(edges: np.ndarray) -> np.ndarray:
    return np.column_stack([edges[:-1], edges[1:]])


def _evened(function: Function, start: float, end: float, share: float) -> np.ndarray:
    """Pieces of a smooth stretch that should each have half the allowed error."""
    edges = np.linspace(start, end, int(share * _FIRST_PIECES) + 2)
    errors = _errors(function, _between(edges)).clip(1e-9, 1e6)
    needed = np.cumsum([0, *(2 * errors) ** (1 / PIECE_TERMS)])
    return _between(np.interp(np.linspace(0, needed[-1], int(needed[-1]) + 2), needed, edges))


def _pieces(function: Function, end: float) -> np.ndarray | None:
    """[pieces, 2] of their ends, unless the function has no table."""
    kinks = _kinks(function, _START * end, end)
    if kinks is None:
        return None
    stretches = _between(np.array([_START * end, *kinks, end])) * [1 + _GAP, 1 - _GAP]
    stretches = stretches[stretches[:, 1] > stretches[:, 0] * (1 + 16 * _GAP)]
    pending = np.concatenate([_evened(function, a, b, (b - a) / end) for a, b in stretches])
    # Beyond its cutoff a function is often zero, and a host's list of neighbours has a margin.
    if kinks.size and _errors(function, np.array([[pending[-1, 0], 2 * end]]))[0] <= 1:
        pending[-1, 1] = 2 * end
    found: list[list[float]] = []
    for _ in range(_MOST_SPLITS):
        if len(found) + len(pending) > _MOST_PIECES:
            return None
        is_close = _errors(function, pending) <= 1
        found += pending[is_close].tolist()
        if is_close.all():
            return np.array(sorted(found))
        halves = (_between(np.linspace(low, high, 3)) for low, high in pending[~is_close])
        pending = np.concatenate(list(halves))
    return None


def table_of(function: Function, end: float) -> Table | None:
    """For arguments up to `end`, if few enough pieces are within rounding of the function."""
    bounds = _pieces(function, end)
    if bounds is None:
        return None
    graph, count, (powers, errors) = function.result.graph, len(bounds), _fitted(function, bounds)
    width = row_size(function.result)
    powers = p.cast(p.reshape(powers, [count * PIECE_TERMS, width]), "float32")
    panels = packing.panels(packing.padded(powers, width + 1), PIECE_PANEL)
    low, high, *others = (graph.constant(each, "float32") for each in _heads(bounds).T)
    heads = p.concat([low, p.apply("where", errors <= 1, high, -np.inf), *others], 0)
    heads = packing.padded(heads, aligned(bytes_of(heads)) // itemsize(heads.dtype))
    return Table(function, count, p.concat([heads, packing.flat(panels)], 0))
