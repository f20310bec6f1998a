"""Modules that differentiate themselves or map themselves over an ensemble make bundles."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ferrule
from native import sources
from native.calls import assert_close, random

pytestmark = pytest.mark.skipif("exported" not in sources.FORMS, reason="it needs torch.export")

LAYERS = {
    "smooth ones": lambda h: F.silu(h) + F.gelu(h) + F.softplus(h) + h.tanh() * h.sigmoid(),
    "norms": lambda h: F.layer_norm(h, (8,), h[0].new_ones(8) * 2).softmax(-1)[:, 1:4],
    "celu and mish": lambda h: F.celu(h) + F.mish(h) + F.elu_(h * 2, 0.5),
    "gates": lambda h: F.glu(F.leaky_relu(h) + F.logsigmoid(h) + h.relu()),
    "other norms": lambda h: F.rms_norm(F.group_norm(h, 2), (8,)).log_softmax(-1)[:, 0],
    "fields": lambda h: F.max_pool2d(F.interpolate(h.view(-1, 1, 2, 4), scale_factor=2.0), 3),
}


class Potential(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.first = layer, nn.Linear(3, 8, dtype=torch.float64)

    def forward(self, positions):
        with torch.profiler.record_function("energy"):
            energy = self.layer(self.first(positions.requires_grad_())).sin().sum()
        return -torch.autograd.grad(energy, positions, create_graph=True)[0]


def compiled(module, folder):
    example = torch.tensor(random(5, 3, dtype="float64"))
    ferrule.compile(module, example, folder / "net.fpef")
    return ferrule.load(folder / "net.fpef", engine="native")


@pytest.mark.parametrize("name", sources.mostly_slow(LAYERS, 6))
def test_forces_and_their_derivative_are_torchs(name, tmp_path):
    module = Potential(LAYERS[name])
    model, x = compiled(module, tmp_path), random(7, 3, dtype="float64", seed=1)
    positions, weights = torch.tensor(x), random(7, 3, dtype="float64", seed=2)
    forces = module(positions)
    assert_close(model(x), forces.detach().numpy())
    (expected,) = torch.autograd.grad(forces, positions, torch.tensor(weights))
    assert_close(model.gradient(x, weights), expected.numpy())


class Ensemble(nn.Module):
    def __init__(self, members):
        super().__init__()
        weights, _ = torch.func.stack_module_state(members)
        self.names, self.weights = list(weights), nn.ParameterList(weights.values())
        self.skeleton = [copy.deepcopy(members[0]).to("meta")]

    def forward(self, x):
        def member(weights):
            return torch.func.functional_call(self.skeleton[0], weights, (x,))

        return torch.vmap(member)(dict(zip(self.names, self.weights))).mean(0)


def test_an_ensemble_by_vmap_gives_the_mean_of_its_members(tmp_path):
    members = [nn.Sequential(nn.Linear(3, 4), nn.SiLU(), nn.Linear(4, 2)).double() for _ in "abc"]
    x = random(7, 3, dtype="float64")
    expected = np.mean([member(torch.tensor(x)).detach().numpy() for member in members], 0)
    assert_close(compiled(Ensemble(members), tmp_path)(x), expected)


class Labelled(nn.Module):
    def forward(self, x):
        with torch.profiler.record_function("part"):
            y = x.sin()
        return y


@pytest.mark.parametrize("form", ["scripted", "traced"])
def test_a_profilers_label_changes_nothing(form, tmp_path):
    x = random(5, 3)
    path = sources.save(Labelled(), form, [x], tmp_path)
    assert_close(sources.load(path)(x), np.sin(x))


class Stiffness(torch.nn.Module):
    """Second derivatives of a hyperelastic energy, in one of the ways that torch offers."""

    def __init__(self, way):
        super().__init__()
        self.way, self.layer = way, torch.nn.Linear(2, 4).double()

    def energy(self, stretch):
        square = stretch.mT @ stretch
        invariants = [square.diagonal(dim1=-2, dim2=-1).sum(-1), torch.linalg.det(stretch)]
        fibres = square[..., 1:, ::2].sin().sum((-2, -1))
        return self.layer(torch.stack(invariants, -1)).tanh().sum(-1) + fibres

    def forward(self, stretch):
        if self.way == "vmap":
            return torch.vmap(torch.func.jacrev(torch.func.grad(self.energy)))(stretch)[:, 0, 0]
        stress = torch.autograd.functional.jacobian(
            lambda x: self.energy(x).sum(), stretch := stretch.requires_grad_(), create_graph=True
        )
        return torch.autograd.grad(stress[:, 0, 0].sum(), stretch)[0]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["vmap", "autograd"])
def test_a_bundle_of_a_hyperelastic_law_gives_its_stiffness_for_any_batch(way, tmp_path):
    module, x = Stiffness(way), torch.eye(3) + 0.1 * torch.randn(7, 3, 3, dtype=torch.float64)
    ferrule.compile(module, x[:4], tmp_path / "law.fpef")
    model = ferrule.load(tmp_path / "law.fpef", engine="native")
    for rows in (x, x[:1]):
        assert_close(model(rows.numpy()), module(rows.clone()).detach().numpy())


class Curvature(torch.nn.Module):
    def forward(self, x):
        slopes = torch.autograd.functional.jacobian(lambda x: (x**3).sum(), x, create_graph=True)
        return x + slopes + torch.vmap(torch.func.hessian(lambda row: (row**4).sum()))(x).sum(1)


@pytest.mark.slow
def test_torchs_jacobians_and_hessians_can_be_differentiated_again(tmp_path):
    x = torch.randn(5, 3, dtype=torch.float64).numpy()
    ferrule.compile(Curvature(), x[:2], tmp_path / "net.fpef")
    model = ferrule.load(tmp_path / "net.fpef", engine="native")
    assert_close(model(x), x + 15 * x**2)
    assert_close(model.gradient(x, x), (1 + 30 * x) * x)
