"""`ferrule.load`: the C ABI for Python programs, which get the same engines as any other host."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Iterator, Mapping

import numpy as np

from ferrule import _arrays
from ferrule._errors import Error, Status, check
from ferrule.capi import ffi, lib


def _c_string(text: str | None) -> Any:
    if text is not None and "\0" in text:
        raise Error(Status.ARGUMENT, f"{text!r} holds a NUL character. Remove it.")
    return ffi.new("char[]", (text or "").encode(errors="surrogateescape"))


def _read_text(function: Any, *arguments: Any) -> bytes:
    text, size = ffi.new("char **"), ffi.new("int64_t *")
    check(function(*arguments, text, size))
    return ffi.unpack(text[0], size[0])


def _new_handle(kind: str, stack: contextlib.ExitStack) -> Any:
    handle = ffi.new(f"ferrule_{kind} *")
    stack.callback(getattr(lib, f"ferrule_{kind}_release"), handle)
    return handle


def _comm_handle(comm: Any) -> int:
    return comm.py2f() if hasattr(comm, "py2f") else int(comm)


def _as_array(value: Any) -> np.ndarray[Any, Any]:
    """`value` in a form that a descriptor can describe."""
    array = _arrays.to_numpy(value) if hasattr(value, "detach") else np.asarray(value)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if not _arrays.dtype_code(array.dtype):
        names = ", ".join(dtype.name for dtype in _arrays.DTYPES.values())
        raise Error(Status.DTYPE, f"An input is of dtype {array.dtype}. Use one of: {names}.")
    return array


def _borrow(value: Any, stack: contextlib.ExitStack) -> Any:
    """A tensor handle for `value`, and both alive until `stack` closes."""
    handle = _new_handle("tensor", stack)
    if value is not None:
        array = _as_array(value)
        stack.callback(lambda kept: None, array)
        check(lib.ferrule_tensor_borrow(_arrays.descriptor(array), 0, handle))
    return handle[0]


def _read_tensor(tensor: Any) -> np.ndarray[Any, Any]:
    check(lib.ferrule_tensor_to_host(tensor[0], tensor))
    descriptor = ffi.new("ferrule_array *")
    check(lib.ferrule_tensor_describe(tensor[0], descriptor))
    return _arrays.view(descriptor)[1].copy()


def _holds_arrays(value: Any) -> bool:
    """Whether it is a model's tuple or list of arrays, not the nested numbers of one array."""
    return isinstance(value, (tuple, list)) and any(
        getattr(member, "ndim", 0) > 0 or member is None or _holds_arrays(member)
        for member in value
    )


def _spread(key: str | None, value: Any) -> Iterator[tuple[str | None, Any]]:
    if isinstance(value, Mapping):
        for name, member in value.items():
            yield from _spread(name, member)
    elif _holds_arrays(value):
        for index, member in enumerate(value):
            yield from _spread(key and f"{key}_{index}", member)
    elif value is not None or key is None:
        yield key, value


class Model:
    """A loaded model. Call it on NumPy arrays, in torch's axis order."""

    def __init__(self, path: str | os.PathLike[str], options: Any) -> None:
        self._handle = ffi.gc(ffi.new("ferrule_model *"), lib.ferrule_model_release)
        check(lib.ferrule_model_load(_c_string(os.fspath(path)), options, self._handle))

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Run `forward`. The result is an array, a tuple of arrays or a dict of arrays."""
        return self.call("forward", *arguments, **named)

    def call(self, method: str, /, *arguments: Any, **named: Any) -> Any:
        """Run any method."""
        inputs = [pair for argument in (*arguments, named) for pair in _spread(None, argument)]
        results = self._call(method, inputs)
        keys = list(results)
        if method == "forward" and self._info("returns") == "dict":
            return results
        if all(key.startswith("output_") and key[7:8].isdigit() for key in keys):
            return tuple(results.values())
        if keys == ["output"] or (method == "forward" and len(keys) == 1):
            return results[keys[0]]
        return results

    def _call(self, method: str, inputs: list[tuple[str | None, Any]]) -> dict[str, Any]:
        with contextlib.ExitStack() as stack:
            named, returned = _new_handle("dict", stack), _new_handle("dict", stack)
            check(lib.ferrule_dict_create(named) or lib.ferrule_dict_create(returned))
            positional = [_borrow(value, stack) for key, value in inputs if key is None]
            keyed = [(key, value) for key, value in inputs if key is not None]
            if len(dict(keyed)) < len(keyed):
                raise Error(Status.KEY, "Two inputs have the same key. Pass each once.")
            for key, value in keyed:
                check(lib.ferrule_dict_insert(named[0], _c_string(key), _borrow(value, stack), 0))
            arguments = positional, len(positional), named[0], returned[0]
            check(lib.ferrule_model_call(self._handle[0], _c_string(method), *arguments))
            count, tensor = ffi.new("int64_t *"), _new_handle("tensor", stack)
            check(lib.ferrule_dict_size(returned[0], count))
            results = {}
            for index in range(count[0]):
                name = _read_text(lib.ferrule_dict_key, returned[0], index)
                check(lib.ferrule_dict_get(returned[0], name, tensor))
                results[name.decode()] = _read_tensor(tensor)
            return results

    def _info(self, key: str) -> str:
        text = _read_text(lib.ferrule_model_info, self._handle[0], key.encode())
        return text.decode(errors="replace")

    @property
    def engine(self) -> str:
        """The engine that ran last, or that will run first."""
        return self._info("engine")

    @property
    def reason(self) -> str:
        """Why that is not the native engine, or ""."""
        return self._info("reason")

    @property
    def device(self) -> str:
        return self._info("device")

    @property
    def provenance(self) -> str:
        """One line for a run's log: version, model hash, engine, device and kernel set."""
        return self._info("provenance")

    def metadata(self, key: str) -> bytes:
        return _read_text(lib.ferrule_model_metadata, self._handle[0], _c_string(key))

    def freeze(self, method: str = "forward") -> None:
        """Fold the weights into the code of `forward` and of `method`."""
        check(lib.ferrule_model_freeze(self._handle[0], _c_string(method)))

    def release(self) -> None:
        """Free the model now. It is also freed when this object is."""
        check(lib.ferrule_model_release(self._handle))

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def load(
    path: str | os.PathLike[str],
    *,
    device: str | None = None,
    engine: str | None = None,
    threads: int | None = None,
    preload: str | None = None,
    name: str | None = None,
    comm: Any = None,
    allow_pickle: bool = False,
) -> Model:
    """Load a model. The options are those of `ferrule_load_options` in `ferrule.h`.

    `comm` is an mpi4py communicator or its Fortran handle.
    """
    strings = {"device": device, "engine": engine, "preload": preload, "name": name}
    fields = {key: _c_string(value) for key, value in strings.items()}
    if comm is not None:
        fields["comm"] = ffi.new("int32_t *", _comm_handle(comm))
    options = ffi.new("ferrule_load_options *", fields)
    options.threads, options.allow_pickle = threads or 0, allow_pickle
    return Model(path, options)
