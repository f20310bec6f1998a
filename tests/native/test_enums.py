"""TorchScript's enums and classes, which torch hands to Python only where they are defined."""

import enum
import json
import sys
from typing import List

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from support.programs import run

X = np.arange(6, dtype="float32").reshape(2, 3)


class Operation(enum.Enum):
    SUM = 1
    MEAN = 2


class Unit(enum.Enum):
    KELVIN = "K"
    PASCAL = "Pa"


class Gain(enum.Enum):
    LOW = 0.5
    HIGH = 4.0


class Box:
    def __init__(self, factor: float):
        self.factor = factor


def factor(operation: Operation) -> int:
    return operation.value


class Choosing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.operation, self.unit = nn.Linear(3, 3), Operation.MEAN, Unit.PASCAL

    def forward(self, x):
        x = self.layer(x)
        for each in Gain:
            x = x + each.value
        unit = Unit.KELVIN if x.size(0) < 0 else self.unit
        if self.operation == Operation.MEAN and unit != Unit.KELVIN:
            x = x * len(unit.name) + len(unit.value)
        return x * factor(Operation.MEAN)

    @torch.jit.export
    def choose_sum(self, x):
        self.operation = Operation.SUM
        return x


class Listing(nn.Module):
    operations: List[Operation]

    def __init__(self):
        super().__init__()
        self.layer, self.operations = nn.Linear(3, 3), [Operation.MEAN]

    def forward(self, x):
        return self.layer(x) * self.operations[0].value


class Switching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.operation = nn.Linear(3, 3), Operation.MEAN

    def forward(self, x):
        y = self.layer(x) * self.operation.value
        self.operation = Operation.SUM
        return y


class Boxed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.box = nn.Linear(3, 3), Box(3.0)

    def forward(self, x):
        return self.layer(x) * self.box.factor


MODELS = Choosing, Listing, Switching, Boxed
ELSEWHERE = """
import contextlib, io, json, sys
from ferrule._cli import main
for path in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["inspect", "--load", "--json", path]) == 0
    print(json.dumps(json.loads(printed.getvalue())))
"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """From a process that has defined none of the classes."""
    paths = [tmp_path_factory.mktemp("enums") / f"{model.__name__}.pt" for model in MODELS]
    for model, path in zip(MODELS, paths):
        torch.jit.script(model()).save(str(path))
    lines = run([sys.executable, "-c", ELSEWHERE, *paths]).stdout.splitlines()
    return dict(zip(MODELS, map(json.loads, lines)))


def test_enums_run_natively_where_they_are_not_defined(reports):
    assert reports[Choosing]["engine"] == "native"


@pytest.mark.parametrize(
    ("model", "obstacle"),
    [
        (Listing, "enums in a container"),
        (Switching, 'an enum as state in "operation"'),
        (Boxed, '"box" holds an object that only TorchScript can read'),
    ],
)
def test_what_python_cannot_hold_is_an_obstacle(model, obstacle, reports):
    assert reports[model]["engine"] == "torch" and obstacle in reports[model]["reason"]


def test_a_model_with_enums_gives_torchs_results_also_once_one_has_changed(tmp_path):
    module, x = Choosing(), torch.from_numpy(X)
    torch.jit.script(module).save(str(tmp_path / "net.pt"))
    net = ferrule.load(tmp_path / "net.pt", engine="native")
    np.testing.assert_allclose(net(X), module(x).detach(), rtol=1e-5)
    net.call("choose_sum", X)
    module.choose_sum(x)
    np.testing.assert_allclose(net(X), module(x).detach(), rtol=1e-5)
