"""Entry points that load a model, tune it and ask about it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule import _formats
from ferrule._base import profile
from ferrule._base.errors import Error, Status, as_error
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._host import imports
from ferrule._model.peer import ModelPeer
from ferrule._runtime.bridge import Arrays, entry, peers
from ferrule._values.arrays import Value, copy, dtype_name, to_numpy
from ferrule.capi import ffi


def _open(address: Any, source: Source, options: Any, lower: bool) -> None:
    profile.configure()
    try:
        settings = Options.from_c(ffi.cast("ferrule_load_options *", options))
        model = ModelPeer(address, source, settings)
        if lower:
            model.lower()
    except BaseException as error:
        raise as_error(error, source.name) from error
    peers[address] = model


@entry
def model_load(address: Any, path: str, options: Any, content: bytes) -> None:
    source = Source(path, content if content else None)
    _open(address, source, options, lower=True)


@entry
def model_attach(address: Any, path: str, options: Any, content: bytes) -> None:
    """Give a peer to a bundle that C has loaded, and so has a plan for."""
    _open(address, Source(path, content), options, lower=False)


@entry
def model_lower(model: ModelPeer, inputs: Arrays, reverse: int) -> None:
    views = inputs.views(bool(reverse))
    model.lower([(key, dtype_name(value.dtype), tuple(value.shape)) for key, value in views])


@entry
def model_refresh(model: ModelPeer) -> None:
    model.refresh()


@entry
def model_freeze(model: ModelPeer, method: str) -> None:
    model.freeze(method)


@entry
def model_disable_parameter_gradients(model: ModelPeer) -> None:
    model.engine.disable_parameter_gradients()


@entry
def model_remap_devices(model: ModelPeer) -> None:
    model.remap_devices()


@entry
def model_metadata(model: ModelPeer, key: str) -> bytes:
    return _formats.look_up(model.metadata, key)


@entry
def file_metadata(path: str, key: str) -> bytes:
    source = Source(path)
    try:
        with imports.undisturbed():
            return _formats.look_up(_formats.recognise(source).metadata(source), key)
    except Exception as error:
        raise as_error(error, path, Status.FILE) from error


def _attribute(model: ModelPeer, key: str, wanted: str, *types: type) -> Any:
    """The attribute if it has one of `types`. A tensor of one element counts as a number."""
    with model.turn:
        value = model.engine.attribute(key)
    if int in types and hasattr(value, "shape") and to_numpy(value).size == 1:
        value = to_numpy(value).item()
    if not isinstance(value, types):
        raise Error(
            Status.DTYPE,
            f'the attribute "{key}" is of type {type(value).__name__}, not {wanted}. Read it as '
            "what it is.",
        )
    return value


@entry
def attribute_int(model: ModelPeer, key: str) -> int:
    return int(_attribute(model, key, "an integer", int))


@entry
def attribute_real(model: ModelPeer, key: str) -> float:
    return float(_attribute(model, key, "a real", float, int))


@entry
def attribute_length(model: ModelPeer, key: str) -> int:
    return len(_attribute(model, key, "a list", list, tuple))


@entry
def attribute_text(model: ModelPeer, key: str, index: int) -> str | bytes:
    if index == -1:
        return _attribute(model, key, "a string", str, bytes)
    members = _attribute(model, key, "a list of strings", list, tuple)
    if not 0 <= index < len(members):
        raise Error(
            Status.ARGUMENT,
            f'the attribute "{key}" has {len(members)} entries, so none has index {index}.',
        )
    if not isinstance(members[index], str):
        raise Error(Status.DTYPE, f'the attribute "{key}" is not a list of strings.')
    return members[index]


@entry
def attribute_tensor(model: ModelPeer, key: str) -> Value:
    with model.turn:
        value = model.engine.attribute(key)
        array = copy(to_numpy(value)) if hasattr(value, "shape") else np.array(value)
    if array.dtype.kind not in "biufc":
        raise Error(Status.DTYPE, f'the attribute "{key}" is no tensor or list of numbers.')
    return array


@entry
def cuda_count() -> int:
    return imports.require_torch().cuda.device_count()


@entry
def apply_torch_settings() -> None:
    imports.apply_torch_settings()
