"""Tells whether a program has looked at a model's tensors since they were trained.

PopTorch brings trained weights to the host only then, so until then `copyWeightsToDevice` goes back
to the earlier ones. Here the host is always current, and the earlier values are kept beside it.
"""

from __future__ import annotations

from typing import Any, Mapping

import torch


class Unread:
    def __init__(self) -> None:
        self._earlier: dict[str, torch.Tensor] = {}
        self._watched: list[tuple[torch.Tensor, type]] = []
        self._watchers: dict[type, type] = {}

    def keep(self, earlier: dict[str, torch.Tensor], host: Mapping[str, torch.Tensor]) -> None:
        """Hold `earlier` until one of the tensors in `host` is used."""
        self._earlier = earlier
        self._watched = [(tensor, type(tensor)) for tensor in host.values()]
        for tensor, own in self._watched:
            if own not in self._watchers:
                self._watchers[own] = self._watcher(own)
            tensor.__class__ = self._watchers[own]

    def take(self) -> dict[str, torch.Tensor]:
        """Stop watching. The earlier values, or none if a tensor has been used."""
        earlier, watched, self._earlier, self._watched = self._earlier, self._watched, {}, []
        for tensor, own in watched:
            tensor.__class__ = own
        return earlier

    def _watcher(self, own: Any) -> type:
        """torch's functions ask an operand for `__torch_function__`, and `parameters` hashes it."""

        def attribute(tensor: torch.Tensor, name: str) -> Any:
            self.take()
            return own.__getattribute__(tensor, name)

        def hashed(tensor: torch.Tensor) -> int:
            self.take()
            return own.__hash__(tensor)

        members = {"__slots__": (), "__getattribute__": attribute, "__hash__": hashed}
        return type(own.__name__, (own,), members)
