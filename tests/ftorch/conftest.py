import pytest
import torch
from torch import nn

from ferrule._cli import main


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("identity", torch.eye(3))

    def forward(self, a, b):
        return (a + b) @ self.identity, (a - b) @ self.identity


class Cubes(nn.Module):
    def forward(self, x):
        return (x * x * x).sum()


class Recurrent(nn.Module):
    def forward(self, x, h):
        h.mul_(0.5).add_(x)
        return 2 * h


class Squeezed(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weights", torch.tensor([[1.0, 0], [1, 1], [1, 2]]))

    def forward(self, x):
        y = x @ self.weights
        return y.squeeze(), y.sum(1), 2 * y


@pytest.fixture(scope="session")
def modules():
    torch.manual_seed(0)
    doubles = nn.Linear(3, 3, bias=False)
    doubles.weight.data = 2 * torch.eye(3)
    return {
        "doubles": doubles,
        "pair": Pair(),
        "cubes": Cubes(),
        "recurrent": Recurrent(),
        "squeezed": Squeezed(),
        "dropout": nn.Dropout(0.5),
        "linear": nn.Linear(3, 2, bias=False).double(),
        "net": nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)).double(),
        "normed": nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)).double(),
    }


@pytest.fixture(scope="session")
def folder(modules, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ftorch")
    for name, module in modules.items():
        torch.jit.save(torch.jit.script(module), folder / f"{name}.pt")
    for name in ("doubles", "pair", "linear"):
        assert main(["compile", f"{folder / name}.pt", "-o", f"{folder / name}.fpef"]) == 0
    return folder
