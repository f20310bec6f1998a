"""Tensors that do not depend on the inputs, and how to compute them again from new weights."""

from __future__ import annotations

from typing import Any, Callable, Hashable

import torch

from ferrule._values.arrays import dtype_name


class Constant:
    """Its value changes only in `Constants.refresh`, and its shape and dtype never."""

    def __init__(self, value: torch.Tensor) -> None:
        self.value = value.detach()
        self.shape = tuple(value.shape)
        self.dtype = dtype_name(value.dtype)


def _identity(value: Any) -> Hashable:
    if isinstance(value, (list, tuple)):
        return tuple(map(_identity, value))
    if isinstance(value, dict):
        return tuple((key, _identity(member)) for key, member in value.items())
    # To Python 1, 1.0 and True are one key, and so are 0.0 and -0.0.
    return repr(value) if isinstance(value, (int, float)) else value


def unwrap(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [unwrap(member) for member in value]
    if isinstance(value, dict):
        return {key: unwrap(member) for key, member in value.items()}
    return value.value if isinstance(value, Constant) else value


def _wrap(value: Any, sequence: type) -> Any:
    if isinstance(value, (list, tuple)):
        return sequence(_wrap(member, sequence) for member in value)
    if isinstance(value, dict):
        return FrozenDict({key: _wrap(member, sequence) for key, member in value.items()})
    return Constant(value) if isinstance(value, torch.Tensor) else value


class FrozenDict(dict):
    """A dict of the module's own, which would be state if the model changed it."""


def _update(held: Any, value: Any) -> bool:
    """Give the tensors in `held` their new values. False if anything else has changed."""
    if isinstance(held, Constant):
        same = isinstance(value, torch.Tensor) and held.shape == tuple(value.shape)
        if not same or held.dtype != dtype_name(value.dtype):
            return False
        held.value = value.detach()
        return True
    if isinstance(held, dict):
        return list(held) == list(value) and _update([*held.values()], [*value.values()])
    if isinstance(held, (list, tuple)):
        return len(held) == len(value) and all(map(_update, held, value))
    return _identity(held) == _identity(value)


class Constants:
    """All that a model's interpretations have read from it or folded, in order and once each."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Callable[[], Any], Any]] = {}

    def read(self, key: Hashable, source: Callable[[], Any]) -> Any:
        """What `source` returns, with its tensors as constants and its containers immutable."""
        if key not in self._entries:
            self._entries[key] = source, _wrap(source(), tuple)
        return self._entries[key][1]

    def derive(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """The result of a pure function of constants and plain values."""
        frozen, frozen_named = _freeze(arguments), {k: _freeze(v) for k, v in named.items()}
        key = (function, _identity(frozen), _identity(frozen_named))
        return self.read(key, lambda: function(*unwrap(frozen), **unwrap(frozen_named)))

    def number(self, value: float) -> Constant:
        return self.derive(torch.tensor, float(value), dtype=torch.float64)

    def plain(self, value: Any) -> Any:
        """A constant as numbers, on which the plan's structure may then depend."""
        return self.derive(torch.Tensor.tolist, value) if isinstance(value, Constant) else value

    def refresh(self) -> bool:
        """Read and fold everything again. False if more than tensors' values have changed."""
        return all(_update(held, source()) for source, held in self._entries.values())


def _freeze(value: Any) -> Any:
    """The model may append to a list after a constant was derived from it."""
    return tuple(map(_freeze, value)) if isinstance(value, (list, tuple)) else value
