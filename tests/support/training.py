"""Small models to train, and the same training in plain torch."""

import copy
from typing import Dict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def perceptron(*middle, outputs=2, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 8), *middle, nn.Tanh(), nn.Linear(8, outputs)).double()


class TwoHeads(nn.Module):
    """Two inputs and two results, and a layer that nothing uses."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.trunk, self.unused = nn.Linear(3, 4).double(), nn.Linear(1, 1).double()

    def forward(self, wind, lat):
        hidden = self.trunk(wind) * lat
        return hidden[:, :1], hidden[:, 1:]


class Potential(nn.Module):
    """Forces by autograd, from a dict."""

    def __init__(self):
        super().__init__()
        self.energy = perceptron(outputs=1)

    def forward(self, data: Dict[str, Tensor]) -> Dict[str, Tensor]:
        positions = data["positions"].requires_grad_(True)
        energy = self.energy(positions)
        slope = torch.autograd.grad([energy.sum()], [positions], create_graph=True)[0]
        assert slope is not None
        return {"energy": energy, "forces": -slope}


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


class RootMeanSquare(nn.Module):
    def forward(self, result, target):
        return (result - target).square().mean().sqrt()


class Quartic(nn.Module):
    def forward(self, result, target):
        return (result - target) ** 4


def save(module, path, **metadata):
    torch.jit.save(torch.jit.script(module), str(path), metadata)
    return path


def draw_batches(count, rows=6, outputs=2, seed=1):
    random = np.random.default_rng(seed)
    return [
        (random.normal(size=(rows, 3)), random.normal(size=(rows, outputs))) for _ in range(count)
    ]


def train_in_torch(
    module, batches, optimizer=torch.optim.Adam, loss=functional.mse_loss, **options
):
    """The losses, and a trained copy of the module in evaluation mode. The seed is 0."""
    module = copy.deepcopy(module).train()
    optimizer = optimizer(module.parameters(), **options)
    torch.manual_seed(0)
    losses = []
    for x, y in batches:
        optimizer.zero_grad()
        value = loss(module(torch.tensor(x)), torch.tensor(y))
        value.backward()
        optimizer.step()
        losses.append(value.item())
    return losses, module.eval()


PROBE = np.linspace(-1, 1, 15).reshape(5, 3)


def assert_close(found, expected, tolerance=1e-10):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def assert_predicts_like(model, module):
    assert_close(model(PROBE), module(torch.tensor(PROBE)).detach())
