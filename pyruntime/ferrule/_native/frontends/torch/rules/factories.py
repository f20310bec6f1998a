"""Rules that make a tensor from sizes and numbers. What torch leaves unset is zero."""

from __future__ import annotations

from typing import Any, Sequence

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import indexing, masks, matrices, shapes
from ferrule._native.errors import BeyondRule
from ferrule._native.frontends.torch.rules.promotion import as_node, result_dtype
from ferrule._native.frontends.torch.rules.table import Context, Rule, rule
from ferrule._native.ir import Formula, Node, Size
from ferrule._native.ir import primitives as p


@rule("full")
def _full(size: Sequence[Size], fill_value: Any, context: Context, dtype: Any = None) -> Node:
    dtype = dtype or result_dtype(fill_value)
    return shapes.full(context.graph, size, as_node(context.graph, fill_value, dtype), dtype)


@rule("new_full")
def _new_full(x: Node, size: Any, fill_value: Any, context: Context, dtype: Any = None) -> Node:
    return _full(size, fill_value, context, dtype or x.dtype)


@rule("full_like")
def _full_like(x: Node, fill_value: Any, context: Context, dtype: Any = None) -> Node:
    return _new_full(x, x.shape, fill_value, context, dtype)


def _enter_filled(name: str, value: float) -> None:
    rule[name] = lambda size, context, dtype=None: _full(size, value, context, dtype)
    rule[f"{name}_like"] = lambda x, context, dtype=None: _full_like(x, value, context, dtype)
    rule[f"new_{name}"] = lambda x, size, context, dtype=None: _new_full(
        x, size, value, context, dtype
    )


for _name, _value in {"zeros": 0.0, "empty": 0.0, "ones": 1.0}.items():
    _enter_filled(_name, _value)

rule.update(
    scalar_tensor=lambda s, context, dtype=None: _full((), s, context, dtype or "float32"),
    empty_strided=lambda size, stride, context, dtype=None: _full(size, 0.0, context, dtype),
    empty_permuted=lambda size, physical_layout, context, dtype=None: _full(
        size, 0.0, context, dtype
    ),
    new_empty_strided=lambda x, size, stride, context, dtype=None: _new_full(
        x, size, 0, context, dtype
    ),
)


@rule("eye")
def _eye(n: Size, context: Context, m: Size | None = None, dtype: Any = None) -> Node:
    return matrices.identity(context.graph, n, n if m is None else m, dtype or "float32")


@rule("arange")
def _arange(
    start: Any, context: Context, end: Any = None, step: Any = 1, dtype: Any = None
) -> Node:
    start, end = (0, start) if end is None else (start, end)
    graph, natural = context.graph, result_dtype(start, end, step)
    wide = "int64" if "int64" in (natural, dtype) else "float64"
    values = p.cast(graph.iota(_steps(context, start, end, step)), wide)
    if step != 1:
        values = values * as_node(graph, step, wide)
    if start != 0:
        values = values + as_node(graph, start, wide)
    return p.cast(values, dtype or natural)


def _steps(context: Context, start: Any, end: Any, step: Any) -> Size:
    graph = context.graph
    if isinstance(step, int) and all(isinstance(each, (int, Formula)) for each in (start, end)):
        distance = end - start if step > 0 else start - end
        graph.conditions.require_at_least(distance, 0)
        return (distance + abs(step) - 1) // abs(step)
    start, end, step = (as_node(graph, each, "float64") for each in (start, end, step))
    count = p.cast(e.ceil((end - start) / step), "int64")
    return indexing.measured(count, context.check, "a range in the model ends before it starts")


def _evenly(context: Context, start: Any, end: Any, steps: Size, dtype: str) -> Node:
    """Each half counts from its own end, so that both ends are met exactly."""
    graph = context.graph
    start, end = (as_node(graph, each, dtype) for each in (start, end))
    place, last = p.cast(graph.iota(steps), dtype), p.cast(graph.size(steps - 1), dtype)
    step = (end - start) / p.apply("maximum", last, 1)
    is_early = place < graph.conditions.larger(steps // 2, 1)
    return e.where(is_early, start + step * place, end - step * (last - place))


def _leave_known_to_torch(*arguments: Any) -> None:
    """Its last bit depends on the CPU's vectors, which shows in a float64 model."""
    if all(isinstance(each, (int, float)) for each in arguments):
        raise BeyondRule("it has evenly spaced numbers that torch cannot make")


@rule("linspace")
def _linspace(start: Any, end: Any, steps: Size, context: Context, dtype: Any = None) -> Node:
    _leave_known_to_torch(start, end, steps)
    dtype = dtype or "float32"
    start, end = (as_node(context.graph, each, dtype) for each in (start, end))
    return p.cast(_evenly(context, start, end, steps, "float64"), dtype)


@rule("logspace")
def _logspace(
    start: Any, end: Any, steps: Size, context: Context, base: Any = 10.0, dtype: Any = None
) -> Node:
    _leave_known_to_torch(start, end, steps, base)
    exponents = _evenly(context, start, end, steps, "float64")
    powers = p.apply("pow", as_node(context.graph, base, "float64"), exponents)
    return p.cast(powers, dtype or "float32")


def _triangle_places(upper: bool) -> Rule:
    def function(
        row: Size, col: Size, context: Context, offset: int = 0, dtype: Any = None
    ) -> Node:
        graph = context.graph
        everywhere = shapes.full(graph, list(map(graph.conditions.fix, (row, col))), True, "bool")
        return shapes.stack(masks.places(indexing.triangle(everywhere, upper, offset)))

    return function


rule.update(tril_indices=_triangle_places(False), triu_indices=_triangle_places(True))


def _frequencies(is_half: bool) -> Rule:
    def function(n: Size, context: Context, d: Any = 1.0, dtype: Any = None) -> Node:
        graph = context.graph
        modes = graph.iota(n // 2 + 1 if is_half else n)
        modes = modes if is_half else e.where(modes * 2 < n, modes, modes - n)
        spacing = 1 / (as_node(graph, d, "float64") * n)
        return p.cast(modes, dtype or "float32") * p.cast(spacing, dtype or "float32")

    return function


rule.update(fft_fftfreq=_frequencies(False), fft_rfftfreq=_frequencies(True))
