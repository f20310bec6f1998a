"""Layers for fields and sequences, each with the shapes of its inputs.

An extent that is a tuple varies: one plan must serve each of its values.
"""

import itertools
from functools import partial
from typing import Callable, NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

B, T = (2, 3, 5), (6, 4, 9)
LINE, PLANE = (B, 4, (9, 12, 70)), (B, 4, (9, 12, 70), (11, 8, 75))
CUBE = (B, 4, (9, 12, 8), (11, 8, 9), (7, 10, 8))
FIELDS = {1: LINE, 2: PLANE, 3: CUBE}
SEQUENCE = (B, T, 8)


class Case(NamedTuple):
    make: Callable[[], nn.Module]
    shapes: tuple

    def module(self, dtype=torch.float32):
        """With weights and statistics that are not their trivial first values."""
        module = self.make().to(dtype).eval()
        with torch.no_grad():
            for name, tensor in module.state_dict().items():
                if tensor.is_floating_point():
                    tensor += 0.3 * torch.rand_like(tensor) - (0 if "var" in name else 0.15)
        return module

    def inputs(self, turn, dtype=torch.float32):
        extents = ([n if isinstance(n, int) else n[turn] for n in each] for each in self.shapes)
        return tuple(torch.randn(shape, dtype=dtype) for shape in extents)


class Calling(nn.Module):
    """A function of some layers and then the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


CASES = {}


def layer(kind, shape, *settings, **options):
    words = [*map(str, settings), *(f"{key}={value}" for key, value in options.items())]
    name = f"{kind.__name__}({','.join(words)}) on {len(shape)}".replace(", ", ",")
    CASES[name] = Case(partial(kind, *settings, **options), (shape,))


def function(name, body, *shapes, layers=()):
    CASES[name] = Case(lambda: Calling(body, *(make() for make in layers)), shapes)


# ---- Convolutions and padding ----

for rank, field in FIELDS.items():
    conv, transposed = getattr(nn, f"Conv{rank}d"), getattr(nn, f"ConvTranspose{rank}d")
    layer(conv, field, 4, 6, 3)
    layer(conv, field, 4, 6, 3, stride=2, padding=2, dilation=2, groups=2, bias=False)
    layer(conv, field[1:], 4, 4, 4, padding="same", groups=4)
    for mode in ("reflect", "replicate", "circular"):
        layer(conv, field, 4, 3, 3, padding=(2, 1, 1)[:rank], padding_mode=mode)
    layer(transposed, field, 4, 3, 2, stride=2)
    layer(transposed, field, 4, 6, 4, stride=2, padding=1, groups=2)
    layer(transposed, field, 4, 3, 3, stride=2, padding=1, output_padding=1)
layer(nn.Conv2d, PLANE, 4, 5, (1, 3), stride=(3, 1), padding=(0, 4))
layer(nn.Conv2d, (B, 4, 3, 3), 4, 5, 3)
layer(nn.ConvTranspose2d, PLANE, 4, 6, (3, 2), stride=(1, 3), dilation=(2, 1), groups=2)
for taps, stride, padding, dilation in itertools.product((1, 3, 4), (1, 2, 3), (0, 3), (1, 2)):
    extra = (max(stride, dilation) - 1) * (padding > 0)
    layer(nn.ConvTranspose1d, LINE, 4, 2, taps, stride, padding, extra, dilation=dilation)
function(
    "a kernel from an input", lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 2), PLANE, (6, 2, 3, 2)
)
function("its transpose", lambda x, w: F.conv_transpose2d(x, w, None, 2, 1), PLANE, (4, 2, 3, 4))
function(
    "zeros before a convolution",
    lambda conv, x: conv(F.pad(x, (1, 2, -1, 3))),
    PLANE,
    layers=[partial(nn.Conv2d, 4, 2, 3, padding=1)],
)
for mode, widths in itertools.product(
    ("constant", "reflect", "replicate", "circular"), ((2, 3, 0, 1), (-2, 3, 4, -1), (-1, -2, 0, 0))
):
    function(f"{mode} padding by {widths}", partial(F.pad, pad=widths, mode=mode), PLANE)
function("a mirror of what is cropped", partial(F.pad, pad=(-6, 5), mode="reflect"), LINE)
layer(nn.ConstantPad3d, CUBE, (1, 0, 2, 1, 0, 3), -1.5)
layer(nn.Unfold, PLANE, (2, 3), dilation=(2, 1), padding=(1, 0), stride=(1, 2))
layer(nn.PixelShuffle, PLANE, 2)
layer(nn.PixelUnshuffle, (B, 3, (4, 8, 2), (6, 2, 10)), 2)
layer(nn.ChannelShuffle, (B, 6, *PLANE[2:]), 2)

# ---- Pooling ----

for rank, field in FIELDS.items():
    largest, mean = getattr(nn, f"MaxPool{rank}d"), getattr(nn, f"AvgPool{rank}d")
    layer(largest, field, 2)
    layer(largest, field, 3, 2, 1, ceil_mode=True, return_indices=True)
    layer(largest, field[1:], 3, 1, 1, 2, return_indices=True)
    layer(mean, field, 2)
    for ceil_mode, counts_padding in itertools.product((False, True), repeat=2):
        layer(mean, field, 3, 2, 1, ceil_mode, counts_padding)
    for size in (1, 4):
        layer(getattr(nn, f"AdaptiveAvgPool{rank}d"), field, size)
        layer(getattr(nn, f"AdaptiveMaxPool{rank}d"), field, size, return_indices=True)
for kind, options in itertools.product(
    (nn.MaxPool1d, nn.AvgPool1d), ({}, {"stride": 5, "padding": 3, "ceil_mode": True})
):
    layer(kind, (B, 4, (24, 37, 12)), 12, **options)
layer(nn.MaxPool1d, LINE, 1, 3, ceil_mode=True)
layer(nn.MaxPool2d, (B, 4, 9, 10), (2, 3), ceil_mode=True)
layer(nn.AvgPool2d, PLANE, (2, 3), (1, 2), divisor_override=5)
layer(nn.AdaptiveAvgPool2d, (B, 4, 12, 5), (3, 7))
layer(nn.AdaptiveMaxPool2d, (B, 4, 12, 6), (3, 2))
function("a window as large as the grid", lambda x: F.avg_pool2d(x, x.shape[2:]), PLANE)
function(
    "unpooling",
    lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    (B, 4, 6, 8),
)

# ---- Interpolation ----

for rank, linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    for mode in ("nearest", "nearest-exact", linear):
        layer(nn.Upsample, FIELDS[rank], scale_factor=2.0, mode=mode)
        layer(nn.Upsample, FIELDS[rank], size=(13, 5, 8)[:rank], mode=mode)
        layer(nn.Upsample, FIELDS[rank], scale_factor=(1.05, 3.0, 0.5)[:rank], mode=mode)
    layer(nn.Upsample, FIELDS[rank], scale_factor=2.0, mode=linear, align_corners=True)
for mode in ("nearest", "bilinear", "area"):
    layer(nn.Upsample, PLANE, scale_factor=1.7, mode=mode, recompute_scale_factor=True)
for align_corners in (False, True):
    layer(nn.Upsample, PLANE, scale_factor=(2.0, 0.7), mode="bicubic", align_corners=align_corners)
layer(nn.Upsample, LINE, size=1, mode="linear", align_corners=True)
function(
    "to the grid of another",
    lambda x, y: F.interpolate(x, y.shape[2:], mode="bilinear") + y,
    PLANE,
    (B, 4, (20, 7, 31), (5, 16, 40)),
)

# ---- Norms ----

for rank, field in FIELDS.items():
    layer(getattr(nn, f"BatchNorm{rank}d"), field, 4)
    layer(getattr(nn, f"InstanceNorm{rank}d"), field, 4, affine=rank > 1)
    layer(nn.GroupNorm, field, 2, 4)
layer(nn.BatchNorm2d, PLANE, 4, track_running_stats=False)
layer(nn.InstanceNorm2d, PLANE, 4, track_running_stats=True)
layer(nn.GroupNorm, (B, 12), 3, 12, affine=False)
layer(nn.LayerNorm, SEQUENCE, 8)
layer(nn.LayerNorm, (B, 3, 5), [3, 5], bias=False)
layer(nn.RMSNorm, SEQUENCE, 8)
layer(nn.Softmax, PLANE, 1)
layer(nn.LogSoftmax, SEQUENCE, 1)

# ---- Sequences ----

for kind in (nn.LSTM, nn.GRU, nn.RNN):
    layer(kind, SEQUENCE, 8, 5, batch_first=True)
    layer(kind, (T, B, 40), 40, 20, num_layers=2, bidirectional=True)
    layer(kind, (T, B, 8), 8, 5, bias=False)
layer(nn.RNN, (T, 8), 8, 5, nonlinearity="relu")
layer(nn.LSTM, SEQUENCE, 8, 6, num_layers=2, bidirectional=True, proj_size=3, batch_first=True)
function(
    "LSTM from given states",
    lambda net, x, h, c: net(x, (h, c)),
    *((T, B, 8), (2, B, 5), (2, B, 5)),
    layers=[partial(nn.LSTM, 8, 5, bidirectional=True)],
)
function(
    "GRU from a given state",
    lambda net, x, h: net(x, h),
    *((T, B, 8), (2, B, 5)),
    layers=[partial(nn.GRU, 8, 5, num_layers=2)],
)
for kind in (nn.LSTMCell, nn.GRUCell, nn.RNNCell):
    function(
        f"{kind.__name__} twice",
        lambda cell, x, y: cell(y, cell(x)),
        *((B, 8), (B, 8)),
        layers=[partial(kind, 8, 5)],
    )

KEYS = (7, 5, 3)
HEADS = ((B, 4, T, 3), (B, 4, KEYS, 3), (B, 4, KEYS, 2))
attend = F.scaled_dot_product_attention
function("attention", attend, *HEADS)
function("causal attention", partial(attend, is_causal=True, scale=0.7), *HEADS)
function("attention with a bias", attend, *HEADS, (T, KEYS))
function("attention with a mask", lambda q, k, v, m: attend(q, k, v, m > 0.8), *HEADS, (T, KEYS))
function(
    "attention with shared keys",
    partial(attend, enable_gqa=True),
    *(HEADS[0], (B, 2, KEYS, 3), (B, 2, KEYS, 3)),
)


def all_but_first(mask):
    """No row is hidden whole."""
    return (mask > 0) & (torch.arange(mask.shape[-1]) > 0)


heads = partial(nn.MultiheadAttention, 8, 2, batch_first=True)
function("self-attention", lambda net, x: net(x, x, x), SEQUENCE, layers=[heads])
function(
    "self-attention with both masks",
    lambda net, x, a, b: net(x, x, x, all_but_first(a), False, all_but_first(b))[0],
    *(SEQUENCE, (B, T), (T, T)),
    layers=[heads],
)
function(
    "attention to another sequence",
    lambda net, x, y: net(x, y, y, average_attn_weights=False),
    *((T, B, 8), (KEYS, B, 6)),
    layers=[partial(nn.MultiheadAttention, 8, 2, kdim=6, vdim=6, add_bias_kv=True)],
)
encoder = partial(nn.TransformerEncoderLayer, 8, 2, 16, batch_first=True)
layer(nn.TransformerEncoderLayer, SEQUENCE, 8, 2, 16, activation="gelu", batch_first=True)
layer(nn.TransformerEncoderLayer, SEQUENCE, 8, 2, 16, norm_first=True, batch_first=True)
layer(nn.TransformerEncoderLayer, (T, B, 8), 8, 4, 16)
function(
    "an encoder layer with padding",
    lambda net, x, mask: net(x, src_key_padding_mask=all_but_first(mask)),
    *(SEQUENCE, (B, T)),
    layers=[encoder],
)
function(
    "an encoder layer with a mask",
    lambda net, x, mask: net(x, all_but_first(mask)),
    *(SEQUENCE, (T, T)),
    layers=[encoder],
)
function(
    "a transformer",
    lambda net, x, y: net(x, y),
    *(SEQUENCE, (B, KEYS, 8)),
    layers=[partial(nn.Transformer, 8, 2, 1, 1, 16, batch_first=True)],
)
