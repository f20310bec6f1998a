"""Stand-ins for calls that `torch.export` cannot record, or at which it would fix a size."""

from __future__ import annotations

import contextlib
import math
import re
import sys
from typing import Any, Iterator, Mapping, Sequence
from unittest import mock

import torch
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from ferrule._torch.pt2 import guards_of

_FIRST_EXTENT = re.compile(r"L(\[[^\]]+\])+\.size\(\)\[0\]")


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **options: Any) -> Any:
    if not isinstance(steps, torch.SymInt):
        return torch.linspace(start, end, steps, dtype=dtype, **options)
    places = torch.arange(steps, dtype=torch.float64, **options)  # type: ignore[call-overload]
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


class _IntType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, int)

    def __call__(cls, *arguments: Any) -> Any:
        is_symbolic = any(isinstance(each, (torch.SymInt, torch.SymFloat)) for each in arguments)
        return torch.sym_int(*arguments) if is_symbolic else int(*arguments)


@contextlib.contextmanager
def with_symbolic_int(module: torch.nn.Module) -> Iterator[None]:
    """In the files of the model's own classes, `int(n * 0.5)` then leaves the size `n` open."""
    names = {type(each).__module__ for each in module.modules()}
    files = [sys.modules.get(name) for name in names if name.partition(".")[0] != "torch"]
    with contextlib.ExitStack() as stack:
        for file in (each for each in files if each and not hasattr(each, "int")):
            stack.enter_context(
                mock.patch.object(file, "int", _IntType("int", (int,), {}), create=True)
            )
        yield


def admit_one_row(program: Any, arguments: Mapping[str, Any]) -> bool:
    """The exporter takes sizes to be 2 or more, and so notes conditions on strides that a batch of
    one fails. Those that these arguments fail now take it for two. True if there were any."""
    guards, names = guards_of(program), {"L": arguments, "math": math, "torch": torch}
    relaxed = [
        code if eval(code, names) else _FIRST_EXTENT.sub(r"max(2, \g<0>)", code) for code in guards
    ]
    program._guards_code = relaxed
    return relaxed != guards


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
