"""Any section goes through as the elements that it names, whatever the model does with it."""

import pytest
import torch


class Doubles(torch.nn.Module):
    def forward(self, x):
        return torch.where(x == x, 2 * x, x)


class ChangesItsInput(torch.nn.Module):
    def forward(self, x):
        x -= 1
        return 2 * (x + 1)


class KeepsItsInput(torch.nn.Module):
    """Goes wrong if the input that it kept from the last call has changed since."""

    def __init__(self):
        super().__init__()
        self.kept = torch.zeros(1)
        self.copy = torch.zeros(1)

    def forward(self, x):
        drift = (self.kept - self.copy).abs().sum()
        self.kept = x
        self.copy = x.clone()
        return 2 * x + drift


@pytest.fixture(scope="module")
def models(save, linear):
    return [
        save("dense.pt", linear(2 * torch.eye(3))),
        save("doubles.pt", Doubles()),
        save("changes.pt", ChangesItsInput()),
        save("keeps.pt", KeepsItsInput()),
    ]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_sections_and_expressions_name_their_own_elements(run_checks, models, traps, level):
    run_checks("sections.F90", *models, flags=[level, *traps])
