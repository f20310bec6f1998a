"""Derivatives by torch's autograd, of results that any engine has computed in torch."""

from __future__ import annotations

import math
from typing import Any, ContextManager, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

#: Where torch has no second derivative, a tangent takes a pass for each element of a row.
_MOST_PASSES = 4096


class RowsMix(Exception):
    """A row of a result depends on another row of an input."""


class NoTangent(Exception):
    """Forward mode is not to be had."""


def saving_copies() -> ContextManager[None]:
    """For a call that may overwrite state that it has read, which autograd would then refuse."""
    return torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x)


def _pull(ends: Sequence[Any], leaves: Sequence[Tensor], seeds: Sequence[Any], **how: Any) -> Any:
    """`torch.autograd.grad` with None for what no leaf reaches, and a graph that stays."""
    pairs = [pair for pair in zip(ends, seeds) if getattr(pair[0], "requires_grad", False)]
    if not pairs:
        return [None] * len(leaves)
    tracked, weights = zip(*pairs)
    return torch.autograd.grad(tracked, leaves, weights, True, allow_unused=True, **how)


def gradients(results: Sequence[Any], leaves: Sequence[Tensor], seeds: Sequence[Any]) -> list[Any]:
    found = _pull(results, leaves, seeds)
    return [torch.zeros_like(leaf) if each is None else each for each, leaf in zip(found, leaves)]


def _arbitrary(like: Tensor) -> Tensor:
    """Between 1 and 2, from a generator that is nobody else's."""
    values = np.random.default_rng(like.numel()).uniform(1, 2, tuple(like.shape))
    return torch.from_numpy(np.asarray(values)).to(like)


class _Transpose:
    """Forward mode as the derivative of a gradient by its weights. Unlike torch's own forward mode,
    it works on TorchScript, and it is the adjoint of `gradients` at kinks too."""

    def __init__(self, results: Sequence[Tensor], leaves: Sequence[Tensor]) -> None:
        self._weights = [_arbitrary(result).requires_grad_() for result in results]
        try:
            self._gradients = _pull(results, leaves, self._weights, create_graph=True)
        except RuntimeError as error:
            raise NoTangent(str(error)) from error

    def tangents(self, directions: Sequence[Tensor]) -> list[Tensor]:
        moved = [(g, d) for g, d in zip(self._gradients, directions) if g is not None]
        try:
            found = gradients([g for g, _ in moved], self._weights, [d for _, d in moved])
        except RuntimeError as error:
            raise NoTangent(str(error)) from error
        # A hand-written backward may leave the graph without a word, which breaks this identity.
        pairs = [*zip(found, self._weights), *((-g, d) for g, d in moved)]
        terms = torch.cat([(a * b).detach().double().flatten().cpu() for a, b in pairs])
        rounding = max(torch.finfo(each.dtype).eps for pair in pairs for each in pair)
        if abs(terms.sum()) > rounding**0.5 * terms.abs().sum():
            raise NoTangent("a backward function of the model cannot be differentiated")
        return found


def _width(x: Tensor, row_axes: int) -> int:
    return math.prod(x.shape[row_axes:])


def _units(like: Tensor, row_axes: int) -> Iterator[Tensor]:
    """For each element of a row, an array with 1 there in every row."""
    for place in range(_width(like, row_axes)):
        unit = like.new_zeros(_width(like, row_axes))
        unit[place] = 1
        yield unit.view(like.shape[row_axes:]).expand(like.shape)


def require_independent_rows(y: Tensor, x: Tensor, row_axes: int) -> None:
    """Any two rows differ in a bit of their numbers. Weights on the rows where a bit is set must
    give exactly zero on those where it is not, and the other way round."""
    count = math.prod(x.shape[:row_axes])
    if count < 2:
        return
    numbers, weights = torch.arange(count), _arbitrary(y).view(count, _width(y, row_axes))
    for bit in range((count - 1).bit_length()):
        for side in (0, 1):
            chosen = (numbers >> bit) % 2 == side
            seed = (weights * chosen[:, None].to(weights)).view(y.shape)
            (found,) = gradients([y], [x], [seed])
            others = found.reshape(count, _width(x, row_axes))[~chosen.to(found.device)]
            if others.nan_to_num(0.0).any():
                raise RowsMix


def jacobian(y: Tensor, x: Tensor, row_axes: int) -> Tensor:
    """[*rows, elements of a row of y, elements of a row of x], in the mode with fewer passes.
    The rows must not mix."""
    rows, shape = x.shape[:row_axes], (_width(y, row_axes), _width(x, row_axes))
    if 0 in shape or not y.requires_grad:
        return y.new_zeros((*rows, *shape))
    if shape[1] <= shape[0]:
        try:
            transpose = _Transpose([y], [x])
            columns = [transpose.tangents([unit])[0] for unit in _units(x, row_axes)]
            return torch.stack([column.reshape(*rows, shape[0]) for column in columns], -1)
        except NoTangent:
            pass
    lines = [gradients([y], [x], [unit])[0] for unit in _units(y, row_axes)]
    return torch.stack([line.reshape(*rows, shape[1]) for line in lines], -2)


def tangents(results: Sequence[Tensor], leaves: Sequence[Tensor], seeds: Sequence[Tensor]) -> Any:
    tracked = [result for result in results if result.requires_grad]
    try:
        found = _Transpose(tracked, leaves).tangents(seeds)
    except NoTangent as obstacle:
        found = [_by_gradients(y, leaves, seeds, obstacle) for y in tracked]
    return [found.pop(0) if y.requires_grad else torch.zeros_like(y) for y in results]


def _by_gradients(
    y: Tensor, leaves: Sequence[Tensor], seeds: Sequence[Tensor], obstacle: NoTangent
) -> Tensor:
    row_axes = int(y.ndim > 0 and all(x.shape[:1] == y.shape[:1] for x in leaves))
    try:
        for x in leaves:
            require_independent_rows(y, x, row_axes)
    except RowsMix:
        row_axes = 0
    if _width(y, row_axes) > _MOST_PASSES:
        raise obstacle
    rows = y.shape[:row_axes]
    total = y.new_zeros((*rows, _width(y, row_axes)))
    for place, unit in enumerate(_units(y, row_axes)):
        for slope, seed in zip(gradients([y], leaves, [unit]), seeds):
            total[..., place] += (slope * seed).reshape(*rows, _width(seed, row_axes)).sum(-1).to(y)
    return total.view(y.shape)
