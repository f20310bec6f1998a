"""Rules that draw random numbers. A `generator` is refused: each model has its own stream."""

from __future__ import annotations

import math
from typing import Any, Sequence

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import gamma, noise, reductions, running, shapes, sorting
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules.promotion import as_node, result_dtype
from ferrule._native.frontends.torch.rules.table import Context, Rule, rule
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p

#: The value that SELU tends to, negated.
_SELU_DEPTH = 1.7580993408473766


def _numbers(context: Context, dtype: str, *values: Any) -> list[Node]:
    return [as_node(context.graph, value, dtype) for value in values]


def _standard(distribution: str) -> Rule:
    return lambda size, context, dtype=None: context.graph.random(
        distribution, dtype or "float32", size, context.next_draw()
    )


def _like(name: str) -> Rule:
    return lambda x, context, dtype=None: rule[name](x.shape, context, dtype or x.dtype)


def _bounds(given: dict[str, Any]) -> tuple[Any, Any]:
    """They come by name because Python reserves `from`."""
    if given.get("generator") is not None:
        raise NotLowerable("it draws from a generator of its own")
    return given.get("from", 0), given.get("to")


@rule("uniform")
def _uniform(x: Node, context: Context, **bounds: Any) -> Node:
    low, high = _numbers(context, x.dtype, *_bounds(bounds))
    return noise.uniform(low, high, x.shape, context.next_draw())


@rule("normal")
def _normal(mean: Any, context: Context, std: Any = 1, size: Any = None, dtype: Any = None) -> Node:
    mean, std = _numbers(context, dtype or result_dtype(mean, std, 1.0), mean, std)
    context.check(std >= 0, "the model draws with a standard deviation that is negative or NaN")
    shape = p.broadcast_shape([mean, std]) if size is None else size
    return p.detach(noise.normal(mean, std, shape, context.next_draw()))


@rule("normal_", "normal_functional")
def _normal_like(x: Node, context: Context, mean: Any = 0, std: Any = 1) -> Node:
    return _normal(mean, context, std, x.shape, x.dtype)


@rule("log_normal")
def _log_normal(x: Node, context: Context, mean: Any = 1, std: Any = 2) -> Node:
    return p.apply("exp", _normal_like(x, context, mean, std))


@rule("exponential")
def _exponential(x: Node, context: Context, lambd: Any = 1) -> Node:
    share = context.graph.random("uniform", "float64", x.shape, context.next_draw())
    return p.cast(-p.apply("log1p", -share) / as_node(x.graph, lambd, "float64"), x.dtype)


@rule("cauchy")
def _cauchy(x: Node, context: Context, median: Any = 0, sigma: Any = 1) -> Node:
    share = context.graph.random("uniform", "float64", x.shape, context.next_draw())
    median, sigma = _numbers(context, "float64", median, sigma)
    return p.cast(median + sigma * p.apply("tan", (share - 0.5) * math.pi), x.dtype)


@rule("bernoulli")
def _bernoulli(x: Node, context: Context, p: Any = None) -> Node:
    chance = as_node(x.graph, x if p is None else p, "float64")
    context.check((chance >= 0) & (chance <= 1), "the model draws with a chance outside 0 to 1")
    return as_node(x.graph, noise.bernoulli(x.graph, chance, x.shape, context.next_draw()), x.dtype)


def _integers(context: Context, low: Any, high: Any, shape: Sequence[Size], dtype: str) -> Node:
    low, high = _numbers(context, "int64", low, high)
    context.check(low < high, "the model draws an integer from an empty range")
    return p.cast(noise.integers(low, high, shape, context.next_draw()), dtype)


@rule("randint")
def _randint(first: Any, size: Any, context: Context, high: Any = None, dtype: Any = None) -> Node:
    low, high = (0, first) if high is None else (first, high)
    return _integers(context, low, high, size, dtype or "int64")


@rule("randint_like")
def _randint_like(x: Node, high: Any, context: Context, low: Any = 0, dtype: Any = None) -> Node:
    return _integers(context, low, high, x.shape, dtype or x.dtype)


@rule("random")
def _random(x: Node, context: Context, **bounds: Any) -> Node:
    low, high = _bounds(bounds)
    if high is None:
        raise NotLowerable("it calls random_ without an upper bound")
    return _integers(context, low, high, x.shape, x.dtype)


@rule("randperm")
def _permutation(n: Size, context: Context, dtype: Any = None) -> Node:
    keys = context.graph.random("uniform", "float64", [n], context.next_draw())
    return p.cast(sorting.order(keys, 0), dtype or "int64")


@rule("multinomial")
def _multinomial(x: Node, num_samples: Size, context: Context, replacement: bool = False) -> Node:
    weights = p.cast(p.detach(x), "float64")
    total = reductions.total(weights, [-1])
    message = "the model draws by weights that are negative, not finite or all zero"
    context.check((weights >= 0) & (total > 0) & e.is_finite(total), message)
    if replacement and num_samples != 1:
        ends = running.total(weights, -1)
        shares = rule["rand"]((*x.shape[:-1], num_samples), context, "float64")
        return sorting.search(ends / shapes.narrow(ends, -1, -1, 1), shares, right=True)
    # A race: each class waits for a time whose rate is its weight.
    waits = e.clamp(_exponential(weights, context), 1e-300)
    return rule["topk"](weights / total / waits, num_samples)[1]


rule.update(
    rand=_standard("uniform"),
    randn=_standard("normal"),
    rand_like=_like("rand"),
    randn_like=_like("randn"),
    _standard_gamma=lambda x, context: gamma.draw(x, context.next_draw),
    _standard_gamma_grad=lambda x, output: p.detach(gamma.slope(x, output)),
    _sample_dirichlet=lambda x, context: gamma.shares(x, context.next_draw),
)

# ---- Dropout ----


def _dropout(is_by_channel: bool, is_alpha: bool) -> Rule:
    def function(x: Node, p: Any, train: bool, context: Context) -> Node:
        if not train or p == 0:
            return x
        if p == 1:
            return x * 0  # torch draws nothing for this.
        shape = x.shape[:2] + (1,) * (x.rank - 2) if is_by_channel else x.shape
        rate = as_node(x.graph, p, "float64")
        result, kept = noise.dropout(x, rate, shape, context.next_draw())
        return _keeping_moments(x, rate, kept) if is_alpha else result

    return function


def _keeping_moments(x: Node, rate: Node, kept: Node) -> Node:
    scale = 1 / p.apply("sqrt", (_SELU_DEPTH**2 * rate + 1) * (1 - rate))
    shift = _SELU_DEPTH * scale * e.where(kept, rate, rate - 1)
    return x * p.cast(e.where(kept, scale, 0), x.dtype) + p.cast(shift, x.dtype)


@rule("native_dropout")
def _dropout_with_mask(x: Node, p: Any, train: bool | None, context: Context) -> tuple[Node, Node]:
    if train is False or p == 0:
        return x, shapes.full(x.graph, x.shape, True, "bool")
    return noise.dropout(x, as_node(x.graph, p, "float64"), x.shape, context.next_draw())


rule.update(
    dropout=_dropout(False, False),
    feature_dropout=_dropout(True, False),
    alpha_dropout=_dropout(False, True),
    feature_alpha_dropout=_dropout(True, True),
)
