"""Operators that the walker knows itself, since they are about tensors rather than their values."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ferrule._native.builders import dtypes, shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch import autocast, autograd, containers, scalars, strides
from ferrule._native.frontends.torch.rules import promotion
from ferrule._native.frontends.torch.rules.table import DtypeOf, named_dtype
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.walk import Raised, Walk
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p


def _size(walk: Walk, tensor: Tensor, dim: int | None = None) -> Any:
    node = tensor.node
    return list(node.shape) if dim is None else node.shape[shapes.axis_of(node, dim)]


def _item(dtype: str | None) -> Callable[[Walk, Tensor], Any]:
    return lambda walk, x: scalars.from_node(p.detach(p.cast(x.node, dtype or x.node.dtype)))


def _to_list(node: Node) -> Any:
    return list(map(_to_list, shapes.unbind(node, 0))) if node.rank else scalars.from_node(node)


def to_list(tensor: Tensor) -> Any:
    node = p.detach(tensor.node)
    return node.graph.known(node).tolist() if node.is_constant else _to_list(node)


def _stacked(walk: Walk, data: Any, dtype: str) -> Node:
    if not any(map(scalars.is_symbolic, containers.leaves([data]))):
        return walk.graph.constant(data, dtype)
    if isinstance(data, list):
        return shapes.stack([_stacked(walk, member, dtype) for member in data])
    return scalars.as_node(walk, data, dtype)


def _tensor(walk: Walk, data: Any, dtype: Any = None, device: Any = None, grad: Any = False) -> Any:
    if isinstance(data, Tensor):
        return data if dtype is None or named_dtype(dtype) == data.dtype else NotImplemented
    numbers = list(containers.leaves([data]))
    if (dtype is None and not numbers) or str(device or "cpu") != "cpu":
        return NotImplemented
    name = promotion.result_dtype(*numbers) if dtype is None else named_dtype(dtype)
    if name not in dtypes.HELD:
        return NotImplemented
    narrow = name if name in dtypes.NARROWER else None
    held = dtypes.in_graph(name)
    # TorchScript makes a tensor of the numbers' own dtype first, so 0.1 passes through float32.
    own = promotion.result_dtype(*numbers) if numbers else held
    node = p.cast(_stacked(walk, data, own if own == "float32" else held), held)
    made = walk.made(Tensor.of(dtypes.narrowed(node, narrow) if narrow else node, narrow))
    return autograd.set_requires_grad(walk, made) if grad else made


def _is(walk: Walk, one: Any, other: Any) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor) and one is not other:
        if one.node is other.node and (one.may_be_its_parent or other.may_be_its_parent):
            raise NotLowerable("it asks whether two tensors are the same object")
    elif None not in (one, other) and (scalars.is_symbolic(one) or scalars.is_symbolic(other)):
        raise NotLowerable("it asks whether two numbers are the same object")
    return one is other


def require(walk: Walk, holds: Any, message: str) -> None:
    if isinstance(holds, scalars.Claim):
        holds = holds.settle(walk.graph.conditions, wanted=True)
    if isinstance(holds, (Tensor, promotion.Number)):
        walk.check(p.cast(holds.node, "bool"), message)
    elif not holds:
        raise Raised(message)


def _set_grad_enabled(walk: Walk, is_enabled: bool) -> None:
    walk.require_every_call("switches autograd")
    walk.is_grad_enabled = is_enabled


def _detached(walk: Walk, tensor: Tensor) -> Tensor:
    return walk.made(tensor.view(p.detach, p.detach(tensor.node)))


def _is_contiguous(walk: Walk, tensor: Tensor, *layout: Any) -> Any:
    if layout or (known := tensor.strides()) is None:
        return NotImplemented
    return strides.is_contiguous(tensor.node.shape, known, walk.graph.conditions.decide_equal)


def _print(walk: Walk, *values: Any) -> None:
    raise NotLowerable("it prints, which the native engine cannot do")


def _fixed(answer: Any) -> Callable[..., Any]:
    return lambda walk, *arguments: answer


#: For tensors. Each takes the walk and every argument by position, or gives NotImplemented.
ON_TENSORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["size", "sym_size", "shape"], _size),
    **dict.fromkeys(["numel", "sym_numel"], lambda walk, x: x.node.count),
    "len": lambda walk, x: _size(walk, x, 0),
    "dim": lambda walk, x: x.node.rank,
    "dtype": lambda walk, x: DtypeOf.tensor(x.dtype, x.node),
    "is_floating_point": lambda walk, x: x.node.is_real,
    "is_same_size": lambda walk, a, b: scalars.all_equal(walk, _size(walk, a), _size(walk, b)),
    "is_contiguous": _is_contiguous,
    "device": _fixed(torch.device("cpu")),
    "layout": _fixed(0),
    "is_cpu": _fixed(True),
    **dict.fromkeys(["is_cuda", "is_nested", "is_sparse", "is_complex", "is_meta"], _fixed(False)),
    **dict.fromkeys(["is_mkldnn", "is_quantized", "is_mps", "is_xpu", "is_xla"], _fixed(False)),
    **dict.fromkeys(["_assert_tensor_metadata", "retain_grad"], _fixed(None)),
    **dict.fromkeys(["item", "_local_scalar_dense", "ScalarImplicit"], _item(None)),
    **dict.fromkeys(["Int", "IntImplicit"], _item("int64")),
    **dict.fromkeys(["Float", "FloatImplicit"], _item("float64")),
    **dict.fromkeys(["Bool", "is_nonzero"], _item("bool")),
    **dict.fromkeys(["detach", "data"], _detached),
    "_autocast_to_reduced_precision": autocast.to_half,
    "_autocast_to_full_precision": autocast.to_full,
    "detach_": autograd.detach_in_place,
    "requires_grad": autograd.requires_grad,
    "requires_grad_": autograd.set_requires_grad,
    "_assert_async": lambda walk, x, message="an assertion failed": require(walk, x, message),
}

#: For values of any type.
ON_ANYTHING: dict[str, Callable[..., Any]] = {
    "__is__": _is,
    "__isnot__": lambda walk, one, other: not _is(walk, one, other),
    **dict.fromkeys(["unchecked_unwrap_optional", "_unwrap_optional", "wait"], lambda walk, x: x),
    **dict.fromkeys(["tensor", "as_tensor"], _tensor),
    "NumToTensor": lambda walk, number: walk.made(Tensor.of(scalars.as_node(walk, number))),
    "format": lambda walk, *arguments: containers.formatted(*arguments),
    "str": lambda walk, value: containers.text(value),
    "Print": _print,
    "_print": _print,
    **dict.fromkeys(["warn", "sym_constrain_range_for_size"], _fixed(None)),
    "_assert_scalar": require,
    "is_grad_enabled": lambda walk: walk.is_grad_enabled,
    "set_grad_enabled": _set_grad_enabled,
    "is_autocast_enabled": _fixed(False),
    "grad": lambda walk, x, *rest: autograd.grad(walk, x, *rest) if rest else x.grad,
    "backward": autograd.backward,
}
