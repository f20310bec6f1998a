"""Between Python values and the C ABI's strings, handles and tensors."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, Mapping

import numpy as np

from ferrule._base.errors import Error, Status, check
from ferrule._values import arrays
from ferrule.capi import ffi, lib

#: The C ABI lacks these, so they go as the signed integers that hold all their values.
_WIDENED = {"uint16": "int32", "uint32": "int64"}
_DESCRIBED = frozenset(arrays.DTYPES.values())


def c_string(text: str | None) -> Any:
    if text is not None and "\0" in text:
        raise Error(Status.ARGUMENT, f"{text!r} holds a NUL character. Remove it.")
    return ffi.new("char[]", (text or "").encode(errors="surrogateescape"))


def read_text(function: Any, *arguments: Any) -> bytes:
    text, size = ffi.new("char **"), ffi.new("int64_t *")
    check(function(*arguments, text, size))
    return ffi.unpack(text[0], size[0])


def new_handle(kind: str, stack: contextlib.ExitStack) -> Any:
    handle = ffi.new(f"ferrule_{kind} *")
    stack.callback(getattr(lib, f"ferrule_{kind}_release"), handle)
    return handle


def comm_handle(comm: Any) -> int:
    return comm.py2f() if hasattr(comm, "py2f") else int(comm)


def as_array(value: Any) -> np.ndarray[Any, Any]:
    """`value` in a form that a descriptor can describe."""
    array = arrays.to_numpy(value) if hasattr(value, "detach") else np.asarray(value)
    if array.dtype in _DESCRIBED:
        return array
    array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.name in _WIDENED:
        array = array.astype(_WIDENED[array.dtype.name])
    if not arrays.dtype_code(array.dtype):
        names = ", ".join(dtype.name for dtype in arrays.DTYPES.values())
        raise Error(Status.DTYPE, f"An input is of dtype {array.dtype}. Use one of: {names}.")
    return array


def borrow(value: Any, stack: contextlib.ExitStack) -> Any:
    """A tensor handle for `value`, and both alive until `stack` closes."""
    handle = new_handle("tensor", stack)
    if value is not None:
        array = as_array(value)
        stack.callback(lambda kept: None, array)
        check(lib.ferrule_tensor_borrow(arrays.descriptor(array), 0, handle))
    return handle[0]


def read_tensor(tensor: Any) -> np.ndarray[Any, Any]:
    check(lib.ferrule_tensor_to_host(tensor[0], tensor))
    descriptor = ffi.new("ferrule_array *")
    check(lib.ferrule_tensor_describe(tensor[0], descriptor))
    return arrays.view(descriptor)[1].copy()


def read_dict(handle: Any) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        count, tensor = ffi.new("int64_t *"), new_handle("tensor", stack)
        check(lib.ferrule_dict_size(handle[0], count))
        results = {}
        for index in range(count[0]):
            name = read_text(lib.ferrule_dict_key, handle[0], index)
            check(lib.ferrule_dict_get(handle[0], name, tensor))
            results[name.decode()] = read_tensor(tensor)
        return results


def _holds_arrays(value: Any) -> bool:
    """Whether it is a model's tuple or list of arrays, not the nested numbers of one array."""
    return isinstance(value, (tuple, list)) and any(
        isinstance(member, np.ndarray)
        or hasattr(member, "detach")
        or getattr(member, "ndim", 0) > 0
        or member is None
        or _holds_arrays(member)
        for member in value
    )


def spread(key: str | None, value: Any) -> Iterator[tuple[str | None, Any]]:
    if isinstance(value, Mapping):
        for name, member in value.items():
            yield from spread(name, member)
    elif _holds_arrays(value):
        for index, member in enumerate(value):
            yield from spread(key and f"{key}_{index}", member)
    elif value is not None or key is None:
        yield key, value
