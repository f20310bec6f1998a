"""A portable model for the native engine, which takes and gives just what its anchors describe."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from ferrule._graphcore.engines.independence import coupling_in
from ferrule._graphcore.engines.ports import Ports
from ferrule._graphcore.engines.programs import Replica
from ferrule._graphcore.engines.source import AnchoredSource
from ferrule._native import NotLowerable
from ferrule._native.frontends.call import Call
from ferrule._native.frontends.torch.attributes import Attributes
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import REALS, Program
from ferrule._native.variants.attempt import Open
from ferrule._values.arrays import Value


class PlannedSource(AnchoredSource):
    """It declares the anchors' rows, so that any other call meets the batching rules."""

    is_declared = True

    def __init__(self, replica: Replica, ports: Ports, fed: Mapping[str, Value]) -> None:
        if [program.method for program in replica.main] != ["forward"]:
            raise NotLowerable("its main program is not forward alone")
        kinds = {port.dtype for port in ports.inputs}
        if len(kinds) != 1 or not kinds <= set(REALS):
            raise NotLowerable("its inputs are not all real32 or all real64")
        if replica.number_parameters(replica.main[0]):
            raise NotLowerable("it takes a number that is no tensor")
        super().__init__(replica, replica.main[0], ports, fed)
        self.keys = [port.name for port in ports.inputs]
        attempt = AnchoredSource(replica, replica.main[0], ports, fed).attempt(Open(name="rows"))
        if attempt.failure is not None:
            raise attempt.failure
        if coupling := coupling_in(attempt):
            raise NotLowerable(coupling)

    def walk(self, walk: Walk, attributes: Attributes) -> tuple[Any, Callable[[], Program]]:
        for port, per_row in zip(self._ports.inputs, self._ports.per_row):
            walk.call.array(
                port.name, port.dtype, ("rows", *port.shape[1:]) if per_row else port.shape
            )
        return super().walk(walk, attributes)

    def interpret(self, call: Call) -> Program:
        program, ports = super().interpret(call), self._ports
        names = (port.name for port, per_row in zip(ports.inputs, ports.per_row) if per_row)
        rows = next((call.array(name).shape[0] for name in names), None)
        if any(
            (result.dtype, result.shape) != (port.dtype, (rows, *port.shape[1:]))
            for result, port in zip(program.results.values(), ports.outputs)
        ):
            raise NotLowerable("its results differ in type or shape from their anchors")
        return program
