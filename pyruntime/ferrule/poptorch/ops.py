"""PopTorch's ops. They compute the same inside an executor and outside one."""

from __future__ import annotations

import sys
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import torch

from ferrule._base.errors import Status
from ferrule._values.arrays import to_numpy
from ferrule.poptorch import _context, _trees
from ferrule.poptorch._control_flow import cond, for_loop
from ferrule.poptorch._errors import Error, Invalid, integer, of_type, proportion
from ferrule.poptorch._placement import note
from ferrule.poptorch._searches import ctc_beam_search_decoder, fps, nearest
from ferrule.poptorch.enums import MatMulSerializationMode, OverlapMode

__all__ = [
    "CPU",
    "cond",
    "ctc_beam_search_decoder",
    "custom_op",
    "dynamic_slice",
    "dynamic_update",
    "for_loop",
    "fps",
    "identity_loss",
    "ipu_print_tensor",
    "nearest",
    "nop",
    "recomputationCheckpoint",
    "serializedMatMul",
    "set_available_memory",
    "set_overlap_for_input",
    "set_overlap_for_output",
]

_REDUCTIONS: dict[str, Any] = {"sum": torch.sum, "mean": torch.mean, "none": torch.clone}
_FLOAT_FORMATS = {"auto": "", "none": "g", "fixed": "f", "scientific": "e"}


def identity_loss(x: torch.Tensor, reduction: str) -> torch.Tensor:
    """Mark `x` as a loss, and reduce it by "sum", "mean" or "none"."""
    reduce = _REDUCTIONS.get(reduction)
    if reduce is None:
        raise Invalid(f'there is no reduction {reduction!r}. Use "sum", "mean" or "none".')
    loss, running = reduce(of_type("x", x, torch.Tensor)), _context.current()
    if running:
        running.losses.mark(loss)
    return loss


def _window(tensor: torch.Tensor, dim: int, start: Any, size: Any, step: int = 1) -> torch.Tensor:
    """The indices start:start + size:step, computed so that an export does not fix `start`."""
    rank = tensor.dim()
    if not -rank <= of_type("dim", dim, int) < rank:
        raise Invalid(f"dim is {dim}, but the tensor has {rank} dimensions. Use one of those.")
    if of_type("start", start, torch.Tensor).numel() != 1 or start.is_floating_point():
        raise Invalid(f"start is {start}. Pass a tensor with one integer.")
    size = integer("size", int(size) if isinstance(size, torch.Tensor) else size)
    extent = int(tensor.shape[dim])
    running = _context.current()
    first = 0 if running and running.is_rehearsal else int(start)
    if not 0 <= first <= extent - size:
        raise Invalid(
            f"a slice of {size} from {first} does not lie in dimension {dim}, which has "
            f"{extent}. Keep it inside.",
            Status.SHAPE,
        )
    offsets = torch.arange(0, size, integer("step", step), device=tensor.device)
    return offsets + start.reshape(()).to(tensor.device, torch.long)


def dynamic_slice(
    tensor: torch.Tensor, dim: int, start: torch.Tensor, size: int, step: int
) -> torch.Tensor:
    """`start:start + size:step` along `dim`."""
    indices = _window(of_type("tensor", tensor, torch.Tensor), dim, start, size, step)
    placement = _context.placement()
    if placement and tensor.shape[dim] % size:
        placement.warn_once(
            f"the size of a dynamic slice, {size}, must divide the extent, {tensor.shape[dim]}",
            "Pad the tensor.",
        )
    return tensor.index_select(dim, indices)


def dynamic_update(
    input: torch.Tensor, src: torch.Tensor, dim: int, start: torch.Tensor, size: int
) -> torch.Tensor:
    """A copy of `input` that has `src` at `start:start + size` along `dim`."""
    indices = _window(of_type("input", input, torch.Tensor), dim, start, size)
    found = [int(extent) for extent in of_type("src", src, torch.Tensor).shape]
    expected = [int(extent) for extent in input.shape]
    expected[dim] = int(size)
    if (found, src.dtype) != (expected, input.dtype):
        raise Invalid(f"src is {src.dtype} of shape {found}. Pass {input.dtype} of {expected}.")
    return input.index_copy(dim, indices, src)


def serializedMatMul(
    lhs: torch.Tensor,
    rhs: torch.Tensor,
    mode: MatMulSerializationMode,
    factor: int = 0,
    keep_precision: bool = False,
) -> torch.Tensor:
    """`lhs @ rhs` in `factor` pieces: of its rows, its inner dimension or its columns."""
    modes = MatMulSerializationMode
    of_type("keep_precision", keep_precision, bool)
    if (integer("factor", factor, 0) < 2) | (of_type("mode", mode, modes) is modes.Disabled):
        return lhs @ rhs
    left = lhs if lhs.dim() > 1 else lhs[None]
    right = rhs if rhs.dim() > 1 else rhs[:, None]
    by_rows, by_columns = mode is modes.InputChannels, mode is modes.OutputChannels
    extent = int(left.shape[-2] if by_rows else right.shape[-1] if by_columns else left.shape[-1])
    if extent % factor:
        raise Invalid(f"factor is {factor}. Use one that divides the {extent} of {mode.name}.")
    if by_rows:
        product = torch.cat([part @ right for part in left.tensor_split(factor, -2)], -2)
    elif by_columns:
        product = torch.cat([left @ part for part in right.chunk(factor, -1)], -1)
    else:
        dtype = torch.promote_types(left.dtype, right.dtype)
        wide = torch.float32 if keep_precision and dtype is torch.float16 else dtype
        pairs = zip(left.to(wide).chunk(factor, -1), right.to(wide).chunk(factor, -2))
        first, *rest = (a @ b for a, b in pairs)
        product = sum(rest, first).to(dtype)
    product = product if lhs.dim() > 1 else product.squeeze(-2)
    return product if rhs.dim() > 1 else product.squeeze(-1)


def ipu_print_tensor(
    tensor: torch.Tensor,
    title: str = "",
    print_gradient: bool = True,
    summarise_threshold: int = 1000,
    edge_items: int = 3,
    max_line_width: int = 80,
    digits: int = 4,
    float_format: str = "auto",
    separator: str = ", ",
    open_bracket: str = "(",
    close_bracket: str = ")",
) -> torch.Tensor:
    """Print the tensor, and in training its gradient, to standard error. An export does not."""
    of_type("tensor", tensor, torch.Tensor)
    if float_format not in _FLOAT_FORMATS:
        raise Invalid(f"float_format is {float_format!r}. Use one of {list(_FLOAT_FORMATS)}.")
    running, code = _context.current(), _FLOAT_FORMATS[float_format]
    if running and running.is_rehearsal:
        return tensor

    def show(label: str, value: torch.Tensor) -> None:
        text = np.array2string(
            to_numpy(value),
            max_line_width=max_line_width or sys.maxsize,
            precision=digits or None,
            separator=separator,
            formatter={"float_kind": lambda x: f"{x:.{digits}{code}}"} if code else None,
            threshold=summarise_threshold or sys.maxsize,
            edgeitems=edge_items,
        ).translate({ord("["): open_bracket, ord("]"): close_bracket})
        print(f"{label}: {text}" if label else text, file=sys.stderr)

    show(title, tensor)
    if print_gradient and tensor.requires_grad and torch.is_grad_enabled():
        tensor = tensor.clone()
        tensor.register_hook(lambda gradient: show(f"{title}_gradient", gradient))
    return tensor


def nop(tensor: torch.Tensor) -> torch.Tensor:
    return of_type("tensor", tensor, torch.Tensor)


def recomputationCheckpoint(*tensors: Any) -> Any:
    """The tensors, or the one tensor, list or tuple. Every activation is kept here anyway."""
    for leaf in _trees.leaves(tensors).values():
        of_type("an argument of recomputationCheckpoint", leaf, torch.Tensor)
    note("recomputationCheckpoint")
    return tensors[0] if len(tensors) == 1 else tensors


def set_available_memory(tensor: torch.Tensor, available_memory_proportion: float) -> torch.Tensor:
    share = proportion("available_memory_proportion", available_memory_proportion)
    note("set_available_memory", proportion=share)
    return nop(tensor)


def _overlap(kind: str, tensors: Any, mode: OverlapMode) -> Any:
    for leaf in _trees.leaves(tensors).values():
        of_type(f"an argument of {kind}", leaf, torch.Tensor)
    note(kind, mode=of_type("mode", mode, OverlapMode).name)
    return tensors


def set_overlap_for_input(input_tensors: Any, mode: OverlapMode) -> Any:
    return _overlap("set_overlap_for_input", input_tensors, mode)


def set_overlap_for_output(output_tensors: Any, mode: OverlapMode) -> Any:
    return _overlap("set_overlap_for_output", output_tensors, mode)


class CPU:
    """Calls a function on the host, in the middle of a model."""

    def __init__(self, layer_to_call: Callable[..., Any], ID: str) -> None:
        if not callable(layer_to_call):
            raise Invalid(f"CPU got a {type(layer_to_call).__name__}. Pass a function or module.")
        self._function, self._id = layer_to_call, of_type("ID", ID, str)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        note("CPU", id=self._id)
        device = next((t.device for t in _trees.tensors((args, kwargs)).values()), "cpu")
        args, kwargs = _trees.map_tensors(lambda _, tensor: tensor.cpu(), (args, kwargs))
        with _context.inside(None):
            result = self._function(*args, **kwargs)
        return _trees.map_tensors(lambda _, tensor: tensor.to(device), result)


def custom_op(
    inputs: Sequence[torch.Tensor],
    name: str,
    domain: str,
    domain_version: int,
    example_outputs: Sequence[torch.Tensor],
    attributes: Mapping[str, Any] | None = None,
) -> list[torch.Tensor]:
    """Call `torch.ops.<domain>.<name>(*inputs, **attributes)`. Dots in the domain become "_"."""
    integer("domain_version", domain_version, 0)
    namespace = of_type("domain", domain, str).replace(".", "_")
    operator = getattr(getattr(torch.ops, namespace), of_type("name", name, str), None)
    if operator is None:
        raise Error(
            f'custom_op "{name}" of the domain "{domain}" is unknown, and PopART\'s operators '
            f'cannot run here. Register "{namespace}::{name}" with torch.library.',
            Status.MODEL,
        )
    returned = operator(*inputs, **(attributes or {}))
    results = list(returned) if isinstance(returned, (list, tuple)) else [returned]
    found, expected = ([[int(n) for n in t.shape] for t in ts] for ts in (results, example_outputs))
    if found != expected:
        raise Error(
            f'custom_op "{name}" gave the shapes {found}, but example_outputs has {expected}. '
            "Make them agree.",
            Status.SHAPE,
        )
    return results
