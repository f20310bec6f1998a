"""One interpretation of a model, for inputs of given shapes and any batch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ferrule._native.errors import MixesRows, NotLowerable, WrongExtent
from ferrule._native.graph import Graph, Kind, Node
from ferrule._native.inputs import (
    InputDict,
    Layout,
    Parameter,
    Role,
    Shape,
    Source,
    build_arguments,
    other_kind,
)
from ferrule._native.values import Rows, Unavailable
from ferrule._values.flat import flatten


@dataclass
class Input:
    key: str
    #: None if the caller must not pass it.
    value: Rows | None
    node: Node | None = None
    needs_key: bool = False
    is_number: bool = False


class Trace:
    """Interprets the model, and keeps the failure, if any, along with how far it came."""

    def __init__(self, source: Source, layout: Layout) -> None:
        self.source = source
        self.layout = layout
        self.graph = Graph(source.constants, layout.guessing)
        if layout.least_batch == layout.most_batch:
            self.graph.fixed_batch = layout.most_batch
        #: The row shapes of the inputs that have batch axes.
        self.shapes: dict[str, Shape] = {}
        self.entries: InputDict | None = None
        self.inputs: list[Input] = []
        self.results: dict[str, Rows] = {}
        self.failure: NotLowerable | None = None
        self._made: dict[str, Input] = {}
        self._slots: list[Input | None] = []
        try:
            returned = source.interpret(self.graph, build_arguments(source.parameters, self._bind))
            self._collect(returned)
        except NotLowerable as failure:
            self.failure = failure
        except KeyError as error:
            self.failure = NotLowerable(f"it looks up the key {error}, which is not there")

    def _make(self, key: str, name: str | None = None) -> Rows:
        """The input `key`, which the layout may know by another name."""
        layout, name = self.layout, name or key
        if key in self._made:
            raise NotLowerable(f'two of its inputs have the key "{key}"')
        shape = layout.shapes.get(name, layout.first_guess)
        labels: tuple[tuple[int, ...], ...] = ((),) * len(shape)
        if name not in layout.shared:
            self.shapes[name] = shape
            batch = range(layout.batch_rank)
            labels = (*[() if layout.single_row else (axis,) for axis in batch], *labels)
            shape = (1,) * layout.batch_rank + shape
        kind = other_kind(layout.kind) if key in layout.flipped else layout.kind
        return self._add(key, shape, labels, kind)

    def _add(self, key: str, shape: Shape, labels: Any, kind: str) -> Rows:
        node = Node(Kind.INPUT, kind, math.prod(shape))
        value = Rows(self.graph, self.graph.add(node).reshape(shape), labels, kind)
        value.key, value.sources = key, frozenset([key])
        self._made[key] = Input(key, value, node)
        return value

    def _bind(self, parameter: Parameter) -> Any:
        name, offered = parameter.name, self.layout.offered
        if parameter.has_default and name not in (offered or ()):
            if parameter.role is Role.DICT:
                raise NotLowerable(f'its dict "{name}" has a default')
            self._slots.append(Input(name, None))
            return parameter.default
        if parameter.role is Role.DICT and self.entries is None:
            self._slots.append(None)
            self.entries = self._bind_dict(name)
            return self.entries
        if parameter.role is Role.TENSOR:
            self._make(name)
        elif parameter.role is Role.FLOAT:
            self._add(name, (), (), "float64")
            self._made[name].is_number = True
        else:
            raise NotLowerable(f'its parameter "{name}" is not a tensor, a float or its only dict')
        self._slots.append(self._made[name])
        return self._made[name].value

    def _bind_dict(self, name: str) -> InputDict:
        offered = self.layout.offered
        if offered is not None and name in offered:
            return InputDict(lambda key: self._make(key, name), None)
        others = {parameter.name for parameter in self.source.parameters} - {name}
        return InputDict(self._make, offered and [key for key in offered if key not in others])

    def _collect(self, returned: Any) -> None:
        batch = [] if self.layout.single_row else list(range(self.layout.batch_rank))
        for key, value in flatten(_plain_containers(returned)).items():
            if not isinstance(value, Rows):
                raise NotLowerable(f'its result "{key}" does not depend on its inputs')
            if value.is_bool:
                raise NotLowerable(f'its result "{key}" is not real')
            if sorted(axis for label in value.labels for axis in label) != batch:
                raise NotLowerable(f'its result "{key}" does not have a row for each of the batch')
            if any(list(label) != sorted(label) for label in value.labels):
                raise MixesRows
            for label, extent in zip(value.labels, value.index.shape):
                # A guess that is too wide can hide in view(-1, n) as more rows.
                if label and self.layout.guessing and value.rank > 1:
                    self.graph.require(extent, 1)
            if value.elements.size == 0:
                raise WrongExtent(0, 1)
            if value.key:
                self.graph.uses[value.key] += 1
            self.results[key] = value
        if not self.results:
            raise NotLowerable("it returns no tensor")
        for slot in self._slots:
            self.inputs += self._dict_inputs() if slot is None else [slot]

    def _dict_inputs(self) -> list[Input]:
        assert self.entries is not None
        needed = [self._made[key] for key in self.entries.needed]
        for entry in needed:
            entry.needs_key = len(needed) > 1
        return needed

    def is_read(self, key: str) -> bool:
        """Whether the model has looked at this input at all."""
        return key in self.graph.uses

    def joined(self) -> list[list[str]]:
        """Runs of inputs that are only ever concatenated, so that only their total width counts."""
        runs: list[list[str]] = []
        for parts in self.graph.concatenations:
            runs.append([])
            for key in parts:
                value = self._made[key].value if key else None
                if key and value and self.graph.uses[key] == 1 and _is_line(value):
                    runs[-1].append(key)
                else:
                    runs.append([])
        return [run for run in runs if len(run) > 1]


def _is_line(value: Rows) -> bool:
    return value.index.size == value.index.shape[-1]


def _plain_containers(value: Any) -> Any:
    if isinstance(value, InputDict):
        value = value.whole()
    if isinstance(value, dict):
        return {key: _plain_containers(member) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain_containers(member) for member in value]
    if isinstance(value, Unavailable):
        raise NotLowerable(f"it returns {value.what}")
    if value is None or isinstance(value, str) or hasattr(value, "shape"):
        return value
    raise NotLowerable("it returns something other than tensors")
