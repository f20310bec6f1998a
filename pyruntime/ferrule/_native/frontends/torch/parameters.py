"""The arguments that stand for one call's inputs."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

import numpy as np

from ferrule._native.builders import halves
from ferrule._native.builders.dtypes import NARROWER
from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import Misfit, NeedsExamples, NotLowerable
from ferrule._native.frontends.torch import queries, scalars
from ferrule._native.frontends.torch.attributes import Attributes
from ferrule._native.frontends.torch.containers import InputDict
from ferrule._native.frontends.torch.reference import tensor_of
from ferrule._native.frontends.torch.rules import Number
from ferrule._native.frontends.torch.tensors import BEFORE_THE_CALL, Memory, Tensor
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import REALS, Input, Node, Program
from ferrule._native.ir import primitives as p
from ferrule._values.binding import Parameter, ParameterKind, Signature

#: The dtype of each kind of number, and the others that it may be passed as.
_NUMBERS = {
    ParameterKind.FLOAT: ("float64", ("int64",)),
    ParameterKind.INT: ("int64", ()),
    ParameterKind.BOOL: ("bool", ("int64",)),
    ParameterKind.NUMBER: ("float64", ("int64",)),
}


def flat_keys(parameter: Parameter, key: str) -> list[str]:
    """In the order that inputs without keys fill them."""
    if parameter.kind is not ParameterKind.TUPLE:
        return [key]
    members = enumerate(parameter.members)
    return [each for place, member in members for each in flat_keys(member, f"{key}_{place}")]


def as_number(walk: Walk, value: Any, kind: ParameterKind) -> Any:
    """An input that has been bound as a tensor, for a parameter that is a number."""
    if not isinstance(value, Tensor):
        return value
    dtype = value.node.dtype if kind is ParameterKind.NUMBER else _NUMBERS[kind][0]
    return scalars.from_node(p.cast(value.node, dtype))


class Arguments:
    """Binds parameters to inputs of the graph, and then tells which inputs the caller passes."""

    def __init__(self, walk: Walk, attributes: Attributes, parameters: Sequence[Parameter]) -> None:
        self._walk, self._attributes, self._offered = walk, attributes, walk.call.offered
        self._parameters = parameters
        #: Each input in its place: absent, or as a function that gives its node if it was read.
        self._places: dict[str, Callable[[], Node | None] | None] = {}
        self._entries: dict[str, Callable[[], Node | None]] = {}
        self._flags: dict[str, bool] = {}
        self._halves: dict[str, str] = {}
        self._after_list: set[str] = set()
        self._has_list = False
        self.dict: InputDict | None = None
        self.values = [self._bind(each, each.name) for each in parameters]

    def _is_offered(self, parameter: Parameter, key: str) -> bool:
        if self._offered is None:
            return not parameter.has_default
        if parameter.kind is ParameterKind.DICT:
            return bool(self._other_keys())
        return any(
            each == key if parameter.is_flat else each.startswith(f"{key}_")
            for each in self._offered
        )

    def _other_keys(self) -> list[str]:
        own = [each for each in self._parameters if each.kind is not ParameterKind.DICT]
        taken = {key for each in own for key in flat_keys(each, each.name)}
        lists = tuple(f"{each.name}_" for each in own if not each.is_flat)
        return [k for k in self._offered or () if k not in taken and not k.startswith(lists)]

    def _bind(self, parameter: Parameter, key: str) -> Any:
        kind = parameter.kind
        if self._has_list:
            self._after_list.add(key)
        if not parameter.required and not self._is_offered(parameter, key):
            self._places.update(dict.fromkeys(flat_keys(parameter, key)))
            default = parameter.default if parameter.has_default else None
            return self._attributes.hold(f"default {key}", lambda: default, is_literal=True)
        if kind is ParameterKind.TENSOR:
            return self._tensor(key, self._places)
        if kind is ParameterKind.BOOL:
            return self._flag(key)
        if kind in _NUMBERS:
            return Number(p.reshape(self._numbers(key, kind, is_list=False), ()))
        if kind is ParameterKind.TUPLE:
            members = enumerate(parameter.members)
            return tuple(self._bind(member, f"{key}_{place}") for place, member in members)
        if kind is ParameterKind.LIST:
            return self._list(parameter, key)
        is_dict = kind is ParameterKind.DICT and parameter.members[0].kind is ParameterKind.TENSOR
        if not is_dict or self.dict is not None or parameter not in self._parameters:
            raise NotLowerable(f'no array can stand for its parameter "{key}"')
        self._places[""] = None
        offered = None if self._offered is None else self._other_keys()
        self.dict = InputDict(lambda entry: self._tensor(entry, self._entries), offered)
        return self.dict

    def _tensor(self, key: str, places: dict[str, Any]) -> Tensor:
        if key in self._places or key in self._entries:
            raise NotLowerable(f'two of its inputs have the key "{key}"')
        made: list[Node] = []
        dtype, _ = self._walk.call.example(key) or ("", 0)

        def make() -> Node:
            made.append(self._walk.call.array(key))
            if dtype not in HALVES:
                return made[0]
            self._halves[key] = dtype
            return halves.rounded(made[0], dtype)

        places[key] = lambda: made[0] if made else None
        narrow = dtype if dtype in NARROWER else None
        return Tensor(Memory(make, is_input=True, birth=BEFORE_THE_CALL), narrow)

    def _given(self, key: str, kind: ParameterKind) -> tuple[str, int]:
        """The dtype in the graph, and the rank, of what the call passes for numbers."""
        dtype, others = _NUMBERS[kind]
        given, rank = self._walk.call.example(key) or (dtype, 0)
        given = "float64" if given in (*REALS, *HALVES) else given
        if given not in (dtype, *others):
            raise Misfit(f'"{key}" is {kind.value}, but it got {given}')
        return given, rank

    def _flag(self, key: str) -> bool:
        self._given(key, ParameterKind.BOOL)
        self._places[key] = lambda: None
        self._flags[key] = self._walk.call.flag(key)
        return self._flags[key]

    def _numbers(self, key: str, kind: ParameterKind, is_list: bool) -> Node:
        dtype, (given, given_rank) = _NUMBERS[kind][0], self._given(key, kind)
        node = self._walk.call.array(key, given, [None] if is_list else [1] * given_rank)
        self._places[key] = lambda: node
        return node if kind is ParameterKind.NUMBER else p.cast(node, dtype)

    def _list(self, parameter: Parameter, key: str) -> list[Any]:
        member = parameter.members[0]
        if self._offered is None:
            raise NeedsExamples(f'only a call gives the length of its list "{key}"')
        if parameter.is_flat:
            return queries.to_list(Tensor.of(self._numbers(key, member.kind, is_list=True)))
        items: list[Any] = []
        while self._is_offered(member, f"{key}_{len(items)}"):
            items.append(self._bind(member, f"{key}_{len(items)}"))
        # The next member must not pass for a key that a dict ignores.
        self._places[f"{key}_{len(items)}"] = None
        self._has_list = True
        return items

    def inputs(self) -> tuple[Input, ...]:
        """After the walk."""
        inputs = []
        for key, place in self._places.items():
            if key or self.dict is None:
                inputs.append(self._input(key, place, needs_key=key in self._after_list))
                continue
            needed = self.dict.needed
            inputs += [self._input(each, self._entries[each], len(needed) > 1) for each in needed]
        absent = () if self.dict is None else self.dict.absent
        return (*inputs, *(Input(key, None, needs_key=True) for key in absent))

    def _input(self, key: str, place: Callable[[], Node | None] | None, needs_key: bool) -> Input:
        node = place and place()
        if place is not None and node is None:
            node = self._walk.graph.input(key, "bool" if key in self._flags else "float32", ())
            return Input(key, node, needs_key, is_unread=True, truth=self._flags.get(key))
        return Input(key, node, needs_key, half=self._halves.get(key))


def trial_arguments(
    parameters: Sequence[Parameter], program: Program, inputs: Mapping[str, np.ndarray]
) -> list[Any]:
    """What torch gets for the same call."""
    given = [
        (e.key, tensor_of(inputs[e.key], e.narrow or e.half)) for e in program.inputs if e.node
    ]
    return Signature(parameters).bind(list(given))
