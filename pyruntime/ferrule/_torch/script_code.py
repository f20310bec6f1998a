"""TorchScript's code, read once: a model is walked many times, and torch's accessors are slow."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

from ferrule._torch import enums, graphs, walking

_IN_TORCH = re.compile(r"(^|[/\\])(torch[/\\]|code/__torch__|<string>|<builtin>)")


class Instruction:
    def __init__(self, node: Any) -> None:
        self.node = node
        self.kind = node.kind()
        self.inputs = [value.unique() for value in node.inputs()]
        self.outputs = [value.unique() for value in node.outputs()]

    @functools.cached_property
    def blocks(self) -> list[Block]:
        return [Block(block) for block in self.node.blocks()]

    @functools.cached_property
    def name(self) -> str:
        return self.node.s("name")

    @functools.cached_property
    def constant(self) -> Any:
        output = self.node.output()
        if enums.is_enum(output):
            return enums.read(self.node)
        return None if output.type().kind() == "FunctionType" else output.toIValue()

    @functools.cached_property
    def has_enum(self) -> bool:
        """Whether it takes or gives one, also inside a container."""
        return any(map(enums.holds_enum, [*self.node.inputs(), *self.node.outputs()]))

    @functools.cached_property
    def schema(self) -> Any:
        """None for what is part of the language."""
        return graphs.schema_of(self.node)

    @functools.cached_property
    def callee(self) -> Block:
        return Block(walking.called_graph(self.node))

    @functools.cached_property
    def line(self) -> str:
        """In the source that the model was made from, if its file remembers that."""
        text = self.node.sourceRange()
        places = re.findall(r'File "(.*?)", line (\d+)', text)[-1:]
        # A trace keeps Python's whole stack instead, innermost first.
        places += re.findall(r"^(.*?)\((\d+)\): \S+$", text, re.MULTILINE)
        return first_of_the_users([f"{file}:{line}" for file, line in places])

    @functools.cached_property
    def needed_truth(self) -> bool | None:
        """For a branch: the truth of its condition that does not end in an error, if one does."""
        ends = [_leads_to_error(self.node, truth) for truth in (True, False)]
        return None if ends[0] == ends[1] else ends[1]


class Block:
    def __init__(self, block: Any) -> None:
        self._block = block
        self.inputs = [value.unique() for value in block.inputs()]
        self.outputs = [value.unique() for value in block.outputs()]
        self.instructions = [Instruction(node) for node in block.nodes()]

    @functools.cached_property
    def always_raises(self) -> bool:
        return walking.always_raises(self._block)


class Place(NamedTuple):
    """An instruction, and the calls that led to it."""

    instruction: Instruction
    caller: Place | None

    def __str__(self) -> str:
        lines = [self.instruction.line, str(self.caller or "")]
        return first_of_the_users([line for line in lines if line])


def first_of_the_users(lines: list[str]) -> str:
    """A line of torch's own helps less than the one that called it."""
    return next((line for line in lines if not _IN_TORCH.search(line)), "".join(lines[:1]))


def _leads_to_error(branch: Any, truth: bool) -> bool:
    """`a and b` and `a or b` are branches too, whose result a later branch tests."""
    block = list(branch.blocks())[0 if truth else 1]
    if walking.always_raises(block):
        return True
    pairs = zip(branch.outputs(), block.outputs())
    known = ((output, inner.toIValue()) for output, inner in pairs if inner.type() == graphs.BOOL)
    return any(value is not None and _is_refused(output, value) for output, value in known)


def _is_refused(value: Any, truth: bool) -> bool:
    for user in (use.user for use in value.uses()):
        if user.kind() == "prim::If" and _leads_to_error(user, truth):
            return True
        if user.kind() == "aten::__not__" and _is_refused(user.output(), not truth):
            return True
    return False
