"""Follows TorchScript's control flow, and gives its operators to `operators.apply`."""

from __future__ import annotations

import functools
import types
from typing import Any, Callable, Sequence

import torch

from ferrule._native.errors import DependsOnValues, Misfit, NotLowerable
from ferrule._native.frontends.torch import branches, containers, loops, operators, queries, scalars
from ferrule._native.frontends.torch.attributes import Attributes
from ferrule._native.frontends.torch.rules import Number
from ferrule._native.frontends.torch.script_code import Block, Instruction, Place
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.walk import Raised, Unknown, Walk
from ferrule._torch import walking


class Module:
    """A module, or another object that belongs to one."""

    def __init__(self, handle: Any, prefix: str = "", code: dict[Any, Block] | None = None) -> None:
        self.handle, self.prefix = handle, prefix
        self._code = {} if code is None else code
        self._children: dict[str, Module | None] = {}

    def child(self, name: str) -> Module | None:
        """None for an attribute that is no object."""
        if name not in self._children:
            value = self.handle.getattr(name)
            is_object = walking.is_object(value)
            self._children[name] = (
                Module(value, f"{self.prefix}{name}.", self._code) if is_object else None
            )
        return self._children[name]

    def method(self, name: str) -> Block:
        key = walking.type_name(self.handle), name
        if key not in self._code:
            self._code[key] = Block(walking.method_graph(self.handle, name))
        return self._code[key]


class Frame:
    """One call of a method or a function."""

    def __init__(self, walk: Walk, attributes: Attributes, caller: Place | None = None) -> None:
        self.walk, self.attributes, self.caller = walk, attributes, caller
        self.values: dict[int, Any] = {}

    def run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        walk, values = self.walk, self.values
        values.update(zip(block.inputs, arguments))
        for instruction in block.instructions:
            inputs = [values[number] for number in instruction.inputs]
            walk.site, walk.graph.origin = instruction, Place(instruction, self.caller)
            try:
                values.update(zip(instruction.outputs, self._step(instruction, inputs)))
            except Raised as raised:
                raised.origin = raised.origin or walk.graph.origin
                raise
            except NotLowerable as obstacle:
                walk.note(obstacle)
                values.update(dict.fromkeys(instruction.outputs, Unknown()))
        return [values[number] for number in block.outputs]

    def _step(self, instruction: Instruction, inputs: list[Any]) -> Sequence[Any]:
        own = _PRIMITIVES.get(instruction.kind)
        if own is not None:
            if instruction.kind in _LOOK_INSIDE and isinstance(inputs[0], Unknown):
                return [Unknown()] * len(instruction.outputs)
            return own(self, instruction, *inputs)
        result = operators.apply(self.walk, instruction.operator, inputs)
        if len(instruction.outputs) <= 1 or isinstance(result, Unknown):
            return [result] * len(instruction.outputs)
        return result

    def _call(self, instruction: Instruction, *arguments: Any) -> list[Any]:
        owner = arguments[0]
        code = owner.method(instruction.name) if isinstance(owner, Module) else instruction.callee
        return Frame(self.walk, self.attributes, self.walk.graph.origin).run(code, arguments)

    # ---- Values ----

    def _constant(self, instruction: Instruction) -> list[Any]:
        value = instruction.constant
        if isinstance(value, (torch.Tensor, list, tuple, dict)):
            name = f"constant {id(instruction)}"
            return [self.attributes.hold(name, lambda: value, is_literal=True)]
        return [value]

    def _get(self, instruction: Instruction, owner: Any) -> list[Any]:
        return [self._attribute(owner, instruction.name)]

    def _attribute(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, Module):
            return getattr(owner, name)
        if name == "training":
            # A trainer turns this on and off around its steps, which must not undo the plan.
            return owner.handle.getattr(name)
        read = functools.partial(owner.handle.getattr, name)
        return owner.child(name) or self.attributes.get(owner.prefix + name, read)

    def _set(self, instruction: Instruction, owner: Any, value: Any) -> list[Any]:
        name = instruction.name
        if isinstance(owner, Module):
            read = functools.partial(owner.handle.getattr, name)
            self.attributes.set(owner.prefix + name, read, value)
        else:
            if getattr(owner, name, value) is not value:
                self.walk.require_every_call("changes an object")
                self.walk.changed.append((owner, "set"))
            setattr(owner, name, value)
        return []

    def _new(self, container: Any) -> list[Any]:
        self.walk.changed.append((container, "new"))
        return [container]

    def _unpack(self, instruction: Instruction, items: Any) -> Sequence[Any]:
        containers.require_plain(items)
        if len(items) != len(instruction.outputs):
            raise Misfit(f"it unpacks {len(items)} values into {len(instruction.outputs)}")
        return items

    def _chunk(self, instruction: Instruction, tensor: Any) -> Sequence[Any]:
        arguments = [tensor, instruction.node.i("chunks"), instruction.node.i("dim")]
        chunk = operators.of(torch.ops.aten.chunk.default)
        return self._unpack(instruction, operators.apply(self.walk, chunk, arguments))

    def _is_instance(self, instruction: Instruction, value: Any) -> list[bool]:
        wanted = {each.kind() for each in instruction.node.tys("types")}
        kind = next((kind for known, kind in _TYPE_KINDS if isinstance(value, known)), None)
        if kind is None:
            raise NotLowerable("it asks for the type of a value")
        return [kind in wanted]

    # ---- Control flow ----

    def _enter(self, instruction: Instruction, manager: Any) -> list[Any]:
        name = str(instruction.node.input().type()).rpartition("torch.autograd.grad_mode.")[2]
        if name.rpartition(".")[2] not in ("no_grad", "enable_grad"):
            raise NotLowerable("it has a `with` block other than torch.no_grad()")
        manager.prev, self.walk.is_grad_enabled = self.walk.is_grad_enabled, "enable" in name
        return [None]

    def _exit(self, instruction: Instruction, manager: Any) -> list[Any]:
        self.walk.is_grad_enabled = getattr(manager, "prev", self.walk.is_grad_enabled)
        return [None]

    def _raise(self, instruction: Instruction, message: Any, kind: Any = None) -> list[Any]:
        message = containers.text(message)
        raise Raised(f"{kind.rpartition('.')[2]}: {message}" if kind else message)

    def _message(self, block: Block) -> str:
        """What a block that always raises says, found without computing any tensor."""
        for instruction in block.instructions:
            inputs = [self.values.get(number, Unknown()) for number in instruction.inputs]
            results: Sequence[Any] = [Unknown()] * len(instruction.outputs)
            if instruction.kind == "prim::If" and instruction.blocks[0].always_raises:
                return self._message(instruction.blocks[0])
            try:
                if instruction.kind in _HARMLESS:
                    results = self._step(instruction, inputs)
            except Raised as raised:
                return raised.message
            except NotLowerable:
                pass
            self.values.update(zip(instruction.outputs, results))
        return "an error"

    def _branch(self, instruction: Instruction, condition: Any) -> Sequence[Any]:
        walk, (first, second) = self.walk, instruction.blocks
        condition = scalars.from_sizes(walk, condition)
        if isinstance(condition, scalars.Claim):
            condition = condition.settle(walk.graph.conditions, instruction.needed_truth)
        if not isinstance(condition, (Number, Unknown)):
            return self.run(first if condition else second)
        if first.always_raises != second.always_raises:
            failing, other = (first, second) if first.always_raises else (second, first)
            if isinstance(condition, Number):
                holds = ~condition.node if failing is first else condition.node
                walk.check(holds, self._message(failing))
            return self.run(other)
        origin = walk.graph.origin
        if isinstance(condition, Number):
            try:
                both = (functools.partial(self.run, block) for block in (first, second))
                return branches.take_both(walk, condition.node, *both)
            finally:
                walk.graph.origin = origin
        kinds = [output.type().kind() for output in instruction.node.outputs()]
        if condition.is_data and "TensorType" in kinds:
            walk.note(DependsOnValues())
            for block in (first, second):
                self.run(block)
        return [condition] * len(kinds)

    def _loop(self, instruction: Instruction, limit: Any, going: Any, *carried: Any) -> Any:
        origin = self.walk.graph.origin

        def turn(number: Any, values: Sequence[Any]) -> Sequence[Any]:
            results = self.run(instruction.blocks[0], [number, *values])
            self.walk.graph.origin = origin
            return results

        return loops.run(self.walk, instruction, turn, limit, going, carried)


_TYPE_KINDS: list[tuple[Any, str]] = [
    *((Tensor, "TensorType"), (bool, "BoolType"), (int, "IntType"), (float, "FloatType")),
    *((str, "StringType"), (type(None), "NoneType")),
]
#: They change nothing, and need no tensor's values.
_HARMLESS = frozenset(
    [
        *("prim::Constant", "prim::GetAttr", "prim::RaiseException", "prim::ListConstruct"),
        *("aten::format", "aten::str", "aten::size", "aten::dim", "aten::len", "aten::__getitem__"),
        *("aten::add", "aten::item", "aten::Float", "aten::FloatImplicit", "aten::Int"),
    ]
)
#: They need their first input itself.
_LOOK_INSIDE = frozenset(
    f"prim::{name}"
    for name in (
        *("GetAttr", "SetAttr", "CallMethod", "ListUnpack", "TupleUnpack", "TupleIndex"),
        *("TupleSlice", "ConstantChunk", "tolist", "isinstance", "Enter", "Exit"),
    )
)
_PRIMITIVES: dict[str, Callable[..., Sequence[Any]]] = {
    "prim::Constant": Frame._constant,
    "prim::GetAttr": Frame._get,
    "prim::SetAttr": Frame._set,
    "prim::CallMethod": Frame._call,
    "prim::CallFunction": Frame._call,
    "prim::CreateObject": lambda self, _: self._new(types.SimpleNamespace()),
    "prim::ModuleContainerIndex": lambda self, _, modules, key: [
        self._attribute(modules, str(containers.as_key(self.walk, key)))
    ],
    "prim::Enter": Frame._enter,
    "prim::Exit": Frame._exit,
    "prim::If": Frame._branch,
    "prim::Loop": Frame._loop,
    "prim::RaiseException": Frame._raise,
    "prim::Uninitialized": lambda self, _: [branches.UNSET],
    "prim::unchecked_cast": lambda self, _, value: [value],
    "prim::isinstance": Frame._is_instance,
    "prim::tolist": lambda self, _, tensor, *form: [queries.to_list(tensor)],
    "prim::ListConstruct": lambda self, _, *items: self._new(list(items)),
    "prim::TupleConstruct": lambda self, _, *items: [items],
    "prim::DictConstruct": lambda self, _, *items: self._new(dict(zip(items[::2], items[1::2]))),
    "prim::ListUnpack": Frame._unpack,
    "prim::TupleUnpack": Frame._unpack,
    "prim::TupleIndex": lambda self, _, *pair: [
        containers.operate(self.walk, "__getitem__", *pair)
    ],
    "prim::TupleSlice": lambda self, at, items: [items[at.node.i("beg") : at.node.i("end")]],
    "prim::ConstantChunk": Frame._chunk,
    "prim::fork": lambda self, at, *arguments: Frame(self.walk, self.attributes, self.caller).run(
        Block(at.node.g("Subgraph")), arguments
    ),
}
