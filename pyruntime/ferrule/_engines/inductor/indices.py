"""Range checks on indices, as part of the traced graph.

Inductor's own checks let a negative index wrap around where torch refuses it, and end the process
when they fail on a worker thread. So indices are clamped, and the graph reports that they were.
"""

from __future__ import annotations

from typing import Any

import torch

from ferrule._torch.operators import DispatchMode

#: Those whose arguments start (tensor, axis, indices), by name without any closing underscore.
_ALONG_AN_AXIS = {
    *("index_select", "index_add", "index_copy", "index_reduce"),
    *("gather", "scatter", "scatter_add", "scatter_reduce"),
}


class IndexChecks(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._verdicts: list[torch.Tensor] = []

    def all_in_range(self) -> torch.Tensor:
        return torch.stack([torch.ones((), dtype=torch.bool), *self._verdicts]).all()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.rstrip("_") if func.namespace == "aten" else ""
        arguments = list(args)
        if name in _ALONG_AN_AXIS and args[0].ndim:
            arguments[2] = self._confine(args[2], 0, args[0].shape[args[1]])
        elif name == "embedding":
            arguments[1] = self._confine(args[1], 0, args[0].shape[0])
        elif name in ("index", "index_put"):
            arguments[1] = self._confine_each(args[1], args[0].shape)
        return func(*arguments, **(kwargs or {}))

    def _confine_each(self, subscripts: list[Any], shape: Any) -> list[Any]:
        confined, axis = [], 0
        for subscript in subscripts:
            is_mask = subscript is not None and subscript.dtype in (torch.bool, torch.uint8)
            if subscript is not None and not is_mask:
                subscript = self._confine(subscript, -shape[axis], shape[axis])
            confined.append(subscript)
            axis += subscript.ndim if is_mask else 1
        return confined

    def _confine(self, indices: torch.Tensor, start: Any, stop: Any) -> torch.Tensor:
        distinct = indices
        for axis, stride in enumerate(indices.stride()):
            if isinstance(stride, int) and stride == 0:  # expanded, as scatter needs
                distinct = distinct.narrow(axis, 0, 1)
        clamped = distinct.clamp(start, stop - 1)
        self._verdicts.append((clamped == distinct).all())
        return clamped.expand(indices.shape)
