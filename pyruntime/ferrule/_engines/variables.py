"""The places where Python code keeps arbitrary objects: copying them, and putting them back.

The copies never leave this process. Nothing here imports torch.
"""

from __future__ import annotations

import collections
import io
import pickle
import sys
import types
from typing import Any, Iterable, NamedTuple

import numpy as np

from ferrule._engines import Undo
from ferrule._values.arrays import to_numpy

#: A larger object that one call has left alone is a table or a fitted model, not state.
_MOST_BYTES_ALWAYS_COPIED = 2**16


class Variable(NamedTuple):
    #: A dict such as a function's globals, a class, or the cell of a closure.
    scope: Any
    name: str

    @property
    def key(self) -> tuple[int, str]:
        return id(self.scope), self.name

    def get(self) -> Any:
        if isinstance(self.scope, dict):
            return self.scope.get(self.name)
        try:
            return getattr(self.scope, self._attribute, None)
        except ValueError:  # A cell that has no value yet.
            return None

    def set(self, value: Any) -> None:
        if isinstance(self.scope, dict):
            self.scope[self.name] = value
        else:
            setattr(self.scope, self._attribute, value)

    @property
    def _attribute(self) -> str:
        return "cell_contents" if isinstance(self.scope, types.CellType) else self.name


class Copy:
    """What a variable holds now. Of a lock, an open file or the like, only the identity is kept."""

    def __init__(self, variable: Variable, with_content: bool = True) -> None:
        self.variable, self._held = variable, variable.get()
        self._shared: list[Any] = []
        self.content = _frozen(self._held, self._shared) if with_content else None

    @property
    def has_changed(self) -> bool:
        return self.content is not None and _frozen(self.variable.get(), []) != self.content

    def put_back(self) -> None:
        self.variable.set(self._held)
        if self.content is not None and self.has_changed:
            reader: Any = _Reader(io.BytesIO(self.content))
            reader.shared = self._shared
            self.variable.set(_refilled(self._held, reader.load()))


class Snapshots:
    """Takes variables back to where they were before a call."""

    def __init__(self) -> None:
        self._last: dict[tuple[int, str], bytes | None] = {}
        self._constant: set[tuple[int, str]] = set()

    def take(self, variables: Iterable[Variable]) -> Undo:
        copies = [Copy(each, each.key not in self._constant) for each in variables]
        for copy in copies:
            key, content = copy.variable.key, copy.content
            is_large = content is not None and len(content) > _MOST_BYTES_ALWAYS_COPIED
            if is_large and self._last.get(key) == content:
                self._constant.add(key)
        self._last = {copy.variable.key: copy.content for copy in copies}

        def undo() -> None:
            self._last = {}
            for copy in copies:
                copy.put_back()

        return undo


def _refilled(held: Any, earlier: Any) -> Any:
    """`held` with the content of `earlier` if it can take that, since others may hold it too."""
    if isinstance(held, (list, collections.deque)):
        held.clear()
        held.extend(earlier)
    elif isinstance(held, (dict, set)):
        held.clear()
        held.update(earlier)
    elif isinstance(held, np.ndarray) and held.shape == earlier.shape:
        held[...] = earlier
    elif _is_torchs(held, "Tensor"):
        held.data = earlier
    elif hasattr(held, "__dict__") and not hasattr(held, "__setstate__"):
        _refilled(vars(held), vars(earlier))
    else:
        return earlier
    return held


def is_code(value: Any) -> bool:
    """Or a part of a torch model. Either is kept by its identity."""
    kinds = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
    return isinstance(value, kinds) or _is_torchs(value, "Module", "Parameter")


def _is_torchs(value: Any, *kinds: str) -> bool:
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    return any(isinstance(value, getattr(torch if x == "Tensor" else torch.nn, x)) for x in kinds)


def _frozen(value: Any, shared: list[Any]) -> bytes | None:
    file = io.BytesIO()
    try:
        _Writer(file, shared).dump(value)
    except Exception:
        return None
    return file.getvalue()


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(file)
        self.fast = True  # No memo, so that equal values give equal bytes.
        self._shared = shared

    def persistent_id(self, value: Any) -> int | None:
        if not is_code(value):
            return None
        self._shared.append(value)
        return len(self._shared) - 1

    def reducer_override(self, value: Any) -> Any:
        if not _is_torchs(value, "Tensor"):
            return NotImplemented
        return _tensor, (to_numpy(value), value.dtype, str(value.device))  # torch's has an address


class _Reader(pickle.Unpickler):
    shared: list[Any]

    def persistent_load(self, index: int) -> Any:
        return self.shared[index]


def _tensor(array: Any, dtype: Any, device: str) -> Any:
    return sys.modules["torch"].tensor(array, dtype=dtype, device=device)
