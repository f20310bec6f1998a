"""What TorchScript's constructs mean where values are nodes, symbolic sizes and state."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterator, Sequence

import torch

from ferrule._native.errors import DependsOnValues, Misfit, NotLowerable
from ferrule._native.frontends.torch import branches, containers, loops, operators, queries, scalars
from ferrule._native.frontends.torch.attributes import Attributes
from ferrule._native.frontends.torch.rules import Number
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.walk import Raised, Unknown, Walk
from ferrule._torch import enums, walking
from ferrule._torch.script_code import Block, Instruction, Place
from ferrule._torch.script_frame import Frame


@contextlib.contextmanager
def _in_python(what: str) -> Iterator[None]:
    """torch hands over an instance of a class only in a process that has defined the class."""
    try:
        yield
    except RuntimeError as error:
        raise NotLowerable(f"{what} holds an object that only TorchScript can read") from error


class Module:
    """A module, or another object that belongs to one."""

    def __init__(self, handle: Any, prefix: str = "", code: dict[Any, Block] | None = None) -> None:
        self.handle, self.prefix = handle, prefix
        self._code = {} if code is None else code
        self._children: dict[str, Module | None] = {}

    def child(self, name: str) -> Module | None:
        """None for an attribute that is no object."""
        if name not in self._children:
            with _in_python(f'its attribute "{self.prefix}{name}"'):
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


class GraphFrame(Frame):
    def __init__(self, walk: Walk, attributes: Attributes, caller: Place | None = None) -> None:
        super().__init__()
        self.walk, self.attributes, self.caller = walk, attributes, caller

    def step(self, instruction: Instruction, inputs: list[Any]) -> Sequence[Any]:
        walk = self.walk
        walk.site, walk.graph.origin = instruction, Place(instruction, self.caller)
        try:
            return self._step(instruction, inputs)
        except Raised as raised:
            raised.origin = raised.origin or walk.graph.origin
            raise
        except NotLowerable as obstacle:
            walk.note(obstacle)
            return [Unknown()] * len(instruction.outputs)

    def _step(self, instruction: Instruction, inputs: list[Any]) -> Sequence[Any]:
        if instruction.kind in _LOOK_INSIDE and isinstance(inputs[0], Unknown):
            return [Unknown()] * len(instruction.outputs)
        own = _MORE_CONSTRUCTS.get(instruction.kind)
        return own(self, instruction, *inputs) if own else super().step(instruction, inputs)

    def operate(self, instruction: Instruction, inputs: list[Any]) -> Any:
        if instruction.schema is None:
            raise NotLowerable(f"it uses {instruction.kind}, which the native engine lacks")
        is_comparison = instruction.kind in ("aten::eq", "aten::ne")
        if is_comparison and all(isinstance(value, enums.Member) for value in inputs):
            return (inputs[0] == inputs[1]) == (instruction.kind == "aten::eq")
        operator = operators.with_schema(instruction.schema)
        result = operators.apply(self.walk, operator, inputs)
        if type(result) is list and operator.name in _MAKE_LISTS:
            self.made(result)
        count = len(instruction.outputs)
        return [result] * count if count > 1 and isinstance(result, Unknown) else result

    def _call(self, instruction: Instruction, *arguments: Any) -> list[Any]:
        owner = arguments[0]
        code = owner.method(instruction.name) if isinstance(owner, Module) else instruction.callee
        return GraphFrame(self.walk, self.attributes, self.walk.graph.origin).run(code, arguments)

    # ---- Values ----

    def constant(self, instruction: Instruction) -> list[Any]:
        _refuse_enums_in_containers(instruction)
        with _in_python("a constant"):
            value = instruction.constant
        if isinstance(value, (torch.Tensor, list, tuple, dict)):
            name = f"constant {id(instruction)}"
            return [self.attributes.hold(name, lambda: value, is_literal=True)]
        return [value]

    def get(self, instruction: Instruction, owner: Any) -> list[Any]:
        if instruction.has_enum and isinstance(owner, Module):
            _refuse_enums_in_containers(instruction)
            read = functools.partial(enums.read, instruction.node, owner.handle)
            return [self.attributes.get(owner.prefix + instruction.name, read)]
        return [self._attribute(owner, instruction.name)]

    def _attribute(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, Module):
            return getattr(owner, name)
        if name == "training":
            # A trainer turns this on and off around its steps, which must not undo the plan.
            return self.walk.is_training or owner.handle.getattr(name)
        read = functools.partial(owner.handle.getattr, name)
        return owner.child(name) or self.attributes.get(owner.prefix + name, read)

    def _set(self, instruction: Instruction, owner: Any, value: Any) -> list[Any]:
        name = instruction.name
        if isinstance(owner, Module):
            if instruction.has_enum:
                raise NotLowerable(f'it keeps an enum as state in "{owner.prefix}{name}"')
            read = functools.partial(owner.handle.getattr, name)
            with _in_python(f'its attribute "{owner.prefix}{name}"'):
                read()
            self.attributes.set(owner.prefix + name, read, value)
        else:
            if getattr(owner, name, value) is not value:
                self.walk.require_own(owner, "changes an object")
                self.walk.changed.append((owner, "set"))
            setattr(owner, name, value)
        return []

    def made(self, value: Any) -> Any:
        self.walk.changed.append((value, "new"))
        return value

    def unset(self, instruction: Instruction) -> list[Any]:
        return [branches.UNSET]

    def index(self, instruction: Instruction, items: Any, index: Any) -> list[Any]:
        return [containers.operate(self.walk, "__getitem__", items, index)]

    def _submodule(self, instruction: Instruction, modules: Any, key: Any) -> list[Any]:
        return [self._attribute(modules, str(containers.as_key(self.walk, key)))]

    def _fork(self, instruction: Instruction, *arguments: Any) -> list[Any]:
        frame = GraphFrame(self.walk, self.attributes, self.caller)
        return frame.run(Block(instruction.node.g("Subgraph")), arguments)

    def unpack(self, instruction: Instruction, items: Any) -> Sequence[Any]:
        containers.require_plain(items)
        if len(items) != len(instruction.outputs):
            raise Misfit(f"it unpacks {len(items)} values into {len(instruction.outputs)}")
        return items

    def chunk(self, instruction: Instruction, tensor: Any) -> Sequence[Any]:
        arguments = [tensor, instruction.node.i("chunks"), instruction.node.i("dim")]
        chunk = operators.of(torch.ops.aten.chunk.default)
        return self.unpack(instruction, operators.apply(self.walk, chunk, arguments))

    def _is_instance(self, instruction: Instruction, value: Any) -> list[bool]:
        wanted = {each.kind() for each in instruction.node.tys("types")}
        kind = next((kind for known, kind in _TYPE_KINDS if isinstance(value, known)), None)
        if kind is None:
            raise NotLowerable("it asks for the type of a value")
        return [kind in wanted]

    # ---- Control flow ----

    def _enter(self, instruction: Instruction, manager: Any) -> list[Any]:
        name = str(instruction.node.input().type()).rpartition("torch.autograd.grad_mode.")[2]
        if name.endswith(".record_function"):  # A label for the profiler.
            return [manager]
        if name.endswith(".autocast"):  # The next walk reads code that spells its conversions out.
            self.walk.lessons.has_autocast = True
            return [manager]
        if name.rpartition(".")[2] not in ("no_grad", "enable_grad"):
            raise NotLowerable("it has a `with` block other than torch.no_grad()")
        manager.prev, self.walk.is_grad_enabled = self.walk.is_grad_enabled, "enable" in name
        return [None]

    def _exit(self, instruction: Instruction, manager: Any) -> list[Any]:
        self.walk.is_grad_enabled = getattr(manager, "prev", self.walk.is_grad_enabled)
        return [None]

    def fail(self, instruction: Instruction, message: Any, kind: Any = None) -> list[Any]:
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

    def branch(self, instruction: Instruction, condition: Any) -> Sequence[Any]:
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

    def loop(self, instruction: Instruction, limit: Any, going: Any, *carried: Any) -> Any:
        origin = self.walk.graph.origin

        def turn(number: Any, values: Sequence[Any]) -> Sequence[Any]:
            results = self.run(instruction.blocks[0], [number, *values])
            self.walk.graph.origin = origin
            return results

        return loops.run(self.walk, instruction, turn, limit, going, carried)


def _refuse_enums_in_containers(instruction: Instruction) -> None:
    if instruction.has_enum and not enums.is_enum(instruction.node.output()):
        raise NotLowerable("it keeps enums in a container, or one that may be None")


_TYPE_KINDS: list[tuple[Any, str | None]] = [
    (enums.Member, None),
    *((Tensor, "TensorType"), (bool, "BoolType"), (int, "IntType"), (float, "FloatType")),
    *((str, "StringType"), (type(None), "NoneType")),
]
_MAKE_LISTS = frozenset(["size", "list", "add", "mul", "slice", "copy", "split", "chunk", "unbind"])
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
        *("EnumName", "EnumValue"),
    )
)
_MORE_CONSTRUCTS: dict[str, Callable[..., Sequence[Any]]] = {
    "prim::SetAttr": GraphFrame._set,
    "prim::CallMethod": GraphFrame._call,
    "prim::CallFunction": GraphFrame._call,
    "prim::ModuleContainerIndex": GraphFrame._submodule,
    "prim::fork": GraphFrame._fork,
    "prim::Enter": GraphFrame._enter,
    "prim::Exit": GraphFrame._exit,
    "prim::isinstance": GraphFrame._is_instance,
    "prim::tolist": lambda self, _, tensor, *form: [queries.to_list(tensor)],
}
