"""Bundles with version 2 of the plan, as a release wrote them, still run without compiling.

`python tests/bundle/test_stored_plans.py` wrote them. A new version gets new files beside these.
"""

import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule

HERE = Path(__file__).parent


def filled(module):
    """With weights that do not depend on torch's generator."""
    for index, weight in enumerate(module.double().parameters()):
        weight.data = torch.arange(index, index + weight.numel()).double().sin().view_as(weight) / 2
    return module.eval()


class Field(nn.Module):
    """A tensor variant, with a scan and state."""

    def __init__(self):
        super().__init__()
        self.stencil, self.levels = nn.Conv2d(2, 3, 3, padding=1), nn.GRU(3, 2, batch_first=True)
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        y = self.levels(self.stencil(x).relu().flatten(2).transpose(1, 2))[0]
        self.total.add_(y.mean((0, 1)))
        return y + self.total


class Mesh(nn.Module):
    """Regions, and the plan of a gradient."""

    def __init__(self):
        super().__init__()
        self.message = nn.Linear(3, 3)

    def forward(self, x, edges):
        flux = self.message(x.index_select(0, edges[1]) - x.index_select(0, edges[0])).tanh()
        return torch.zeros_like(x).index_add(0, edges[0], flux)


class Closure(nn.Module):
    """Bands of a grid, and a product with few columns."""

    def __init__(self):
        super().__init__()
        self.stencil, self.head = nn.Conv2d(2, 24, 3), nn.Linear(24, 2)

    def forward(self, x):
        return self.head(self.stencil(x).tanh().permute(0, 2, 3, 1))


def closure_inputs(size):
    return (np.cos(np.arange(2.0 * size**3 * 20)).reshape(1, 2, size**3, 20),)


def field_inputs(size):
    return (np.cos(np.arange(2.0 * 2 * size * 5)).reshape(2, 2, size, 5),)


def mesh_inputs(size):
    return np.cos(np.arange(3.0 * size)).reshape(size, 3), np.arange(8 * size).reshape(
        2, -1
    ) ** 2 % size


CASES = {
    "closure": (Closure, closure_inputs),
    "field": (Field, field_inputs),
    "mesh": (Mesh, mesh_inputs),
}


@pytest.mark.parametrize("name", CASES)
def test_a_stored_plan_gives_torchs_results(name):
    make, inputs = CASES[name]
    module, net = filled(make()), ferrule.load(HERE / f"plan2_{name}.fpef", engine="native")
    for size in (7, 11):
        with torch.no_grad():
            expected = module(*map(torch.from_numpy, inputs(size)))
        np.testing.assert_allclose(net(*inputs(size)), expected, rtol=0, atol=1e-13)


def test_a_stored_gradient_is_torchs():
    x, edges = mesh_inputs(7)
    leaf = torch.tensor(x, requires_grad=True)
    filled(Mesh())(leaf, torch.from_numpy(edges)).backward(torch.from_numpy(x))
    found = ferrule.load(HERE / "plan2_mesh.fpef", engine="native").gradient((x, edges), x)
    np.testing.assert_allclose(found[0], leaf.grad, rtol=0, atol=1e-13)


def save_without_paths(module, path):
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(module), saved)
    with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(path, "w") as kept:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):
                kept.writestr(name, whole.read(name))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, (make, inputs) in CASES.items():
            original = Path(folder, f"{name}.pt")
            save_without_paths(filled(make()), original)
            derivatives = ["gradient"] if name == "mesh" else []
            ferrule.compile(
                original, inputs(6), HERE / f"plan2_{name}.fpef", derivatives=derivatives
            )
