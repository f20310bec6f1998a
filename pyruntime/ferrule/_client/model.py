"""`ferrule.load`"""

from __future__ import annotations

import contextlib
import numbers
import os
from typing import Any, Callable, Hashable, Mapping, Sequence

import numpy as np

from ferrule._base.errors import Error, Status, check
from ferrule._client import derivatives
from ferrule._client.attributes import read_attribute
from ferrule._client.repeats import (
    Group,
    Keyed,
    Packer,
    Repeat,
    Repeats,
    layout_of,
    packer_of,
    refuse,
)
from ferrule._client.values import (
    as_array,
    borrow,
    c_string,
    comm_handle,
    new_handle,
    read_dict,
    read_text,
    spread,
)
from ferrule.capi import ffi, lib

#: A repeated call makes results of the kinds that they had, which hold until this count moves.
_KIND_CHANGES = lib.ferrule_internal_kind_changes()


class Model:
    """A loaded model. Call it on NumPy arrays, in torch's axis order."""

    def __init__(self, path: str | os.PathLike[str], options: Any) -> None:
        self._handle = ffi.gc(ffi.new("ferrule_model *"), lib.ferrule_model_release)
        check(lib.ferrule_model_load(c_string(os.fspath(path)), options, self._handle))
        self._forget_repeats()

    def _forget_repeats(self) -> None:
        self._repeats, self._lone, self._kinds = Repeats(), Repeats(), _KIND_CHANGES[0]

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Run `forward`. The result is an array, a tuple of arrays or a dict of arrays."""
        lone = arguments[0] if len(arguments) == 1 and not named else None
        if type(lone) is np.ndarray and self._kinds == _KIND_CHANGES[0]:
            run = self._lone.get((lone.shape, lone.strides, lone.dtype))
            returned = run(lone) if run else self._repeat(None, arguments)
        elif type(lone) is dict:
            returned = self._repeat((tuple(lone), ()), tuple(lone.values()))
        elif named:
            keys = (None,) * len(arguments) + tuple(named)
            returned = self._repeat((keys, ()), (*arguments, *named.values()))
        else:
            returned = self._repeat(None, arguments)
        return self.call("forward", *arguments, **named) if returned is None else returned

    def _repeat(self, kind: Hashable, given: Sequence[Any]) -> Any:
        """Make a call that is laid out like an earlier one. None if there was none."""
        if self._kinds != _KIND_CHANGES[0]:
            self._forget_repeats()
        try:
            repeat = self._repeats.get((kind, *map(layout_of, given)))
        except (AttributeError, TypeError):
            return None
        if repeat is None:
            return None
        status, returned = repeat.run(self._handle[0], given)
        if not status:
            return returned
        refuse(status)
        return None

    def _keep(self, kind: Hashable, given: Sequence[Any], repeat: Callable[[], Repeat]) -> None:
        if self.engine not in ("native", "onnx"):  # The keys and kinds of results may vary.
            return
        made = repeat()
        self._repeats.keep((kind, *map(layout_of, given)), made)
        if kind is None and (run := made.for_one_array(self._handle)):
            self._lone.keep((given[0].shape, given[0].strides, given[0].dtype), run)

    def call(self, method: str, /, *arguments: Any, **named: Any) -> Any:
        """Run any method."""
        inputs = [pair for argument in (*arguments, named) for pair in spread(None, argument)]
        if method != "forward" or any(value is None for _, value in inputs):
            results = self._call(method, inputs)
            return self._packer(results, method)(list(results.values()))
        inputs = [(key, as_array(value)) for key, value in inputs]
        keys, given = tuple([key for key, _ in inputs]), [value for _, value in inputs]
        # Which results there are may depend on a `bool` parameter.
        flags = tuple([bool(x) for x in given if x.dtype.kind in "biu" and x.size == 1])
        kind = (keys, flags) if any(keys) or flags else None
        returned = self._repeat(kind, given)
        if returned is not None:
            return returned
        results = self._call(method, inputs)
        pack = self._packer(results)
        groups = Group(inputs), Group([(None, y) for y in results.values()], is_made=True)
        self._keep(kind, given, lambda: Repeat(lib.ferrule_model_forward, groups, pack))
        return pack(list(results.values()))

    def _packer(self, results: Mapping[str, Any], method: str = "forward") -> Packer:
        return packer_of(list(results), method == "forward", self._info("returns") == "dict")

    def _call(self, method: str, inputs: Keyed) -> dict[str, Any]:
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
            return read_dict(returned)

    def gradient(self, x: Any, weights: Any, y: Any = None) -> Any:
        """The derivative of `sum(weights * net(x))` by `x`, in the form of `x`.

        `x` is an array, a tuple of arrays or a dict of arrays, and `weights` is like the result.
        Arrays given as `y` get the model's result from the same pass. With `y=True` the call
        returns the pair of the derivative and that result.
        """
        return self._differentiate("gradient", x, weights, y)

    def tangent(self, x: Any, dx: Any, y: Any = None) -> Any:
        """How the result changes as `x` moves along `dx`. The arguments are as in `gradient`."""
        return self._differentiate("tangent", x, dx, y)

    def jacobian(self, x: Any, y: Any = None, *, row_axes: int | None = None) -> Any:
        """`jacobian[row, i, j]` is the derivative of `net(x)[row, i]` by `x[row, j]`.

        `i` and `j` are all axes after the first `row_axes`, by default 1, or 0 for a vector.
        Several results give a tuple or dict, and within that several inputs do.
        """
        return self._differentiate("jacobian", x, (), y, row_axes)

    def _differentiate(
        self, verb: str, x: Any, seed: Any, y: Any, row_axes: int | None = None
    ) -> Any:
        lone = (x,) if verb == "jacobian" else (x, seed)
        kind = verb, y is True, row_axes
        is_plain = (y is None or y is True) and all(type(each) is np.ndarray for each in lone)
        returned = self._repeat(kind, lone) if is_plain else None
        if returned is not None:
            return returned
        groups, pack = derivatives.arrays_for(verb, x, seed, y, row_axes, self._preview)
        repeat = Repeat(getattr(lib, f"ferrule_model_{verb}_with_outputs"), groups, pack)
        given = [array for group in groups if not group.is_made for _, array in group.members]
        status, returned = repeat.run(self._handle[0], given)
        check(status)
        if is_plain:
            self._keep(kind, given, lambda: repeat)
        return returned

    def _preview(self, inputs: Keyed) -> tuple[dict[str, Any], Packer]:
        """Arrays like the results of `forward`. The model does not change."""
        with contextlib.ExitStack() as stack:
            returned = new_handle("dict", stack)
            check(lib.ferrule_dict_create(returned))
            repeat = Repeat(
                lambda *arguments: lib.ferrule_internal_model_preview(*arguments, returned[0]),
                [Group(inputs)],
                tuple,
            )
            check(repeat.run(self._handle[0], [array for _, array in inputs])[0])
            results = read_dict(returned)
        return results, self._packer(results)

    def attribute(self, key: str) -> Any:
        """A number, a string, a list of strings or an array. A key such as "encoder.width" reaches
        into submodules."""
        return read_attribute(self._handle[0], c_string(key))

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
    def obstacles(self) -> list[str]:
        """All that the compiler found in its way, of which `reason` is the first."""
        return self._info("obstacles").splitlines()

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
    precision: str | None = None,
) -> Model:
    """Load a model. The options are those of `ferrule_load_options` in `ferrule.h`.

    `comm` is an mpi4py communicator or its Fortran handle.
    """
    strings = {"device": device, "engine": engine, "preload": preload, "name": name}
    strings["precision"] = precision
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
