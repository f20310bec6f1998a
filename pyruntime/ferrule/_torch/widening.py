"""Runs any torch code in float64, also code that names a narrower kind or has constants of one."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from ferrule._torch import jit

_NARROW = (torch.float32, torch.float16, torch.bfloat16)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.double() if value.dtype in _NARROW else value
    return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW else value


class _Widening(TorchDispatchMode):
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func._schema.name == "aten::_assert_tensor_metadata":
            return None
        # A view or a write must reach the tensor itself, and not a wider copy.
        if any(formal.alias_info for formal in func._schema.arguments):
            return func(*args, **(kwargs or {}))
        args, kwargs = tree_map(_widened, (args, kwargs or {}))
        return tree_map(_widened, func(*args, **kwargs))


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    with jit.unoptimised(), _Widening():
        yield
