"""torch's compiler stack. Importing it takes seconds, so a simulation's process never does."""

from __future__ import annotations

from typing import Any, Callable, ContextManager, Mapping, Sequence

import torch
from torch._refs import tensor as symbolic_tensor
from torch._subclasses import FakeTensorMode
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental import _config, symbolic_shapes
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.stateless import _reparametrize_module

__all__ = ["FakeTensorMode", "symbolic_tensor"]

#: What `record` raises for a branch on a tensor's values.
DATA_DEPENDENT = (symbolic_shapes.GuardOnDataDependentSymNode, DataDependentOutputException)


def for_any_size(enabled: bool = True) -> ContextManager[None]:
    """Has torch choose code that suits all sizes. Its heuristics would otherwise tie the code to
    some of them, such as up to 4,096 edges, or any count but a multiple of 5."""
    settings: Any = _config
    return settings.patch(backed_size_oblivious=enabled)


def with_weights(module: Any, weights: dict[str, torch.Tensor]) -> ContextManager[None]:
    """In the block, these stand in for the module's parameters and buffers of those paths."""
    return _reparametrize_module(module, weights, tie_weights=True)


def record(
    function: Callable[..., Any], inputs: Sequence[Any], rewrites: Mapping[Any, Any]
) -> torch.fx.GraphModule:
    """The operators that it runs on fake inputs. `rewrites` replaces some by functions."""
    return make_fx(function, rewrites, "symbolic", _allow_non_fake_inputs=True)(*inputs)


def aot_compile(graph: Any, inputs: Sequence[Any], settings: dict[str, Any]) -> None:
    import torch._inductor

    torch._inductor.aot_compile(graph, tuple(inputs), options=settings)
