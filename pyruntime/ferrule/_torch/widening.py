"""Runs any torch code in float64, also code that names a narrower kind or has constants of one."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator

import torch
from torch.utils._pytree import tree_map

from ferrule._torch import jit
from ferrule._torch.operators import DispatchMode, schema_of

_NARROW = (torch.float32, torch.float16, torch.bfloat16)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.double() if value.dtype in _NARROW else value
    return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW else value


def call_widened(
    operator: Any, args: Any, kwargs: dict[str, Any], call: Callable[..., Any] | None = None
) -> Any:
    """One operator in float64. `call` stands in for it if it is given."""
    schema, call = schema_of(operator), call or operator
    if schema.name == "aten::_assert_tensor_metadata":
        return None
    # A view or a write must reach the tensor itself, and not a wider copy.
    if any(formal.alias_info for formal in schema.arguments):
        return call(*args, **kwargs)
    args, kwargs = tree_map(_widened, (args, kwargs))
    return tree_map(_widened, call(*args, **kwargs))


class _Widening(DispatchMode):
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return call_widened(func, args, kwargs or {})


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    with jit.unoptimised(), _Widening():
        yield
