"""Stand-ins for calls that `torch.export` cannot record, or at which it would fix a size."""

from __future__ import annotations

import contextlib
import math
import re
import sys
from typing import Any, Callable, Iterator, Mapping
from unittest import mock

import torch
from torch.autograd import functional
from torch.distributions import Distribution

from ferrule._torch.batching import with_open_batches
from ferrule._torch.pt2 import guards_of

_FIRST_EXTENT = re.compile(r"L(\[[^\]]+\])+\.size\(\)\[0\]")

# Each stand-in takes torch's own function first.


def _linspace(own: Any, start: Any, end: Any, steps: Any, *, dtype: Any = None, **how: Any) -> Any:
    if isinstance(steps, int):
        return own(start, end, steps, dtype=dtype, **how)
    places = torch.arange(steps, dtype=torch.float64, **how)
    shares = places / places[-1].clamp(min=1)
    return (start * (1 - shares) + end * shares).to(dtype or torch.get_default_dtype())


def _sample_dirichlet(own: Any, shapes: torch.Tensor) -> torch.Tensor:
    parts, limits = torch._standard_gamma(shapes.double()), torch.finfo(shapes.dtype)
    shares = (parts / parts.sum(-1, keepdim=True)).to(shapes.dtype)
    return shares.clamp(limits.tiny, 1 - limits.eps / 2)


def _jacobian(own: Any, function: Any, argnums: Any = 0, has_aux: bool = False, **_: Any) -> Any:
    """The exporter fails in forward mode."""
    return torch.func.jacrev(function, argnums, has_aux=has_aux)


def _hessian(own: Any, function: Any, argnums: Any = 0) -> Any:
    """Under `vmap`, the derivative of `jacrev` would fix the batch."""

    def slopes(*arguments: Any) -> Any:
        is_scalar = getattr(function(*arguments), "ndim", None) == 0
        return (torch.func.grad if is_scalar else torch.func.jacrev)(function, argnums)(*arguments)

    return torch.func.jacrev(slopes, argnums)


def _tracked(own: Any, inputs: Any, create_graph: bool, need_graph: bool) -> Any:
    """`autograd.functional` would detach the example, and so cut every later derivative."""
    if create_graph:
        inputs = [x if x.requires_grad else x.clone().requires_grad_() for x in inputs]
    return own(inputs, create_graph, need_graph)


def _by_cofactors(finish: Callable[[torch.Tensor], Any]) -> Callable[..., Any]:
    """The derivatives of a determinant go through factors that fix the batch, and through branches
    for singular matrices. Those of a polynomial need neither."""

    def stand_in(own: Any, x: torch.Tensor, **how: Any) -> Any:
        is_tracked = x.requires_grad or torch._C._are_functorch_transforms_active()
        if how or not is_tracked or x.shape[-2:] not in [(2, 2), (3, 3)]:
            return own(x, **how)
        if x.shape[-1] == 2:
            return finish(x[..., 0, 0] * x[..., 1, 1] - x[..., 0, 1] * x[..., 1, 0])
        return finish((x[..., 0, :] * torch.linalg.cross(x[..., 1, :], x[..., 2, :])).sum(-1))

    return stand_in


def _example_shape(own: Any, x: Any) -> tuple[int, ...]:
    """The order of products that opt_einsum finds for the example's sizes is right for all."""
    return tuple(n.node.hint if isinstance(n, torch.SymInt) else n for n in own(x))


#: By name, with the places where that name is torch's function.
_STAND_INS: dict[str, tuple[Callable[..., Any], list[Any]]] = {
    "linspace": (_linspace, [torch]),
    "_sample_dirichlet": (_sample_dirichlet, [torch]),
    "jacfwd": (_jacobian, [torch.func]),
    "hessian": (_hessian, [torch.func]),
    "_grad_preprocess": (_tracked, [functional]),
    "det": (_by_cofactors(lambda x: x), [torch, torch.linalg, torch.Tensor]),
    "logdet": (_by_cofactors(torch.log), [torch, torch.Tensor]),
}


def _replaced(place: Any, name: str, stand_in: Callable[..., Any]) -> Any:
    own = getattr(place, name)
    return mock.patch.object(place, name, lambda *given, **named: stand_in(own, *given, **named))


@contextlib.contextmanager
def with_stand_ins(module: torch.nn.Module) -> Iterator[None]:
    # Distributions would branch on the values of their parameters.
    patches: list[Any] = [mock.patch.object(Distribution, "_validate_args", False)]
    for name, (stand_in, places) in _STAND_INS.items():
        own = [getattr(place, name) for place in places]
        imported = [
            file for file in _files_of(module) if any(getattr(file, name, None) is x for x in own)
        ]
        patches += [_replaced(place, name, stand_in) for place in places + imported]
    if hasattr(parser := sys.modules.get("opt_einsum.parser"), "get_shape"):
        patches.append(_replaced(parser, "get_shape", _example_shape))
    with contextlib.ExitStack() as stack:
        for patch in [*patches, with_open_batches()]:
            stack.enter_context(patch)
        yield


def _files_of(module: torch.nn.Module) -> list[Any]:
    """The Python modules that define the model's own classes."""
    names = {type(each).__module__ for each in module.modules()}
    return [sys.modules[x] for x in names & sys.modules.keys() if x.partition(".")[0] != "torch"]


class _IntType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, int)

    def __call__(cls, *arguments: Any) -> Any:
        is_symbolic = any(isinstance(each, (torch.SymInt, torch.SymFloat)) for each in arguments)
        return torch.sym_int(*arguments) if is_symbolic else int(*arguments)


def _round(own: Any, number: Any, *digits: Any) -> Any:
    """torch cannot save its own. Ties go to the even neighbour."""
    if any(each is not None for each in digits) or not bool(number >= 0):
        return own(number, *digits)
    below, beyond = math.trunc(number / 2 + 0.25), math.trunc(number / 2) + 1
    return below + beyond - math.trunc(beyond - number / 2 + 0.25)


def _times(own: Any, size: Any, factor: Any) -> Any:
    """A model may know a size by its text, which a factor of 1.0 would change."""
    return size if isinstance(factor, float) and factor == 1 else own(size, factor)


@contextlib.contextmanager
def with_symbolic_int(module: torch.nn.Module) -> Iterator[None]:
    """In the files of the model's own classes, `int(n * 0.5)` then leaves the size `n` open."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_replaced(torch.SymFloat, "__round__", _round))
        for name in ("__mul__", "__rmul__"):
            stack.enter_context(_replaced(torch.SymInt, name, _times))
        for file in (each for each in _files_of(module) if not hasattr(each, "int")):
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
