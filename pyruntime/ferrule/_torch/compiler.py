"""torch's compiler stack. Importing it takes seconds, so a simulation's process never does."""

from __future__ import annotations

import math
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

    _keep_small_values()
    torch._inductor.aot_compile(graph, tuple(inputs), options=settings)


def _keep_small_values() -> None:
    """Inductor's vector code for these is accurate beside 1, not beside a small result."""
    from torch._inductor.codegen.cpp import CppVecOverrides

    def expm1(x: Any) -> str:
        return f"{x}.expm1()"

    def atanh(x: Any) -> str:
        return f"decltype({x})(0.5) * ({x}.log1p() - {x}.neg().log1p())"

    def erf(x: Any) -> str:
        if x.dtype == torch.float64:
            return f"{x}.erf()"
        # Below 1/2, six terms of the Taylor series give all of real32's digits.
        vector, series = f"decltype({x})", ""
        for n in reversed(range(6)):
            term = (-1) ** n * 2 / (math.sqrt(math.pi) * math.factorial(n) * (2 * n + 1))
            series = f"({vector}({term!r}){series and f' + {x} * {x} * {series}'})"
        return f"{vector}::blendv({x}.erf(), {x} * {series}, {x}.abs() < {vector}(0.5))"

    for function in (expm1, atanh, erf):
        setattr(CppVecOverrides, function.__name__, staticmethod(function))
