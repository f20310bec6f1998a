"""Calls on NumPy arrays that are laid out like an earlier call's, so that only addresses change."""

from __future__ import annotations

import itertools
import operator
from typing import Any, Callable, Dict, Hashable, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from ferrule._base.errors import Status, check
from ferrule._values import arrays
from ferrule.capi import ffi

Keyed = List[Tuple[Optional[str], Any]]
#: Makes what a call returns from the list of the arrays that were made for it.
Packer = Callable[[List[Any]], Any]

_MOST_REPEATS = 64


class Group(NamedTuple):
    """One of a C function's lists of arrays."""

    members: Keyed
    #: Each call makes new arrays like these, instead of being given some.
    is_made: bool = False


def packer_of(keys: Sequence[str], is_forward: bool, returns_dict: bool) -> Packer:
    """Results are an array, a tuple of arrays or a dict of arrays."""
    if not (is_forward and returns_dict):
        if all(key.startswith("output_") and key[7:8].isdigit() for key in keys):
            return tuple
        if list(keys) == ["output"] or (is_forward and len(keys) == 1):
            return operator.itemgetter(0)
    return lambda values: dict(zip(keys, values))


#: Raises AttributeError for what is no array.
layout_of = operator.attrgetter("__class__", "shape", "strides", "dtype")


def refuse(status: int) -> None:
    """A wrong shape is no error yet, since those of some results follow from the inputs' values."""
    if status != Status.SHAPE:
        check(status)


def _address(array: Any) -> Any:
    return ffi.cast("void *", arrays.address(array))


class Repeat:
    def __init__(self, function: Any, groups: Sequence[Group], pack: Packer) -> None:
        self._function, self._pack = function, pack
        self._made = [(a.shape, a.dtype) for g in groups if g.is_made for _, a in g.members]
        self._keys: list[Any] = []
        self._lists = [(self._described(group), group.is_made) for group in groups]
        ordered = (a for g in sorted(groups, key=lambda g: g.is_made) for _, a in g.members)
        self._locators = [ffi.from_buffer if a.flags.c_contiguous else _address for a in ordered]
        #: Each call under way takes one set of descriptors, so threads may share a model.
        self._spare: list[Any] = []

    def _described(self, group: Group) -> Any:
        described = ffi.new("ferrule_array[]", len(group.members))
        for index, (key, array) in enumerate(group.members):
            described[index] = arrays.descriptor(array)[0]
            self._keys.append(ffi.new("char[]", (key or "").encode(errors="surrogateescape")))
            described[index].key = self._keys[-1]
        return described

    def _descriptors(self) -> tuple[list[Any], list[Any]]:
        arguments: list[Any] = []
        given: list[Any] = []
        made: list[Any] = []
        for described, is_made in self._lists:
            own = ffi.new("ferrule_array[]", list(described))
            arguments += own, len(own)
            (made if is_made else given).extend(own)
        return arguments, list(zip(given + made, self._locators))

    def run(self, model: Any, given: Sequence[Any]) -> tuple[int, Any]:
        """The status, and what the call returns if that is 0."""
        try:
            descriptors = self._spare.pop()
        except IndexError:
            descriptors = self._descriptors()
        arguments, slots = descriptors
        made = [*itertools.starmap(np.empty, self._made)]
        for (slot, locate), array in zip(slots, (*given, *made)):
            slot.data = locate(array)
        status = self._function(model, *arguments)
        self._spare.append(descriptors)
        return status, status or self._pack(made)

    def for_one_array(self, handle: Any) -> Callable[[Any], Any] | None:
        """`run` without its loops, for the commonest call."""
        if self._locators != [ffi.from_buffer] * 2 or len(self._made) != 1:
            return None
        function, pack, spare, ((shape, dtype),) = (
            self._function,
            self._pack,
            self._spare,
            self._made,
        )
        empty, locate = np.empty, ffi.from_buffer

        def run(x: Any) -> Any:
            try:
                descriptors = spare.pop()
            except IndexError:
                descriptors = self._descriptors()
            arguments, ((given, _), (made, _)) = descriptors
            y = empty(shape, dtype)
            given.data, made.data = locate(x), locate(y)
            status = function(handle[0], *arguments)
            spare.append(descriptors)
            if not status:
                return pack([y])
            refuse(status)
            return None

        return run


class Repeats(Dict[Hashable, Any]):
    def keep(self, key: Hashable, repeat: Any) -> None:
        if len(self) >= _MOST_REPEATS:
            self.clear()
        self[key] = repeat
