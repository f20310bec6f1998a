"""Watches torch's functions while a model runs, to give them an IPU's behaviour."""

from __future__ import annotations

import math
import re
from typing import Any, Callable

import torch
from torch.overrides import TorchFunctionMode

from ferrule._base.errors import Status
from ferrule.poptorch import _context, _losses, _trees
from ferrule.poptorch._errors import Error

_LAYERS = r"(bi)?linear|conv(_transpose)?\dd|(batch|group|instance|layer)_norm|prelu"
#: For a function: the types of operands that it is known to refuse. A trace must not see it fail.
_refused: dict[Any, set[tuple[Any, ...]]] = {}


class Operators(TorchFunctionMode):
    def __init__(self, running: _context.Pass, checks_floats: bool = False) -> None:
        super().__init__()
        self._running, self._checks_floats = running, checks_floats
        self.saw_half = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        was_finite = self._checks_floats and is_finite((args, kwargs))
        try:
            result = _call_leniently(func, args, kwargs)
        except (IndexError, RuntimeError):
            if not self._running.forgives_indices:
                raise
            result = _call_leniently(func, *_trees.map_tensors(_zero_if_index, (args, kwargs)))
        if isinstance(result, torch.Tensor):
            self.saw_half |= result.dtype is torch.float16
            if func in _losses.FUNCTIONS:
                self._running.losses.mark(result)
            if self._running.placement:
                self._running.placement.meet_operator(_name(func), args, kwargs)
        if was_finite and "empty" not in _name(func) and not is_finite(result):
            raise floating_point_exception(_name(func))
        return result


def is_finite(tree: Any) -> bool:
    return all(
        bool(leaf.isfinite().all()) if isinstance(leaf, torch.Tensor) else math.isfinite(leaf)
        for leaf in _trees.leaves(tree).values()
        if isinstance(leaf, (torch.Tensor, float))
    )


def floating_point_exception(culprit: str) -> Error:
    return Error(
        f"floating-point exception: {culprit} gave NaN or infinity. Check its operands, or turn "
        "off enableFloatingPointExceptions.",
        Status.MODEL,
    )


def _name(func: Any) -> str:
    return getattr(func, "__name__", "")


def _zero_if_index(_: Any, tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(tensor) if tensor.dtype in (torch.int32, torch.int64) else tensor


def _kinds(operands: Any) -> tuple[Any, ...]:
    return tuple((tensor.dtype, tensor.device) for tensor in _trees.tensors(operands).values())


def _call_leniently(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """An IPU takes int32 indices, mixed real kinds and the host's constants. torch may not."""
    if func in _refused and _kinds((args, kwargs)) in _refused[func]:
        converted = _harmonised(func, args, kwargs)
        return _like_activations(func, args, func(*converted[0], **converted[1]))
    try:
        return func(*args, **kwargs)
    except RuntimeError as error:
        kinds, converted = _kinds((args, kwargs)), _harmonised(func, args, kwargs)
        if _kinds(converted) == kinds:
            raise
        try:
            result = func(*converted[0], **converted[1])
        except RuntimeError:
            raise error from None
        _refused.setdefault(func, set()).add(kinds)
        return _like_activations(func, args, result)


def _like_activations(func: Any, args: Any, result: Any) -> Any:
    """A layer with float32 weights gives float16 for float16."""
    is_half = bool(args) and getattr(args[0], "dtype", None) is torch.float16
    return result.half() if is_half and re.fullmatch(_LAYERS, _name(func)) else result


def _harmonised(func: Any, args: Any, kwargs: Any) -> Any:
    name, operands = _name(func), list(_trees.tensors((args, kwargs)).values())
    # What the function writes to must not be replaced by a copy.
    written = list(_trees.tensors(kwargs.get("out")).values())
    if name in ("batch_norm", "instance_norm"):
        statistics = args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")
        written += _trees.tensors(statistics).values()
    elif name.startswith(("__i", "__set")) or (name.endswith("_") and not name.endswith("__")):
        written += operands[:1]
    reals = {operand.dtype for operand in operands if operand.is_floating_point()}
    real = next((t.dtype for t in written if t.is_floating_point()), torch.float32)
    device = next((t.device for t in written + [t for t in operands if t.is_cuda]), None)

    def convert(_: Any, tensor: torch.Tensor) -> torch.Tensor:
        if any(tensor is target for target in written):
            return tensor
        tensor = tensor if device in (None, tensor.device) else tensor.to(device)
        if tensor.dtype is torch.int32:
            return tensor.long()
        return tensor.to(real) if len(reals) > 1 and tensor.is_floating_point() else tensor

    return _trees.map_tensors(convert, (args, kwargs))
