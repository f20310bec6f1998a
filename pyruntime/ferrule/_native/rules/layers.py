"""Rules for convolutions and normalisations."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch

from ferrule._native.errors import NotLowerable, WrongRank
from ferrule._native.graph import check_size
from ferrule._native.rules.elementwise import add, check_weights, compute, mul, per_channel, sub
from ferrule._native.rules.indexing import pad
from ferrule._native.rules.reductions import mean
from ferrule._native.rules.shapes import unflatten, view
from ferrule._native.rules.table import rule
from ferrule._native.values import Rows, Unavailable


def _group_matrix(weight: torch.Tensor, group: int, groups: int) -> torch.Tensor:
    """One group's kernels as rows, with channels varying fastest."""
    return weight.chunk(groups)[group].transpose(1, 2).flatten(1)


def _group_bias(bias: torch.Tensor, group: int, groups: int) -> torch.Tensor:
    return bias.chunk(groups)[group]


@rule("conv1d")
def conv1d(
    x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Rows:
    """With channels last, a window is a run of elements, and this is a dense layer on each."""
    check_weights(x, weight, bias)
    if x.rank not in (2, 3):
        raise WrongRank
    graph, (_, channels, size) = x.graph, weight.shape
    step, span = stride[0], (size - 1) * dilation[0] + 1
    graph.require(x.index.shape[x.row_axis(-2)], channels * groups)
    if isinstance(padding, str):
        widths = [(span - 1) // 2, span // 2] if padding == "same" else [0, 0]
    else:
        widths = [padding[0]] * 2
    length = x.index.shape[x.row_axis(-1)]
    graph.require(length, span - sum(widths), length + sum(widths) >= span)
    levels = pad(x, widths).elements.swapaxes(-1, -2)
    starts = np.arange(0, levels.shape[-2] - span + 1, step)
    check_size(starts.size * weight.shape[0])

    results = []
    for group, part in enumerate(np.split(levels, groups, -1)):
        matrix = graph.constants.derive(_group_matrix, weight, group, groups)
        offsets = None if bias is None else graph.constants.derive(_group_bias, bias, group, groups)
        if span == size and part.size == part.shape[-2] * channels:
            line, distance = part.ravel()[: (starts[-1] + size) * channels], step * channels
        else:
            windows = starts[:, None] + np.arange(size) * dilation[0]
            line, distance = part[..., windows, :].ravel(), size * channels
        outputs = graph.dense(line, distance, matrix, offsets)
        results.append(outputs.reshape(*part.shape[:-2], starts.size, -1))
    return x.like(np.concatenate(results, -1).swapaxes(-1, -2))


def _forward_kernels(weight: torch.Tensor, groups: int) -> torch.Tensor:
    return weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2)


@rule("conv_transpose1d")
def conv_transpose1d(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: int,
    dilation: Any,
) -> Rows:
    """A plain convolution of the input with zeros between its levels."""
    check_weights(x, weight)
    length = x.index.shape[x.row_axis(-1)]
    spread = np.full((*x.index.shape[:-1], (length - 1) * stride[0] + 1), x.graph.number(0, x.kind))
    spread[..., :: stride[0]] = x.elements
    margin = (weight.shape[2] - 1) * dilation[0] - padding[0]
    padded = pad(x.like(spread), [margin, margin + output_padding[0]])
    kernels = x.graph.constants.derive(_forward_kernels, weight, groups)
    return conv1d(padded, kernels, bias, [1], [0], dilation, groups)


@rule("convolution", "_convolution")
def convolution(
    x: Any, weight: Any, bias: Any, transposed: bool, output_padding: Any, **options: Any
) -> Rows:
    if len(weight.shape) != 3:
        raise NotLowerable("it has a convolution of more than one dimension")
    shape = {name: options[name] for name in ("stride", "padding", "dilation", "groups")}
    if transposed:
        return conv_transpose1d(x, weight, bias, output_padding=output_padding, **shape)
    return conv1d(x, weight, bias, **shape)


@rule("_convolution_mode")
def convolution_mode(x: Any, weight: Any, bias: Any, **options: Any) -> Rows:
    return convolution(x, weight, bias, False, [0], **options)


def _scale_and_shift(
    weight: Any, bias: Any, centre: torch.Tensor, variance: torch.Tensor, eps: float
) -> tuple[torch.Tensor, torch.Tensor]:
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return scale, (0 if bias is None else bias) - centre * scale


@rule("batch_norm")
def batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    momentum: float,
    eps: float,
    training: bool = False,
    cudnn_enabled: bool = False,
) -> Rows:
    if training:
        raise NotLowerable(
            "its batch norm takes statistics over the batch; call eval() before tracing it"
        )
    statistics = weight, bias, running_mean, running_var
    check_weights(x, *statistics)
    scale, shift = x.graph.constants.derive(_scale_and_shift, *statistics, eps)
    return compute("multiply_add", x, per_channel(x, scale), per_channel(x, shift))


def _affine(x: Rows, weight: Any, bias: Any) -> Rows:
    if weight is not None and bias is not None:
        return compute("multiply_add", x, weight, bias)
    x = x if weight is None else mul(x, weight)
    return x if bias is None else add(x, bias)


def _over_root_mean_square(x: Rows, dims: Sequence[int], eps: float) -> Rows:
    return mul(x, rule["rsqrt"](add(mean(mul(x, x), dims, True), eps)))


def _standardised(x: Rows, dims: Sequence[int], eps: float) -> Rows:
    return _over_root_mean_square(sub(x, mean(x, dims, True)), dims, eps)


def _trailing_axes(x: Rows, shape: Sequence[int]) -> range:
    dims = range(-len(shape), 0)
    for dim, extent in zip(dims, shape):
        x.graph.require(x.index.shape[x.row_axis(dim)], extent)
    return dims


@rule("layer_norm")
def layer_norm(
    x: Any, normalized_shape: Any, weight: Any, bias: Any, eps: float, cudnn_enable: bool = False
) -> Rows:
    check_weights(x, weight, bias)
    return _affine(_standardised(x, _trailing_axes(x, normalized_shape), eps), weight, bias)


@rule("rms_norm")
def rms_norm(x: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Rows:
    check_weights(x, weight)
    eps = float(np.finfo(x.kind).eps) if eps is None else eps
    return _affine(
        _over_root_mean_square(x, _trailing_axes(x, normalized_shape), eps), weight, None
    )


@rule("group_norm")
def group_norm(
    x: Any, num_groups: int, weight: Any, bias: Any, eps: float, cudnn_enabled: bool = False
) -> Rows:
    check_weights(x, weight, bias)
    weight, bias = (None if v is None else per_channel(x, v) for v in (weight, bias))
    grouped = unflatten(x, x.row_axis(1), [num_groups, -1])
    return _affine(view(_standardised(grouped, range(2, grouped.rank), eps), x.shape), weight, bias)


@rule("instance_norm")
def instance_norm(
    x: Any, weight: Any, bias: Any, use_input_stats: bool, eps: float, **statistics: Any
) -> Rows:
    if not use_input_stats:
        return batch_norm(x, weight, bias, eps=eps, **statistics)
    if statistics["running_mean"] is not None:
        raise NotLowerable("it keeps state: its instance norm is in training mode")
    if x.rank < 3:
        raise WrongRank
    return group_norm(x, x.index.shape[x.row_axis(1)], weight, bias, eps)


def _with_statistics(layer: Any) -> Any:
    unavailable = Unavailable("the statistics from a normalisation")
    return lambda x, **options: (layer(x, **options), unavailable, unavailable)


def _native_group_norm(
    x: Any, weight: Any, bias: Any, group: int, eps: float, **sizes: Any
) -> Rows:
    return group_norm(x, group, weight, bias, eps)


rule.update(
    native_group_norm=_with_statistics(_native_group_norm),
    native_layer_norm=_with_statistics(layer_norm),
    _native_batch_norm_legit_no_training=_with_statistics(batch_norm),
)
