"""One network as plain Python, and functions that get it wrong."""

import numpy as np
import torch
from torch import nn


def module():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)).eval()


def function():
    first, first_bias, second, second_bias = (p.detach().numpy() for p in module().parameters())

    def forward(x):
        y = np.tanh(x @ first.T + first_bias) @ second.T + second_bias
        x[...] = 0  # the caller must not see this
        return y

    return forward


class Estimator:
    def predict(self, x):
        return function()(x)


def returns_nothing(x):
    x += 1


def returns_one_row(x):
    return x[0, :2]


def raises(x):
    raise SystemExit("no more")


def scaled(x, times: int, shift=0.0):
    assert (type(times), type(shift)) == (int, float)
    return {"y": x * times + shift}


def from_dict(data):
    return data["a"] - data["b"]


class Unscriptable(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = None

    def forward(self, *terms):
        self.seen = sum(terms, 0 if self.seen is None else self.seen)
        return self.seen
