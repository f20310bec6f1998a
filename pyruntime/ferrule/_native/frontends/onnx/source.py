"""An ONNX model as a source for the compiler."""

from __future__ import annotations

import functools
import warnings
from typing import Any, Callable, Dict, Optional

import numpy as np
import onnx

from ferrule._native.builders import halves, integers
from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.call import Call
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
from ferrule._native.frontends.source import Outcome, Refusal, Source, Trial
from ferrule._native.ir import REALS, Input, Node, Program, in_order
from ferrule._native.ir.scans import MOST_TURNS_IN_A_TRIAL, has_open_loops

Arrays = Dict[str, np.ndarray]
#: Opens a serialised model in ONNX Runtime, or gives the file's own session for None.
Opener = Callable[[Optional[bytes]], Any]

_OLDEST_OPSET = 7
#: Smaller initializers are literals, whose values may shape the graph.
_LEAST_WEIGHT = 16


class OnnxSource(Source):
    reference = "ONNX Runtime"

    def __init__(self, model: onnx.ModelProto, open_session: Opener) -> None:
        """The model holds all its weights, and is the source's to change."""
        self._model = rewriting.inlined(model)
        self._open_session = open_session
        rules = rewriting.unzip_maps, rewriting.split_transforms, rewriting.widen_unsigned_results
        changes = [rule(self._model) for rule in rules]
        if any(changes) and "" not in versions_of(self._model.opset_import):
            self._model.opset_import.append(onnx.helper.make_opsetid("", 13))
        self._draws = rewriting.standardise_noise(self._model)
        self._is_rewritten = any([*changes, self._draws, rewriting.is_misread(self._model)])
        self._may_not_end = False
        #: By the kind of all reals, or "" for the model's own. An error stands for one that failed.
        self._sessions: dict[str, Any] = {}
        graph = self._model.graph
        weights = {tensor.name for tensor in graph.initializer}
        self._inputs = [each for each in graph.input if each.name not in weights]
        self._outputs = [
            each.name
            for each in graph.output
            if each.type.tensor_type.elem_type != onnx.TensorProto.STRING
        ]
        self.keys = [each.name for each in self._inputs]
        types = [each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)]
        #: Its session takes and gives no such arrays.
        self._has_bfloat16 = onnx.TensorProto.BFLOAT16 in types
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
            assert each.node
            value = halves.rounded(each.node, each.half) if each.half else each.node
            scope.declare(each.key, value, declared.type.tensor_type.elem_type)
            if (own := scope.narrow[each.key]) in integers.NARROW:
                scope.checks.append(integers.range_check(each.node, own))
        for tensor in self._model.graph.initializer:
            if (
                tensor.data_type in map(tensors.code_of, (*REALS, *HALVES))
                and np.prod(tensor.dims) > _LEAST_WEIGHT
            ):
                read = functools.partial(tensors.values_of, tensor)
                scope.declare(tensor.name, graph.weight(tensor.name, read), tensor.data_type)
        results = dict(zip(self._outputs, scope.run(self._model.graph, wanted=self._outputs)))
        if not all(isinstance(each, Node) for each in results.values()):
            raise NotLowerable("one of its results is not a tensor")
        narrow = {key: dtype for key in results if (dtype := scope.narrow.get(key))}
        results.update((k, halves.rounded(results[k], x)) for k, x in narrow.items() if x in HALVES)
        self._may_not_end |= has_open_loops(in_order([*results.values(), *graph.measures.values()]))
        return Program(
            graph,
            inputs,
            results,
            checks=tuple(scope.checks),
            measures=dict(graph.measures),
            narrow_results={key: dtype for key, dtype in narrow.items() if dtype not in HALVES},
            half_results=frozenset(key for key, dtype in narrow.items() if dtype == "float16"),
        )

    def _session(self, kind: str) -> Any:
        if kind not in self._sessions:
            content = None
            if kind or self._is_rewritten or self._may_not_end:
                content = rewriting.for_runtime(self._model, self._draws)
                content = rewriting.in_kind(content, kind) if kind else content
            if content and self._may_not_end:
                content = rewriting.with_bounded_loops(content, MOST_TURNS_IN_A_TRIAL)
            try:
                self._sessions[kind] = self._open_session(content)
            except Exception as error:
                self._sessions[kind] = error
        if isinstance(self._sessions[kind], Exception):
            raise self._sessions[kind]
        return self._sessions[kind]

    def _run(self, trial: Trial, kind: str, by_evaluator: bool = False) -> Arrays:
        def converted(value: Any, dtype: str) -> np.ndarray:
            if dtype == "float16" and (abs(value) > halves.LARGEST[dtype]).any():
                raise Refusal(f"its reals are beyond {dtype}")
            return np.asarray(value, kind if kind and dtype in (*REALS, *HALVES) else dtype, "C")

        feed = {
            name: converted(trial.noise.get(n, 0), "float64") for name, n in self._draws.items()
        }
        for each in self._inputs:
            dtype = tensors.dtype_of(each.type.tensor_type.elem_type)
            if not integers.fit(trial.inputs[each.name], dtype):
                raise Refusal(f'"{each.name}" is beyond {dtype}')
            feed[each.name] = converted(trial.inputs[each.name], dtype)
        try:
            runner = self._evaluator(kind) if by_evaluator else self._session(kind)
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return dict(zip(self._outputs, map(np.asarray, runner.run(self._outputs, feed))))
        except Exception as error:
            raise Refusal(str(error)) from error.__cause__ or error

    def _run_if_able(self, trial: Trial, kind: str) -> Arrays | None:
        try:
            return self._run(trial, kind)
        except Refusal as refusal:
            if not is_beyond_runtime(refusal):
                raise
        return None

    def run(self, program: Program, trial: Trial) -> Outcome:
        """ONNX Runtime lacks many operators in float64, and most in bfloat16. It then runs the
        model in float32. What it cannot run at all goes to the onnx package's slow evaluator."""
        reals = {key: "float32" for key in program.half_results}
        results = None if self._has_bfloat16 else self._run_if_able(trial, "")
        if not results:
            reals = {key: x.dtype for key, x in program.results.items() if x.is_real}
            results = self._run_if_able(trial, "float32")
            self.is_coarser |= bool(results)
        kind = "float32" if self._has_bfloat16 else ""
        results = results or self._run(trial, kind, by_evaluator=True)
        return Outcome({key: x.astype(reals.get(key, x.dtype)) for key, x in results.items()})

    def run_in_float64(self, program: Program, trial: Trial) -> Outcome:
        try:
            return Outcome(self._run(trial, "float64"))
        except Refusal:
            return Outcome(self._run(trial, "float64", by_evaluator=True))
        finally:
            self._sessions.pop("float64", None)  # It holds a wide copy of every weight.

    def _evaluator(self, kind: str) -> Any:
        from onnx.reference import ReferenceEvaluator

        content = rewriting.for_runtime(self._model, self._draws)
        return ReferenceEvaluator(rewriting.in_kind(content, kind) if kind else content)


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
    return Input(declared.name, node, half=dtype if dtype in HALVES else None)
