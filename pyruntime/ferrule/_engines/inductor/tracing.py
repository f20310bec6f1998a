"""Records a method, with any `autograd.grad` inside it, as one graph with symbolic sizes."""

from __future__ import annotations

import contextlib
import numbers
import re
from dataclasses import dataclass
from typing import Any, Callable, Collection

import torch
from torch.fx.experimental import symbolic_shapes

from ferrule._engines.inductor.indices import IndexChecks
from ferrule._engines.inductor.job import Axis, Job, Refusal, Slot, substitute
from ferrule._engines.inductor.script import Interpreter, number_to_tensor
from ferrule._torch.compiler import (
    DATA_DEPENDENT,
    FakeTensorMode,
    for_any_size,
    record,
    with_weights,
)
from ferrule._torch.randomness import call_draws
from ferrule._values.flat import flatten

_NARROW_ENTRIES = 16
_NUMBERS: Any = (numbers.Real, torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass
class TracedMethod:
    graph: torch.fx.GraphModule
    inputs: list[Any]
    sizes: symbolic_shapes.ShapeEnv

    def guard(self) -> str:
        return self.sizes.produce_guards_expression(self.inputs, ignore_static=False) or "True"

    def epsilon(self) -> float:
        values = (node.meta.get("val") for node in self.graph.graph.nodes if node.op != "get_attr")
        kinds = {value.dtype for value in values if isinstance(value, torch.Tensor)}
        reals = [kind for kind in kinds if kind.is_floating_point or kind.is_complex]
        return max(torch.finfo(kind).eps for kind in (torch.float64, *reals))


def trace(engine: Any, job: Job) -> TracedMethod:
    """`engine` is the model's torch engine."""
    function = (
        _with_weights(engine, job.method) if job.takes_weights else _traceable(engine, job.method)
    )
    first = _record(function, job, fixed=())
    # Arithmetic on a size that is always 2 or 3 makes slow code: find those, and start again.
    fixed = (_pinned_axes(first) | _coordinate_axes(first, job)) - job.changing
    traced = _record(function, job, fixed) if fixed else first
    if re.search("!=|%", traced.guard()):
        # Not from the start, since some models do not trace this way and others get slower.
        with contextlib.suppress(RuntimeError, Refusal), for_any_size():
            return _record(function, job, fixed)
    return traced


def _traceable(engine: Any, method: str) -> Callable[..., Any]:
    # Freezing resolves submodules and most branches, and drops what the method never uses.
    engine.freeze(method)
    function = engine.method(method).function
    if hasattr(function, "inlined_graph"):
        return Interpreter(function.owner, function.inlined_graph)
    return function


def _with_weights(engine: Any, method: str) -> Callable[..., Any]:
    """The method, with one more argument that stands in for its parameters and buffers."""
    function = engine.method(method).function
    if hasattr(function, "inlined_graph"):
        function = Interpreter(function.owner, function.inlined_graph)

    def call(*arguments: Any) -> Any:
        with with_weights(engine.module, arguments[-1]):
            return function(*arguments[:-1])

    return call


def _record(function: Callable[..., Any], job: Job, fixed: Collection[Axis]) -> TracedMethod:
    def run(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # Copies, since a model may write to its inputs. Inductor drops those that it does not need.
        arguments = substitute(job.arguments, Slot, lambda slot: tensors[slot.position].clone())
        with IndexChecks() as checks:
            returned = function(*arguments)
        results = flatten(substitute(returned, _NUMBERS, number_to_tensor))
        return (*(results[key].detach() for key in job.results), checks.all_in_range())

    # Without duck shapes, two sizes that happen to be equal today may differ tomorrow.
    sizes = symbolic_shapes.ShapeEnv(duck_shape=False)
    mode = FakeTensorMode(shape_env=sizes, allow_non_fake_inputs=True)
    inputs: list[Any] = []
    with for_any_size(False):  # so that changing extents are taken to be at least 2
        substitute(job.arguments, Slot, lambda slot: inputs.append(_fake(mode, slot, job, fixed)))
    rewrites = {torch.ops.aten.mm.default: _unroll_narrow_product}
    try:
        graph = record(run, inputs, rewrites)
    except DATA_DEPENDENT as error:
        place = getattr(function, "place", "")
        where = f" (at {place})" if place else ""
        raise Refusal(f"its control flow depends on the values of its inputs{where}") from error
    for node in graph.graph.nodes:
        if call_draws(node.target, node.args, node.kwargs):
            raise Refusal(f"it draws random numbers ({node.target}), so it cannot be checked")
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return TracedMethod(graph, inputs, sizes)


def _unroll_narrow_product(rows: torch.Tensor, matrix: torch.Tensor) -> Any:
    """Equivariant models multiply long arrays by tiny matrices. BLAS is slow at that, while
    elementwise terms fuse with their neighbours."""
    extents = matrix.shape
    if not all(isinstance(n, int) for n in extents) or not 0 < matrix.numel() <= _NARROW_ENTRIES:
        return NotImplemented
    terms = [rows[:, k : k + 1] * matrix[k] for k in range(extents[0])]
    return sum(terms[1:], terms[0])


def _fake(mode: FakeTensorMode, slot: Slot, job: Job, fixed: Collection[Axis]) -> Any:
    kinds = symbolic_shapes.DimDynamic
    is_weight = job.takes_weights and slot in job.arguments[-1].values()
    axes = [
        kinds.STATIC if is_weight or (slot.position, a) in fixed else kinds.DYNAMIC
        for a in range(slot.rank)
    ]
    context: Any = symbolic_shapes.StatelessSymbolicContext(dynamic_sizes=axes)
    example = torch.empty(job.shapes[slot.position], dtype=slot.dtype)
    return mode.from_tensor(example, symbolic_context=context)


def _pinned_axes(traced: TracedMethod) -> set[Axis]:
    """The inputs' axes that the model's own code allows no other extent, as far as trials show."""
    extents = {
        (position, axis): extent.node
        for position, tensor in enumerate(traced.inputs)
        for axis, extent in enumerate(tensor.shape)
        if isinstance(extent, torch.SymInt) and extent.node.expr.is_Symbol
    }
    traced_at = {extent.expr: extent.hint for extent in extents.values()}
    guards = [traced.sizes.replace(guard.expr) for guard in traced.sizes.guards]

    def holds(symbols: list[Any], value: int) -> bool:
        trial = {**traced_at, **dict.fromkeys(symbols, value)}
        try:
            return all(guard.xreplace(trial) != False for guard in guards)  # noqa: E712
        except ZeroDivisionError:
            return False

    def can_change(symbol: Any) -> bool:
        now = traced_at[symbol]
        alike = [other for other, value in traced_at.items() if value == now]
        values = {max(now - 1, 2), now + 1, 2 * now} - {now}
        return any(holds(group, value) for group in ([symbol], alike) for value in values)

    return {place for place, extent in extents.items() if not can_change(extent.expr)}


def _coordinate_axes(traced: TracedMethod, job: Job) -> set[Axis]:
    """Last axes that look like x, y and z."""
    return {
        (position, tensor.ndim - 1)
        for position, tensor in enumerate(traced.inputs)
        if tensor.ndim > 1 and tensor.is_floating_point() and job.shapes[position][-1] == 3
    }
