"""Between the C ABI's array descriptors, NumPy arrays and torch tensors.

A *value* is a NumPy array or a torch tensor. Engines take and give either, so that those which do
not need torch never import it.
"""

from __future__ import annotations

import functools
import struct
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._host import imports
from ferrule._values import cuda, places
from ferrule.capi import ffi, lib

if TYPE_CHECKING:
    import torch

Value = Any

DTYPES: dict[int, np.dtype[Any]] = {
    lib.FERRULE_REAL32: np.dtype("float32"),
    lib.FERRULE_REAL64: np.dtype("float64"),
    lib.FERRULE_INT8: np.dtype("int8"),
    lib.FERRULE_INT16: np.dtype("int16"),
    lib.FERRULE_INT32: np.dtype("int32"),
    lib.FERRULE_INT64: np.dtype("int64"),
    lib.FERRULE_UINT8: np.dtype("uint8"),
    lib.FERRULE_BOOL: np.dtype("bool"),
    lib.FERRULE_REAL16: np.dtype("float16"),
    lib.FERRULE_COMPLEX64: np.dtype("complex64"),
    lib.FERRULE_COMPLEX128: np.dtype("complex128"),
}
_CODES = {dtype.name: code for code, dtype in DTYPES.items()}

_MAX_RANK: int = lib.FERRULE_MAX_RANK
_DESCRIPTOR = struct.Struct(f"@PP4i{2 * _MAX_RANK}q")
_POINTER = struct.Struct("@P")
_DESCRIPTOR_POINTER = ffi.typeof("ferrule_array *")


class _HostMemory:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


@functools.lru_cache(maxsize=None)
def dtype_name(dtype: Any) -> str:
    """The NumPy name of a NumPy or torch dtype."""
    return str(dtype).rpartition(".")[2]


def dtype_code(dtype: Any) -> int:
    """The ABI's constant for a NumPy or torch dtype, or 0 if it has none."""
    return _CODES.get(dtype_name(dtype), 0)


def is_real(value: Value) -> bool:
    return "float" in dtype_name(value.dtype)


def _interface(
    data: int, dtype: int, shape: Sequence[int], strides: Sequence[int]
) -> dict[str, Any]:
    typestr = DTYPES[dtype].str
    # An axis of one element has any stride, but NumPy calls it contiguous and torch refuses it.
    size = DTYPES[dtype].itemsize
    strides = tuple(size if n == 1 and (s < 0 or s % size) else s for n, s in zip(shape, strides))
    return dict(version=3, data=(data, False), typestr=typestr, shape=shape, strides=strides)


def _host_view(
    data: int, dtype: int, shape: Sequence[int], strides: Sequence[int], owner: object = None
) -> np.ndarray[Any, Any]:
    if 0 in shape:
        return np.empty(shape, DTYPES[dtype])
    return np.asarray(_HostMemory(_interface(data, dtype, shape, strides), owner))


# A time loop passes the same few arrays over and over. A view owns nothing, so keeping it is free.
_recent_host_view = functools.lru_cache(maxsize=256)(_host_view)


def view(descriptor: Any, reverse: bool = False, owner: object = None) -> tuple[str | None, Value]:
    """The key of a `ferrule_array *`, and a value over its memory that keeps `owner` alive."""
    fields = _DESCRIPTOR.unpack(ffi.buffer(descriptor))
    data, key, dtype, rank, device_type, device_index = fields[:6]
    shape = fields[6 : 6 + rank]
    strides = fields[6 + _MAX_RANK : 6 + _MAX_RANK + rank]
    if reverse:
        shape, strides = shape[::-1], strides[::-1]
    if device_type != lib.FERRULE_CPU:
        value: Value = cuda.view(_interface(data, dtype, shape, strides), device_index, owner)
    elif owner is None:
        value = _recent_host_view(data, dtype, shape, strides)
    else:
        value = _host_view(data, dtype, shape, strides, owner)
    return (text(descriptor.key) or None if key else None), value


def text(pointer: Any) -> str:
    """A C string, which may be NULL. Bytes that are not UTF-8 survive, as paths need."""
    return ffi.string(pointer).decode(errors="surrogateescape") if pointer else ""


def address(value: Value) -> int:
    return (
        value.__array_interface__["data"][0] if isinstance(value, np.ndarray) else value.data_ptr()
    )


@functools.lru_cache(maxsize=256)
def _layout(dtype: Any, shape: Sequence[int], strides: Sequence[int], unit: int, gpu: int) -> bytes:
    """All of a descriptor but its data. `gpu` is -1 for the host."""
    code = dtype_code(dtype)
    if len(shape) > _MAX_RANK:
        code, shape, strides = 0, (), ()
    device = (lib.FERRULE_CPU, 0) if gpu < 0 else (lib.FERRULE_CUDA, gpu)
    unused = (0,) * (_MAX_RANK - len(shape))
    extents = (*shape, *unused, *(stride * unit for stride in strides), *unused)
    return _DESCRIPTOR.pack(0, 0, code, len(shape), *device, *extents)[_POINTER.size :]


def descriptor(value: Value) -> Any:
    """A new `ferrule_array *` for `value`, with dtype 0 if none can describe it. Reads no data."""
    if isinstance(value, np.ndarray):
        data, layout = address(value), _layout(value.dtype, value.shape, value.strides, 1, -1)
    elif value.is_sparse or value.is_sparse_csr or value.is_nested:
        data, layout = 0, _layout(None, (), (), 0, -1)
    else:
        data, gpu = value.data_ptr(), value.get_device() if value.is_cuda else -1
        layout = _layout(value.dtype, value.shape, value.stride(), value.element_size(), gpu)
    result = ffi.new(_DESCRIPTOR_POINTER)
    ffi.memmove(result, _POINTER.pack(data) + layout, _DESCRIPTOR.size)
    return result


def to_numpy(value: Value) -> np.ndarray[Any, Any]:
    """The value in host memory, outside any graph. Copies only if it must."""
    if isinstance(value, np.ndarray):
        return value
    try:
        return value.numpy()
    except (RuntimeError, TypeError):
        dense = value.detach().to_dense()
        return (dense.float() if dtype_name(dense.dtype) == "bfloat16" else dense).numpy(force=True)


def to_torch(value: Value) -> torch.Tensor:
    """The value as a tensor. Copies only a layout that torch cannot alias."""
    if not isinstance(value, np.ndarray):
        return value
    return imports.require_torch().from_numpy(value if torch_can_alias(value) else value.copy())


def torch_can_alias(array: np.ndarray[Any, Any]) -> bool:
    return array.flags.behaved and _are_regular(array.strides, array.itemsize)


@functools.lru_cache(maxsize=256)
def _are_regular(strides: Sequence[int], size: int) -> bool:
    return all(stride >= 0 and stride % size == 0 for stride in strides)


def copy(value: Value) -> Value:
    """An independent, contiguous copy outside any graph."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.detach().clone(memory_format=imports.require_torch().contiguous_format)


def cast_real(value: Value, dtype: str, what: str) -> Value:
    """`value` as another real kind. A value that overflows is an error that starts with `what`."""
    if dtype_name(value.dtype) == dtype:
        return value
    if dtype == "bfloat16":  # NumPy lacks it.
        value = to_torch(value)
    if isinstance(value, np.ndarray):
        with np.errstate(all="ignore"):
            result = value.astype(dtype, order="C")
        infinite, finite = np.isinf(result), np.isfinite
    else:
        torch = imports.require_torch()
        result = value.to(getattr(torch, dtype))
        infinite, finite = result.isinf(), torch.isfinite
    if infinite.any() and finite(value[infinite]).any():
        marked = infinite & finite(value)
        index = places.first(marked if isinstance(value, np.ndarray) else to_numpy(marked))
        kind = dtype if dtype == "bfloat16" else dtype.replace("float", "real")
        raise Error(
            Status.DTYPE,
            f"{what} holds {float(value[index]):g}{places.at(index)}, which overflows {kind}. "
            "Rescale it, or use real64 throughout.",
        )
    return result
