"""Runs any Python callable on NumPy arrays. It never imports torch for host arrays."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any, Callable, Collection, Sequence

import numpy as np

from ferrule._base.errors import Error, Status, describe
from ferrule._engines import Engine, Undo, only_forward
from ferrule._engines.declared import hidden_state
from ferrule._engines.python_code import PythonCode
from ferrule._engines.variables import Snapshots, Variable
from ferrule._values.arrays import to_numpy
from ferrule._values.binding import refuse_gradient
from ferrule._values.flat import Inputs, Results, flatten

_NUMBERS = ("int", "float", "bool")


class PythonSignature:
    """Matches inputs to a Python function, whose parameters need not declare anything."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self._signature: inspect.Signature | None = inspect.signature(function)
        except (TypeError, ValueError):
            self._signature = None

    def bind(self, inputs: Inputs) -> list[Any]:
        """The positional and the keyword arguments. Keys that name no parameter make a dict."""
        arguments = [value for key, value in inputs if key is None]
        keyed = {key: value for key, value in inputs if key is not None}
        if len(arguments) + len(keyed) < len(inputs):
            raise Error(Status.KEY, "two inputs have the same key. Pass each once.")
        if self._signature is None:
            return [arguments, keyed]
        parameters = self._signature.parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            entries = {key: keyed.pop(key) for key in list(keyed) if key not in parameters}
            arguments += [entries] if entries else []
        try:
            bound = self._signature.bind(*arguments, **keyed)
        except TypeError as error:
            raise Error(
                Status.ARGUMENT, f"the inputs do not fit {self._signature}: {error}. Check them."
            ) from error
        for name, value in bound.arguments.items():
            if _wants_number(parameters[name]) and getattr(value, "ndim", 1) == 0:
                refuse_gradient(name, "a number", value)
                bound.arguments[name] = value.item()
        return [bound.args, bound.kwargs]


def _wants_number(parameter: inspect.Parameter) -> bool:
    annotation = getattr(parameter.annotation, "__name__", parameter.annotation)
    return annotation in _NUMBERS or type(parameter.default).__name__ in _NUMBERS


def require_results(returned: Any) -> Any:
    if not flatten(returned):
        raise Error(
            Status.MODEL,
            f"it returned {type(returned).__name__}, which holds no array. Return the results: the "
            "model's inputs are copies, so writing to them has no effect.",
        )
    return returned


def find_attribute(owner: Any, key: str) -> Any:
    try:
        return functools.reduce(getattr, key.split("."), owner)
    except AttributeError as error:
        raise Error(Status.KEY, f'there is no attribute "{key}". Check its name.') from error


class FunctionEngine(Engine):
    """Nothing is known of what it does, so it gets copies, gives copies and keeps state."""

    name = "python"

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = PythonSignature(function)
        self._owner = getattr(function, "__self__", function)
        self._code, self._snapshots = PythonCode([function, self._owner]), Snapshots()

    def run(self, method: str, inputs: Inputs, wanted: Collection[str] | None) -> Results:
        only_forward(method)
        copies = [(key, v if v is None else to_numpy(v).copy()) for key, v in inputs]
        arguments, keywords = self._signature.bind(copies)
        try:
            returned = self._function(*arguments, **keywords)
        except BaseException as error:
            raise Error(Status.MODEL, f"the model failed: {describe(error)}") from error
        results = flatten(require_results(returned))
        return {key: _own_array(value) for key, value in results.items()}

    def keeps_state(self, method: str = "forward") -> bool:
        return True

    def snapshot(self, method: str) -> Undo:
        own = getattr(self._owner, "__dict__", {})
        attributes = [Variable(own, name) for name in own]
        return self._snapshots.take([*attributes, *self._code.own_variables])

    def attribute(self, key: str) -> Any:
        return find_attribute(self._owner, key)

    def draws(self, is_seeded: bool) -> bool:
        return is_seeded

    def generators(self, is_seeded: bool) -> Sequence[str]:
        return ["torch", "python"] if "torch" in sys.modules else ["python"]

    def checkpoint(self) -> dict[str, Any]:
        raise hidden_state("a Python function")

    def reset_unsaved(self) -> None:
        raise hidden_state("a Python function")


def _own_array(value: Any) -> np.ndarray[Any, Any]:
    array = np.asarray(to_numpy(value) if hasattr(value, "detach") else value)
    return array.astype(array.dtype.newbyteorder("="), order="C")
