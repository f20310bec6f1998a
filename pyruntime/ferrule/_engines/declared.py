"""Inputs of a model that declares each one's dtype and shape, as exported graphs do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Sequence

from ferrule._base.errors import Error, Status
from ferrule._values.arrays import Value, cast_real, dtype_name, is_real
from ferrule._values.binding import Parameter, Signature
from ferrule._values.fills import Fills
from ferrule._values.flat import Inputs, without_lone_key


@dataclass(frozen=True)
class Declared:
    """A tensor input. An extent that may vary is a name, and a shape of None may be any."""

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None

    def __str__(self) -> str:
        extents = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.name}: {self.dtype}[{extents}]"

    def conform(self, value: Value) -> Value:
        """`value` in the declared dtype, if it fits."""
        fits = self.shape is None or (
            len(self.shape) == value.ndim
            and all(isinstance(a, str) or a == b for a, b in zip(self.shape, value.shape))
        )
        if not fits:
            raise Error(
                Status.SHAPE,
                f'input "{self.name}" has shape {list(value.shape)} in torch\'s axis order, but '
                f"the model takes {self}. If its axes are the wrong way round, load with the "
                "other `axes`. Otherwise export it with that axis dynamic.",
            )
        if is_real(value) and self.dtype in ("float16", "bfloat16", "float32", "float64"):
            return cast_real(value, self.dtype, f'input "{self.name}"')
        if dtype_name(value.dtype) != self.dtype:
            raise Error(
                Status.DTYPE,
                f'input "{self.name}" is {dtype_name(value.dtype)}, but the model takes {self}. '
                "Pass that type: only real kinds convert.",
            )
        return value


class FlatSignature(Signature):
    """Parameters that are the leaves of a model's arguments, some of which are `declared`."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        declared: Sequence[Declared],
        ignores_other_keys: bool = False,
    ) -> None:
        super().__init__(parameters)
        self._declared = {tensor.name: tensor for tensor in declared}
        self._keys = {None, *(parameter.name for parameter in parameters)}
        self.ignores_other_keys = ignores_other_keys
        #: Gives the model's fill values, if it may have any. Its engine sets this.
        self.find_fills: Callable[[], Fills | None] = lambda: None

    def bind(self, inputs: Inputs) -> list[Any]:
        if len(inputs) == len(self.parameters) == 1:
            inputs = without_lone_key(inputs)
        elif self.ignores_other_keys:
            inputs = [pair for pair in inputs if pair[0] in self._keys]
        arguments = zip(self.parameters, super().bind(inputs))
        return [
            self._conform(self._declared[parameter.name], value, inputs)
            if parameter.name in self._declared and value is not None
            else value
            for parameter, value in arguments
        ]

    def takes(self, key: str) -> bool:
        return key in self._keys

    def _conform(self, declared: Declared, value: Value, inputs: Inputs) -> Value:
        converted = declared.conform(value)
        if converted is not value and declared.dtype == "float64" and (fills := self.find_fills()):
            return fills.restored(value, converted, (each for _, each in inputs))
        return converted


def hidden_state(kind: str) -> Error:
    return Error(
        Status.ENGINE,
        f"any state inside {kind} is hidden from Ferrule, so it cannot be saved, restored or "
        "reset. Pass state as inputs and outputs, or use TorchScript.",
    )
