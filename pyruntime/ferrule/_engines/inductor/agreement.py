"""Comparing compiled results with the torch engine's."""

from __future__ import annotations

from typing import Callable

import torch

from ferrule._values.arrays import Value, is_real, to_torch
from ferrule._values.flat import Results

Change = Callable[[Value], Value]

#: Of a result's largest magnitude. As for the native engine, by the precision that a model uses.
_TOLERANCES = {torch.finfo(torch.float64).eps: 1e-11, torch.finfo(torch.float32).eps: 1e-4}
_NUDGE_IN_EPSILONS = 64


def find_disagreement(
    found: Results, expected: Results, epsilon: float, rerun: Callable[[Change], Results]
) -> str:
    """What is wrong with `found`, or "". `rerun` gives `expected` again, for changed inputs."""
    nudged: Results | None = None
    for key, value in found.items():
        truth = to_torch(expected[key]).detach()
        if (value.dtype, value.shape) != (truth.dtype, truth.shape):
            kinds = (f"{tensor.dtype} {list(tensor.shape)}" for tensor in (value, truth))
            return '"{}" is {}, not {}'.format(key, *kinds)
        if not (truth.is_floating_point() or truth.is_complex()):
            if not torch.equal(value, truth):
                return f'"{key}" has other values'
            continue
        error = _distance(value, truth)
        scale = _distance(truth.nan_to_num(0, 0, 0), torch.zeros_like(truth))
        if error <= _TOLERANCES.get(epsilon, 16 * epsilon) * scale:
            continue
        # Forces in a perfect crystal are rounding noise alone. Measure how large that noise is.
        nudged = nudged or rerun(lambda given: _nudge(given, epsilon))
        other = to_torch(nudged[key]).detach()
        noise = _distance(other, truth) if other.shape == truth.shape else 0
        if not error <= noise < float("inf"):
            return f'"{key}" is off by {error:.2g}, where its largest magnitude is {scale:.2g}'
    return ""


def _distance(first: torch.Tensor, second: torch.Tensor) -> float:
    """The largest difference. Equal infinities and NaN in the same place agree."""
    differs = (first != second) & ~(first.isnan() & second.isnan())
    gaps = (first[differs] - second[differs]).abs()
    return float(gaps.nan_to_num(torch.inf, torch.inf).max()) if gaps.numel() else 0.0


def _nudge(value: Value, epsilon: float) -> Value:
    if value is None or not is_real(value):
        return value
    tensor = to_torch(value)
    noise = torch.rand(tensor.shape, generator=torch.Generator().manual_seed(0)).to(tensor.dtype)
    return tensor * (1 + _NUDGE_IN_EPSILONS * epsilon * (2 * noise - 1))
