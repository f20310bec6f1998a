"""The models inside the stored files. They must stay as they are, since the files do."""

import numpy as np
import torch
from torch import nn

X = np.cos(np.arange(12, dtype="float32")).reshape(4, 3)
FIELD = np.cos(np.arange(60, dtype="float32")).reshape(1, 2, 5, 6)
METADATA = {"units": b"K/s", "table": bytes(range(256))}
SEED = 7
#: For Adam at `RATE`. The checkpoint was saved after the first two.
BATCHES = [(X * n, X[:, :2] + n) for n in range(1, 5)]
RATE = 0.05


def filled(module):
    """With weights that do not depend on torch's generator."""
    for index, weight in enumerate(module.parameters()):
        weight.data = torch.arange(index, index + weight.numel()).sin().view_as(weight) / 2
    return module.eval()


def dense():
    return filled(nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)))


def stencil():
    """Nothing in it implies the shape of a field."""
    return filled(nn.Sequential(nn.Conv2d(2, 3, 3, padding=1), nn.Tanh()))


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total.add_(x.sum(0))
        return x + self.total, torch.randn_like(x)


class Masking(nn.Module):
    """Release 0.1 widened a float32 input at once, after which it differed from the fill value."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.full((3,), 2.0, dtype=torch.float64))

    def forward(self, x):
        return torch.where(x == 1e20, torch.zeros_like(x), x) * self.scale


class Writing(nn.Module):
    """Release 0.1 did not record that a model writes to its input."""

    def __init__(self):
        super().__init__()
        self.layers = dense()

    def forward(self, x):
        return self.layers(x.mul_(2))
