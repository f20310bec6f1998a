"""Rules that combine elements along axes: sums, moments, norms, extremes and running sums."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, Sequence

import numpy as np

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import indexing, reductions, running, shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules import elementwise
from ferrule._native.frontends.torch.rules.promotion import as_node, counted, promoted, real
from ferrule._native.frontends.torch.rules.table import Number, Rule, rule
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p

Reduction = Callable[[Node, Sequence[int]], Node]

_FEW_POINTS = 8


def reduced(function: Reduction, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    """Over one axis or several, or over all if none is given."""
    if x.rank == 0:
        return p.reshape(function(p.with_rank(x, 1), [0]), ())
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    axes = sorted({shapes.axis_of(x, each) for each in dims})
    return function(x, axes) if keepdim else shapes.squeeze(function(x, axes), axes)


def _by(how: str) -> Reduction:
    def function(x: Node, axes: Sequence[int]) -> Node:
        if x.dtype == "bool" and how in ("sum", "product"):
            return p.reduce("max" if how == "sum" else "min", x, axes)
        if how in ("max", "min"):
            x.graph.conditions.require_at_least(reductions.count_along(x, axes), 1)
        return p.reduce(how, x, axes)

    return function


@rule("sum")
def total(x: Node, dim: Any = None, keepdim: bool = False, dtype: str | None = None) -> Node:
    return reduced(_by("sum"), counted(x, dtype), dim, keepdim)


@rule("prod")
def _product(x: Node, dim: Any = None, keepdim: bool = False, dtype: str | None = None) -> Node:
    """In float64, or whether a partial product overflows would depend on the order."""
    x = counted(x, dtype)
    wide = p.cast(x, "float64") if x.is_real else x
    return p.cast(reduced(_by("product"), wide, dim, keepdim), x.dtype)


@rule("mean")
def _mean(x: Node, dim: Any = None, keepdim: bool = False, dtype: str | None = None) -> Node:
    return reduced(reductions.mean, real(counted(x, dtype)), dim, keepdim)


@rule("nansum")
def _sum_of_numbers(x: Node, **options: Any) -> Node:
    return total(e.where(e.is_nan(x), 0, x), **options)


@rule("nanmean")
def _mean_of_numbers(x: Node, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Node:
    sums = _sum_of_numbers(x, dim=dim, keepdim=keepdim, dtype=dtype)
    return sums / p.cast(total(~e.is_nan(x), dim, keepdim), sums.dtype)


@rule("sum_to_size")
def _sum_to_size(x: Node, size: Sequence[Any]) -> Node:
    wanted = [1] * (x.rank - len(size)) + list(size)
    return p.reshape(p.reduce("sum", x, [i for i, n in enumerate(wanted) if n == 1]), size)


def _on_truths(how: str, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    if dim is not None and not isinstance(dim, int) and not dim:
        return p.cast(x, "bool")
    return reduced(functools.partial(p.reduce, how), p.cast(x, "bool"), dim, keepdim)


def _all_close(x: Node, other: Node, **tolerances: Any) -> Number:
    return Number(_on_truths("min", elementwise.is_close(x, other, **tolerances)))


@rule("equal")
def _equal(x: Node, other: Node) -> Number | bool:
    decide = x.graph.conditions.decide_equal
    if x.rank != other.rank or not all(map(decide, x.shape, other.shape)):
        return False
    return Number(_on_truths("min", rule["eq"](x, other)))


rule("any", "_is_any_true")(functools.partial(_on_truths, "max"))
rule("all", "_is_all_true")(functools.partial(_on_truths, "min"))
rule("logsumexp", "special_logsumexp")(
    lambda x, dim, keepdim=False: reduced(reductions.log_sum_exp, real(x), dim, keepdim)
)
rule.update(allclose=_all_close, count_nonzero=lambda x, dim=None: total(p.cast(x, "bool"), dim))

# ---- Moments ----


def _spread(
    is_root: bool,
    x: Node,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: Any = None,
) -> Node:
    """In float64, as torch does: a deviation has a float32 where its square has none."""
    correction = int(unbiased) if correction is None else correction
    if isinstance(correction, Number):
        correction = as_node(x.graph, correction, "float64")
    function = functools.partial(reductions.variance, correction=correction)
    variance = reduced(function, p.cast(x, "float64"), dim, keepdim)
    return p.cast(reductions.root(variance) if is_root else variance, x.dtype)


def _with_mean(name: str, x: Node, **options: Any) -> tuple[Node, Node]:
    mean = _mean(x, options.get("dim"), options.get("keepdim", False), "float64")
    return rule[name](x, **options), p.cast(mean, x.dtype)


for _name in ("var", "std"):
    rule[_name] = functools.partial(_spread, _name == "std")
    rule[f"{_name}_mean"] = functools.partial(_with_mean, _name)

# ---- Norms ----


@rule("linalg_vector_norm")
def vector_norm(
    x: Node, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: str | None = None
) -> Node:
    return reduced(functools.partial(reductions.norm, order=ord), counted(x, dtype), dim, keepdim)


@rule("norm", "frobenius_norm")
def _norm(
    x: Node, p: Any = None, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Node:
    return vector_norm(x, 2 if p is None else p, dim, keepdim, dtype)


@rule("linalg_matrix_norm")
def _matrix_norm(
    x: Node, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, dtype: Any = None
) -> Node:
    if ord == "fro":
        return vector_norm(x, 2, dim, keepdim, dtype)
    if ord == "nuc" or abs(ord) == 2:
        raise NotLowerable("it takes a norm that needs a matrix's singular values")
    summed, compared = dim[::-1] if math.isinf(ord) else dim
    sums = vector_norm(x, 1, summed, True, dtype)
    extreme = reduced(_by("max" if ord > 0 else "min"), sums, compared, True)
    return extreme if keepdim else shapes.squeeze(extreme, dim)


@rule("linalg_norm")
def _any_norm(x: Node, ord: Any = None, dim: Any = None, **options: Any) -> Node:
    dim = [dim] if isinstance(dim, int) else dim
    if ord is not None and len(dim or x.shape) == 2:
        return _matrix_norm(x, ord, dim or (0, 1), **options)
    return vector_norm(x, 2 if ord is None else ord, dim, **options)


def _lengths(gaps: Node, order: float) -> Node:
    """Here ties for the largest gap each get the whole derivative."""
    lengths = vector_norm(gaps, order, -1)
    if order != math.inf:
        return lengths
    sizes = e.magnitude(gaps)
    largest = e.where(e.equal(sizes, shapes.unsqueeze(lengths, -1)), sizes, 0)
    return e.guided(lengths, total(largest, -1))


@rule("cdist", "_cdist_forward")
def _distances(x1: Node, x2: Node, p: float = 2.0, compute_mode: Any = None) -> Node:
    return _lengths(shapes.unsqueeze(x1, -2) - shapes.unsqueeze(x2, -3), p)


@rule("pdist", "_pdist_forward")
def _distances_within(x: Node, p: float = 2.0) -> Node:
    """Of many points, taking each pair twice is quicker than gathering the points of each."""
    count = x.graph.conditions.fix(x.shape[0])
    if 1 < count <= _FEW_POINTS:
        gaps = (shapes.narrow(x, 0, i, 1) - shapes.sliced(x, 0, i + 1) for i in range(count - 1))
        return shapes.concat([_lengths(each, p) for each in gaps], 0)
    first, second = np.triu_indices(count, 1)
    pairs = x.graph.constant(first * count + second)
    return indexing.take(shapes.flatten(_distances(x, x, p)), pairs)


@rule("pairwise_distance")
def _distance(x1: Node, x2: Node, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Node:
    return vector_norm(elementwise.subtract(x1, x2) + eps, p, -1, keepdim)


@rule("cosine_similarity")
def _cosine(x1: Node, x2: Node, dim: int = 1, eps: float = 1e-8) -> Node:
    pair = promoted(x1, x2)
    pair = [p.expand(x, p.broadcast_shape(pair)) for x in pair]
    a, b = (x / e.clamp(vector_norm(x, 2, dim, True), eps) for x in pair)
    return total(a * b, dim)


rule["dist"] = lambda x, other, p=2: vector_norm(elementwise.subtract(x, other), p)

# ---- Extremes ----


def with_places(
    function: Callable[[Node, int], tuple[Node, Node]], x: Node, dim: int, keepdim: bool
) -> tuple[Node, Node]:
    """Values and their indices along one axis."""
    pair = function(p.with_rank(x, 1), dim)
    values, places = pair if keepdim and x.rank else (shapes.squeeze(each, dim) for each in pair)
    return values, places


def _extreme(how: str, x: Any, other: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    if other is not None:
        return rule[f"{how}imum"](x, other)
    if dim is None:
        return reduced(_by(how), x)
    return with_places(functools.partial(reductions.extreme_with_place, how), x, dim, keepdim)


def _place(how: str, x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    if dim is not None:
        return _extreme(how, x, dim=dim, keepdim=keepdim)[1]
    place = reductions.place_of_extreme(how, shapes.flatten(x), 0)
    return p.reshape(place, (1,) * x.rank if keepdim else ())


for _name in ("max", "min"):
    rule[_name] = functools.partial(_extreme, _name)
    rule[f"a{_name}"] = functools.partial(reduced, _by(_name))
    rule[f"arg{_name}"] = functools.partial(_place, _name)

rule["aminmax"] = lambda x, **options: (rule["amin"](x, **options), rule["amax"](x, **options))

# ---- Running sums and differences ----


def _running(function: Callable[[Node, int], Node]) -> Rule:
    return lambda x, dim, dtype=None: p.reshape(
        function(p.with_rank(counted(x, dtype), 1), dim), x.shape
    )


def _running_extreme(how: str) -> Rule:
    function = functools.partial(running.extreme_with_place, how)
    return lambda x, dim: with_places(function, x, dim, True)


rule("logcumsumexp", "_logcumsumexp")(_running(running.log_sum_exp))
rule.update(
    cumsum=_running(running.total),
    cumprod=_running(running.product),
    cummax=_running_extreme("max"),
    cummin=_running_extreme("min"),
)


def _neighbours(x: Node, dim: int) -> tuple[Node, Node]:
    return shapes.sliced(x, dim, 1), shapes.sliced(x, dim, None, -1)


@rule("diff")
def _diff(x: Node, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Node:
    if n > 0:
        x = rule["cat"]([part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(n):
        x = p.apply("not_equal" if x.dtype == "bool" else "sub", *_neighbours(x, dim))
    return x


def _trapezoids(y: Node, x: Node | None, dx: Any, dim: int) -> Node:
    """Twice their areas."""
    heights = p.apply("add", *_neighbours(y, dim))
    if x is not None:
        x = shapes.along(x, shapes.axis_of(y, dim), y.rank) if x.rank == 1 else x
        dx = _diff(p.with_rank(x, y.rank), dim=dim)
    return real(elementwise.multiply(heights, dx))


@rule("trapezoid", "trapz")
def _integral(y: Node, x: Node | None = None, dx: Any = 1, dim: int = -1) -> Node:
    return total(_trapezoids(y, x, dx, dim), dim) / 2


@rule("cumulative_trapezoid")
def _running_integral(y: Node, x: Node | None = None, dx: Any = 1, dim: int = -1) -> Node:
    return running.total(_trapezoids(y, x, dx, dim), dim) / 2


@rule("gradient")
def _slopes(x: Node, spacing: Any = None, dim: Any = None, edge_order: int = 1) -> list[Node]:
    dims = range(x.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    if not isinstance(spacing, list):
        spacing = [1 if spacing is None else spacing] * len(dims)
    if any(isinstance(step, Node) for step in spacing):
        raise NotLowerable("it calls torch.gradient with coordinates, and not with a spacing")
    return [_slope(real(x), axis, step, edge_order) for axis, step in zip(dims, spacing)]


def _slope(x: Node, axis: int, spacing: Any, edge_order: int) -> Node:
    def at(place: int) -> Node:
        return shapes.narrow(x, axis, place, 1)

    if edge_order == 1:
        first, last = at(1) - at(0), at(-1) - at(-2)
    else:
        first = -1.5 * at(0) + 2 * at(1) - 0.5 * at(2)
        last = 0.5 * at(-3) - 2 * at(-2) + 1.5 * at(-1)
    inner = (shapes.sliced(x, axis, 2) - shapes.sliced(x, axis, None, -2)) / 2
    return shapes.concat([first, inner, last], axis) / as_node(x.graph, spacing, x.dtype)
