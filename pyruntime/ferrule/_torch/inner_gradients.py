"""Lets `torch.export` record a module that calls `autograd.grad`, as for forces."""

from __future__ import annotations

import copy
import functools
from typing import Any, Sequence

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx

from ferrule._torch.compiler import with_weights
from ferrule._torch.operators import DispatchMode
from ferrule._torch.trees import tree_flatten, tree_unflatten


class _KeepingSavedResults(DispatchMode):
    """Autograd detaches a result as it saves it, and again as the backward pass reads it. In a
    recording that would cut the second derivative, so the backward pass gets the result itself."""

    def __init__(self) -> None:
        super().__init__()
        self._sources: dict[torch.Tensor, torch.Tensor] = {}

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if operator is not torch.ops.aten.detach.default:
            return operator(*args, **kwargs or {})
        is_backward = torch._C._current_graph_task_id() != -1
        if is_backward and args[0] in self._sources:
            return torch.ops.aten.alias.default(self._sources[args[0]])
        detached = operator(*args)
        self._sources[detached] = args[0]
        return detached


def with_gradients_spelt_out(module: Any) -> Any:
    """A module with the same weights, whose `forward` records the original's operators, backward
    pass and all, and then runs those. Sizes stay the exporter's, with its checks on them.
    """
    original = type(module).forward

    @functools.wraps(original)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        weights = {**dict(self.named_parameters()), **dict(self.named_buffers())}
        leaves, structure = tree_flatten((weights, arguments, keywords))
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

        def run(*tensors: Any) -> Any:
            given = dict(zip(places, tensors))
            filled = [given.get(place, leaf) for place, leaf in enumerate(leaves)]
            own, positional, named = tree_unflatten(filled, structure)
            with with_weights(self, own), _KeepingSavedResults():
                return original(self, *positional, **named)

        tensors = [leaves[place] for place in places]
        above_autograd = torch._C.DispatchKeySet(torch._C.DispatchKey.PreDispatch)
        unseen = torch._C._ExcludeDispatchKeyGuard
        with disable_proxy_modes_tracing(), torch._C.DisableTorchFunction(), unseen(above_autograd):
            recorded = make_fx(run)(*tensors)
        return recorded(*tensors)

    spelt_out = copy.copy(module)
    spelt_out.__class__ = type(type(module).__name__, (type(module),), {"forward": forward})
    return spelt_out
