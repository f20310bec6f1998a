"""Runs torch for the check at load: with given noise, in float64, or past the model's checks."""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Any, Callable, Collection, ContextManager, Iterator, Mapping, Sequence

import numpy as np
import torch

from ferrule._native.builders import integers
from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.source import Refusal, Trial
from ferrule._native.frontends.torch import constants, containers, rules
from ferrule._native.ir import Graph, Node, Program, Size
from ferrule._native.ir.definitions import factors
from ferrule._torch import randomness
from ferrule._torch.operators import DispatchMode, runs_subgraphs, schema_of
from ferrule._torch.widening import call_widened


class _Noise(Graph):
    """Serves the rules that draw: as their context, and as a graph whose noise is constant."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.graph: Graph = self
        self._noise, self._orders, self._draws = trial.noise, trial.noise_orders, 0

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

        if schema.is_mutable:
            strides = args[0].stride()
            self._orders[self._draws] = sorted(range(len(strides)), key=lambda at: -strides[at])
        result = rules.call(self, schema, containers.mapped(as_node, given))
        result = containers.mapped(as_tensor, result)
        return args[0].copy_(result) if schema.is_mutable else result


def _signs_of(columns: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(factors.signs_of(columns.detach().numpy()))


def _oriented_eigh(values: torch.Tensor, vectors: torch.Tensor, *given: Any, **named: Any) -> Any:
    return values, vectors * _signs_of(vectors) if vectors.numel() else vectors


def _oriented_svd(
    left: torch.Tensor, values: torch.Tensor, rows: torch.Tensor, *given: Any, **named: Any
) -> Any:
    """A pair goes by its shorter vector, and the complement by itself."""
    if not left.numel() or not rows.numel():
        return left, values, rows
    right, count = rows.mT, values.shape[-1]
    shared = _signs_of((right if left.shape[-2] >= right.shape[-2] else left)[..., :count])
    left, right = (x * torch.cat([shared, _signs_of(x[..., count:])], -1) for x in (left, right))
    return left, values, right.mT


def _continued_cholesky(
    factor: torch.Tensor, info: torch.Tensor, x: torch.Tensor, upper: bool = False, **named: Any
) -> Any:
    ours = torch.from_numpy(factors.cholesky((x.mT if upper else x).detach().numpy()))
    return torch.where(info[..., None, None] > 0, ours.mT if upper else ours, factor), info


#: What torch leaves open: the signs of vectors, and the factor of a matrix that has none. Each of
#: these takes an operator's results and arguments, and settles that as the graph does.
_SETTLING: dict[str, Callable[..., Any]] = {
    "aten::_linalg_eigh": _oriented_eigh,
    "aten::_linalg_svd": _oriented_svd,
    "aten::linalg_cholesky_ex": _continued_cholesky,
}
#: The operator for each of these methods of `factor`.
_OPEN = {
    "eigen": "aten::_linalg_eigh",
    "upper_eigen": "aten::_linalg_eigh",
    "svd": "aten::_linalg_svd",
    "cholesky": "aten::linalg_cholesky_ex",
}


def _settled(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    results = operator(*args, **kwargs)
    if args[0].is_complex():
        return results
    with np.errstate(all="ignore"):
        return _SETTLING[schema_of(operator).name](*results, *args, **kwargs)


def _exact_distances(x1: torch.Tensor, x2: torch.Tensor, p: float = 2.0, *mode: Any) -> Any:
    """From 26 points on torch expands the square, which loses half the digits of a short one."""
    return torch.cdist(x1, x2, p, "donot_use_mm_for_euclid_dist")


class _Mode(DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, trial: Trial, is_wide: bool, settled: Collection[str] = ()) -> None:
        super().__init__()
        self._settled = settled
        self._noise, self._is_guarded, self._is_wide = (
            _Noise(trial),
            trial.is_guarded,
            is_wide,
        )

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if runs_subgraphs(operator) and operator.name() == "with_effects":
            token, inner, *rest = args
            return token, self.__torch_dispatch__(inner, types, rest, kwargs)
        if runs_subgraphs(operator):
            return operator(*map(self._within, args), **kwargs)
        name = schema_of(operator).name
        if not self._is_guarded and ("::_assert" in name or name == "aten::_linalg_check_errors"):
            return None
        call = operator
        # torch only approximates how a gamma draw moves with its shape, to about 1e-3.
        is_slope = schema_of(operator).name == "aten::_standard_gamma_grad"
        if is_slope or randomness.call_draws(operator, args, kwargs):
            call = functools.partial(self._noise.draw, operator)
        if name in self._settled:
            call = functools.partial(_settled, operator)
        if self._is_wide and name in ("aten::_euclidean_dist", "aten::_cdist_forward"):
            call = _exact_distances
        if self._is_wide:
            return call_widened(operator, args, kwargs, call)
        return call(*args, **kwargs)

    def _within(self, argument: Any) -> Any:
        """A branch or a body, for which torch has left the mode, enters it again."""

        def run(*args: Any, **kwargs: Any) -> Any:
            with self:
                return argument(*args, **kwargs)

        return run if callable(argument) else argument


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
    settled = {name for key, name in _OPEN.items() if program.graph.has("factor", method=key)}
    needs_mode = is_wide or settled or not trial.is_guarded or program.graph.has("random")
    mode = _Mode(trial, is_wide, settled) if needs_mode else contextlib.nullcontext()
    try:
        with torch.enable_grad(), warnings.catch_warnings(), mode:
            warnings.simplefilter("ignore")
            yield
    except (Refusal, NotLowerable):
        raise
    except Exception as error:
        raise Refusal("".join(str(error).strip().splitlines()[-1:])) from error
