"""Rules of `vmap` that leave the size of its batch open, where torch's own would fix it."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any, Iterator, Sequence

import torch


def _placed(x: torch.Tensor, sizes: Sequence[int], dim: int, places: slice) -> torch.Tensor:
    """Zeros, with `x` at these places along an axis."""
    chosen = range(sizes[dim])[places]
    steps = torch.arange(sizes[dim]) - chosen.start
    is_chosen = (steps >= 0) & (steps % chosen.step == 0) & (steps < len(chosen) * chosen.step)
    x = x.transpose(dim, -1)
    spread = x if len(chosen) == 1 else x[..., (steps // chosen.step).clamp(0, len(chosen) - 1)]
    return torch.where(is_chosen, spread, 0).transpose(dim, -1)


def _select_backward(x: torch.Tensor, sizes: Sequence[int], dim: int, index: int) -> torch.Tensor:
    return _placed(x.unsqueeze(dim), sizes, dim, slice(index, index + 1 or None))


def _slice_backward(x: torch.Tensor, sizes: Sequence[int], dim: int, *places: int) -> torch.Tensor:
    return _placed(x, sizes, dim, slice(*places))


def _diagonal_backward(
    x: torch.Tensor, sizes: Sequence[int], offset: int, rows: int, columns: int
) -> torch.Tensor:
    first = max(-offset, 0)
    lines = _placed(x, [sizes[rows]], -1, slice(first, first + x.shape[-1]))
    is_on = torch.arange(sizes[rows])[:, None] + offset == torch.arange(sizes[columns])
    return torch.where(is_on, lines.unsqueeze(-1), 0).movedim((-2, -1), (rows, columns))


def _cross(a: torch.Tensor, b: torch.Tensor, *, dim: int = -1) -> torch.Tensor:
    (a0, a1, a2), (b0, b1, b2) = a.unbind(dim), b.unbind(dim)
    return torch.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], dim)


_RULES: dict[str, Any] = {
    "linalg_cross": _cross,
    "select_backward": _select_backward,
    "slice_backward": _slice_backward,
    "diagonal_backward": _diagonal_backward,
}


@contextlib.contextmanager
def with_open_batches() -> Iterator[None]:
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About the rules that these replace.
            for name, rule in _RULES.items():
                library.impl(name, rule, "FuncTorchBatched")
        yield
