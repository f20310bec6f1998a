"""The front end for TorchScript: walks a module's graph, and gives operators to the rules."""

from __future__ import annotations

import functools
import types
from typing import Any, Callable, Iterator, Sequence

import torch

from ferrule._native.constants import Constants
from ferrule._native.errors import Misfit, NotLowerable, WrongExtent
from ferrule._native.graph import Graph
from ferrule._native.inputs import Examples, Layout, Parameter, Role, weight_kinds
from ferrule._native.rules import Operator, apply
from ferrule._native.values import Extent, Rows

_MAX_CALL_DEPTH = 32


@functools.lru_cache(maxsize=None)
def _operator(schema: str) -> Operator:
    return Operator(torch._C.parse_schema(schema))


class _Instruction:
    """A node, read once: a model is interpreted many times, and torch's accessors are slow."""

    def __init__(self, node: Any) -> None:
        self.node = node
        self.kind = node.kind()
        self.inputs = [value.unique() for value in node.inputs()]
        self.outputs = [value.unique() for value in node.outputs()]

    @functools.cached_property
    def blocks(self) -> list[_Block]:
        return [_Block(block) for block in self.node.blocks()]

    @functools.cached_property
    def name(self) -> str:
        return self.node.s("name")

    @functools.cached_property
    def operator(self) -> Operator:
        schema = self.node.schema()
        if "::" not in schema:
            raise NotLowerable(f"it uses {self.kind}, which the native engine lacks")
        return _operator(schema)


class _Block:
    def __init__(self, block: Any) -> None:
        self.inputs = [value.unique() for value in block.inputs()]
        self.outputs = [value.unique() for value in block.outputs()]
        self.instructions = [_Instruction(node) for node in block.nodes()]


class _Object:
    """A module, or another object that belongs to one. The model may only read it."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.children: dict[str, _Object] = {}


def _parameter(name: str, annotation: Any) -> Parameter:
    kind = annotation.kind()
    if kind == "OptionalType":
        return _parameter(name, annotation.getElementType())
    if kind == "TupleType":
        members = [
            _parameter(f"{name}_{i}", member) for i, member in enumerate(annotation.elements())
        ]
        return Parameter(name, Role.TUPLE, tuple(members))
    if kind == "DictType" and annotation.getKeyType().kind() == "StringType":
        entry = _parameter(name, annotation.getValueType())
        return Parameter(name, Role.DICT if entry.role is Role.TENSOR else Role.OTHER)
    return Parameter(
        name, {"TensorType": Role.TENSOR, "FloatType": Role.FLOAT}.get(kind, Role.OTHER)
    )


class ScriptSource:
    ignores_other_keys = False

    def __init__(self, module: Any) -> None:
        if not module._c._has_method("forward"):
            raise NotLowerable("it has no forward method")
        self.constants = Constants()
        method = module._c._get_method("forward")
        self._root = _Object(module._c)
        self._graph = _inlined(method)
        self._block = _Block(self._graph)
        self.weight_kinds = weight_kinds(module)
        self.differentiates = any(map(self._graph.findNode, ("aten::grad", "aten::backward")))
        self.parameters = []
        for argument in method.schema.arguments[1:]:
            parameter = _parameter(argument.name, argument.type)
            if argument.has_default_value():
                parameter.has_default = True
                parameter.default = self.constants.read(
                    argument.name, functools.partial(getattr, argument, "default_value")
                )
            self.parameters.append(parameter)

    def declared_layouts(self, examples: Examples | None) -> Iterator[Layout]:
        return iter(())

    def interpret(self, graph: Graph, arguments: Sequence[Any]) -> Any:
        return _Interpreter(graph).block(self._block, [self._root, *arguments])[0]

    @functools.cached_property
    def _function(self) -> Any:
        """A copy of `forward`, because its executor remembers the shapes and mode of each run."""
        return torch._C._create_function_from_graph("forward", self._graph.copy())

    def run(self, arguments: Sequence[Any]) -> Any:
        with torch.jit.optimized_execution(False):
            return self._function(self._root.handle, *arguments)


def _inlined(method: Any) -> Any:
    graph = method.inlined_graph
    # In a module that has run without optimisation, each pass reaches only one call deeper.
    for _ in range(_MAX_CALL_DEPTH):
        if not graph.findNode("prim::CallMethod") and not graph.findNode("prim::CallFunction"):
            break
        torch._C._jit_pass_inline(graph)
    return graph


def _condition(value: Any) -> Any:
    if isinstance(value, Rows):
        raise NotLowerable("its control flow depends on data")
    if isinstance(value, Extent):
        raise NotLowerable("it loops over the rows of a batch")
    return value


class _Interpreter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values: dict[int, Any] = {}

    def block(self, block: _Block, arguments: Sequence[Any]) -> list[Any]:
        values = self.values
        values.update(zip(block.inputs, arguments))
        for instruction in block.instructions:
            inputs = [values[number] for number in instruction.inputs]
            primitive = _PRIMITIVES.get(instruction.kind)
            if primitive is not None:
                results = primitive(self, instruction, *inputs)
            else:
                result = apply(self.graph, instruction.operator, inputs)
                results = [result] if len(instruction.outputs) <= 1 else result
            values.update(zip(instruction.outputs, results))
        return [values[number] for number in block.outputs]

    def constant(self, instruction: _Instruction) -> list[Any]:
        output = instruction.node.output
        key = id(instruction)
        return [self.graph.constants.read(key, lambda: _constant_value(output()))]

    def get_attribute(self, instruction: _Instruction, owner: Any) -> list[Any]:
        name = instruction.name
        if not isinstance(owner, _Object):
            return [getattr(owner, name)]
        if name in owner.children:
            return [owner.children[name]]
        value = owner.handle.getattr(name)
        if isinstance(value, torch._C.ScriptObject):
            return [owner.children.setdefault(name, _Object(value))]
        # A trainer turns this on and off around its steps, which must not undo the plan.
        read = (lambda: value) if name == "training" else lambda: owner.handle.getattr(name)
        return [self.graph.constants.read((owner, name), read)]

    def set_attribute(self, instruction: _Instruction, owner: Any, value: Any) -> list[Any]:
        if not isinstance(owner, types.SimpleNamespace):
            raise NotLowerable(f'it keeps state in its attribute "{instruction.name}"')
        setattr(owner, instruction.name, value)
        return []

    def enter(self, instruction: _Instruction, manager: Any) -> list[Any]:
        if "torch.autograd.grad_mode" not in str(instruction.node.input().type()):
            raise NotLowerable("it has a `with` block other than torch.no_grad()")
        return [None]

    def branch(self, instruction: _Instruction, condition: Any) -> list[Any]:
        return self.block(instruction.blocks[0 if _condition(condition) else 1], [])

    def loop(self, instruction: _Instruction, limit: Any, going: Any, *carried: Any) -> Any:
        for turn in range(_condition(limit)):
            if not _condition(going):
                break
            self.graph.advance()
            going, *rest = self.block(instruction.blocks[0], [turn, *carried])
            carried = tuple(rest)
        return carried

    def unpack(self, instruction: _Instruction, items: Any) -> Any:
        self.graph.require(len(items), len(instruction.outputs))
        return items

    def chunk(self, instruction: _Instruction, tensor: Any) -> Any:
        arguments = [tensor, instruction.node.i("chunks"), instruction.node.i("dim")]
        operator = _operator(str(torch.ops.aten.chunk.default._schema))
        return self.unpack(instruction, apply(self.graph, operator, arguments))

    def fail(self, instruction: _Instruction, *message: Any) -> Any:
        if self.graph.comparison is None:
            raise Misfit("it raises an error")
        raise WrongExtent(*self.graph.comparison)


def _constant_value(output: Any) -> Any:
    return None if output.type().kind() == "FunctionType" else output.toIValue()


_PRIMITIVES: dict[str, Callable[..., Sequence[Any]]] = {
    "prim::Constant": _Interpreter.constant,
    "prim::GetAttr": _Interpreter.get_attribute,
    "prim::SetAttr": _Interpreter.set_attribute,
    "prim::CreateObject": lambda self, _: [types.SimpleNamespace()],
    "prim::Enter": _Interpreter.enter,
    "prim::Exit": lambda self, _, manager: [None],
    "prim::If": _Interpreter.branch,
    "prim::Loop": _Interpreter.loop,
    "prim::RaiseException": _Interpreter.fail,
    "prim::Uninitialized": lambda self, _: [None],
    "prim::unchecked_cast": lambda self, _, value: [value],
    "prim::ListConstruct": lambda self, _, *items: [list(items)],
    "prim::TupleConstruct": lambda self, _, *items: [items],
    "prim::DictConstruct": lambda self, _, *items: [dict(zip(items[::2], items[1::2]))],
    "prim::ListUnpack": _Interpreter.unpack,
    "prim::TupleUnpack": _Interpreter.unpack,
    "prim::TupleIndex": lambda self, _, items, index: [items[index]],
    "prim::ConstantChunk": _Interpreter.chunk,
}
