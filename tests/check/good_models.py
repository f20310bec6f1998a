"""Families of correct models whose results rounding moves far. A seed gives each its sizes."""

import itertools

import torch
from torch import nn

from check.judging import in_onnx, in_torchscript
from ferrule._native.frontends.torch.torchscript import ScriptSource
from native.calls import formula

ACTIVATIONS = [nn.ReLU, nn.Tanh, nn.GELU, nn.SiLU, nn.ELU, nn.Sigmoid, nn.Softplus, nn.LeakyReLU]


def pick(choices):
    return choices[int(torch.randint(len(choices), ()))]


def with_gain(module, gain):
    with torch.no_grad():
        for weight in (each for each in module.parameters() if each.ndim > 1):
            weight.mul_(gain)
    return module


def stack(widths, *makers):
    pairs = zip(widths, widths[1:])
    layers = ([nn.Linear(a, b), *(make(b) for make in makers)] for a, b in pairs)
    return nn.Sequential(*itertools.chain.from_iterable(layers))


class Residual(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return x + self.inner(x)


class Sampler(nn.Module):
    """Each of its steps amplifies the errors of the one before."""

    def __init__(self, width=16):
        super().__init__()
        self.net = nn.Sequential(
            *(nn.Conv2d(2, width, 1), nn.GroupNorm(width, width), nn.SiLU()),
            *(nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(width // 2, width), nn.SiLU()),
            nn.Conv2d(width, 2, 3, padding=1),
        )

    def forward(self, x):
        for _ in range(4):
            x = 2 * x - self.net(x)
        return x


class UNet(nn.Module):
    """It ends in a sigmoid, which large inputs saturate."""

    def __init__(self, width=8):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.ReLU())
        self.bottom = nn.Sequential(
            *(nn.MaxPool2d(2), nn.Conv2d(width, 2 * width, 3, padding=1), nn.ReLU()),
            nn.ConvTranspose2d(2 * width, width, 2, 2),
        )
        self.last = nn.Sequential(nn.Conv2d(2 * width, 2, 3, padding=1), nn.Sigmoid())

    def forward(self, x):
        skipped = self.first(x)
        return self.last(torch.cat([skipped, self.bottom(skipped)], 1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.LSTM(4, 12, batch_first=True, bidirectional=pick([False, True]))

    def forward(self, x):
        return self.layers(x)[0]


def wide():
    width, activation = pick([512, 1024, 2048]), pick(ACTIVATIONS)
    return stack([40, width, width], lambda _: activation()), ["n", 40]


def deep():
    activation = pick(ACTIVATIONS)
    return with_gain(stack([24] * pick([12, 30]), lambda _: activation()), pick([2, 4])), ["n", 24]


def normed():
    activation, width = pick(ACTIVATIONS), pick([2, 3, 16, 96])
    blocks = (Residual(stack([width] * 2, nn.LayerNorm, lambda _: activation())) for _ in range(6))
    last = pick([nn.Softmax(1), nn.LogSoftmax(1), nn.LayerNorm(width)])
    return with_gain(nn.Sequential(nn.Linear(5, width), *blocks, last), 3), ["n", 5]


def sampler():
    return Sampler(pick([4, 16])), ["n", 2, 8, 8]


def u_net():
    return with_gain(UNet(pick([4, 16])), pick([0.1, 1, 5])), ["n", 3, 8, 8]


def recurrent():
    return with_gain(Recurrent(), pick([1, 8])), ["n", 9, 4]


def from_torch(family, dtype="float32"):
    def make():
        module, shape = family()
        module = nn.Sequential(module).to(getattr(torch, dtype))
        return in_torchscript(module), {"input": (dtype, shape)}

    return make


def from_onnx(family):
    def make():
        module, shape = family()
        return in_onnx(module, shape), {"x": shape}

    return make


def species_table(elements):
    table = torch.full((119,), -1)
    table[elements] = torch.arange(len(elements))
    return table


def potential():
    """Atomic numbers go through a table that holds -1 for the elements that it does not know."""
    count = pick([1, 2, 5])
    code = """
h = self.embed(self.table[numbers])
r = (x[pairs[0]] - x[pairs[1]]).norm(2, 1, True)
h = h.index_add(0, pairs[0], self.radial(torch.sin(r) / r) * h[pairs[1]])
self.last(h - h.mean(0))
"""
    members = {
        "table": species_table(torch.randperm(119)[:count]),
        "embed": nn.Embedding(count, 8),
        "radial": stack([1, 8], lambda _: nn.SiLU()),
        "last": nn.Linear(8, 1),
    }
    inputs = {"x": ["n", 3], "numbers": ("int64", ["n"]), "pairs": ("int64", [2, "edges"])}
    return ScriptSource(formula(code, ", ".join(inputs), **members)), inputs


def choices():
    """Saturated layers make ties, which rounding breaks."""
    code = pick(
        [
            "h.argmax(1)",
            "self.embed(h.argmax(1)) * h.sum(1, True)",
            "h.topk(3)[1]",
            "(h * 10).floor()",
            "(h > 0.5) & (h < 1)",
            "h[h < 1]",
            "torch.log(1 - h)",
        ]
    )
    members = {"layer": with_gain(nn.Linear(6, 12), pick([1, 30])), "embed": nn.Embedding(12, 3)}
    return ScriptSource(formula(f"h = self.layer(x).sigmoid(); {code}", **members)), {"x": ["n", 6]}


def root_mean_squares():
    """The default epsilon of this norm is that of the kind, so float64 makes it another model."""
    layers = stack([8] * 5, lambda _: nn.Tanh())
    code = "self.layers(torch.rms_norm(x, [8]))"
    return ScriptSource(formula(code, layers=with_gain(layers, 6))), {"x": ["n", 8]}


NETWORKS = [wide, deep, normed, sampler, u_net, recurrent]
FAMILIES = {
    **{family.__name__: from_torch(family) for family in NETWORKS},
    **{f"{family.__name__}_from_onnx": from_onnx(family) for family in NETWORKS},
    **{f"{family.__name__}_in_float64": from_torch(family, "float64") for family in (deep, normed)},
    **{family.__name__: family for family in (potential, choices)},
}
if hasattr(torch, "rms_norm"):
    FAMILIES["root_mean_squares"] = root_mean_squares
