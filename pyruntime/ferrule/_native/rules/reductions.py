"""Rules that combine elements within a row: sums, extremes, softmax and pooling."""

from __future__ import annotations

import functools
import math
from typing import Any, Sequence

import numpy as np
import torch

from ferrule._native.errors import NotLowerable, WrongRank
from ferrule._native.rules.elementwise import add, compute, div, mul, power, sub, truth, where
from ferrule._native.rules.indexing import select, unbind
from ferrule._native.rules.shapes import to
from ferrule._native.rules.table import rule
from ferrule._native.values import Rows, Unavailable


def _axes(x: Rows, dim: Any) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted({x.row_axis(d) for d in dims})


def _count(x: Rows, dim: Any) -> int:
    return math.prod(x.index.shape[axis] for axis in _axes(x, dim))


def reduce(op: str, x: Rows, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Rows:
    x = x if dtype is None else to(x, dtype)
    if x.is_bool and op in ("sum", "product"):
        raise NotLowerable("it does integer arithmetic on its inputs")
    axes = _axes(x, dim)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape = [x.index.shape[axis] for axis in kept]
    groups = x.elements.transpose(kept + axes).reshape([*shape, _count(x, dim)])
    elements = x.graph.reduce(op, x.kind, groups)
    if keepdim:
        return x.like(np.expand_dims(elements, tuple(axes)))
    return x.like(elements, tuple(x.labels[axis] for axis in kept))


total = functools.partial(reduce, "sum")

rule.update(
    sum=total,
    prod=functools.partial(reduce, "product"),
    amax=functools.partial(reduce, "max"),
    amin=functools.partial(reduce, "min"),
    any=lambda x, dim=None, keepdim=False: reduce("max", truth(x), dim, keepdim),
    all=lambda x, dim=None, keepdim=False: reduce("min", truth(x), dim, keepdim),
)


def _extreme(op: str, x: Any, other: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    if other is not None:
        return compute(f"{op}imum", x, other)
    values = reduce(op, x, dim, keepdim)
    return values if dim is None else (values, Unavailable(f"the indices from {op}"))


rule["max"] = functools.partial(_extreme, "max")
rule["min"] = functools.partial(_extreme, "min")


@rule("mean")
def mean(x: Rows, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Rows:
    return div(total(x, dim, keepdim, dtype), _count(x, dim))


@rule("var")
def variance(
    x: Rows, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: Any = None
) -> Rows:
    deviation = sub(x, mean(x, dim, True))
    freedom = _count(x, dim) - (int(unbiased) if correction is None else correction)
    return div(total(mul(deviation, deviation), dim, keepdim), max(freedom, 0))


@rule("std")
def standard_deviation(x: Rows, **options: Any) -> Rows:
    return compute("sqrt", variance(x, **options))


def _with_mean(name: str, x: Rows, **options: Any) -> tuple[Rows, Rows]:
    return rule[name](x, **options), mean(x, options.get("dim"), options.get("keepdim", False))


rule["var_mean"] = functools.partial(_with_mean, "var")
rule["std_mean"] = functools.partial(_with_mean, "std")


@rule("linalg_vector_norm")
def vector_norm(
    x: Rows, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Rows:
    x = x if dtype is None else to(x, dtype)
    if ord == 2:
        return compute("sqrt", total(mul(x, x), dim, keepdim))
    sizes = compute("abs", x)
    if ord == 1 or math.isinf(ord):
        return reduce("sum" if ord == 1 else "max" if ord > 0 else "min", sizes, dim, keepdim)
    if ord == 0:
        return total(to(truth(x), x.kind), dim, keepdim)
    return power(total(power(sizes, ord), dim, keepdim), 1 / ord)


@rule("norm", "frobenius_norm")
def norm(x: Rows, p: Any = None, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Rows:
    return vector_norm(x, 2 if p is None else p, dim, keepdim, dtype)


@rule("linalg_norm")
def linalg_norm(x: Rows, ord: Any = None, dim: Any = None, **options: Any) -> Rows:
    if ord not in (None, "fro") and len(_axes(x, dim)) > 1:
        raise NotLowerable("it takes the norm of a matrix")
    return vector_norm(x, 2 if ord in (None, "fro") else ord, dim, **options)


def _running(op: str, x: Rows, dim: int, dtype: Any = None) -> Rows:
    x = x if dtype is None else to(x, dtype)
    partial = [select(x, dim, 0)]
    for term in unbind(x, dim)[1:]:
        partial.append(compute(op, partial[-1], term))
    return rule["stack"](partial, dim)


rule["cumsum"] = functools.partial(_running, "add")
rule["cumprod"] = functools.partial(_running, "mul")


def _below_largest(x: Rows, dim: int, dtype: Any) -> Rows:
    x = x if dtype is None else to(x, dtype)
    return sub(x, reduce("max", x, dim, True))


@rule("softmax", "_softmax", "special_softmax")
def softmax(x: Rows, dim: int, dtype: Any = None, half_to_float: bool = False) -> Rows:
    powers = compute("exp", _below_largest(x, dim, dtype))
    return mul(powers, div(1.0, total(powers, dim, True)))


@rule("log_softmax", "_log_softmax", "special_log_softmax")
def log_softmax(x: Rows, dim: int, dtype: Any = None, half_to_float: bool = False) -> Rows:
    shifted = _below_largest(x, dim, dtype)
    return sub(shifted, compute("log", total(compute("exp", shifted), dim, True)))


@rule("logsumexp", "special_logsumexp")
def logsumexp(x: Rows, dim: Any, keepdim: bool = False) -> Rows:
    largest = reduce("max", x, dim, True)
    shift = where(rule["isinf"](largest), 0.0, largest)
    result = add(compute("log", total(compute("exp", sub(x, shift)), dim, True)), shift)
    return result if keepdim else rule["squeeze"](result, _axes(x, dim))


def _pool(op: str, x: Rows, windows: np.ndarray, inside: np.ndarray) -> Rows:
    """Combine the positions of each window along the last axis, of those that are `inside`."""
    filler = x.graph.number(0.0 if op == "sum" else -math.inf, x.kind)
    groups = np.where(inside, x.elements[..., np.where(inside, windows, 0)], filler)
    if x.rank < 2 or x.labels[-2]:
        return x.like(x.graph.reduce(op, x.kind, groups))
    # Channels go last in memory, where a convolution wants them.
    return x.like(x.graph.reduce(op, x.kind, groups.swapaxes(-2, -3)).swapaxes(-1, -2))


def _length(x: Rows) -> int:
    if x.rank not in (2, 3):
        raise WrongRank
    return x.index.shape[x.row_axis(-1)]


def _windows(
    x: Rows, size: int, stride: Sequence[int], padding: int, dilation: int, ceil_mode: bool
) -> np.ndarray:
    length, step, span = _length(x), stride[0] if stride else size, (size - 1) * dilation + 1
    reach = length + 2 * padding - span + (step - 1 if ceil_mode else 0)
    x.graph.require(length, length - reach, reach >= 0)
    count = reach // step + 1
    if (count - 1) * step >= length + padding:
        count -= 1
    return np.arange(count)[:, None] * step - padding + np.arange(size) * dilation


def _average(x: Rows, windows: np.ndarray, inside: np.ndarray, counted: np.ndarray) -> Rows:
    counts = x.graph.constants.derive(torch.tensor, counted.sum(1).tolist())
    return div(_pool("sum", x, windows, inside), counts)


@rule("max_pool1d")
def max_pool(
    x: Rows, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Rows:
    windows = _windows(x, kernel_size[0], stride, padding[0], dilation[0], ceil_mode)
    return _pool("max", x, windows, (windows >= 0) & (windows < _length(x)))


@rule("avg_pool1d")
def average_pool(
    x: Rows, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, count_include_pad: bool
) -> Rows:
    windows = _windows(x, kernel_size[0], stride, padding[0], 1, ceil_mode)
    inside = (windows >= 0) & (windows < _length(x))
    counted = windows < _length(x) + padding[0] if count_include_pad else inside
    return _average(x, windows, inside, counted)


def _adaptive_windows(x: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    edges = np.arange(count + 1) * _length(x)
    starts, ends = edges[:-1] // count, -(-edges[1:] // count)
    windows = starts[:, None] + np.arange((ends - starts).max())
    return windows, windows < ends[:, None]


@rule("adaptive_avg_pool1d")
def adaptive_average_pool(x: Rows, output_size: Sequence[int]) -> Rows:
    windows, inside = _adaptive_windows(x, output_size[0])
    return _average(x, windows, inside, inside)


@rule("adaptive_max_pool1d")
def adaptive_max_pool(x: Rows, output_size: Sequence[int]) -> tuple[Rows, Unavailable]:
    pooled = _pool("max", x, *_adaptive_windows(x, output_size[0]))
    return pooled, Unavailable("the indices from pooling")


@rule("max_pool1d_with_indices")
def max_pool_with_indices(x: Rows, **options: Any) -> tuple[Rows, Unavailable]:
    return max_pool(x, **options), Unavailable("the indices from pooling")


def _over_last_axis(pool: Any, x: Rows, kernel_size: Any, **options: Any) -> Any:
    """A decomposed program pools levels as the last axis of an image that is one pixel high."""
    if x.shape[-2] != 1 or kernel_size[0] != 1 or options["padding"][0] != 0:
        raise NotLowerable("it pools over more than one dimension")
    if options.pop("divisor_override", None) is not None:
        raise NotLowerable("its pooling has a divisor of its own")
    last = {name: v[-1:] if isinstance(v, (list, tuple)) else v for name, v in options.items()}
    return rule["unsqueeze"](pool(select(x, -2, 0), kernel_size[-1:], **last), -2)


rule["avg_pool2d"] = functools.partial(_over_last_axis, average_pool)
rule["max_pool2d_with_indices"] = lambda x, **options: (
    _over_last_axis(max_pool, x, **options),
    Unavailable("the indices from pooling"),
)
