"""Entry points that load a model, tune it and ask about it."""

from __future__ import annotations

import contextlib
import json
from typing import Any, Iterator

from ferrule import _formats
from ferrule._base import profile
from ferrule._base.errors import Error, Status, as_error
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._host import imports
from ferrule._model import attributes, slots, stream
from ferrule._model.peer import ModelPeer
from ferrule._runtime.bridge import Arrays, entry, peers
from ferrule.capi import ffi


@contextlib.contextmanager
def _new_peer(address: Any, source: Source, options: Any) -> Iterator[ModelPeer]:
    profile.configure()
    try:
        settings = Options.from_c(ffi.cast("ferrule_load_options *", options))
        model = ModelPeer(address, source, settings)
        yield model
    except BaseException as error:
        raise as_error(error, source.name) from error
    peers[address] = model


@entry
def model_load(address: Any, path: str, options: Any, content: bytes) -> None:
    with _new_peer(address, Source(path, content or None), options) as model, model.turn:
        with model.verdicts.compiling():
            obstacles, needs_call = model.verdicts.begin()
        reason = obstacles.partition("\n")[0]
        model.set_facts(reason=reason, obstacles="" if needs_call else obstacles)
        if reason and model.engine.failure:
            raise model.engine.failure
        if reason and not needs_call and model.options.engine == "native":
            raise Error(
                Status.ENGINE,
                f'the native engine cannot run it: {reason}. Load it with engine="auto".',
            )
        model.give_back()


@entry
def model_attach(address: Any, path: str, options: Any, content: bytes, state: bytes) -> None:
    """Give a peer to a model that C has started from a bundle or from the cache."""
    with _new_peer(address, Source(path, content), options) as model:
        model.verdicts.adopt(json.loads(state or b"[]"))


@entry
def model_choose_seed(preload: str) -> int:
    with imports.undisturbed():
        imports.preload(preload)
    return stream.choose_seed()


@entry
def model_compile(model: ModelPeer, name: str, inputs: Arrays, reverse: int, reach: Any) -> str:
    """Give C a plan of this program for the inputs, or else the obstacles to one."""
    with model.turn, model.verdicts.compiling():
        answer = model.verdicts.compile(name, inputs.views(bool(reverse)), model.catch_up)
    obstacles, ffi.cast("int32_t *", reach)[0] = answer
    return obstacles


@entry
def model_give_back(model: ModelPeer) -> None:
    model.give_back()


@entry
def model_take_weights(address: Any, weights: bytes, has_forgotten: int) -> None:
    peers[address].take_weights(slots.unpack(weights), bool(has_forgotten))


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
