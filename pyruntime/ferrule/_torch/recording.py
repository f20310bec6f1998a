"""Stand-ins for calls that `torch.export` cannot record, or at which it would fix a size."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Iterator, Sequence
from unittest import mock

import torch
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **options: Any) -> Any:
    if not isinstance(steps, torch.SymInt):
        return torch.linspace(start, end, steps, dtype=dtype, **options)
    places = torch.arange(steps, dtype=torch.float64, **options)
    shares = places / places[-1].clamp(min=1)
    return (start * (1 - shares) + end * shares).to(dtype or torch.get_default_dtype())


def _sample_dirichlet(shapes: torch.Tensor) -> torch.Tensor:
    parts, limits = torch._standard_gamma(shapes.double()), torch.finfo(shapes.dtype)
    shares = (parts / parts.sum(-1, keepdim=True)).to(shapes.dtype)
    return shares.clamp(limits.tiny, 1 - limits.eps / 2)


_STAND_INS: dict[Any, Any] = {torch.linspace: _linspace, torch._sample_dirichlet: _sample_dirichlet}


class _StandingIn(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _STAND_INS.get(function, function)(*args, **kwargs or {})


def _example_shape(x: Any) -> tuple[int, ...]:
    return tuple(n.node.hint if isinstance(n, torch.SymInt) else n for n in x.shape)


@contextlib.contextmanager
def with_stand_ins() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(_StandingIn())
        # Distributions would branch on the values of their parameters.
        stack.enter_context(mock.patch.object(Distribution, "_validate_args", False))
        # The order of products that it finds for the example's sizes is right for all.
        if hasattr(parser := sys.modules.get("opt_einsum.parser"), "get_shape"):
            stack.enter_context(mock.patch.object(parser, "get_shape", _example_shape))
        yield
