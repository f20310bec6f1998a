"""Joins what the native engine has done to a tensor to torch's graph. See capi/api/origins.h."""

from __future__ import annotations

import functools
from typing import Any, Callable

from ferrule._base.errors import Error, Status, check
from ferrule._host import imports
from ferrule._values import arrays
from ferrule.capi import ffi, lib


@functools.lru_cache(maxsize=None)
def _native_result() -> Any:
    torch = imports.require_torch()

    class NativeResult(torch.autograd.Function):  # type: ignore[name-defined]
        @staticmethod
        def forward(context: Any, origin: Any, place: int, values: Any, *leaves: Any) -> Any:
            context.call, context.like = (origin, place), [(x.shape, x.dtype) for x in leaves]
            context.save_for_backward(torch.empty(0))
            return arrays.to_torch(values)

        @staticmethod
        def backward(context: Any, seed: Any) -> Any:
            _ = context.saved_tensors  # Refuses a graph that was not retained.
            found = [torch.empty(shape, dtype=dtype) for shape, dtype in context.like]
            described = [arrays.descriptor(each) for each in found]
            targets = ffi.new("ferrule_array[]", [each[0] for each in described])
            origin, place = context.call
            check(
                lib.ferrule_internal_origin_backward(
                    origin, place, arrays.descriptor(seed), targets
                )
            )
            return None, None, None, *found

    return NativeResult


def tracked(tensor: Any, values: Any, value_of: Callable[[Any], Any]) -> Any:
    """The peer of a C tensor that requires gradients. `value_of` gives those of other tensors."""
    history = ffi.new("ferrule_internal_history *")
    lib.ferrule_internal_tensor_history(tensor, history)
    if not history.origin:
        leaf = arrays.to_torch(values).requires_grad_()
        if history.gradient:
            leaf.grad = arrays.to_torch(arrays.view(history.gradient)[1].copy())
        return leaf
    origin = ffi.gc(history.origin, lib.ferrule_internal_origin_release)
    inputs = [entry.tensor for entry in history.inputs[0 : history.input_count] if entry.tensor]
    torch = imports.require_torch()
    with torch.enable_grad():
        result = _native_result().apply(origin, history.place, values, *map(value_of, inputs))
    if history.is_spent:
        result.register_hook(_refuse_second_pass)
    return result


def _refuse_second_pass(seed: Any) -> None:
    raise Error(
        Status.ARGUMENT,
        "backward has passed through this graph before, and freed it. Run the model again, or "
        "retain the graph the first time.",
    )
