"""A call's inputs and results, which are flat: each is one array, with or without a key."""

from __future__ import annotations

from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from ferrule._base.errors import Error, Status, listing
from ferrule._values.arrays import Value

#: Values in the model's axis order, each with its key or None. A value of None is Python's None.
Inputs = List[Tuple[Optional[str], Value]]
#: Values by the keys that `ferrule_model_call` documents, in the model's order.
Results = Dict[str, Value]
#: The key, dtype name and shape of each input of one call.
Examples = Sequence[Tuple[Optional[str], str, Tuple[int, ...]]]


def flatten(returned: Any) -> Results:
    """What a method returned, by key. None and strings are left out."""
    if hasattr(returned, "shape") and not isinstance(returned, np.generic):
        return {"output": returned}
    results: Results = {}
    if isinstance(returned, dict):
        for key, member in returned.items():
            _collect(member, str(key), results)
    else:
        _collect(returned, "output", results)
    return results


def _collect(value: Any, key: str, results: Results) -> None:
    if isinstance(value, (dict, tuple, list)):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            _collect(member, f"{key}_{step}", results)
    elif value is not None and not isinstance(value, str):
        if key in results:
            raise Error(Status.KEY, f'two of its results have the key "{key}". Rename one.')
        is_number = isinstance(value, (int, float, complex, np.generic))
        if is_number or hasattr(value, "shape"):
            results[key] = np.asarray(value) if is_number else value


def select(results: Results, outputs: Inputs, role: str = "outputs") -> list[Value]:
    """The result for each output: by key, or else in order among those that no key names."""
    keys = [key for key, _ in outputs if key is not None]
    if not keys and len(results) == len(outputs):
        return list(results.values())
    for key in keys:
        if key not in results:
            raise Error(Status.KEY, f'it has no result "{key}". Use one of: {listing(results)}.')
    rest = [value for key, value in results.items() if key not in keys]
    if (not keys or len(keys) < len(outputs)) and len(rest) != len(outputs) - len(keys):
        raise Error(
            Status.ARGUMENT,
            f"it got {len(outputs)} {role}, but has {len(results)} results: {listing(results)}. "
            "Pass one for each, or give every one the key of its result.",
        )
    return [rest.pop(0) if key is None else results[key] for key, _ in outputs]


def without_lone_key(inputs: Inputs) -> Inputs:
    """For where names are made up, as by exporters: a lone input can only be meant one way."""
    return [(None, inputs[0][1])] if len(inputs) == 1 else inputs


def call_leniently(call: Callable[[Inputs], Results], inputs: Inputs) -> Results:
    """A lone array can only be meant for the lone parameter, so it may lose its key here."""
    try:
        return call(inputs)
    except Error as error:
        if error.status != Status.KEY or len(inputs) != 1 or "no parameter" not in str(error):
            raise
    inputs[0] = None, inputs[0][1]
    return call(inputs)
