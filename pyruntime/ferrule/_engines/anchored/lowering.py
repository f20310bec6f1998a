"""A native plan for a portable model, which takes and gives just what its anchors describe."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, Mapping, Sequence

import torch

from ferrule._base.errors import Error
from ferrule._engines.anchored.ports import Ports
from ferrule._engines.anchored.programs import Replica
from ferrule._native import NotLowerable
from ferrule._native.format import Variant, Writer
from ferrule._native.graph import REALS, Graph
from ferrule._native.inputs import Examples, Parameter, Role
from ferrule._native.lowering import Candidate, Lowering
from ferrule._native.torchscript import ScriptSource
from ferrule._native.trace import Layout, Trace
from ferrule._values.arrays import Value, to_torch
from ferrule._values.flat import flatten


class _AnchoredSource(ScriptSource):
    """The module's `forward`, with the anchors as its parameters and results."""

    def __init__(self, replica: Replica, ports: Ports, fed: Mapping[str, Value]) -> None:
        super().__init__(replica.module)
        self._replica, self._ports = replica, ports
        self._fed = {name: to_torch(value) for name, value in fed.items()}
        self.parameters = [Parameter(port.name, Role.TENSOR) for port in ports.inputs]

    def _through(self, function: Any, arguments: Sequence[Any], fed: Mapping[str, Any]) -> Any:
        replica, (program,) = self._replica, self._replica.main
        values = {**fed, **{p.name: a for p, a in zip(self._ports.inputs, arguments)}}
        inputs = [(key, values[name]) for key, name in program.arguments]
        try:
            returned = function(replica.method("forward").signature.bind(inputs))
            results = replica.name_results(program, flatten(returned))
        except Error as error:
            raise NotLowerable(str(error)) from error
        return {port.name: results[port.name] for port in self._ports.outputs}

    def interpret(self, graph: Graph, arguments: Sequence[Any]) -> Any:
        fed = {name: self.constants.read(name, t.detach) for name, t in self._fed.items()}
        return self._through(functools.partial(super().interpret, graph), arguments, fed)

    def run(self, arguments: Sequence[Any]) -> Any:
        return self._through(super().run, arguments, self._fed)


class _AnchoredLowering(Lowering):
    """Covers one layout only, so that any other call meets the batching rules and their errors."""

    def __init__(self, source: _AnchoredSource, ports: Ports) -> None:
        self._ports = ports
        super().__init__(lambda: source)

    def _add(self, examples: Examples | None) -> None:
        pairs = list(zip(self._ports.inputs, self._ports.per_row))
        layout = Layout(
            shapes={port.name: port.shape[per_row:] for port, per_row in pairs},
            shared=frozenset(port.name for port, per_row in pairs if not per_row),
            kind=self._ports.inputs[0].dtype,
        )
        with torch.no_grad():
            traces = [Trace(self._source, layout)]
            if traces[0].failure:
                raise traces[0].failure
            if traces[0].graph.skips_one:
                traces.append(Trace(self._source, replace(layout, single_row=True)))
            pending = self._schedule(Candidate(t, ()) for t in traces if not t.failure)
        variants = self._check(pending)
        if not self._gives_anchors(variants[0], batch_axes=1):
            raise NotLowerable("its results differ in type or shape from their anchors")
        self._variants = variants[:1] + [v for v in variants[1:] if self._gives_anchors(v, 0)]
        self._writer = Writer(self._variants, self._data)
        self.plan = self._writer.write()

    def _gives_anchors(self, variant: Variant, batch_axes: int) -> bool:
        return all(
            result.dtype == port.dtype
            and result.axes == ((batch_axes, 1), *((0, extent) for extent in port.shape[1:]))
            for result, port in zip(variant.results, self._ports.outputs)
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
