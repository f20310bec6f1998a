"""Rules for convolutions, padding and pooling."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

from ferrule._native.builders import convolutions, padding, pooling, shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules import promotion
from ferrule._native.frontends.torch.rules.table import rule
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p

_RANKS = (1, 2, 3)


def for_each_axis(value: Any, count: int) -> list[Any]:
    """One value stands for all axes."""
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    if len(values) not in (1, count):
        raise NotLowerable(f"it gives {len(values)} settings to a layer on {count} axes")
    return values * (count // len(values))


def _fixed(x: Node, value: Any, count: int) -> list[int]:
    return [x.graph.conditions.fix(each) for each in for_each_axis(value, count)]


def _batched(x: Node, weight: Node, layer: Callable[[Node], Node]) -> Node:
    shapes.require_rank(x, weight.rank - 1, weight.rank)
    return layer(x) if x.rank == weight.rank else shapes.squeeze(layer(shapes.unsqueeze(x, 0)), 0)


# ---- Convolutions ----


@rule("conv1d", "conv2d", "conv3d", "_convolution_mode")
def conv(
    x: Node, weight: Node, bias: Node | None, stride: Any, padding: Any, dilation: Any, groups: Size
) -> Node:
    count = weight.rank - 2
    stride, dilation = _fixed(x, stride, count), _fixed(x, dilation, count)
    if padding == "same":
        reaches = map(convolutions.reach_of, weight.shape[2:], dilation)
        widths = [((reach - 1) // 2, reach // 2) for reach in reaches]
    else:
        widths = [(n, n) for n in for_each_axis(0 if padding == "valid" else padding, count)]
    settings = stride, widths, dilation, x.graph.conditions.fix(groups)
    return _batched(x, weight, lambda x: convolutions.convolution(x, weight, bias, *settings))


@rule("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: Size,
    dilation: Any,
) -> Node:
    count = weight.rank - 2
    stride, dilation = _fixed(x, stride, count), _fixed(x, dilation, count)
    starts, extra = for_each_axis(padding, count), for_each_axis(output_padding, count)
    reaches = map(convolutions.reach_of, weight.shape[2:], dilation)
    grid = [
        (extent - 1) * step + reach - 2 * start + more
        for extent, step, reach, start, more in zip(
            x.shape[-count:], stride, reaches, starts, extra
        )
    ]
    settings = stride, starts, grid, dilation, x.graph.conditions.fix(groups)
    return _batched(x, weight, lambda x: convolutions.transposed(x, weight, bias, *settings))


@rule("convolution", "_convolution")
def convolution(x: Node, transposed: bool, output_padding: Any, **options: Any) -> Node:
    names = "weight", "bias", "stride", "padding", "dilation", "groups"
    layer = {name: options[name] for name in names}
    return (
        conv_transpose(x, output_padding=output_padding, **layer)
        if transposed
        else conv(x, **layer)
    )


@rule("im2col")
def patches(x: Node, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Node:
    shapes.require_rank(x, 3, 4)
    x = pad(x, [width for width in for_each_axis(padding, 2)[::-1] for _ in range(2)])
    taps = convolutions.windows(
        x, *(_fixed(x, each, 2) for each in (kernel_size, stride, dilation))
    )
    return shapes.flatten(shapes.flatten(shapes.stack(list(taps), -3), -2), -3, -2)


@rule("pixel_shuffle")
def pixel_shuffle(x: Node, upscale_factor: int) -> Node:
    return convolutions.depth_to_space(x, upscale_factor)


@rule("pixel_unshuffle")
def pixel_unshuffle(x: Node, downscale_factor: int) -> Node:
    return convolutions.space_to_depth(x, downscale_factor)


@rule("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(x: Node, groups: Size) -> Node:
    return p.reshape(shapes.transpose(shapes.unflatten(x, 1, [groups, -1]), 1, 2), x.shape)


# ---- Padding ----

_MODES = {"reflect": padding.reflect, "replicate": padding.replicate, "circular": padding.circular}


@rule("pad", "constant_pad_nd")
def pad(x: Node, pad: Sequence[Size], mode: str = "constant", value: Any = None) -> Node:
    widths = list(zip(pad[::2], pad[1::2]))[::-1]
    if mode != "constant":
        return _MODES[mode](x, widths)
    return padding.constant(x, widths, promotion.as_node(x.graph, value or 0, x.dtype))


rule["_pad_circular"] = functools.partial(pad, mode="circular")
for _rank in _RANKS:
    rule[f"reflection_pad{_rank}d"] = lambda x, padding: pad(x, padding, "reflect")
    rule[f"replication_pad{_rank}d"] = lambda x, padding: pad(x, padding, "replicate")


# ---- Pooling ----


def _windows(
    count: int,
    x: Node,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    dilation: Any = 1,
) -> list[pooling.Window]:
    shapes.require_rank(x, count + 1, count + 2)
    stride = kernel_size if stride in (None, [], ()) else stride
    settings = (for_each_axis(each, count) for each in (kernel_size, stride, padding, padding))
    return [pooling.Window(*each, ceil_mode) for each in zip(*settings, _fixed(x, dilation, count))]  # type: ignore[call-arg]


def _max_pool(count: int, gives_indices: bool) -> Callable[..., Any]:
    def pool(x: Node, **options: Any) -> Any:
        windows = _windows(count, x, **options)
        pooled = pooling.maximum(x, windows)
        return (pooled, pooling.places_of_maxima(x, windows)) if gives_indices else pooled

    return pool


def _average_pool(count: int) -> Callable[..., Node]:
    def pool(
        x: Node, count_include_pad: bool, divisor_override: Any = None, **options: Any
    ) -> Node:
        windows = _windows(count, x, **options)
        if count == 3:  # Only here does torch refuse a field that needs its padding to fit.
            for extent, window in zip(x.shape[-3:], windows):
                x.graph.conditions.require_at_least(extent, window.taps)
        if divisor_override is not None:
            return pooling.total(x, windows) / divisor_override
        return pooling.mean(x, windows, count_include_pad)

    return pool


def _adaptive_pool(count: int, takes_maxima: bool) -> Callable[..., Any]:
    def pool(x: Node, output_size: Any) -> Any:
        shapes.require_rank(x, count + 1, count + 2)
        counts = for_each_axis(output_size, count)
        if not takes_maxima:
            return pooling.adaptive_mean(x, counts)
        return pooling.adaptive_maximum(x, counts), pooling.places_of_adaptive_maxima(x, counts)

    return pool


for _rank in _RANKS:
    rule[f"max_pool{_rank}d"] = _max_pool(_rank, False)
    rule[f"max_pool{_rank}d_with_indices"] = _max_pool(_rank, True)
    rule[f"avg_pool{_rank}d"] = _average_pool(_rank)
    rule[f"adaptive_max_pool{_rank}d"] = _adaptive_pool(_rank, True)
    rule(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(_adaptive_pool(_rank, False))


@rule("max_unpool2d", "max_unpool3d")
def max_unpool(
    x: Node, indices: Node, output_size: Sequence[Size], stride: Any = None, padding: Any = None
) -> Node:
    return pooling.unpool(x, indices, output_size)
