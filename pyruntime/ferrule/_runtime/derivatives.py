"""Entry points for gradients, tangents and Jacobians. C has matched and checks their arrays."""

from __future__ import annotations

import contextlib
from typing import Any, Iterable, Sequence

from ferrule._base.errors import Error, Status, check
from ferrule._host import imports
from ferrule._model.loaded import LoadedModel
from ferrule._model.peer import ModelPeer
from ferrule._native.passes import noise
from ferrule._runtime.bridge import Arrays, entry, new_tensor
from ferrule._runtime.delivery import deliver
from ferrule._values import arrays
from ferrule._values.arrays import Value, cast_real, dtype_name, is_real, to_torch
from ferrule._values.flat import Inputs, Results
from ferrule.capi import ffi, lib


def _peek(model: LoadedModel, inputs: Inputs) -> Results:
    with model.calling("forward", advance=False):
        return model.engine.run("forward", inputs, None)


@entry
def model_preview(model: LoadedModel, inputs: Arrays, results: Any) -> None:
    for key, value in _peek(model, inputs.views()).items():
        check(lib.ferrule_internal_dict_append(results, key.encode(), new_tensor(value)))


def _require_autograd(model: LoadedModel, obstacle: str) -> None:
    if not model.engine.has_autograd:
        first = obstacle.partition("\n")[0]
        raise Error(
            Status.MODEL,
            f"the {model.engine.name} engine cannot differentiate, and the native engine cannot "
            f"do it here{first and ': '}{first}. Use the torch model that it was made from.",
        )


def _match_results(call: Any, results: Results) -> None:
    described = ffi.new("ferrule_array[]", len(results) + 1)
    keys = [ffi.new("char[]", key.encode()) for key in results]
    for index, (key, value) in enumerate(zip(keys, results.values())):
        described[index] = arrays.descriptor(value)[0]
        described[index].key = key
        if is_real(value) and not described[index].dtype:
            described[index].dtype = lib.FERRULE_REAL32
    check(lib.ferrule_internal_match_results(call, described, len(results)))


def _tracked(inputs: Inputs, indices: Iterable[int]) -> dict[int, Any]:
    """Puts leaves of autograd in the places of these inputs."""
    leaves = {i: to_torch(inputs[i][1]).detach().requires_grad_() for i in indices if i >= 0}
    for index, leaf in leaves.items():
        inputs[index] = inputs[index][0], leaf
    return leaves


def _like(seed: Value, value: Value, what: str) -> Value:
    if is_real(value) and dtype_name(value.dtype) != "bfloat16":
        seed = cast_real(seed, dtype_name(value.dtype), what)
    return to_torch(seed).to(to_torch(value).device)


@entry
def model_differentiate(
    model: ModelPeer,
    kind: int,
    is_reversed: int,
    has_native_noise: int,
    call: Any,
    address: Any,
    obstacle: str,
    *lists: Arrays,
) -> None:
    _require_autograd(model, obstacle)
    differentiate(model, kind, bool(is_reversed), bool(has_native_noise), call, address, lists)


def differentiate(
    model: ModelPeer,
    kind: int,
    reverse: bool,
    has_native_noise: bool,
    call: Any,
    address: Any,
    lists: Sequence[Arrays],
    parameters: Sequence[Any] = (),
) -> list[Any]:
    """Fills the call's arrays. A gradient also returns those by `parameters`, or None for zero."""
    torch = imports.require_torch()
    from ferrule._native.frontends.torch import reference
    from ferrule._torch.differentiation import saving_copies

    def without_key(given: Inputs) -> Inputs:
        return [each for each in given if not (has_native_noise and each[0] == noise.KEY)]

    inputs, seeds, derivatives, *others = (each.views(reverse) for each in lists)
    outputs = others[0] if others else []
    middle = len(seeds) + len(derivatives)
    matches = list(ffi.cast("ferrule_internal_match *", address)[0 : middle + len(outputs)])
    if kind == lib.FERRULE_INTERNAL_JACOBIAN:
        _match_results(call, _peek(model, without_key(inputs)))
    with torch.enable_grad(), model.calling("forward", advance=False):
        with contextlib.ExitStack() as stack:
            if has_native_noise:  # The derivative is to be that of the next forward.
                stack.enter_context(reference.drawing(model.verdicts.next_noise(inputs)))
            if model.engine.keeps_state():
                stack.enter_context(saving_copies())
            leaves = _tracked(inputs, [match.input for match in matches])
            by_key = model.engine.run("forward", without_key(inputs), None)
        _match_results(call, by_key)
        results = [to_torch(value) for value in by_key.values()]
        if not any(results[m.result].requires_grad for m in matches[:middle] if m.result >= 0):
            raise Error(
                Status.MODEL,
                f"on the {model.engine.name} engine none of these results can be differentiated "
                "with respect to these inputs. Check that the model does not detach them.",
            )
        given = list(zip(matches, (seed for _, seed in seeds)))
        of_parameters = _by_parameters(parameters, results, given) if parameters else []
        found = _derivatives(kind, results, leaves, given, matches[len(seeds) : middle], reverse)
    found = [value.reshape(tuple(to.shape)) for value, (_, to) in zip(found, derivatives)]
    found += [results[match.result] for match in matches[middle:]]
    deliver(model.name, found, derivatives + outputs, None, reverse)
    return of_parameters


def _by_parameters(
    parameters: Sequence[Any], results: list[Any], seeds: list[tuple[Any, Value]]
) -> list[Any]:
    pairs = [(results[match.result], seed) for match, seed in seeds]
    total = sum((y * _like(seed, y, "a weight")).sum() for y, seed in pairs)
    grad = imports.require_torch().autograd.grad
    return list(grad(total, parameters, retain_graph=True, allow_unused=True))


def _derivatives(
    kind: int,
    results: list[Any],
    leaves: dict[int, Any],
    seeds: list[tuple[Any, Value]],
    wanted: list[Any],
    reverse: bool,
) -> list[Any]:
    from ferrule._torch import differentiation

    if kind == lib.FERRULE_INTERNAL_GRADIENT:
        ends = [results[match.result] for match, _ in seeds]
        weights = [_like(w, y, f"weight {i + 1}") for i, ((_, w), y) in enumerate(zip(seeds, ends))]
        return differentiation.gradients(ends, [leaves[match.input] for match in wanted], weights)
    try:
        if kind == lib.FERRULE_INTERNAL_TANGENT:
            moved = [leaves[match.input] for match, _ in seeds]
            steps = [
                _like(d, x, f"direction {i + 1}") for i, ((_, d), x) in enumerate(zip(seeds, moved))
            ]
            return differentiation.tangents([results[m.result] for m in wanted], moved, steps)
        pairs = [(results[m.result], leaves[m.input], m.row_axes) for m in wanted]
        for pair in pairs:
            differentiation.require_independent_rows(*pair)
        blocks = [differentiation.jacobian(*pair) for pair in pairs]
        return [block.transpose(-1, -2) if reverse else block for block in blocks]
    except differentiation.RowsMix:
        raise Error(
            Status.MODEL,
            "it has no Jacobian for each row, since its rows mix: a row of a result depends on "
            "other rows of an input. Use tangent or gradient, or ask for the Jacobian of the whole "
            "result by the whole input.",
        ) from None
    except differentiation.NoTangent as error:
        raise Error(
            Status.MODEL, f"torch cannot give its tangent: {error}. Use gradient."
        ) from error
