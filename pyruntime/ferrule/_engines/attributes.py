"""The attributes in which a torch model keeps its state: copying them, and putting them back."""

from __future__ import annotations

import functools
from typing import Any, Callable, Collection, Iterable, Iterator, Mapping, Protocol, Tuple

import numpy as np
import torch

from ferrule._engines import Undo
from ferrule._values.arrays import copy, to_torch


class Owner(Protocol):
    def getattr(self, name: Any) -> Any: ...

    def setattr(self, name: Any, value: Any) -> None: ...


#: An attribute's path from the top module, what holds it, and its name there.
Slot = Tuple[str, Owner, str]


class ByPath:
    """Owns all the attributes of a module and of its parts, which are named by their paths."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module

    def getattr(self, name: str) -> Any:
        return functools.reduce(getattr, name.split("."), self._module)

    def setattr(self, name: str, value: Any) -> None:
        *parents, last = name.split(".")
        setattr(functools.reduce(getattr, parents, self._module), last, value)


def map_arrays(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` in new containers, with each tensor and array passed through `change`."""
    if isinstance(value, (torch.Tensor, np.ndarray)):
        return change(value)
    if isinstance(value, dict):
        return {key: map_arrays(member, change) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        members = [map_arrays(member, change) for member in value]
        return members if isinstance(value, list) else tuple(members)
    return value


def copy_state(state: Any, device: str | None = None) -> Any:
    """A deep copy of an attribute's value, outside any graph, with its tensors on `device`."""
    return map_arrays(state, lambda array: to_torch(copy(array)).to(device))


def _once_each(
    change: Callable[[Any], Any], known: dict[int, tuple[Any, Any]]
) -> Callable[[Any], Any]:
    """One tensor under two names stays one. `known` keeps each, so that no id is used again."""

    def changed(array: Any) -> Any:
        if id(array) not in known:
            known[id(array)] = array, change(array)
        return known[id(array)][1]

    return changed


def read(slots: Iterable[Slot]) -> dict[str, Any]:
    """A copy of each attribute, by its path."""
    return map_arrays(
        {path: owner.getattr(name) for path, owner, name in slots}, _once_each(copy, {})
    )


def snapshot(slots: Iterable[Slot], overwritten: Collection[str] | None = None) -> Undo:
    """Only the tensors of the names in `overwritten` (None: all) can change, and need copying.

    The undo puts the very same tensors back, so whatever shared memory still does.
    """
    contents: list[tuple[Any, Any, Any]] = []

    def keep(array: Any) -> Any:
        is_array = isinstance(array, np.ndarray)
        contents.append((array, array if is_array else array.data, copy(array)))
        return array

    def held_by(owner: Owner, name: str) -> Any:
        may_change = overwritten is None or name in overwritten
        return map_arrays(owner.getattr(name), keep if may_change else lambda array: array)

    held = [(owner, name, held_by(owner, name)) for _, owner, name in slots]

    def undo() -> None:
        for array, memory, content in contents:
            if not _has_same_bits(memory, content):
                memory[...] = content
            if array is not memory and not array.is_set_to(memory):  # as after resize_
                array.data = memory
        for owner, name, value in held:
            owner.setattr(name, map_arrays(value, _detached))

    return undo


def detach(slots: Iterable[Slot]) -> None:
    for _, owner, name in slots:
        owner.setattr(name, map_arrays(owner.getattr(name), _detached))


def assign(
    slots: Collection[Slot], state: Mapping[str, Any], device: str, rebound: Collection[str] = ()
) -> None:
    """Values go into the tensors that are there, which views and optimisers may hold too.

    That is not tried for the names in `rebound`, which may by now stand for any other tensor.
    """
    for path, owner, name in slots:
        if name not in rebound and can_hold(owner.getattr(name), state[path]):
            owner.getattr(name).data.copy_(state[path])
    placed: dict[int, tuple[Any, Any]] = {}
    taken: set[int] = set()
    rest = []
    for path, owner, name in slots:
        held, value = owner.getattr(name), state[path]
        is_in_place = name not in rebound and can_hold(held, value) and _has_same_bits(held, value)
        # Two names may be one tensor here and two where the state was taken, or the reverse.
        if is_in_place and id(value) not in placed and id(held) not in taken:
            placed[id(value)] = value, held
            taken.add(id(held))
        else:
            rest.append((owner, name, value))
    place = _once_each(lambda array: _own_copy(array, device), placed)
    for owner, name, value in rest:
        owner.setattr(name, map_arrays(value, place))


def _members(path: str, owner: Owner, name: Any) -> Iterator[Slot]:
    """The slot itself, or one for each member of the containers that it holds."""
    value = owner.getattr(name)
    if not isinstance(value, (dict, list, tuple)):
        yield path, owner, name
        return
    container = _Container(owner, name)
    for key in value if isinstance(value, dict) else range(len(value)):
        yield from _members(f"{path}[{key!r}]", container, key)


class _Container:
    """Owns the members of a list, a tuple or a dict. TorchScript gives copies of those."""

    def __init__(self, owner: Owner, name: Any) -> None:
        self._owner, self._name = owner, name

    def getattr(self, name: Any) -> Any:
        return self._owner.getattr(self._name)[name]

    def setattr(self, name: Any, value: Any) -> None:
        held = self._owner.getattr(self._name)
        members = list(held) if isinstance(held, tuple) else held
        members[name] = value
        self._owner.setattr(self._name, tuple(members) if isinstance(held, tuple) else members)


def _places(slots: Iterable[Slot]) -> dict[str, tuple[Owner, Any]]:
    return {path: (owner, name) for slot in slots for path, owner, name in _members(*slot)}


def find_views(slots: Iterable[Slot]) -> dict[str, Any]:
    """For each tensor that lies within another, that one's path and its own place there."""
    held = {path: owner.getattr(name) for path, (owner, name) in _places(slots).items()}
    tensors = [(k, x) for k, x in held.items() if isinstance(x, torch.Tensor) and is_plain(x)]
    bases: dict[int, tuple[str, torch.Tensor]] = {}
    views = {}
    for path, tensor in sorted(tensors, key=lambda pair: -_reach(pair[1])):
        base_path, base = bases.setdefault(tensor.untyped_storage().data_ptr(), (path, tensor))
        start = tensor.storage_offset() - base.storage_offset()
        is_within = 0 <= start <= base.numel() - _reach(tensor) and tensor.dtype == base.dtype
        if tensor is not base and tensor.numel() and is_within and base.is_contiguous():
            views[path] = base_path, tuple(tensor.shape), tensor.stride(), start
    return views


def make_views(slots: Collection[Slot], views: Mapping[str, Any]) -> None:
    """Copies of a state have lost them. `views` is from `find_views`."""
    places, present = _places(slots), find_views(slots)
    for path, (base_path, shape, strides, start) in views.items():
        if present.get(path) != views[path]:
            (owner, name), (base_owner, base_name) = places[path], places[base_path]
            base = base_owner.getattr(base_name)
            owner.setattr(name, base.as_strided(shape, strides, base.storage_offset() + start))


def _reach(tensor: torch.Tensor) -> int:
    return 1 + sum((extent - 1) * step for extent, step in zip(tensor.shape, tensor.stride()))


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it has values that can be copied and stored as they lie in memory."""
    is_special = torch.nn.parameter.is_lazy(tensor) or tensor.is_quantized or tensor.is_meta
    return not is_special and tensor.layout == torch.strided


def can_hold(held: Any, value: Any) -> bool:
    """Whether `value` can be copied into `held`, so that aliases of that stay aliases."""
    if not isinstance(held, torch.Tensor) or not isinstance(value, torch.Tensor):
        return False
    is_alike = (held.shape, held.dtype, held.layout) == (value.shape, value.dtype, torch.strided)
    return is_alike and held.is_leaf and (held.is_contiguous() or 0 not in held.stride())


def _own_copy(array: Any, device: str) -> Any:
    return array.copy() if isinstance(array, np.ndarray) else copy(array).to(device)


def _detached(array: Any) -> Any:
    return array if getattr(array, "is_leaf", True) else array.detach()


def _has_same_bits(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray):
        return first.tobytes() == second.tobytes()
    ours, theirs = (copy(each).cpu().reshape(-1).view(torch.uint8) for each in (first, second))
    return torch.equal(ours, theirs)
