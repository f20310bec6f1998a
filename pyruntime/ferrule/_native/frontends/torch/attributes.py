"""A model's attributes: weights, plain values that shape the graph, and state."""

from __future__ import annotations

import functools
from typing import Any, Callable, Hashable, Mapping

import numpy as np
import torch

from ferrule._native.builders import halves
from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch import branches, constants, scalars
from ferrule._native.frontends.torch.containers import OwnDict, OwnList
from ferrule._native.frontends.torch.rules import Number
from ferrule._native.frontends.torch.tensors import BEFORE_THE_CALL, Memory, Tensor
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import Node
from ferrule._values import slots

Reader = Callable[[], Any]


def state_as_array(name: str, value: Any) -> np.ndarray:
    if (array := slots.as_slot(value)) is None:
        raise NotLowerable(f'it keeps state in "{name}", which is neither a tensor nor a number')
    return array


def _outline(value: Any) -> Hashable:
    """All of a value but the elements of its tensors."""
    if isinstance(value, dict):
        return tuple((key, _outline(member)) for key, member in value.items())
    if isinstance(value, (list, tuple)):
        return tuple(map(_outline, value))
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.layout == torch.strided and value.stride()
    # To Python 1, 1.0 and True are equal, and so are 0.0 and -0.0.
    return repr(value) if isinstance(value, (int, float, str, torch.device)) else str(type(value))


class Readings:
    """What all walks have read from a model, by name."""

    def __init__(self) -> None:
        self.readers: dict[str, Reader] = {}
        self._outlines: dict[str, Hashable] = {}
        #: The floats that are read like weights, and so may take any value.
        self._dials: set[str] = set()

    def add(self, name: str, read: Reader, is_dial: bool) -> None:
        if name not in self.readers:
            self._dials.update([name] if is_dial else [])
            self.readers[name], self._outlines[name] = read, _outline(read())

    def changed(self) -> list[str]:
        values = ((name, read()) for name, read in self.readers.items())
        return [
            name
            for name, value in values
            if not (name in self._dials and isinstance(value, float))
            and _outline(value) != self._outlines[name]
        ]


class Attributes:
    """Their values in one walk."""

    def __init__(self, walk: Walk, readings: Readings, names: Mapping[Hashable, str]) -> None:
        """`names` are those of the parameters, which a model may reach by other paths too."""
        self._walk, self._readings, self._names = walk, readings, names
        self.values: dict[str, Any] = {}
        self.slots: dict[str, Node] = {}
        self._numbers: set[str] = set()
        #: The slots that hold a 16-bit kind, with that kind.
        self._halves: dict[str, str | None] = {}
        self._memories: dict[str, tuple[Memory, torch.Tensor]] = {}

    def get(self, name: str, read: Reader) -> Any:
        if name not in self.values:
            lessons = self._walk.lessons
            is_dial = name in lessons.dials and isinstance(read(), float)
            self._readings.add(name, read, is_dial)
            if name in lessons.state:
                self.values[name] = self._slot(name, read())
            elif is_dial:
                self.values[name] = Number(self._walk.graph.weight(name, lambda: np.array(read())))
            else:
                self.values[name] = self.hold(name, read)
        return self.values[name]

    def set(self, name: str, read: Reader, value: Any) -> None:
        walk = self._walk
        walk.lessons.state.add(name)
        former = self.get(name, read)
        if walk.guard is not None:
            value = branches.merged(walk, walk.guard.holds, value, former)
        walk.changed.append((self, "set"))
        self.values[name] = value

    def hold(self, name: str, read: Reader, is_literal: bool = False) -> Any:
        """What `read` gives, with its tensors as constants."""
        value = read()
        if isinstance(value, torch.Tensor):
            own_name = self._names.get(constants.identity_of(value), name)
            tensor = constants.held(self._walk, own_name, read, is_literal and value.numel() <= 64)
            if isinstance(tensor, Tensor):
                self._own(name, tensor, value)
            return tensor
        if not isinstance(value, (list, tuple, dict)):
            return value

        def member(key: Any) -> Any:
            if isinstance(value[key], (int, float, str)):
                return value[key]
            return self.hold(f"{name}[{key!r}]", lambda: read()[key], is_literal)

        if isinstance(value, dict):
            return OwnDict({key: member(key) for key in value})
        kind = tuple if isinstance(value, tuple) else list if is_literal else OwnList
        return kind(map(member, range(len(value))))

    def _own(self, name: str, tensor: Tensor, value: torch.Tensor) -> None:
        tensor.memory.owner, tensor.memory.birth = name, BEFORE_THE_CALL
        self._memories[name] = tensor.memory, value

    def _slot(self, name: str, value: Any) -> Any:
        node = self.slots[name] = self._walk.call.slot(name, state_as_array(name, value))
        if isinstance(value, (int, float)):
            self._numbers.add(name)
            return Number(node)
        if slots.is_nothing(node):
            return None
        value = torch.empty(0) if value is None else value
        if (narrow := constants.narrow_dtype(value)) in HALVES:
            self._halves[name], node = narrow, halves.rounded(node, narrow)
        tensor = Tensor.of(node, narrow, is_plain=False)
        self._own(name, tensor, value)
        return tensor

    def learn(self) -> None:
        """Whatever has been written in place is state."""
        for name, (memory, _) in self._memories.items():
            if memory.is_written and name in self._readings.readers:
                self._walk.lessons.state.add(name)

    def updates(self) -> dict[str, Node]:
        """The slots that have changed."""
        self._refuse_shared_state()
        updates = {}
        for name, slot in self.slots.items():
            value = self.values[name]
            kinds = {self._halves.get(name), getattr(value, "narrow", None)}
            if len(kinds) > 1 and not kinds.isdisjoint(HALVES):
                raise NotLowerable(f'its state "{name}" goes to or from half precision')
            if name in self._numbers and (
                isinstance(value, (int, float)) or scalars.is_symbolic(value)
            ):
                node = scalars.as_node(self._walk, value)
            elif name not in self._numbers and (value is None or isinstance(value, Tensor)):
                node = self._walk.graph.constant(slots.NOTHING) if value is None else value.node
            else:
                raise NotLowerable(f'its state "{name}" does not stay a tensor, or a number')
            if node is not slot:
                updates[name] = node
        return updates

    def _refuse_shared_state(self) -> None:
        """Slots are apart, so two names for memory that is written would go their own ways."""
        written = [name for name, (memory, _) in self._memories.items() if memory.is_written]
        place = functools.lru_cache(None)(
            lambda name: self._memories[name][1].untyped_storage().data_ptr() or name
        )
        for name in written:
            if name not in self.slots:
                raise NotLowerable("it keeps state in a constant, or in a list or dict of its own")
            if any(other != name and place(other) == place(name) for other in self._memories):
                raise NotLowerable(f'its state "{name}" shares memory with another attribute')
        kept = {name: x.memory for name, x in self.values.items() if isinstance(x, Tensor)}
        for name, memory in kept.items():
            if written and any(other != name and kept[other] is memory for other in kept):
                raise NotLowerable(f'its state "{name}" shares memory with another attribute')
