"""Entry points that run a model."""

from __future__ import annotations

from typing import Any

from ferrule._base.errors import check
from ferrule._model.loaded import LoadedModel
from ferrule._runtime.bridge import Arrays, entry, new_tensor
from ferrule._runtime.delivery import check_fit, deliver
from ferrule._values.arrays import Value, dtype_name, text, to_numpy
from ferrule._values.flat import Inputs, Results, select
from ferrule.capi import ffi, lib

_MOST_RECENT_CALLS = 64


@entry
def model_forward(
    model: LoadedModel,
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
            for index, value in enumerate(_select(model, expected, outputs) if expected else ()):
                check_fit(model.name, value, output_arrays, index, reverse)
            _forward(model, method, inputs, outputs, output_arrays)
    else:
        _forward(model, method, inputs, outputs, output_arrays)
        if fingerprint and known is None:
            _remember(model, fingerprint, model.engine.repeater(method, inputs), outputs)


def _remember(model: LoadedModel, fingerprint: bytes, repeat: Any, outputs: Inputs) -> None:
    """A time loop passes the same few arrays over and over, and views of them own nothing."""
    if len(model.recent_calls) >= _MOST_RECENT_CALLS:
        model.recent_calls.clear()
    model.recent_calls[fingerprint] = (repeat, outputs) if repeat else ()


def _forward(
    model: LoadedModel, method: str, inputs: Inputs, outputs: Inputs, arrays: Arrays
) -> None:
    keys = [key for key, _ in outputs if key is not None]
    results = model.engine.run(method, inputs, keys if len(keys) == len(outputs) else None)
    values = _select(model, results, outputs)
    deliver(model.name, values, outputs, arrays, model.options.reversed_axes)


def _select(model: LoadedModel, results: Results, outputs: Inputs) -> list[Value]:
    values = select(results, outputs)
    for index, (_, output) in enumerate(outputs if model.engine.narrows else ()):
        if (dtype_name(values[index].dtype), dtype_name(output.dtype)) == ("int32", "int64"):
            values[index] = to_numpy(values[index]).astype("int64")
    return values


@entry
def model_call(model: LoadedModel, method: str, inputs: Inputs, results: Any) -> None:
    for key, value in model.run(method, inputs).items():
        check(lib.ferrule_internal_dict_append(results, key.encode(), new_tensor(value)))
