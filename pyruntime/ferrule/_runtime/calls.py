"""Entry points that run a model."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule._base.errors import Error, Status, check, listing
from ferrule._engines import input_copies
from ferrule._model.loaded import LoadedModel
from ferrule._model.peer import ModelPeer
from ferrule._runtime import ftorch_rules
from ferrule._runtime.bridge import Arrays, entry, new_tensor
from ferrule._runtime.delivery import check_fit, deliver
from ferrule._values.arrays import Value, dtype_name, text, to_numpy
from ferrule._values.flat import Inputs, Results, select
from ferrule.capi import ffi, lib

_MOST_RECENT_CALLS = 64


@entry
def model_forward(
    model: ModelPeer,
    fingerprint: bytes,
    method_name: Any,
    input_arrays: Arrays,
    output_arrays: Arrays,
) -> None:
    reverse = model.options.reversed_axes
    known = model.recent_calls.get(fingerprint)
    if known:
        repeat, outputs = known
        deliver(model.name, select(repeat(), outputs), outputs, output_arrays, reverse)
        return
    method = text(ffi.cast("char *", method_name))
    inputs, outputs = input_arrays.views(reverse), output_arrays.views(reverse)
    if model.takes_turns or model.options.engine == "native":
        with model.calling(method):
            expected = model.engine.preview(method, inputs)
            if expected and ftorch_rules.apply_to(model):
                expected = ftorch_rules.fitted(expected, outputs)
            for index, value in enumerate(_select(model, expected, outputs) if expected else ()):
                check_fit(model.name, value, output_arrays, index, reverse)
            _forward(model, method, inputs, outputs, output_arrays)
    else:
        can_repeat = _forward(model, method, inputs, outputs, output_arrays)
        if can_repeat and fingerprint and known is None:
            repeat = model.engine.repeater(method, inputs, _wanted(outputs))
            _remember(model, fingerprint, repeat, outputs)


def _remember(model: LoadedModel, fingerprint: bytes, repeat: Any, outputs: Inputs) -> None:
    """A time loop passes the same few arrays over and over, and views of them own nothing."""
    if len(model.recent_calls) >= _MOST_RECENT_CALLS:
        model.recent_calls.clear()
    model.recent_calls[fingerprint] = (repeat, outputs) if repeat else ()


def _wanted(outputs: Inputs) -> list[str] | None:
    keys = [key for key, _ in outputs if key is not None]
    return keys if len(keys) == len(outputs) else None


def _forward(
    model: ModelPeer, method: str, inputs: Inputs, outputs: Inputs, arrays: Arrays
) -> bool:
    """Says whether a repeater could do the same."""
    if method == "forward" and ftorch_rules.apply_to(model):
        return _forward_as_ftorch(model, inputs, outputs, arrays)
    results = model.engine.run(method, inputs, _wanted(outputs))
    values = _select(model, results, outputs)
    deliver(model.name, values, outputs, arrays, model.options.reversed_axes)
    return True


def _forward_as_ftorch(model: ModelPeer, inputs: Inputs, outputs: Inputs, arrays: Arrays) -> bool:
    with input_copies.Recording() as copies:
        results = model.engine.run("forward", inputs, None)
    written = [(inputs[index][1], copy) for index, copy in copies.items()]
    updates = [(given, ftorch_rules.written_values(given, copy)) for given, copy in written]
    fitted = ftorch_rules.fitted(results, outputs)
    deliver(model.name, _select(model, fitted, outputs), outputs, arrays, reverse=False)
    for given, values in updates:
        if values is not None and not ftorch_rules.is_an_output(given, outputs):
            given[...] = to_numpy(values) if isinstance(given, np.ndarray) else values
    return fitted is results


def _select(model: LoadedModel, results: Results, outputs: Inputs) -> list[Value]:
    values = select(results, outputs)
    unnamed = [key for key in model.engine.unordered if all(key != own for own, _ in outputs)]
    if len(unnamed) > 1 and any(key is None for key, _ in outputs):
        raise Error(
            Status.KEY,
            f"its results {listing(unnamed)} have one shape, and its file does not say in which "
            "order the model returns them. Give each output the key of its result.",
        )
    for index, (_, output) in enumerate(outputs if model.engine.narrows else ()):
        if (dtype_name(values[index].dtype), dtype_name(output.dtype)) == ("int32", "int64"):
            values[index] = to_numpy(values[index]).astype("int64")
    return values


@entry
def model_call(model: LoadedModel, method: str, inputs: Inputs, results: Any) -> None:
    for key, value in model.run(method, inputs).items():
        check(lib.ferrule_internal_dict_append(results, key.encode(), new_tensor(value)))
