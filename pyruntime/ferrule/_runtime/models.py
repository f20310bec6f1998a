"""Entry points that load a model, tune it and ask about it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule import _formats, _host, _profile
from ferrule._arrays import Value, copy, dtype_name, to_numpy
from ferrule._engines import Examples
from ferrule._errors import Error, Status, as_error, check, describe
from ferrule._model import LoadedModel
from ferrule._native import NeedsExamples, NotLowerable
from ferrule._options import Options
from ferrule._runtime.bridge import Arrays, entry, peers
from ferrule._source import Source
from ferrule.capi import ffi, lib

# C offers the inputs of each call that has no plan, and trying them takes time. A few tries allow
# for a wrong call before the right one.
_MOST_VAIN_OFFERS = 3


class ModelPeer(LoadedModel):
    """A loaded model that keeps its C object's plan and facts up to date."""

    def __init__(self, address: Any, source: Source, options: Options) -> None:
        super().__init__(source, options)
        self.address = address
        self._plan = b""
        self._plan_is_old = False
        self._needs_examples = False
        self._vain_offers = 0
        self.set_facts(
            engine=self.engine.name,
            device=self.engine.device,
            format=self.format,
            hash=self.sha256,
            returns="dict" if self.engine.returns_dict else "",
        )

    def set_facts(self, **facts: str) -> None:
        for key, value in facts.items():
            text = value.encode(errors="backslashreplace")
            check(lib.ferrule_internal_model_set_fact(self.address, key.encode(), text))

    def set_plan(self, plan: bytes) -> None:
        """Have C run `plan` from now on, or no plan if it is empty."""
        check(lib.ferrule_internal_model_set_plan(self.address, ffi.from_buffer(plan), len(plan)))
        self._plan, self._plan_is_old = plan, False

    def weights_changed(self) -> None:
        """Most steps are not followed by a forward, so the plan waits for `refresh`."""
        self.engine.weights_changed()
        self._plan_is_old = bool(lib.ferrule_internal_model_outdate_plan(self.address))
        self._plan = b""

    def refresh(self) -> None:
        with self.turn:
            if self._plan_is_old:
                self._vain_offers = 0
                self.lower()
            if self._plan_is_old:
                self.set_plan(b"")

    def lower(self, examples: Examples | None = None) -> None:
        """Give C a plan if the model lowers, and the reason if it does not."""
        if self.options.engine not in ("auto", "native"):
            self.set_facts(reason=f"the {self.options.engine} engine was asked for")
            return
        with self.turn, _host.undisturbed():
            try:
                plan = self.engine.lower(examples)
            except Error:
                raise
            except Exception as obstacle:
                self._note_obstacle(obstacle, examples)
                plan = self._plan
            if plan is self._plan:
                self._vain_offers += examples is not None
            else:
                self.set_plan(plan)
            wanted = (self._plan or self._needs_examples) and self._vain_offers < _MOST_VAIN_OFFERS
            lib.ferrule_internal_model_await_examples(self.address, bool(wanted))

    def _note_obstacle(self, obstacle: Exception, examples: Examples | None) -> None:
        # Even a fault in the lowering must not keep a model from running on its own engine.
        reason = str(obstacle) if isinstance(obstacle, NotLowerable) else describe(obstacle)
        self.set_facts(reason=reason)
        if examples is None and isinstance(obstacle, NeedsExamples):
            self._needs_examples = True
        elif self.options.engine == "native" and not self._plan:
            raise Error(
                Status.ENGINE,
                f'the native engine cannot run it: {reason}. Load it with engine="auto".',
            ) from obstacle

    def close(self) -> None:
        self.engine.close()


def _open(address: Any, source: Source, options: Any, lower: bool) -> None:
    _profile.configure()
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
    with model.turn:
        model.engine.freeze(method)


@entry
def model_disable_parameter_gradients(model: ModelPeer) -> None:
    model.engine.disable_parameter_gradients()


@entry
def model_remap_devices(model: ModelPeer) -> None:
    with model.turn, _host.undisturbed():
        model.engine.remap_devices()
        model.recent_calls.clear()


@entry
def model_metadata(model: ModelPeer, key: str) -> bytes:
    return _formats.look_up(model.metadata, key)


@entry
def file_metadata(path: str, key: str) -> bytes:
    source = Source(path)
    try:
        with _host.undisturbed():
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
    return _host.require_torch().cuda.device_count()


@entry
def apply_torch_settings() -> None:
    _host.apply_torch_settings()
