"""The conversions that `torch.autocast` makes on the CPU."""

from __future__ import annotations

from typing import Any, Sequence

from ferrule._native.builders import halves
from ferrule._native.builders.halves import HALVES
from ferrule._native.frontends.torch import containers
from ferrule._native.frontends.torch.rules import Narrow
from ferrule._native.frontends.torch.rules.table import named_dtype
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.walk import Walk
from ferrule._torch.operators import is_autocast

#: They compute in the region's kind, or are made of operators that do.
_IN_HALF = frozenset(
    [
        *("linear", "matmul", "mm", "bmm", "addmm", "addbmm", "baddbmm", "_addmm_activation"),
        *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
        *("conv_tbc", "prelu", "linalg_vecdot", "einsum", "tensordot", "linalg_matmul", "lstm"),
        *("scaled_dot_product_attention", "_native_multi_head_attention"),
    ]
)
#: Of the other operators that autocast knows, all but these compute in float32.
_IN_WIDEST = frozenset(["cat", "stack", "index_copy"])


def _converted(walk: Walk, value: Any, dtype: str) -> Any:
    if not isinstance(value, Tensor) or value.dtype not in {"float32", *HALVES} - {dtype}:
        return value
    operand = walk.operand(value)
    node = operand.node if isinstance(operand, Narrow) else operand
    if dtype in HALVES:
        return Tensor.of(halves.rounded(node, dtype), dtype, is_plain=False)
    return Tensor.of(node, is_plain=False)


def for_operator(walk: Walk, name: str, arguments: Sequence[Any]) -> Sequence[Any]:
    """An operator's arguments within a region of an exported program."""
    if name not in _IN_HALF and (name in _IN_WIDEST or not is_autocast(name)):
        return arguments
    dtype = walk.autocast if name in _IN_HALF else "float32"
    return containers.mapped(lambda value: _converted(walk, value, dtype), list(arguments))


def to_half(walk: Walk, x: Tensor, on_cuda: bool, on_cpu: bool, _: Any, dtype: Any) -> Tensor:
    """TorchScript spells its regions out with this and `to_full`."""
    return _converted(walk, x, named_dtype(dtype)) if on_cpu and x.dtype == "float32" else x


def to_full(walk: Walk, x: Tensor, on_cuda: bool, on_cpu: bool) -> Tensor:
    return _converted(walk, x, "float32") if on_cpu else x
