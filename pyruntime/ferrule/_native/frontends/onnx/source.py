"""An ONNX model as a source for the compiler."""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy as np
import onnx
from onnx import inliner, numpy_helper

from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.onnx import is_beyond_runtime, operators, rewriting, tensors  # noqa: F401
from ferrule._native.frontends.onnx.extents import Extents
from ferrule._native.frontends.onnx.scope import (
    OPERATORS,
    Scope,
    all_nodes,
    definition_of,
    name_of,
    needed_nodes,
    versions_of,
)
from ferrule._native.frontends.source import Call, Outcome, Refusal, Source, Trial
from ferrule._native.ir import REALS, Input, Node, Program

#: Opens a serialised model in ONNX Runtime.
Opener = Callable[[bytes], Any]

_OLDEST_OPSET = 7
#: Smaller initializers are literals, whose values may shape the graph.
_LEAST_WEIGHT = 16


class OnnxSource(Source):
    reference = "ONNX Runtime"

    def __init__(self, model: onnx.ModelProto, open_session: Opener) -> None:
        """The model holds all its weights, and is the source's to change."""
        self._model = inliner.inline_local_functions(model) if model.functions else model
        self._open_session = open_session
        rewriting.standardise_erfc(self._model)
        self._draws = rewriting.standardise_noise(self._model)
        graph = self._model.graph
        weights = {tensor.name for tensor in graph.initializer}
        self._inputs = [each for each in graph.input if each.name not in weights]
        self._outputs = [each.name for each in graph.output]
        self.keys = [each.name for each in self._inputs]
        self.is_declared = all(each.type.tensor_type.HasField("shape") for each in self._inputs)
        self._require_operators()

    def _require_operators(self) -> None:
        versions = versions_of(self._model.opset_import)
        if not _OLDEST_OPSET <= versions.get("", _OLDEST_OPSET) <= onnx.defs.onnx_opset_version():
            raise NotLowerable(
                f"its opset is {versions['']}, and the native engine reads {_OLDEST_OPSET} to "
                f"{onnx.defs.onnx_opset_version()} with this version of the onnx package"
            )
        lacking = {
            name_of(node): None
            for node in all_nodes(needed_nodes(self._model.graph.node, self._outputs))
            if name_of(node) not in OPERATORS and definition_of(node, versions) is None
        }
        if lacking:
            raise NotLowerable(f"it uses {', '.join(lacking)}, which the native engine lacks")

    def interpret(self, call: Call) -> Program:
        graph = call.graph
        versions = versions_of(self._model.opset_import)
        scope = Scope(graph, Extents(graph), versions, draws=self._draws)
        inputs = tuple(_input(call, each) for each in self._inputs)
        for declared, each in zip(self._inputs, inputs):
            scope.declare(each.key, each.node, declared.type.tensor_type.elem_type)
        for tensor in self._model.graph.initializer:
            if tensors.dtype_of(tensor.data_type) in REALS and np.prod(tensor.dims) > _LEAST_WEIGHT:
                read = functools.partial(numpy_helper.to_array, tensor)
                scope.values[tensor.name] = graph.weight(tensor.name, read)
        results = dict(zip(self._outputs, scope.run(self._model.graph)))
        if not all(isinstance(each, Node) for each in results.values()):
            raise NotLowerable("one of its results is not a tensor")
        return Program(
            graph,
            inputs,
            results,
            checks=tuple(scope.checks),
            measures=dict(graph.measures),
            narrow_results={key: dtype for key in results if (dtype := scope.narrow.get(key))},
        )

    @functools.cached_property
    def _session(self) -> Any:
        return self._open_session(rewriting.with_noise_as_inputs(self._model, self._draws))

    @functools.cached_property
    def _session_in_float32(self) -> Any:
        content = rewriting.with_noise_as_inputs(self._model, self._draws)
        return self._open_session(rewriting.in_float32(content))

    def _run_in_some_kind(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        """ONNX Runtime lacks many operators in float64. It then runs the model in float32."""
        try:
            return self._session.run(self._outputs, feed)
        except Exception as error:
            if not is_beyond_runtime(error):
                raise
        feed = {key: x.astype("float32") if x.dtype == "float64" else x for key, x in feed.items()}
        return self._session_in_float32.run(self._outputs, feed)

    def run(self, program: Program, trial: Trial) -> Outcome:
        feed = {
            each.name: np.asarray(
                trial.inputs[each.name], tensors.dtype_of(each.type.tensor_type.elem_type), "C"
            )
            for each in self._inputs
        }
        for name, draw in self._draws.items():
            feed[name] = np.asarray(trial.noise.get(draw, 0), "float64", "C")
        try:
            results = self._run_in_some_kind(feed)
        except Exception as error:
            raise Refusal(str(error)) from error
        return Outcome(dict(zip(self._outputs, results)))


def _input(call: Call, declared: onnx.ValueInfoProto) -> Input:
    if not declared.type.HasField("tensor_type"):
        raise NotLowerable(f'its input "{declared.name}" is not a tensor')
    tensor = declared.type.tensor_type
    dtype = tensors.dtype_of(tensor.elem_type)
    # Some exporters write 0 or -1 for an extent that varies.
    shape = [
        each.dim_value if each.dim_value > 0 else each.dim_param or None
        for each in tensor.shape.dim
    ]
    node = call.array(declared.name, dtype, shape if tensor.HasField("shape") else None)
    return Input(declared.name, node, is_exact=dtype not in REALS)
