"""`ferrule.Trainer` and the collectives."""

from __future__ import annotations

import contextlib
import numbers
import os
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np

from ferrule._base.errors import Error, Status, as_error, check
from ferrule._client.derivatives import Arguments
from ferrule._client.model import Model
from ferrule._client.values import as_array, c_string, comm_handle, read_text, spread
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
    return _descriptors(list(spread(None, values)), kept)


def _as_masks(mask: Any, targets: Any) -> tuple[Any, ...]:
    """In the order of the targets, and with truths as reals."""
    pairs, keys = list(spread(None, mask)), [key for key, _ in spread(None, targets)]
    if isinstance(mask, Mapping) and sorted(mask) == sorted(map(str, keys)):
        pairs = [(key, mask[key]) for key in keys]
    elif len(pairs) != len(keys) or isinstance(mask, Mapping):
        raise Error(Status.ARGUMENT, "the masks do not match the targets. Pass one for each.")
    return tuple(
        x * np.float32(1) if "bool" in str(getattr(x, "dtype", "")) else x for _, x in pairs
    )


def _descriptors(pairs: Sequence[tuple[Any, Any]], kept: list[Any]) -> Any:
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
    """Trains a loaded model in place. docs/trainer.md lists the settings.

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

    def step(self, inputs: Any, targets: Any, mask: Any = None) -> float:
        """One step, and the loss before it. An argument may be a tuple or dict of arrays.

        `mask` is like `targets`, with a factor for each element. Where that is 0, the target is
        not read.
        """
        kept: list[Any] = []
        with self._checking():
            given, wanted = _describe(inputs, kept), _describe(targets, kept)
            masks = ffi.NULL if mask is None else _describe(_as_masks(mask, targets), kept)
        loss, step = ffi.new("double *"), lib.ferrule_trainer_step_masked
        check(step(self._handle[0], given, len(given), wanted, len(wanted), masks, loss))
        return loss[0]

    def backward(self, x: Any, weights: Any) -> Any:
        """As `Model.gradient`, and adds the derivative of `sum(weights * net(x))` by the parameters
        to the trainer's gradient."""
        kept: list[Any] = []
        inputs = Arguments.of(x, "x")
        found = [(key, np.empty(array.shape, array.dtype)) for key, array in inputs.moved()]
        groups = inputs.members, Arguments.of(weights, "weights").members, found
        lists = [word for each in groups for word in (_descriptors(each, kept), len(each))]
        check(lib.ferrule_trainer_backward(self._handle[0], *lists))
        return inputs.pack([array for _, array in found])

    def update(self) -> None:
        """Sum the trainer's gradient over the ranks, clip it and apply it."""
        check(lib.ferrule_trainer_update(self._handle[0]))

    def _info(self, key: str) -> str:
        text = read_text(lib.ferrule_trainer_info, self._handle[0], key.encode())
        return text.decode(errors="surrogateescape")

    @property
    def engine(self) -> str:
        """The engine that ran last, or that will run first."""
        return self._info("engine")

    @property
    def reason(self) -> str:
        """Why that is not the native engine; empty if it is."""
        return self._info("reason")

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
        """Write the model: as a `.pt2` or a bundle if the path ends so, else as TorchScript."""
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
