"""The one walker of TorchScript. It knows the language, and leaves operators to its subclasses."""

from __future__ import annotations

import types
from typing import Any, Callable, Sequence

from ferrule._torch import enums
from ferrule._torch.script_code import Block, Instruction


class Frame:
    """One call of a method or a function. As it stands, it gives each construct Python's meaning.

    The methods for constructs take the instruction and its inputs, and give its outputs.
    """

    def __init__(self) -> None:
        self.values: dict[int, Any] = {}

    def run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        values = self.values
        values.update(zip(block.inputs, arguments))
        for instruction in block.instructions:
            inputs = [values[number] for number in instruction.inputs]
            values.update(zip(instruction.outputs, self.step(instruction, inputs)))
        return [values[number] for number in block.outputs]

    def step(self, instruction: Instruction, inputs: list[Any]) -> Sequence[Any]:
        construct = _CONSTRUCTS.get(instruction.kind)
        if isinstance(construct, str):
            return getattr(self, construct)(instruction, *inputs)
        if construct is not None:
            return [self.made(construct(*inputs))]
        result = self.operate(instruction, inputs)
        return result if len(instruction.outputs) > 1 else [result]

    def operate(self, instruction: Instruction, inputs: list[Any]) -> Any:
        """What an operator gives."""
        raise NotImplementedError

    def fail(self, instruction: Instruction, message: Any, kind: Any = None) -> Sequence[Any]:
        raise NotImplementedError

    def made(self, value: Any) -> Any:
        """Sees each new list, tuple, dict and object."""
        return value

    def constant(self, instruction: Instruction) -> Sequence[Any]:
        value = instruction.constant
        return [list(value) if isinstance(value, list) else value]

    def unset(self, instruction: Instruction) -> Sequence[Any]:
        return [None]

    def cast(self, instruction: Instruction, value: Any) -> Sequence[Any]:
        return [value]

    def get(self, instruction: Instruction, owner: Any) -> Sequence[Any]:
        if enums.is_enum(instruction.node.output()):
            return [enums.read(instruction.node, owner)]
        return [owner.getattr(instruction.name)]

    def unpack(self, instruction: Instruction, items: Any) -> Sequence[Any]:
        return items

    def index(self, instruction: Instruction, items: Any, index: Any) -> Sequence[Any]:
        return [items[index]]

    def slice(self, instruction: Instruction, items: Any) -> Sequence[Any]:
        return [items[instruction.node.i("beg") : instruction.node.i("end")]]

    def chunk(self, instruction: Instruction, tensor: Any) -> Sequence[Any]:
        return tensor.chunk(instruction.node.i("chunks"), instruction.node.i("dim"))

    def branch(self, instruction: Instruction, condition: Any) -> Sequence[Any]:
        return self.run(instruction.blocks[0 if condition else 1])

    def loop(
        self, instruction: Instruction, limit: Any, going: Any, *carried: Any
    ) -> Sequence[Any]:
        values, number = list(carried), 0
        while going and number < limit:
            going, *values = self.run(instruction.blocks[0], [number, *values])
            number += 1
        return values


#: The name of a method, or what makes a new value.
_CONSTRUCTS: dict[str, str | Callable[..., Any]] = {
    "prim::Constant": "constant",
    "prim::Uninitialized": "unset",
    "prim::unchecked_cast": "cast",
    "prim::GetAttr": "get",
    "prim::ListUnpack": "unpack",
    "prim::TupleUnpack": "unpack",
    "prim::TupleIndex": "index",
    "prim::TupleSlice": "slice",
    "prim::ConstantChunk": "chunk",
    "prim::If": "branch",
    "prim::Loop": "loop",
    "prim::RaiseException": "fail",
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2])),
    "prim::EnumName": lambda member: member.name,
    "prim::EnumValue": lambda member: member.value,
    "prim::CreateObject": types.SimpleNamespace,
}
