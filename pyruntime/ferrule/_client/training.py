"""`ferrule.Trainer` and the collectives."""

from __future__ import annotations

import contextlib
import numbers
import os
from typing import Any, Callable, Iterator

import numpy as np

from ferrule._base.errors import Error, Status, as_error, check
from ferrule._client.model import Model
from ferrule._client.values import as_array, c_string, comm_handle, spread
from ferrule._values import arrays
from ferrule.capi import ffi, lib


@contextlib.contextmanager
def _telling_others(agree: Callable[..., int] | None, subject: Any) -> Iterator[None]:
    """A failure in the block must reach the other ranks, which are already in the call."""
    try:
        yield
    except Exception as failure:
        if agree is None:
            raise
        error = as_error(failure, status=Status.ARGUMENT)
        check(agree(subject, error.status, str(error).encode(errors="replace")))


def _settings(given: dict[str, Any], kept: list[Any]) -> Any:
    entries = []
    for key, value in given.items():
        for member in value if isinstance(value, (list, tuple, np.ndarray)) else [value]:
            if isinstance(member, (str, os.PathLike)):
                entries.append({"key": c_string(key), "text": c_string(os.fspath(member))})
            elif isinstance(member, (numbers.Real, np.bool_)):
                entries.append({"key": c_string(key), "number": float(member)})
            elif member is not None:
                raise Error(Status.ARGUMENT, f"{key} is {member!r}. Pass a number or a string.")
    kept.append(entries)
    return ffi.new("ferrule_setting[]", entries)


def _describe(values: Any, kept: list[Any]) -> Any:
    pairs = list(spread(None, values))
    descriptors = ffi.new("ferrule_array[]", len(pairs))
    for index, (key, value) in enumerate(pairs):
        array, name = (
            value if getattr(value, "is_cuda", False) else as_array(value),
            c_string(key),
        )
        kept += array, name
        descriptors[index] = arrays.descriptor(array)[0]
        descriptors[index].key = name
    return descriptors


class Trainer:
    """Trains a loaded model in place. docs/training.md lists the settings.

    `comm` is an mpi4py communicator or its Fortran handle.
    """

    def __init__(self, model: Model, *, comm: Any = None, **settings: Any) -> None:
        self._handle = ffi.gc(ffi.new("ferrule_trainer *"), lib.ferrule_trainer_release)
        handle = ffi.NULL if comm is None else ffi.new("int32_t *", comm_handle(comm))
        kept: list[Any] = []
        with _telling_others(lib.ferrule_comm_agree if handle else None, handle and handle[0]):
            subject, entries = model._handle[0], _settings(settings, kept)
        check(lib.ferrule_trainer_create(subject, entries, len(entries), handle, self._handle))

    def _checking(self) -> contextlib.AbstractContextManager[None]:
        return _telling_others(lib.ferrule_trainer_agree, self._handle[0])

    def step(self, inputs: Any, targets: Any) -> float:
        """One step, and the loss before it. An argument may be a tuple or dict of arrays."""
        kept: list[Any] = []
        with self._checking():
            given, wanted = _describe(inputs, kept), _describe(targets, kept)
        loss = ffi.new("double *")
        check(
            lib.ferrule_trainer_step(self._handle[0], given, len(given), wanted, len(wanted), loss)
        )
        return loss[0]

    def _call_with_path(self, function: Any, path: str | os.PathLike[str]) -> None:
        with self._checking():
            name = c_string(os.fspath(path))
        check(function(self._handle[0], name))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint."""
        self._call_with_path(lib.ferrule_trainer_save, path)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Continue from a checkpoint."""
        self._call_with_path(lib.ferrule_trainer_restore, path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model: as `.pt2` or `.fpef` if the path ends so, else as TorchScript."""
        self._call_with_path(lib.ferrule_trainer_export, path)

    def get(self, key: str) -> float:
        """One of "steps", "updates", "learning_rate" and "joins_batches"."""
        value = ffi.new("double *")
        check(lib.ferrule_trainer_get(self._handle[0], c_string(key), value))
        return value[0]

    def set(self, key: str, value: float) -> None:
        """Change a number such as "learning_rate" during the run."""
        check(lib.ferrule_trainer_set(self._handle[0], c_string(key), value))

    def release(self) -> None:
        """Free the trainer now. It is also freed when this object is."""
        check(lib.ferrule_trainer_release(self._handle))

    def __enter__(self) -> Trainer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def _in_place(function: Any, array: Any, *arguments: str | int, comm: Any) -> None:
    handle = comm_handle(comm)
    with _telling_others(lib.ferrule_comm_agree, handle):
        is_array = isinstance(array, np.ndarray) and array.flags.writeable and array.dtype.isnative
        if not is_array and not hasattr(array, "data_ptr"):
            raise Error(
                Status.ARGUMENT,
                "a collective works in place. Pass a tensor, or a NumPy array that is writable and "
                "in this machine's byte order.",
            )
        descriptor = arrays.descriptor(array)
        rest = [
            c_string(a) if isinstance(a, str) else int(ffi.new("int *", a)[0]) for a in arguments
        ]
    check(function(descriptor, *rest, handle))


def all_reduce(array: Any, operation: str, comm: Any) -> None:
    """Replace each rank's array or tensor by the "sum", "prod", "min" or "max" of all."""
    _in_place(lib.ferrule_array_all_reduce, array, str(operation), comm=comm)


def reduce(array: Any, operation: str, root: int, comm: Any) -> None:
    """The same on rank `root` only. The others keep their values."""
    _in_place(lib.ferrule_array_reduce, array, str(operation), root, comm=comm)


def broadcast(array: Any, root: int, comm: Any) -> None:
    """Replace each rank's array or tensor by that of rank `root`."""
    _in_place(lib.ferrule_array_broadcast, array, root, comm=comm)
