"""Runs a TorchScript graph in Python, so that sizes can stay symbolic while it is traced.

torch's own interpreter turns every size into a plain integer, which fixes the edge count.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, Callable, Sequence

import torch

from ferrule._engines.inductor.job import Refusal
from ferrule._torch.compiler import symbolic_tensor
from ferrule._torch.script_code import Block, Instruction
from ferrule._torch.script_frame import Frame


def number_to_tensor(number: Any) -> torch.Tensor:
    is_flag = isinstance(number, (bool, torch.SymBool))
    if is_flag:
        return torch.scalar_tensor(number, dtype=torch.bool)
    is_whole = isinstance(number, (int, torch.SymInt))
    return torch.scalar_tensor(number, dtype=torch.int64 if is_whole else torch.float64)


def _size(tensor: torch.Tensor, axis: int | None = None) -> Any:
    return list(tensor.shape) if axis is None else tensor.shape[axis]


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _extreme(choose: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(choose, values if len(values) > 1 else values[0])


def _append(members: list[Any], member: Any) -> list[Any]:
    members.append(member)
    return members


def _set_item(container: Any, key: Any, value: Any) -> Any:
    container[key] = value
    return container


def _gradients(
    outputs: Any, inputs: Any, seeds: Any, retain: bool | None, create: bool, allow_unused: bool
) -> list[Any]:
    return list(
        torch.autograd.grad(outputs, inputs, seeds, retain, create, allow_unused=allow_unused)
    )


def _one_hot(indices: torch.Tensor, classes: int) -> torch.Tensor:
    """By look-up, since a traced one_hot gives zeros for an index that is out of range."""
    if classes < 0:
        raise Refusal("one_hot takes its number of classes from the data")
    return torch.embedding(torch.eye(classes, dtype=torch.int64), indices)


def _tensor(data: Any, dtype: int | None, device: Any, requires_grad: bool = False) -> torch.Tensor:
    made = symbolic_tensor(data, dtype=torch.float64 if dtype is not None else None, device=device)
    if dtype is not None:
        made = torch.ops.aten.to.dtype(made, dtype)
    return made.requires_grad_(requires_grad)


#: Operators that must see symbolic numbers, or the very list or dict, whatever their arguments.
_BUILTINS: dict[str, Callable[..., Any]] = {
    "aten::size": _size,
    "aten::dim": torch.Tensor.dim,
    "aten::numel": torch.Tensor.numel,
    "aten::len": lambda sized: sized.shape[0] if isinstance(sized, torch.Tensor) else len(sized),
    "aten::Bool": bool,
    "aten::Int": lambda value: torch.sym_int(_number(value)),
    "aten::Float": lambda value: torch.sym_float(_number(value)),
    "aten::IntImplicit": _number,
    "aten::FloatImplicit": _number,
    "aten::ScalarImplicit": _number,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__not__": operator.not_,
    "aten::__contains__": operator.contains,
    "aten::__getitem__": operator.getitem,
    "aten::__derive_index": lambda index, start, step: start + index * step,
    "aten::_set_item": _set_item,
    "aten::Delete": operator.delitem,
    "aten::append": _append,
    "aten::extend": list.extend,
    "aten::insert": list.insert,
    "aten::reverse": list.reverse,
    "aten::pop": lambda container, *arguments: container.pop(*arguments),
    "aten::get": dict.get,
    "aten::update": dict.update,
    "aten::list": list,
    "aten::dict": dict,
    "aten::keys": list,
    "aten::values": lambda entries: list(entries.values()),
    "aten::items": lambda entries: list(entries.items()),
    "aten::format": str.format,
    "aten::warn": lambda *arguments: None,
    "aten::grad": _gradients,
    "aten::one_hot": _one_hot,
    "aten::tensor": _tensor,
    "aten::requires_grad_": torch.Tensor.requires_grad_,
    "prim::NumToTensor": number_to_tensor,
    "prim::min": _extreme(torch.sym_min),
    "prim::max": _extreme(torch.sym_max),
    "prim::device": operator.attrgetter("device"),
    "prim::shape": _size,
}

_SAME_IN_PYTHON = ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")

#: The same, for operators whose first two arguments are not tensors.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{f"aten::{name}": getattr(operator, name) for name in _SAME_IN_PYTHON},
    "aten::__and__": operator.and_,
    "aten::__or__": operator.or_,
    "aten::add_": operator.iadd,
    "aten::div": operator.truediv,
    "aten::floordiv": operator.floordiv,
    "aten::remainder": operator.mod,
    "aten::sqrt": torch.sym_sqrt,
    "aten::copy": lambda container: container.copy(),
    "aten::slice": lambda members, start, end, step: members[start:end:step],
}


class Interpreter(Frame):
    """`place` is the line of the model's source that it has reached."""

    def __init__(self, module: Any, graph: Any) -> None:
        super().__init__()
        self._module, self._graph, self._code = module, graph, Block(graph)
        self.place = ""

    def __call__(self, *arguments: Any) -> Any:
        return self.run(self._code, [self._module, *arguments])[0]

    def step(self, instruction: Instruction, inputs: list[Any]) -> Sequence[Any]:
        self.place = instruction.line or self.place
        return super().step(instruction, inputs)

    def operate(self, instruction: Instruction, inputs: list[Any]) -> Any:
        return _find_function(instruction, inputs)(*inputs)

    def fail(self, instruction: Instruction, message: Any, kind: Any = None) -> Sequence[Any]:
        raise Refusal(f"it raises an error while it is traced ({message})")


def _find_function(instruction: Instruction, arguments: list[Any]) -> Callable[..., Any]:
    kind, schema = instruction.kind, instruction.schema
    if kind in _BUILTINS:
        return _BUILTINS[kind]
    if kind in _ARITHMETIC and not any(isinstance(a, torch.Tensor) for a in arguments[:2]):
        return _ARITHMETIC[kind]
    if schema is None:
        raise Refusal(f"it uses {kind}, which has no compiled form")
    # torch.ops would change a copy of the list or dict.
    if any(a.is_write and "Tensor" not in str(a.type)[:6] for a in schema.arguments):
        raise Refusal(f"it uses {kind} on a container, which has no compiled form")
    namespace, _, name = kind.partition("::")
    function = getattr(
        getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default"
    )
    keywords = [formal.name for formal in schema.arguments if formal.kwarg_only]
    split = len(arguments) - len(keywords)
    return lambda *values: function(*values[:split], **dict(zip(keywords, values[split:])))
