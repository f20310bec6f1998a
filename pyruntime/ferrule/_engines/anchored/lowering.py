"""A native plan for a portable model, which takes and gives just what its anchors describe."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from ferrule._base.errors import Error
from ferrule._engines.anchored.ports import Ports
from ferrule._engines.anchored.programs import Replica
from ferrule._native import NotLowerable
from ferrule._native.frontends.source import Trial
from ferrule._native.frontends.torch.attributes import Attributes
from ferrule._native.frontends.torch.torchscript import ScriptSource
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import REALS, Program
from ferrule._native.lowering import Lowering
from ferrule._native.passes import noise
from ferrule._native.variants import siblings
from ferrule._native.variants.attempt import Attempt, Open, Supposition
from ferrule._values.arrays import Value, to_torch
from ferrule._values.binding import Parameter
from ferrule._values.flat import Examples, flatten


class _AnchoredSource(ScriptSource):
    """The module's `forward`, with the anchors as its parameters and results."""

    def __init__(self, replica: Replica, ports: Ports, fed: Mapping[str, Value]) -> None:
        super().__init__(replica.module)
        self._replica, self._ports = replica, ports
        self._fed = {name: to_torch(value) for name, value in fed.items()}
        self.parameters = [Parameter(port.name) for port in ports.inputs]

    def _bound(self, arguments: Sequence[Any], fed: Mapping[str, Any]) -> list[Any]:
        values = {**fed, **{port.name: x for port, x in zip(self._ports.inputs, arguments)}}
        inputs = [(key, values[name]) for key, name in self._replica.main[0].arguments]
        try:
            return self._replica.method("forward").signature.bind(inputs)
        except Error as error:
            raise NotLowerable(str(error)) from error

    def forward(self, walk: Walk, attributes: Attributes, arguments: Sequence[Any]) -> Any:
        fed = {name: attributes.hold(f"fed {name}", x.detach) for name, x in self._fed.items()}
        return super().forward(walk, attributes, self._bound(arguments, fed))

    def arguments(self, program: Program, trial: Trial) -> list[Any]:
        return self._bound(super().arguments(program, trial), self._fed)

    def results_of(self, returned: Any) -> dict[str, Any]:
        results = self._replica.name_results(self._replica.main[0], flatten(returned))
        return {port.name: results[port.name] for port in self._ports.outputs}


class _AnchoredLowering(Lowering):
    """Covers the anchors' rows only, so that any other call meets the batching rules."""

    def __init__(self, source: _AnchoredSource, ports: Ports) -> None:
        self._ports = ports
        super().__init__(lambda: source)

    def add(self, examples: Examples | None) -> None:
        shapes = {
            port.name: (Open(), *port.shape[1:]) if per_row else tuple(port.shape)
            for port, per_row in zip(self._ports.inputs, self._ports.per_row)
        }
        attempt = Attempt(self.source, Supposition({}, shapes, self._ports.inputs[0].dtype))
        if attempt.failure is not None:
            raise attempt.failure
        if attempt.program.slots or noise.draws_of(attempt.program):
            raise NotLowerable("it keeps state or draws random numbers for each micro-batch")
        if len(attempt.symbols) != 1 or attempt.symbols != attempt.independent:
            raise NotLowerable("it mixes the rows of a batch, or fixes their number")
        alone = list(siblings.with_other_answers(attempt, lambda extent: extent > 0))
        if any(other.symbols for other in alone) or attempt.program.checks:
            raise NotLowerable("what it does depends on the batch as a whole")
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
    passed = {name: fed[name] for _, name in replica.main[0].arguments if name in fed}
    return _AnchoredLowering(_AnchoredSource(replica, ports, passed), ports)
