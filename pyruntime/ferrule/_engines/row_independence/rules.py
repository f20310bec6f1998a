"""Which axes torch's operators leave alone, as they appear below autograd."""

from __future__ import annotations

import itertools
import re
from typing import Any, Callable, Iterable, Optional, Sequence, Tuple

import torch

from ferrule._torch import operators
from ferrule._torch.randomness import call_draws

MIXES = "a row's results depend on other rows, or on its place in the batch"


class Unproven(Exception):
    pass


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Besides those that torch marks as pointwise, which varies with its version.
_ELEMENTWISE = _names("""
    _to_copy celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid_forward
    mish _prelu_kernel relu silu softplus softshrink threshold masked_fill where floor_divide rsub
    gelu_backward silu_backward softplus_backward elu_backward leaky_relu_backward tanh_backward
    sigmoid_backward threshold_backward""")
_ALONG_DIM = _names("""
    sum nansum mean prod amax amin aminmax max min argmax argmin any all var std var_mean std_mean
    norm linalg_vector_norm logsumexp median kthvalue sort topk cumsum cumprod cummax cummin
    logcumsumexp _softmax _safe_softmax _log_softmax glu gather scatter scatter_add linalg_cross""")
# Each has the number of trailing axes that it works on, and takes the axes before as a batch.
_ON_TRAILING_AXES = {
    **dict.fromkeys(_names("reflection_pad1d replication_pad1d"), 1),
    **dict.fromkeys(_names("reflection_pad2d replication_pad2d tril triu"), 2),
    **dict.fromkeys(_names("avg_pool2d _adaptive_avg_pool2d adaptive_max_pool2d"), 2),
    **dict.fromkeys(_names("avg_pool3d _adaptive_avg_pool3d adaptive_max_pool3d"), 3),
    "max_pool2d_with_indices": 2,
    "max_pool3d_with_indices": 3,
}
_ON_FIRST_AXIS = re.compile(
    r"_?convolution|_?upsample_\w+\dd|native_group_norm|_?(native|cudnn)_batch_norm\w*(?<!backward)"
)
_ATTENTION = re.compile(
    r"_scaled_dot_product\w*(?<!backward)|_native_multi_head_attention|_transformer_encoder_layer_fwd"
)
# These copy the elements of the named arguments, to places that their other arguments choose.
_MOVES = {
    **dict.fromkeys(_names("cat stack"), ("tensors",)),
    **dict.fromkeys(_names("clone flip roll repeat index index_select constant_pad_nd"), ("self",)),
    **dict.fromkeys(_names("zero fill pixel_shuffle pixel_unshuffle"), ("self",)),
    **dict.fromkeys(_names("copy slice_scatter select_scatter"), ("self", "src")),
    "index_put": ("self", "values"),
}
_VIEWS = _names("_unsafe_view unsafe_split unsafe_split_with_sizes")
_LIKE = re.compile(r"(zeros|ones|empty|full)_like|new_(zeros|ones|empty|full|empty_strided)")

#: The axis of the rows in each operand (None if it must have none), and in each result.
Axes = Tuple[Sequence[Optional[int]], Callable[[Sequence[torch.Tensor]], Iterable[int]]]


class Call:
    def __init__(self, func: Any, args: Any, kwargs: Any) -> None:
        self.func, self.args, self.kwargs = func, args, kwargs
        schema = operators.schema_of(func)
        formals = schema.arguments
        self.name = re.sub(r"^aten::|(?<!_)_$", "", schema.name)
        self._named = {formal.name: formal.default_value for formal in formals}
        self._named.update(zip((formal.name for formal in formals), args), **kwargs)
        marks = {str(tag).rpartition(".")[2] for tag in func.tags}
        aliases = [result.alias_info for result in schema.returns]
        is_alias = bool(aliases) and all(alias and not alias.is_write for alias in aliases)
        is_aten = schema.name.startswith("aten::")
        changes_view = "inplace_view" in marks and not self.name.startswith(("resize", "set"))
        self.is_view = is_aten and (is_alias or changes_view or self.name in _VIEWS)
        self.is_random = call_draws(func, args, kwargs)
        self.is_elementwise = "pointwise" in marks or self.name in _ELEMENTWISE
        self.reads_only_shapes = bool(_LIKE.fullmatch(self.name))
        self.reads_values = "data_dependent_output" in marks or not all(
            "Tensor" in str(result.type) for result in schema.returns
        )
        if "dynamic_output_shape" in marks and self.name != "index":
            self.reads_values = True

    def moved_operands(self) -> list[torch.Tensor]:
        if self._named.get("accumulate"):
            return []
        moved = [self._named[name] for name in _MOVES.get(self.name, ())]
        flat = [t for each in moved for t in (each if isinstance(each, (list, tuple)) else [each])]
        return [tensor for tensor in flat if isinstance(tensor, torch.Tensor)]

    def on_tags(self, args: Any, kwargs: Any) -> torch.Tensor:
        if self.name == "constant_pad_nd":
            return self.func(*args[:2])
        return args[0].zero_() if self.name == "fill" else self.func(*args, **kwargs)

    def follow(self, operands: Sequence[torch.Tensor], leader: torch.Tensor, axis: int) -> Axes:
        """`leader` is the first of the operands with rows, and has them along `axis`."""
        position = next(index for index, operand in enumerate(operands) if operand is leader)
        alone = [axis if index == position else None for index in range(len(operands))]
        name, rank = self.name, leader.dim()
        if self.is_elementwise:
            return [axis] * len(operands), lambda _: itertools.repeat(axis)
        if name in _ALONG_DIM:
            if any(o.dim() != rank or o.shape[axis] != leader.shape[axis] for o in operands):
                raise Unproven(MIXES)
            return [axis] * len(operands), self._along_dim(rank, axis)
        if name in ("mm", "addmm", "mv", "addmv", "bmm", "baddbmm"):
            return self._product(operands, position, axis)
        if name == "mkldnn_rnn_layer" and position == 0 and axis == 1:
            states = [operand.dim() - 2 for operand in operands[-2:]]
            return [*alone[:-2], *states], lambda results: [r.dim() - 2 for r in results[:3]]
        if _ATTENTION.fullmatch(name) and axis == 0 and self._named.get("mask") is None:
            axes = [0 if operand.dim() == rank else None for operand in operands]
            return axes, lambda _: [0]
        if self._looks_up(operands, position):
            return alone, lambda _: [axis]
        if name == "native_layer_norm":
            is_spared = axis < rank - len(self._named["normalized_shape"])
        elif name in _ON_TRAILING_AXES:
            is_spared = axis < rank - _ON_TRAILING_AXES[name]
        elif _ON_FIRST_AXIS.fullmatch(name):
            is_spared = axis == 0 and not self._named.get("training")
        else:
            raise Unproven(f"it uses {name}, which is not known to keep rows apart")
        if position or not is_spared:
            raise Unproven(MIXES)
        return alone, lambda _: itertools.repeat(axis)

    def _along_dim(self, rank: int, axis: int) -> Callable[[Any], Iterable[int]]:
        given = self._named.get("dim")
        listed = given if isinstance(given, (list, tuple)) else [] if given is None else [given]
        dims = [dim % rank for dim in listed]
        if not dims or axis in dims:
            raise Unproven(MIXES)
        dropped = sum(dim < axis for dim in dims)
        return lambda results: [axis - dropped * (result.dim() < rank) for result in results]

    def _product(self, operands: Sequence[torch.Tensor], position: int, axis: int) -> Axes:
        """The last two operands are the factors. Any before them is added to their product."""
        *added, left, right = operands
        rank = left.dim() + min(right.dim() - 2, 0)
        if position < len(added):
            axis += rank - operands[position].dim()
        elif axis == (left.dim() - 1 if position == len(added) else max(right.dim() - 2, 0)):
            raise Unproven(MIXES)
        is_column = axis == left.dim() - 1
        factors = [None if is_column else axis, axis if axis != left.dim() - 2 else None]
        shifted = [axis - rank + operand.dim() for operand in added]
        return [*(a if a >= 0 else None for a in shifted), *factors], lambda _: [axis]

    def _looks_up(self, operands: Sequence[torch.Tensor], position: int) -> bool:
        """Whether each element of the operand with rows is looked up in a table on its own."""
        if self.name in ("bucketize", "searchsorted"):
            table = int(self.name == "bucketize")
            return position != table and operands[table].dim() == 1
        if self.name == "index":
            is_first = len(self._named["indices"]) == 1
        else:
            is_first = self.name == "embedding" or (
                self.name == "index_select" and self._named["dim"] == 0
            )
        return is_first and position == 1 and operands[1].dtype in (torch.int32, torch.int64)
