"""Runs a graph of ONNX on nodes, by a table of operators.

An operator is a function that takes the inputs by position, None for those left out, and the
attributes by name. It gets the `Step` if it has that parameter. So an attribute that it lacks is
refused. If it returns NotImplemented, the node is expanded as the standard defines it.
"""

from __future__ import annotations

import collections
import inspect
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Iterable, Iterator, MutableMapping, Sequence, TypeVar

import onnx
from onnx import helper

from ferrule._native.builders import dtypes, halves, integers, shapes
from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.onnx import tensors
from ferrule._native.frontends.onnx.extents import Extents, is_small, require_outside_scans
from ferrule._native.ir import Check, Graph, Node, Size, in_order, sizes
from ferrule._native.ir import primitives as p

_F = TypeVar("_F", bound=Callable[..., Any])

#: By name, after the domain and a dot if that is not the standard one.
OPERATORS: dict[str, Callable[..., Any]] = {}

#: A narrow integer may overflow in these.
_OVERFLOWING = (
    *("Cast", "CastLike", "Add", "Sub", "Mul", "Neg", "Abs", "Pow", "Div", "Sum", "BitwiseNot"),
    *("CumSum", "CumProd", "MatMul", "Gemm", "Einsum", "ScatterND", "ScatterElements"),
    *("ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare", "PRelu"),
)
#: Reals of 16 bits are rounded on their way into these.
_ROUNDING = ("Cast", "CastLike", "Equal")
#: Their integers are int64 whatever they are given.
_COUNTING = frozenset(["Shape", "Size", "ArgMax", "ArgMin", "NonZero", "SequenceLength"])
#: Which input has the dtype of the result, where that is not the first.
_TYPED_BY = {"Where": 1, "CastLike": 1, "OneHot": 2}


def operator(*names: str) -> Callable[[_F], _F]:
    def enter(function: _F) -> _F:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return enter


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def name_of(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type


def versions_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.type == each.GRAPH)


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def definition_of(node: onnx.NodeProto, versions: dict[str, int]) -> Any:
    """The operator's schema, if the standard defines it by other operators."""
    domain = _domain(node.domain)
    try:
        schema: Any = onnx.defs.get_schema(node.op_type, versions.get(domain, 0), domain)
    except onnx.defs.SchemaError:
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


@dataclass
class Scope:
    """The values of one graph of ONNX, and of those around it."""

    graph: Graph
    extents: Extents
    versions: dict[str, int]
    #: Nodes, and lists of them for sequences.
    values: collections.ChainMap[str, Any] = field(default_factory=collections.ChainMap)
    #: The dtypes of those that are narrower than their nodes'. As in ONNX Runtime, a 16-bit real
    #: is rounded only where it is cast or leaves the model.
    narrow: MutableMapping[str, str | None] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    #: The numbers of the draws, by the name of the value.
    draws: dict[str, int] = field(default_factory=dict)
    #: Within a loop, this gives the element of a tensor along an axis at an index, or None.
    item_at: Callable[[Node, int, Node], Node | None] | None = None

    def inner(self, **changes: Any) -> Scope:
        narrow = collections.ChainMap({}, self.narrow)
        return replace(self, **{"values": self.values.new_child(), "narrow": narrow, **changes})

    def declare(self, name: str, value: Any, code: int) -> None:
        self.values[name] = value
        if code:
            self.narrow[name] = _narrow_dtype(code)

    def run(
        self, graph: onnx.GraphProto, inputs: Sequence[Any] = (), wanted: Sequence[str] = ()
    ) -> list[Any]:
        if graph.sparse_initializer:
            raise NotLowerable("it has sparse weights")
        for tensor in graph.initializer:
            if tensor.name not in self.values.maps[0] and tensor.data_type != tensor.STRING:
                self.declare(tensor.name, tensors.constant(self.graph, tensor), tensor.data_type)
        for declared, value in zip(graph.input, inputs):
            self.declare(declared.name, value, declared.type.tensor_type.elem_type)
        return self.run_nodes(graph.node, wanted or [each.name for each in graph.output])

    def run_nodes(self, nodes: Sequence[onnx.NodeProto], wanted: Sequence[str]) -> list[Any]:
        for node in needed_nodes(nodes, wanted):
            Step(self, node).take()
        return [self.values[name] for name in wanted]


def needed_nodes(nodes: Sequence[onnx.NodeProto], wanted: Sequence[str]) -> list[onnx.NodeProto]:
    """Those that the wanted values come from, each after its inputs."""
    maker = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    order: dict[int, None] = {}
    entered, pending = set(), [maker[name] for name in reversed(wanted) if name in maker]
    while pending:
        index = pending[-1]
        if index in entered:
            order[pending.pop()] = None
            continue
        entered.add(index)
        inner = list(all_nodes([nodes[index]]))
        read = [name for each in inner for name in each.input]
        read += [out.name for each in inner for graph in subgraphs(each) for out in graph.output]
        pending += [maker[n] for n in reversed(read) if n in maker and maker[n] not in entered]
    return [nodes[index] for index in order]


def _may_count_turns(x: Node) -> bool:
    sources = [node.op for node in in_order([x]) if not node.inputs]
    return x.count == 1 and sources.count("parameter") == 1 and "input" not in sources


def _narrow_dtype(code: int) -> str | None:
    return next((dtype for dtype in dtypes.NARROWER if tensors.code_of(dtype) == code), None)


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [each.decode() for each in value]
    return value.decode() if attribute.type == attribute.STRING else value


class Step:
    """One node of ONNX, and what its operator may ask."""

    def __init__(self, scope: Scope, node: onnx.NodeProto) -> None:
        self.scope, self.node, self.graph = scope, node, scope.graph
        self.version = scope.versions.get(_domain(node.domain), 0)
        if unknown := [name for name in node.input if name and scope.values.get(name) is None]:
            raise NotLowerable(f'its value "{unknown[0]}" is not a tensor of numbers')
        self._inputs: list[Any] = [scope.values[name] if name else None for name in node.input]
        if node.op_type in _ROUNDING and (kind := scope.narrow.get(node.input[0])) in HALVES:
            count = 2 if node.op_type == "Equal" else 1
            self._inputs[:count] = [halves.rounded(x, kind) for x in self._inputs[:count]]
        self._attributes = {each.name: _attribute(each) for each in node.attribute}
        #: The narrow dtypes of the results, from an operator that runs other nodes.
        self.result_dtypes: list[str | None] = []

    def run_body(self, scope: Scope, body: onnx.GraphProto, inputs: Sequence[Any]) -> list[Any]:
        """An input that declares no type has that of the node's input in its place."""
        for inner, outer in zip(body.input, self.node.input):
            scope.narrow[inner.name] = self.scope.narrow.get(outer)
        return scope.run(body, inputs)

    def check(self, holds: Node, message: str) -> None:
        """What sizes alone decide is a condition of the plan instead."""
        if not is_small(holds) or not all(self.scope.extents.known(holds)):
            self.scope.checks.append(Check(holds, message))

    def sizes(self, given: Any) -> list[Size]:
        """The elements of an input, or of the attribute that it was in older opsets."""
        if not isinstance(given, Node):
            return list(given)
        given = p.cast(given, "int64")
        known = self.scope.extents.known(given)
        return [self._measured(given, i) if size is None else size for i, size in enumerate(known)]

    def _measured(self, x: Node, index: int) -> Size:
        element = shapes.select(shapes.flatten(x), 0, index)
        require_outside_scans(element)
        self.check(element >= 0, "a size that the model computes is negative")
        return self.graph.measure(element)

    def numbers(self, given: Any) -> list[int]:
        """Integers that shape the graph, such as axes."""
        known: Any = self.scope.extents.known(given) if isinstance(given, Node) else given
        if None in known:
            raise NotLowerable(f"values choose the axes or steps of its {self.node.op_type}")
        return list(map(self.graph.conditions.fix, known))

    def take(self) -> None:
        node, function = self.node, OPERATORS.get(name_of(self.node))
        self.graph.origin = f'{node.op_type} "{node.name or node.output[0]}"'
        results: Any = NotImplemented
        if function:
            given = {"step": self} if "step" in inspect.signature(function).parameters else {}
            try:
                results = function(*self._inputs, **self._attributes, **given)
            except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
                reason = f"it uses {name_of(node)} in a form that the native engine lacks"
                raise NotLowerable(reason) from error
        if results is NotImplemented:
            results = self._expand()
        results = results if isinstance(results, tuple) else (results,)
        if any(node.output[len(results) :]):
            raise NotLowerable(f"it uses a result of {name_of(node)} that the native engine lacks")
        for index, (name, value) in enumerate(zip(node.output, results)):
            self.scope.narrow[name] = None
            self.scope.values[name] = self._finished(index, value) if name else None

    def _finished(self, index: int, value: Any) -> Any:
        if not isinstance(value, Node):
            return value
        settled = self.scope.extents.settled(value)
        dtype = self._narrow_result(index)
        if dtype in HALVES and value.is_real:
            self.scope.narrow[self.node.output[index]] = dtype
            return halves.rounded(value, dtype) if self.node.op_type in _ROUNDING else value
        if dtype in integers.NARROW and value.dtype == "int64":
            self.scope.narrow[self.node.output[index]] = dtype
            # Sizes and the counters of loops are taken to fit in int32, where TensorFlow has them.
            is_size = dtype == "int32" and (settled is not None or _may_count_turns(value))
            if self.node.op_type in _OVERFLOWING and not is_size:
                source: Any = self._inputs[-1 if self.node.op_type == "Pow" else 0]
                return (integers.from_reals if source.is_real else integers.wrapped)(value, dtype)
        return settled or value

    def _narrow_result(self, index: int) -> str | None:
        kind, given = self.node.op_type, self._attributes
        if self.result_dtypes:
            return self.result_dtypes[index]
        if kind in _COUNTING or (index and kind in ("TopK", "MaxPool")):
            return None
        if isinstance(given.get("value"), onnx.TensorProto):
            return _narrow_dtype(given["value"].data_type)
        if "to" in given or "dtype" in given:
            return _narrow_dtype(given.get("to") or given["dtype"])
        is_typed = self.node.input and kind not in ("ConstantOfShape", "Loop")
        return self.scope.narrow.get(self.node.input[_TYPED_BY.get(kind, 0)]) if is_typed else None

    def _expand(self) -> tuple[Any, ...]:
        schema = definition_of(self.node, self.scope.versions)
        if schema is None:
            raise NotLowerable(f"it uses {name_of(self.node)}, which the native engine lacks")
        body = onnx.FunctionProto.FromString(self._body_of(schema))
        given = {key: each.default_value for key, each in schema.attributes.items()}
        given.update((each.name, each) for each in self.node.attribute)
        for node in all_nodes(body.node):
            for attribute in [each for each in node.attribute if each.ref_attr_name]:
                name, source = attribute.name, given[attribute.ref_attr_name]
                attribute.CopyFrom(source)
                attribute.name = name
                if not source.type:
                    node.attribute.remove(attribute)
        missing = [None] * len(body.input)
        scope = self.scope.inner(
            values=collections.ChainMap(dict(zip(body.input, self._inputs + missing))),
            narrow=dict(zip(body.input, map(self.scope.narrow.get, self.node.input))),
            versions={**self.scope.versions, **versions_of(body.opset_import)},
        )
        wanted = [own for own, name in zip(body.output, self.node.output) if name]
        results = iter(scope.run_nodes(body.node, wanted))
        self.result_dtypes = [scope.narrow.get(name) for name in body.output]
        return tuple(next(results) if name else None for name in self.node.output)

    def _body_of(self, schema: Any) -> bytes:
        def nearest(versions: Sequence[int]) -> int:
            return max((each for each in versions if each <= self.version), default=min(versions))

        if schema.has_function:
            return schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
        types = [
            helper.make_tensor_type_proto(
                tensors.code_of(self.scope.narrow.get(name) or x.dtype),
                [None if isinstance(n, sizes.Formula) else n for n in x.shape],
            )
            if isinstance(x, Node)
            else onnx.TypeProto()
            for name, x in zip(self.node.input, self._inputs)
        ]
        return schema.get_context_dependent_function_with_opset_version(
            nearest(schema.context_dependent_function_opset_versions),
            self.node.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
