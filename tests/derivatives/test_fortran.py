from pathlib import Path

import pytest
import torch
from torch import nn

from derivatives.models import saved
from support.fortran import assert_checks_passed


class Bilinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.identity = nn.Linear(3, 3, bias=False).double()
        nn.init.eye_(self.identity.weight)

    def forward(self, x):
        x = self.identity(x)
        return torch.stack([x[..., 0] * x[..., 1], x[..., 2] ** 2], -1)


class Transposed(nn.Module):
    def forward(self, f):
        return f.transpose(1, 2) ** 2 / 2


class Pair(nn.Module):
    def forward(self, a, b):
        return a * b, a + 2 * b


@pytest.mark.parametrize("engine", ["torch", "native"])
def test_derivatives_take_sections_kinds_axis_orders_and_views(build, tmp_path, engine):
    for module in (Bilinear, Transposed, Pair):
        saved(module(), tmp_path / f"{module.__name__.lower()}.pt")
    program = build(Path(__file__).with_name("sections.f90"))
    assert_checks_passed(program.run(engine, cwd=tmp_path))
