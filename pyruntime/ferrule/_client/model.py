"""`ferrule.load`"""

from __future__ import annotations

import contextlib
import numbers
import os
from typing import Any

from ferrule._base.errors import Error, Status, check
from ferrule._client.values import (
    borrow,
    c_string,
    comm_handle,
    new_handle,
    read_tensor,
    read_text,
    spread,
)
from ferrule.capi import ffi, lib


class Model:
    """A loaded model. Call it on NumPy arrays, in torch's axis order."""

    def __init__(self, path: str | os.PathLike[str], options: Any) -> None:
        self._handle = ffi.gc(ffi.new("ferrule_model *"), lib.ferrule_model_release)
        check(lib.ferrule_model_load(c_string(os.fspath(path)), options, self._handle))

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Run `forward`. The result is an array, a tuple of arrays or a dict of arrays."""
        return self.call("forward", *arguments, **named)

    def call(self, method: str, /, *arguments: Any, **named: Any) -> Any:
        """Run any method."""
        inputs = [pair for argument in (*arguments, named) for pair in spread(None, argument)]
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
            named, returned = new_handle("dict", stack), new_handle("dict", stack)
            check(lib.ferrule_dict_create(named) or lib.ferrule_dict_create(returned))
            positional = [borrow(value, stack) for key, value in inputs if key is None]
            keyed = [(key, value) for key, value in inputs if key is not None]
            if len(dict(keyed)) < len(keyed):
                raise Error(Status.KEY, "Two inputs have the same key. Pass each once.")
            for key, value in keyed:
                check(lib.ferrule_dict_insert(named[0], c_string(key), borrow(value, stack), 0))
            arguments = positional, len(positional), named[0], returned[0]
            check(lib.ferrule_model_call(self._handle[0], c_string(method), *arguments))
            count, tensor = ffi.new("int64_t *"), new_handle("tensor", stack)
            check(lib.ferrule_dict_size(returned[0], count))
            results = {}
            for index in range(count[0]):
                name = read_text(lib.ferrule_dict_key, returned[0], index)
                check(lib.ferrule_dict_get(returned[0], name, tensor))
                results[name.decode()] = read_tensor(tensor)
            return results

    def _info(self, key: str) -> str:
        text = read_text(lib.ferrule_model_info, self._handle[0], key.encode())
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
        """One line for a run's log: version, model hash, engine, device, kernels and seed."""
        return self._info("provenance")

    def metadata(self, key: str) -> bytes:
        return read_text(lib.ferrule_model_metadata, self._handle[0], c_string(key))

    def freeze(self, method: str = "forward") -> None:
        """Fold the weights into the code of `forward` and of `method`."""
        check(lib.ferrule_model_freeze(self._handle[0], c_string(method)))

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Write all that calls have changed, with the stream of random numbers, for a restart."""
        check(lib.ferrule_model_save_state(self._handle[0], c_string(os.fspath(path))))

    def restore_state(self, path: str | os.PathLike[str]) -> None:
        """Continue from a file that `save_state` wrote for the same model."""
        check(lib.ferrule_model_restore_state(self._handle[0], c_string(os.fspath(path))))

    def reset_state(self) -> None:
        """Go back to the state and the seed that the model had when it was loaded."""
        check(lib.ferrule_model_reset_state(self._handle[0]))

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
    seed: int | None = None,
) -> Model:
    """Load a model. The options are those of `ferrule_load_options` in `ferrule.h`.

    `comm` is an mpi4py communicator or its Fortran handle.
    """
    strings = {"device": device, "engine": engine, "preload": preload, "name": name}
    fields = {key: c_string(value) for key, value in strings.items()}
    if comm is not None:
        fields["comm"] = ffi.new("int32_t *", comm_handle(comm))
    if seed is not None:
        if not isinstance(seed, numbers.Integral) or not -(2**63) <= int(seed) < 2**63:
            raise Error(Status.ARGUMENT, f"seed is {seed!r}. Use an integer of at most 64 bits.")
        fields["seed"] = ffi.new("int64_t *", int(seed))
    options = ffi.new("ferrule_load_options *", fields)
    options.threads, options.allow_pickle = threads or 0, allow_pickle
    return Model(path, options)
