"""Tells whether a program has looked at a model's tensors since they were trained.

PopTorch brings trained weights to the host only then, so until then `copyWeightsToDevice` goes back
to the earlier ones. Here the host is always current, and the earlier values are kept beside it.
"""

from __future__ import annotations

import collections
from typing import Any, Callable, Iterable

import torch

from ferrule._torch import modules


class _WatchedTable(collections.UserDict):
    """Stands in for a module's dict of parameters or buffers."""

    def __init__(self, table: dict[str, Any], on_use: Callable[[], Any]) -> None:
        self.data, self._on_use = table, on_use

    def __getitem__(self, key: str) -> Any:
        self._on_use()
        return self.data[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.data), (list(self.items()),)

    def copy(self) -> Any:
        return type(self.data)(self.items())


class Unread:
    def __init__(self, model: torch.nn.Module) -> None:
        self._earlier: dict[str, torch.Tensor] = {}
        self._tensors: list[tuple[torch.Tensor, type]] = []
        self._watchers: dict[type, type] = {}
        #: The attributes of a module, and the name and value of one that holds tensors.
        self._tables = [
            (vars(module), name, value)
            for module in model.modules()
            for name, value in vars(module).items()
            if isinstance(value, dict) and any(value is t for t in modules.tensor_tables(module))
        ]

    def keep(self, earlier: dict[str, torch.Tensor], tensors: Iterable[torch.Tensor]) -> None:
        """Hold `earlier` until one of the model's `tensors` is looked up or used."""
        self._earlier = earlier
        self._tensors = [(tensor, type(tensor)) for tensor in tensors]
        for tensor, own in self._tensors:
            if own not in self._watchers:
                self._watchers[own] = self._watcher(own)
            tensor.__class__ = self._watchers[own]
        for attributes, name, table in self._tables:
            if table and attributes[name] is table:
                attributes[name] = _WatchedTable(table, self.take)

    def take(self) -> dict[str, torch.Tensor]:
        """Stop watching. The earlier values, or none if a tensor has been used."""
        earlier, tensors, self._earlier, self._tensors = self._earlier, self._tensors, {}, []
        for tensor, own in tensors:
            tensor.__class__ = own
        if tensors:
            for attributes, name, table in self._tables:
                if isinstance(attributes[name], _WatchedTable):
                    attributes[name] = table
        return earlier

    def _watcher(self, own: Any) -> type:
        """torch's functions too ask an operand for an attribute, `__torch_function__`."""

        def attribute(tensor: torch.Tensor, name: str) -> Any:
            self.take()
            if own is torch.Tensor and name == "__torch_function__":
                # torch has already taken it for a subclass. A parameter's says to override nothing.
                return torch.nn.Parameter.__torch_function__
            return own.__getattribute__(tensor, name)

        return type(own.__name__, (own,), {"__slots__": (), "__getattribute__": attribute})
