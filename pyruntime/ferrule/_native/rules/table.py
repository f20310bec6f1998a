"""The tables of rules, by the operator's name without its namespace or overload."""

from __future__ import annotations

from typing import Any, Callable, Dict, TypeVar

import torch

from ferrule._native.errors import NotLowerable
from ferrule._values.arrays import dtype_name

Rule = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)


class Table(Dict[str, Rule]):
    def __call__(self, *names: str) -> Callable[[_R], _R]:
        """A decorator that enters a rule under these names."""

        def enter(function: _R) -> _R:
            self.update(dict.fromkeys(names, function))
            return function

        return enter


#: For operators with a symbolic tensor among their arguments. A rule takes the first argument by
#: position and the others by their names in the schema, so an overload with arguments that the
#: rule lacks is refused. The form in place, `name_`, comes with it.
rule = Table()

#: For operators that make a tensor from constants and a symbolic size. The graph comes first.
factory = Table()

#: For operators on any values, such as lists and shapes. They take the graph, and then every
#: argument by position.
structural = Table()

#: For the overloads on lists of operators that tensors have too. They take arguments by position.
on_lists = Table()

#: TorchScript's codes for dtypes.
SCALAR_TYPES = (
    *("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"),
    *("complex32", "complex64", "complex128", "bool"),
)


def named_dtype(dtype: Any) -> str:
    if isinstance(dtype, int):
        return SCALAR_TYPES[dtype] if dtype < len(SCALAR_TYPES) else "another type"
    return dtype_name(dtype)


def require_cpu(device: Any) -> None:
    if device is not None and torch.device(device).type != "cpu":
        raise NotLowerable(f"it moves a tensor to {device}")
