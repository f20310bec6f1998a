"""Runs torch for the check at load: with given noise, in float64, or past the model's checks."""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Any, ContextManager, Iterator, Mapping, Sequence

import numpy as np
import torch

from ferrule._native.builders import eigen, integers
from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.source import Refusal, Trial
from ferrule._native.frontends.torch import constants, containers, rules
from ferrule._native.ir import Graph, Node, Program, Size
from ferrule._torch import randomness
from ferrule._torch.operators import DispatchMode, schema_of
from ferrule._torch.widening import call_widened


class _Noise(Graph):
    """Serves the rules that draw: as their context, and as a graph whose noise is constant."""

    def __init__(self, noise: Mapping[int, np.ndarray]) -> None:
        super().__init__()
        self.graph: Graph = self
        self._noise, self._draws = noise, 0

    def check(self, holds: Node, message: str) -> None:
        if not self.value(holds).all():
            raise Refusal(message)

    def next_draw(self) -> int:
        self._draws += 1
        return self._draws - 1

    def random(self, distribution: str, dtype: str, shape: Sequence[Size], draw: int) -> Node:
        # A draw that no result needs is not in the plan.
        extents = tuple(map(self.conditions.hint, shape))
        values = self._noise.get(draw, np.full(extents, 0.5))
        return self.constant(values.reshape(extents), dtype)

    def draw(self, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        schema = schema_of(operator)
        omitted = schema.arguments[len(args) :]
        given = [*args, *(kwargs.get(formal.name, formal.default_value) for formal in omitted)]

        def as_node(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            node, narrow = self.constant(constants.as_array(value)), constants.narrow_dtype(value)
            return rules.Narrow(node, narrow) if narrow else node

        def as_tensor(value: Any) -> Any:
            node = value.node if isinstance(value, rules.Narrow) else value
            return constants.as_tensor(self.value(node), value.dtype)

        result = rules.call(self, schema, containers.mapped(as_node, given))
        result = containers.mapped(as_tensor, result)
        return args[0].copy_(result) if schema.is_mutable else result


def _with_our_signs(eigh: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Either sign of an eigenvector is right, so the rest of the model must get the plan's."""
    values, vectors = eigh(*args, **kwargs)
    if vectors.numel() and not vectors.is_complex():
        along = torch.from_numpy(eigen.bearing(vectors.shape[-1])) @ vectors.double()
        vectors = torch.where(along[..., None, :] < 0, -vectors, vectors)
    return values, vectors


class _Mode(DispatchMode):
    def __init__(self, trial: Trial, is_wide: bool, orients: bool = False) -> None:
        super().__init__()
        self._orients = orients
        self._noise, self._is_guarded, self._is_wide = (
            _Noise(trial.noise),
            trial.is_guarded,
            is_wide,
        )

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not self._is_guarded and "::_assert" in schema_of(operator).name:
            return None
        call = operator
        if randomness.call_draws(operator, args, kwargs):
            call = functools.partial(self._noise.draw, operator)
        if self._orients and schema_of(operator).name == "aten::_linalg_eigh":
            call = functools.partial(_with_our_signs, operator)
        if self._is_wide:
            return call_widened(operator, args, kwargs, call)
        return call(*args, **kwargs)


def drawing(noise: Mapping[int, np.ndarray]) -> ContextManager[Any]:
    """For one call, in which torch draws these values."""
    return _Mode(Trial({}, noise), is_wide=False)


def tensor_of(value: Any, dtype: str | None = None) -> torch.Tensor:
    """A copy of a trial's input, which stays in the graph if it is a leaf of autograd. `dtype` is
    the one that the model gets, which matters if it is narrower than the graph's."""
    if dtype in integers.NARROW:
        if not integers.fit(value, dtype):
            raise Refusal(f"its integers are beyond {dtype}")
        value = value.astype(dtype)
    tensor = value.clone() if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
    if dtype in HALVES and tensor.dtype == torch.float32:  # A trial in float64 stays so.
        tensor = tensor.to(getattr(torch, dtype))
        if not tensor.isfinite().all():
            raise Refusal(f"its reals are beyond {dtype}")
    return tensor


@contextlib.contextmanager
def running(program: Program, trial: Trial, is_wide: bool) -> Iterator[None]:
    """Raises `Refusal` for whatever goes wrong inside. torch's generator is never drawn from."""
    orients = any(check.message == eigen.UNSETTLED for check in program.checks)
    needs_mode = is_wide or orients or not trial.is_guarded or program.graph.has("random")
    mode = _Mode(trial, is_wide, orients) if needs_mode else contextlib.nullcontext()
    try:
        with torch.enable_grad(), warnings.catch_warnings(), mode:
            warnings.simplefilter("ignore")
            yield
    except (Refusal, NotLowerable):
        raise
    except Exception as error:
        raise Refusal("".join(str(error).strip().splitlines()[-1:])) from error
