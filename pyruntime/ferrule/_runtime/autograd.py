"""What the entry points share in their use of autograd, made for steps that are all overhead."""

from __future__ import annotations

import contextlib
import functools
from types import ModuleType
from typing import Any, Callable, ContextManager, TypeVar

import numpy as np

from ferrule._host import imports
from ferrule._values.arrays import Value

_Result = TypeVar("_Result")
_AS_IT_IS = contextlib.nullcontext()
_IS_PRIVATE = "_ferrule_is_private"
_WAS_ZEROED = "_ferrule_was_zeroed"


@functools.lru_cache(maxsize=None)
def steps() -> ModuleType:
    """`ferrule._torch.steps`, which cannot be imported before torch is needed."""
    imports.require_torch()
    with imports.undisturbed():
        from ferrule._torch import steps

    return steps


def tracking() -> ContextManager[Any]:
    """Operations in the block join the graph, even if a Python host has turned that off."""
    torch = imports.require_torch()
    return _AS_IT_IS if torch.is_grad_enabled() else torch.enable_grad()


def tracked(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """A call within `tracking`, at less cost."""
    if imports.require_torch().is_grad_enabled():
        return function(*arguments)
    with tracking():
        return function(*arguments)


def kept_copy(value: Value) -> Value:
    """A contiguous copy that stays in the graph. Autograd cannot see a caller's later writes."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if _IS_PRIVATE in value.__dict__:
        return value
    return value.clone(memory_format=imports.require_torch().contiguous_format)


def mark_private(result: Value) -> None:
    """For a tensor that no handle shows the caller. Unless it is a view, it needs no copy."""
    if getattr(result, "grad_fn", None) and steps().owns_packed_memory(result):
        setattr(result, _IS_PRIVATE, True)


def drop_gradient(leaf: Value) -> None:
    """Its gradient reads as zeros from now on, without the cost of making and adding to them."""
    if leaf.grad is not None:
        leaf.grad = None
        leaf.__dict__[_WAS_ZEROED] = True


def gradient_of(value: Value) -> Value:
    """None if no `backward` has ever reached it."""
    if not getattr(value, "is_leaf", False):
        return None
    if value.grad is None and hasattr(value, _WAS_ZEROED):
        return value.new_zeros(value.shape)
    return value.grad
