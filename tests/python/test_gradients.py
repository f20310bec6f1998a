"""Derivatives are right or refused, and the same from the first call on."""

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from support.states import gradients, saved


class Energy(nn.Module):
    def forward(self, r, scale: float):
        return scale * (r * r).sum()


@pytest.mark.parametrize("form", ["scripted", "python"])
def test_the_gradient_of_a_float_parameter_is_refused(form, tmp_path):
    path = (
        saved(Energy(), tmp_path / "net.pt") if form == "scripted" else f"python:{__file__}:Energy"
    )
    with pytest.raises(ferrule.Error, match=r'"scale".*Make it a Tensor'):
        gradients(ferrule.load(path, engine="torch"), [np.ones(6), np.array(2.0)], [np.array(1.0)])


class Smooth(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 16)

    def forward(self, x):
        h = self.layer(x)
        return (torch.tanh(h) * torch.sigmoid(h) / (1 + x * x) + torch.exp(-h * x)) / torch.cosh(x)


class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = Smooth()

    def forward(self, x):
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad([self.energy(x).sum()], [x])
        assert slope is not None
        return slope


def test_the_first_calls_give_the_same_bits_as_later_ones(tmp_path):
    x = np.random.default_rng(0).normal(size=(64, 16)).astype("float32")
    smooth = ferrule.load(saved(Smooth(), tmp_path / "smooth.pt"), engine="torch")
    forces = ferrule.load(saved(Forces(), tmp_path / "forces.pt"), engine="torch")
    calls = (lambda: gradients(smooth, [x], [x])[0], lambda: forces(x), lambda: smooth(x))
    for call in (*calls, calls[0]):
        assert len({call().tobytes() for _ in range(5)}) == 1


def test_a_published_potential_repeats_its_bits(shared_models):
    folder = shared_models / "nequip_molecule"
    model, inputs = (
        ferrule.load(folder / "model.pt", engine="torch", threads=1),
        dict(np.load(folder / "inputs.npz")),
    )
    assert len({model(inputs)["forces"].tobytes() for _ in range(4)}) == 1
