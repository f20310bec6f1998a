"""An input keeps its real kind wherever torch takes it so: a real32 1e20 is not the real64 one."""

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from support.states import saved


class Promotes(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.tensor([1.0, 2, 3], dtype=torch.float64))

    def forward(self, x):
        return torch.where(x == 1e20, 0.0, x) * self.scale


class Casts(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2).double()

    def forward(self, x):
        return self.layer(x.masked_fill((x == 1e20) | (x <= 0.1), 0).double())


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize("kind", ["float32", "float64"])
@pytest.mark.parametrize("make", [Promotes, Casts])
def test_fill_values_and_thresholds_are_met_in_the_caller_s_kind(make, kind, engine, tmp_path):
    module, x = make(), np.array([[0.1, 1e20, 2]], kind)
    model = ferrule.load(saved(module, tmp_path / "net.pt"), engine=engine)
    np.testing.assert_allclose(model(x), module(torch.tensor(x)).detach(), rtol=1e-12)
