"""FTorch's rules for a call. `capi/api/ftorch_rules.c` has them for the native engine."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

import numpy as np

from ferrule._engines.input_copies import Copy
from ferrule._runtime.bridge import entry
from ferrule._values.arrays import Value, address, to_torch
from ferrule._values.flat import Inputs, Results
from ferrule.capi import lib

if TYPE_CHECKING:
    from ferrule._model.peer import ModelPeer


@entry
def model_writes_inputs(model: ModelPeer) -> int:
    return model.engine.writes_inputs()


def apply_to(model: ModelPeer) -> bool:
    return bool(lib.ferrule_internal_model_follows_ftorch(model.address))


def _lacks_only_ones(shape: Sequence[int], whole: Sequence[int]) -> bool:
    rest = list(shape)
    for extent in whole:
        if rest[:1] == [extent]:
            del rest[0]
        elif extent != 1:
            return False
    return not rest


def fitted(results: Results, outputs: Inputs) -> Results:
    """The first results, with the axes of extent 1 that they have lost. `results` if they fit."""
    if len(outputs) > len(results) or any(key is not None for key, _ in outputs):
        return results
    fitting, differs = {}, len(outputs) < len(results)
    for (key, value), (_, output) in zip(results.items(), outputs):
        if value.ndim < output.ndim and _lacks_only_ones(value.shape, output.shape):
            value, differs = value.reshape(tuple(output.shape)), True
        fitting[key] = value
    return fitting if differs else results


def written_values(given: Value, copy: Copy) -> Value:
    """`given` with the elements that the model changed in its copy, or None if it changed none.

    The others keep their bits, also if the copy was of a narrower kind.
    """
    before = to_torch(given).detach()
    after = copy.memory.to(before.device)
    unwritten = before.to(after.dtype)
    is_kept = (after == unwritten) | (after.isnan() & unwritten.isnan())
    return None if is_kept.all() else before.where(is_kept, after.to(before.dtype))


def is_an_output(given: Value, outputs: Inputs) -> bool:
    """A result is written last, so it wins over a write to an input in the same memory."""
    return any(
        np.shares_memory(given, output)
        if isinstance(given, np.ndarray) and isinstance(output, np.ndarray)
        else address(given) == address(output)
        for _, output in outputs
    )
