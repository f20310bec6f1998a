"""A portable model's program as the compiler reads it: from its anchors to its anchors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping, Sequence

from ferrule._base.errors import Error
from ferrule._graphcore.engines.ports import Ports
from ferrule._graphcore.engines.programs import Program, Replica, signature_of
from ferrule._native import NotLowerable, ir
from ferrule._native.frontends.source import Trial
from ferrule._native.frontends.torch.attributes import Attributes
from ferrule._native.frontends.torch.parameters import as_number
from ferrule._native.frontends.torch.torchscript import ScriptSource
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.variants.attempt import Attempt, Open, Supposition
from ferrule._values.arrays import Value, to_torch
from ferrule._values.binding import Parameter, ParameterKind, Signature
from ferrule._values.flat import Inputs, flatten


class AnchoredSource(ScriptSource):
    def __init__(
        self, replica: Replica, program: Program, ports: Ports, fed: Mapping[str, Value]
    ) -> None:
        """`fed` has the values of the anchors that the caller does not fill."""
        super().__init__(replica.module, program.method)
        self._replica, self._program, self._ports = replica, program, ports
        passed = [name for _, name in program.arguments if name in fed]
        self._fed = {name: to_torch(fed[name]) for name in passed}
        self._signature = signature_of(replica, program.method)
        self.parameters = [Parameter(port.name) for port in ports.inputs]

    def attempt(self, rows: int | Open) -> Attempt:
        """For this many rows of the anchors' shapes."""
        ports = self._ports
        shapes = {
            port.name: (rows, *port.shape[1:]) if per_row else port.shape
            for port, per_row in zip(ports.inputs, ports.per_row)
        }
        return Attempt(self, Supposition({port.name: port.dtype for port in ports.inputs}, shapes))

    def _inputs(self, arguments: Sequence[Any], fed: Mapping[str, Any]) -> Inputs:
        values = {**fed, **{port.name: x for port, x in zip(self._ports.inputs, arguments)}}
        return [(key, values[name]) for key, name in self._program.arguments]

    def forward(self, walk: Walk, attributes: Attributes, arguments: Sequence[Any]) -> Any:
        fed = {name: attributes.hold(f"fed {name}", x.detach) for name, x in self._fed.items()}
        own = self._signature.parameters
        numbers = self._replica.number_parameters(self._program)
        if any(each.members for each in numbers):
            raise NotLowerable("it takes a container of numbers")
        as_tensors = [replace(p, kind=ParameterKind.TENSOR) if p in numbers else p for p in own]
        try:
            bound = Signature(as_tensors).bind(self._inputs(arguments, fed))
        except Error as error:
            raise NotLowerable(str(error)) from error
        given = [as_number(walk, x, p.kind) if p in numbers else x for p, x in zip(own, bound)]
        return super().forward(walk, attributes, given)

    def arguments(self, program: ir.Program, trial: Trial) -> list[Any]:
        return self._signature.bind(self._inputs(super().arguments(program, trial), self._fed))

    def results_of(self, returned: Any) -> dict[str, Any]:
        results = self._replica.name_results(self._program, flatten(returned))
        return {
            port.name: results[port.name] for port in self._ports.outputs if port.name in results
        }
