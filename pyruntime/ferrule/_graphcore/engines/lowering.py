"""A native plan for a portable model, which takes and gives just what its anchors describe."""

from __future__ import annotations

from typing import Mapping

from ferrule._graphcore.engines.independence import coupling_in
from ferrule._graphcore.engines.ports import Ports
from ferrule._graphcore.engines.programs import Replica
from ferrule._graphcore.engines.source import AnchoredSource
from ferrule._native import NotLowerable
from ferrule._native.ir import REALS
from ferrule._native.lowering import Lowering
from ferrule._native.variants import siblings
from ferrule._native.variants.attempt import Attempt, Open
from ferrule._values.arrays import Value
from ferrule._values.flat import Examples


class _AnchoredLowering(Lowering):
    """Covers the anchors' rows only, so that any other call meets the batching rules."""

    def __init__(self, source: AnchoredSource, ports: Ports) -> None:
        self._anchored, self._ports = source, ports
        super().__init__(lambda: source)

    def add(self, examples: Examples | None) -> None:
        attempt = self._anchored.attempt(Open(name="rows"))
        if attempt.failure is not None:
            raise attempt.failure
        if coupling := coupling_in(attempt):
            raise NotLowerable(coupling)
        alone = siblings.with_other_answers(attempt, lambda extent: extent == 1)
        if not self._gives_anchors(attempt):
            raise NotLowerable("its results differ in type or shape from their anchors")
        self.add_attempts(attempt, filter(self._gives_anchors, alone))

    def _gives_anchors(self, attempt: Attempt) -> bool:
        pairs = zip(self._ports.inputs, self._ports.per_row)
        arrays = (attempt.arrays.get(port.name) for port, per_row in pairs if per_row)
        rows = next((node.shape[0] for node in arrays if node), None)
        return all(
            (result.dtype, result.shape) == (port.dtype, (rows, *port.shape[1:]))
            for result, port in zip(attempt.program.results.values(), self._ports.outputs)
        )


def lower_anchored(replica: Replica, ports: Ports, fed: Mapping[str, Value]) -> Lowering:
    if [program.method for program in replica.main] != ["forward"]:
        raise NotLowerable("its main program is not forward alone")
    kinds = {port.dtype for port in ports.inputs}
    if len(kinds) != 1 or not kinds <= set(REALS):
        raise NotLowerable("its inputs are not all real32 or all real64")
    if replica.number_parameters(replica.main[0]):
        raise NotLowerable("it takes a number that is no tensor")
    return _AnchoredLowering(AnchoredSource(replica, replica.main[0], ports, fed), ports)
