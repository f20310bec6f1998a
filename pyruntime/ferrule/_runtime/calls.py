"""Entry points that run a model."""

from __future__ import annotations

from typing import Any

from ferrule._base.errors import Error, Status, check
from ferrule._host import imports
from ferrule._model.loaded import LoadedModel
from ferrule._runtime.bridge import Arrays, entry, new_tensor
from ferrule._runtime.delivery import check_fit, deliver
from ferrule._values.arrays import Value, cast_real, dtype_name, is_real, text, to_numpy, to_torch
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


@entry
def model_gradient(
    model: LoadedModel, input_arrays: Arrays, weight_arrays: Arrays, gradient_arrays: Arrays
) -> None:
    torch = imports.require_torch()
    reverse = model.options.reversed_axes
    inputs, weights = input_arrays.views(reverse), weight_arrays.views(reverse)
    outputs = gradient_arrays.views(reverse)
    leaves = []
    for index in _differentiated(inputs, outputs):
        key, value = inputs[index]
        leaves.append(to_torch(value).detach().requires_grad_())
        inputs[index] = key, leaves[-1]
    with torch.enable_grad(), model.calling("forward", advance=False):
        values = select(model.engine.run("forward", inputs, None), weights, "weights")
        pairs = [
            (value, _weight_for(model, value, weights[index][1], weight_arrays, index))
            for index, value in enumerate(values)
            if getattr(value, "requires_grad", False)
        ]
        if not pairs:
            raise Error(
                Status.MODEL,
                f"on the {model.engine.name} engine none of these results can be differentiated "
                "with respect to these inputs. Check that the model does not detach them.",
            )
        tracked, seeds = zip(*pairs)
        found = torch.autograd.grad(tracked, leaves, seeds, allow_unused=True)
    gradients = [torch.zeros_like(leaf) if g is None else g for g, leaf in zip(found, leaves)]
    deliver(model.name, gradients, outputs, gradient_arrays, reverse)


def _differentiated(inputs: Inputs, outputs: Inputs) -> list[int]:
    """For each gradient, the index of its input."""
    real = [index for index, (_, value) in enumerate(inputs) if is_real(value)]
    by_key = {inputs[index][0]: index for index in real}
    named = {key for key, _ in outputs if key is not None}
    rest = [index for index in real if inputs[index][0] not in named]
    if not outputs or not named <= by_key.keys() or len(outputs) > len(real):
        raise Error(
            Status.ARGUMENT,
            f"{len(outputs)} gradients were asked for, of {len(real)} real inputs. Each needs a "
            "real input with the same key, or at the same position among the real inputs.",
        )
    if len(named) < sum(key is not None for key, _ in outputs):
        raise Error(Status.KEY, "two gradients have the same key. Ask for each once.")
    return [rest.pop(0) if key is None else by_key[key] for key, _ in outputs]


def _weight_for(
    model: LoadedModel, value: Value, weight: Value, arrays: Arrays, index: int
) -> Value:
    try:
        check_fit(model.name, value, arrays, index, model.options.reversed_axes)
    except Error as error:
        raise Error(error.status, str(error).replace(": output ", ": weight ", 1)) from None
    if is_real(value):
        weight = cast_real(weight, dtype_name(value.dtype), f"weight {index + 1}")
    return to_torch(weight).to(value.device)
