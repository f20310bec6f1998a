"""What the IPU engine and the portable one share: from any call to calls of fixed shapes."""

from __future__ import annotations

import abc
import itertools
from typing import Any, Collection, Iterable, Sequence

import numpy as np

from ferrule._base.errors import Error, Status, listing
from ferrule._engines import Engine, only_forward
from ferrule._graphcore.engines.ports import Ports
from ferrule._values import batching
from ferrule._values.arrays import Value
from ferrule._values.binding import Parameter, Signature
from ferrule._values.flat import Inputs, Results
from ferrule.popef._conventions import Facts

HAS_STATE = "it has state"


class AnchoredEngine(Engine):
    narrows = True

    def __init__(self, ports: Ports, facts: Facts) -> None:
        self.ports = ports
        self._facts = facts
        self._signature = Signature([Parameter(port.name) for port in ports.inputs])

    @abc.abstractmethod
    def execute(self, calls: Iterable[Sequence[Value]]) -> list[list[Value]]:
        """The outputs of each call, given inputs of the ports' types and call shapes."""

    @abc.abstractmethod
    def find_coupling(self, examples: Sequence[Value]) -> str:
        """Why a batch cannot be split and padded, or "". `examples` may have any number of rows."""

    def execute_one(self, values: Sequence[Value]) -> list[Value]:
        return self.execute([values])[0]

    def run(self, method: str, inputs: Inputs, wanted: Collection[str] | None) -> Results:
        only_forward(method)
        values = self.bind(inputs)
        if self.is_exact(values):
            outputs = self.execute_one(self._expand(values))
        else:
            outputs = self._run_split(values)
        return {port.name: value for port, value in zip(self.ports.outputs, outputs)}

    def bind(self, inputs: Inputs) -> list[Value]:
        return [
            batching.cast(value, port.dtype, f'input "{port.name}"')
            for port, value in zip(self.ports.inputs, self._signature.bind(inputs))
        ]

    def _fits(self, index: int, value: Value) -> bool:
        port, shape = self.ports.inputs[index], tuple(value.shape)
        is_one_for_all = shape == port.shape and self.ports.is_shared(index)
        return is_one_for_all or shape == port.call_shape(self.ports.schedule.iterations)

    def is_exact(self, values: Sequence[Value]) -> bool:
        return all(self._fits(index, value) for index, value in enumerate(values))

    def _expand(self, values: Sequence[Value]) -> list[Value]:
        """Repeat the inputs that were given once for all micro-batches."""
        iterations = self.ports.schedule.iterations
        return [
            batching.concatenate([value] * (iterations * port.copies))
            if tuple(value.shape) == port.shape
            else value
            for port, value in zip(self.ports.inputs, values)
        ]

    def _run_split(self, values: list[Value]) -> list[Value]:
        ports = self.ports
        rows = self._count_rows(values)
        if not rows:
            return [np.empty((0, *port.shape[1:]), port.dtype) for port in ports.outputs]
        parts = [
            batching.split(value, ports.rows) if per_row else itertools.repeat(value)
            for value, per_row in zip(values, ports.per_row)
        ]
        outputs = self.execute(map(self._expand, zip(*parts)))
        for port, *results in zip(ports.outputs, *outputs):
            if any(len(result) != ports.rows for result in results):
                raise self._needs_exact(values, f'its output "{port.name}" is not per row')
        return [batching.join(results, rows) for results in zip(*outputs)]

    def _count_rows(self, values: list[Value]) -> int:
        """The size of a batch that may be split."""
        ports = self.ports
        if ports.coupling():
            raise self._needs_exact(values, ports.coupling())
        counts = {}
        for port, value, per_row in zip(ports.inputs, values, ports.per_row):
            shape = tuple(value.shape)
            if len(shape) != len(port.shape) or shape[per_row:] != port.shape[per_row:]:
                expected = ", ".join(map(str, ("batch",) * per_row + port.shape[per_row:]))
                raise Error(
                    Status.SHAPE,
                    f'input "{port.name}" has shape {list(shape)}, but the model takes '
                    f"[{expected}], in torch's axis order. Check the array, and `axes`.",
                )
            if per_row:
                counts[port.name] = shape[0]
        if len(set(counts.values())) > 1:
            raise Error(
                Status.SHAPE,
                f"its inputs {listing(counts)} have batches of {list(counts.values())}. Give them "
                "all the same.",
            )
        coupling = self.find_coupling(values)
        if coupling:
            raise self._needs_exact(values, coupling)
        return max(counts.values())

    def _needs_exact(self, values: list[Value], reason: str) -> Error:
        index = next(i for i, value in enumerate(values) if not self._fits(i, value))
        port, iterations = self.ports.inputs[index], self.ports.schedule.iterations
        return Error(
            Status.SHAPE,
            f'input "{port.name}" has shape {list(values[index].shape)}, but the model takes '
            f"exactly {list(port.call_shape(iterations))} in torch's axis order (micro-batch x "
            f"{iterations} iterations x {port.copies} replicas). A batch cannot be split or padded "
            f"because {reason}. Pass that shape, or export the model for yours.",
        )

    def attribute(self, key: str) -> Any:
        if key not in self._facts:
            raise Error(
                Status.KEY,
                f'there is no attribute "{key}". Its PopEF attributes are: {listing(self._facts)}.',
            )
        return self._facts.attribute(key)
