"""Entry points that load a model, tune it and ask about it."""

from __future__ import annotations

from typing import Any

from ferrule import _formats
from ferrule._base import profile
from ferrule._base.errors import Status, as_error
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._host import imports
from ferrule._model import attributes, plan_cache, stream
from ferrule._model.peer import ModelPeer
from ferrule._runtime.bridge import Arrays, entry, peers
from ferrule._values.flat import examples_of
from ferrule.capi import ffi


def _open(address: Any, source: Source, options: Any, examples: bytes | None) -> None:
    """`examples` is None unless C has a plan already."""
    profile.configure()
    try:
        settings = Options.from_c(ffi.cast("ferrule_load_options *", options))
        model = ModelPeer(address, source, settings)
        if examples is None:
            model.lower()
        else:
            model.adopt_plan(plan_cache.read_examples(examples))
    except BaseException as error:
        raise as_error(error, source.name) from error
    peers[address] = model


@entry
def model_load(address: Any, path: str, options: Any, content: bytes) -> None:
    source = Source(path, content if content else None)
    _open(address, source, options, None)


@entry
def model_attach(address: Any, path: str, options: Any, content: bytes, examples: bytes) -> None:
    """Give a peer to a model that C has started from a bundle or from the cache."""
    _open(address, Source(path, content), options, examples)


@entry
def model_choose_seed(preload: str) -> int:
    with imports.undisturbed():
        imports.preload(preload)
    return stream.choose_seed()


@entry
def model_lower(model: ModelPeer, inputs: Arrays, reverse: int) -> None:
    model.lower(examples_of(inputs.views(bool(reverse))))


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


entry(attributes.integer, "attribute_int")
entry(attributes.real, "attribute_real")
entry(attributes.length, "attribute_length")
entry(attributes.text, "attribute_text")
entry(attributes.array, "attribute_tensor")


@entry
def cuda_count() -> int:
    return imports.require_torch().cuda.device_count()


@entry
def apply_torch_settings() -> None:
    imports.apply_torch_settings()
