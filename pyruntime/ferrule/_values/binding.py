"""Binds a call's flat inputs to a method's parameters, alike for all engines."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

from ferrule._base.errors import Error, Status, listing
from ferrule._values.arrays import Value, dtype_name, to_numpy
from ferrule._values.flat import Inputs


class ParameterKind(enum.Enum):
    TENSOR = "a tensor"
    INT = "an int"
    FLOAT = "a float"
    BOOL = "a bool"
    NUMBER = "a number"
    LIST = "a list"
    TUPLE = "a tuple"
    DICT = "a dict"
    OTHER = "of a type that no array can stand for"


_SCALARS = {
    ParameterKind.INT: "iu",
    ParameterKind.FLOAT: "fiu",
    ParameterKind.BOOL: "biu",
    ParameterKind.NUMBER: "fiuc",
}
_REQUIRED: Any = object()


@dataclass(frozen=True, eq=False)
class Parameter:
    """A parameter of a method, or a member of one."""

    name: str
    kind: ParameterKind = ParameterKind.TENSOR
    #: For a tuple, each member. For a list or dict, one that stands for all.
    members: tuple[Parameter, ...] = ()
    optional: bool = False
    default: Any = _REQUIRED
    #: The keys that the model is known to read from a dict.
    keys: tuple[str, ...] = ()

    @property
    def has_default(self) -> bool:
        return self.default is not _REQUIRED

    @property
    def required(self) -> bool:
        return not self.optional and not self.has_default

    @property
    def is_flat(self) -> bool:
        """Whether one input fills it. An array of rank 1 fills a list of numbers."""
        if self.kind is ParameterKind.LIST:
            return self.members[0].kind in _SCALARS
        return self.kind not in (ParameterKind.TUPLE, ParameterKind.DICT)

    @property
    def width(self) -> int:
        """The fewest inputs without keys that fill it."""
        return (
            sum(member.width for member in self.members) if self.kind is ParameterKind.TUPLE else 1
        )


class Signature:
    """Turns a call's flat inputs into a method's arguments."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = tuple(parameters)
        self._all_tensors = all(
            parameter.kind is ParameterKind.TENSOR for parameter in self.parameters
        )
        self._match = functools.lru_cache(maxsize=16)(self._match_keys)

    def bind(self, inputs: Inputs) -> list[Any]:
        """One argument for each parameter. Tensors are the values of `inputs` themselves."""
        if self._all_tensors and len(inputs) == len(self.parameters):
            plain = [value for key, value in inputs if key is None and value is not None]
            if len(plain) == len(inputs):
                return plain
        sources = self._match(tuple(key for key, _ in inputs))
        return [_build(*pair, inputs) for pair in zip(self.parameters, sources)]

    def name_inputs(self, keys: Sequence[str | None]) -> Iterator[tuple[str, int]]:
        """A key for each of a call's inputs, and its index, in the order of the parameters."""
        for parameter, source in zip(self.parameters, self._match(tuple(keys))):
            for key, index in _leaves(parameter.name, source):
                fills_dict = self._is_lone_dict(parameter)
                yield key[len(parameter.name) + 1 :] if fills_dict else key, index

    def _is_lone_dict(self, parameter: Parameter) -> bool:
        return [parameter] == [
            other for other in self.parameters if other.kind is ParameterKind.DICT
        ]

    def _match_keys(self, keys: tuple[str | None, ...]) -> list[Any]:
        """For each parameter: an index into the inputs, a dict of such by member, or None."""
        sources: dict[str, Any] = {}
        for index, key in enumerate(keys):
            if key is not None:
                self._place(sources, key, index)
        unkeyed = [index for index, key in enumerate(keys) if key is None]
        given = len(unkeyed)
        unfilled = [parameter for parameter in self.parameters if parameter.name not in sources]
        for position, parameter in enumerate(unfilled):
            if unkeyed:
                reserved = sum(later.width for later in unfilled[position + 1 :] if later.required)
                sources[parameter.name] = _take(parameter, unkeyed, reserved)
        if unkeyed:
            raise Error(
                Status.ARGUMENT,
                f"it got {given} inputs without keys, which is {len(unkeyed)} too many. Its "
                f"parameters are: {self._names()}.",
            )
        return [sources.get(parameter.name) for parameter in self.parameters]

    def _place(self, sources: dict[str, Any], key: str, index: int) -> None:
        path = self._locate(key)
        for step in path[:-1]:
            sources = sources.setdefault(step, {})
        if path[-1] in sources:
            raise Error(Status.KEY, f'two inputs have the key "{key}". Pass it once.')
        sources[path[-1]] = index

    def _locate(self, key: str) -> list[str]:
        dicts = [parameter for parameter in self.parameters if parameter.kind is ParameterKind.DICT]
        for parameter in self.parameters:
            # A lone dict takes its keys as they are, even one that starts with its name.
            path = None if self._is_lone_dict(parameter) else _path(parameter, parameter.name, key)
            if path is not None:
                return [parameter.name, *path]
        if len(dicts) > 1:
            dicts = [parameter for parameter in dicts if key in parameter.keys]
        if len(dicts) == 1:
            return [dicts[0].name, key]
        raise Error(
            Status.KEY, f'it has no parameter "{key}". Use one of these keys: {self._names()}.'
        )

    def _names(self) -> str:
        return listing(parameter.name for parameter in self.parameters)


def _leaves(name: str, source: Any) -> Iterator[tuple[str, int]]:
    if isinstance(source, int):
        yield name, source
    if isinstance(source, dict):
        for step, member in source.items():
            yield from _leaves(f"{name}_{step}", member)


def _path(parameter: Parameter, name: str, key: str) -> list[str] | None:
    """The members through which `key`, such as "state_1", leads from the parameter `name`."""
    if parameter.is_flat:
        return [] if key == name else None
    if not key.startswith(f"{name}_"):
        return None
    rest = key[len(name) + 1 :]
    if parameter.kind is ParameterKind.DICT:
        return [rest]
    step = rest.partition("_")[0]
    if not step.isdecimal() or (
        parameter.kind is ParameterKind.TUPLE and int(step) >= len(parameter.members)
    ):
        return None
    member = parameter.members[int(step) if parameter.kind is ParameterKind.TUPLE else 0]
    path = _path(member, f"{name}_{step}", key)
    return None if path is None else [str(int(step)), *path]


def _take(parameter: Parameter, unkeyed: list[int], reserved: int) -> Any:
    """Remove what `parameter` needs from the front. A list takes all but `reserved`."""
    if not unkeyed:
        return None
    if parameter.is_flat:
        return unkeyed.pop(0)
    if parameter.kind is ParameterKind.TUPLE:
        members = enumerate(parameter.members)
        return {str(position): _take(member, unkeyed, reserved) for position, member in members}
    if parameter.kind is ParameterKind.LIST:
        taken: dict[str, Any] = {}
        while len(unkeyed) > reserved:
            taken[str(len(taken))] = _take(parameter.members[0], unkeyed, reserved)
        return taken
    if len(parameter.keys) == 1:
        return {parameter.keys[0]: unkeyed.pop(0)}
    known = f" It reads {listing(parameter.keys)}." if parameter.keys else ""
    raise Error(Status.KEY, f'"{parameter.name}" is a dict: give each input a key.{known}')


def _build(parameter: Parameter, source: Any, inputs: Inputs) -> Any:
    if source is None:
        if parameter.required:
            if parameter.kind is ParameterKind.DICT:
                return {}
            raise Error(
                Status.ARGUMENT, f'no input fills its parameter "{parameter.name}". Pass one.'
            )
        return None if parameter.default is _REQUIRED else parameter.default
    if isinstance(source, int):
        return _convert(parameter, inputs[source][1])
    members = parameter.members
    if parameter.kind is ParameterKind.DICT:
        return {key: _build(members[0], entry, inputs) for key, entry in source.items()}
    if parameter.kind is ParameterKind.TUPLE:
        return tuple(_build(member, source.get(str(i)), inputs) for i, member in enumerate(members))
    return [_build(members[0], source.get(str(i)), inputs) for i in range(len(source))]


def refuse_gradient(name: str, kind: str, value: Value) -> None:
    """For an input that is about to become plain numbers, whose gradient would silently be 0."""
    if getattr(value, "requires_grad", False):
        raise Error(
            Status.ARGUMENT,
            f'a gradient is wanted for "{name}", but that is {kind}, and torch differentiates only '
            "with respect to tensors. Make it a Tensor in the model, or ask for no gradient of it.",
        )


def _convert(parameter: Parameter, value: Value) -> Any:
    if value is None:
        return _build(parameter, None, []) if not parameter.optional else None
    if parameter.kind is ParameterKind.TENSOR:
        return value
    refuse_gradient(parameter.name, parameter.kind.value, value)
    is_list = parameter.kind is ParameterKind.LIST
    kind = parameter.members[0].kind if is_list else parameter.kind
    array = to_numpy(value)
    if array.dtype.kind not in _SCALARS.get(kind, ""):
        raise Error(
            Status.DTYPE,
            f'"{parameter.name}" is {kind.value}, but it got {dtype_name(array.dtype)}. '
            "Pass that type.",
        )
    if array.ndim != 1 if is_list else array.size != 1:
        raise Error(
            Status.SHAPE,
            f'"{parameter.name}" is {parameter.kind.value}, but it got shape {array.shape}. Pass '
            f"{'an array of rank 1' if is_list else 'a scalar'}.",
        )
    if kind in (ParameterKind.FLOAT, ParameterKind.BOOL):
        array = array.astype(float if kind is ParameterKind.FLOAT else bool)
    return array.tolist() if is_list else array.item()
