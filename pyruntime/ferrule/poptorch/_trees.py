"""Nested arguments and results: tuples, lists, mappings, dataclasses and registered classes."""

from __future__ import annotations

import abc
import copy
import dataclasses
from typing import Any, Callable, Iterable, Iterator, Mapping, MutableMapping, Tuple

import torch

from ferrule.poptorch._errors import of_type

Path = Tuple[Any, ...]


class ICustomArgParser(abc.ABC):
    """Takes the tensors out of an object of some class, and puts others in their place."""

    @abc.abstractmethod
    def yieldTensors(self, struct: Any) -> Iterable[torch.Tensor]: ...

    @abc.abstractmethod
    def reconstruct(self, structure: Any, tensor_iterator: Iterator[torch.Tensor]) -> Any: ...


_parsers: dict[type, ICustomArgParser] = {}


def registerCustomArgParser(arg_data_type: type, arg_parser: ICustomArgParser) -> None:
    """Let models take and return objects of this class."""
    _parsers[arg_data_type] = of_type("arg_parser", arg_parser, ICustomArgParser)


def map_leaves(function: Callable[[Path, Any], Any], tree: Any, path: Path = ()) -> Any:
    """A tree of the same form, with `function(path, leaf)` for each leaf."""
    if isinstance(tree, torch.Tensor):
        return function(path, tree)

    def mapped(members: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        return {key: map_leaves(function, member, (*path, key)) for key, member in members}

    if type(tree) in _parsers:
        parser = _parsers[type(tree)]
        return parser.reconstruct(tree, iter(mapped(enumerate(parser.yieldTensors(tree))).values()))
    if isinstance(tree, (tuple, list)):
        values = list(mapped(enumerate(tree)).values())
        return type(tree)(*values) if hasattr(tree, "_fields") else type(tree)(values)
    if isinstance(tree, MutableMapping):
        twin = copy.copy(tree)
        for key, value in mapped(tree.items()).items():
            twin[key] = value
        return twin
    if isinstance(tree, Mapping):
        return mapped(tree.items())
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        record = copy.copy(tree)
        fields = ((field.name, getattr(tree, field.name)) for field in dataclasses.fields(tree))
        for key, value in mapped(fields).items():
            object.__setattr__(record, key, value)
        return record
    return function(path, tree)


def map_tensors(function: Callable[[Path, torch.Tensor], Any], tree: Any) -> Any:
    return map_leaves(
        lambda path, leaf: function(path, leaf) if isinstance(leaf, torch.Tensor) else leaf, tree
    )


def leaves(tree: Any) -> dict[Path, Any]:
    found: dict[Path, Any] = {}
    map_leaves(found.setdefault, tree)
    return found


def tensors(tree: Any) -> dict[Path, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(tree).items() if isinstance(leaf, torch.Tensor)}


def with_tensors(tree: Any, replacements: Mapping[Path, Any]) -> Any:
    return map_tensors(lambda path, _: replacements[path], tree)


def name_of(path: Path) -> str:
    """As the runtime names the members of arguments and results."""
    return "_".join(map(str, path))
