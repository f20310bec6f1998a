"""Fourier operators from neuraloperator and torch-harmonics, against their own results."""

import os
import sys

import numpy as np
import pytest

from native.calls import assert_close
from support.programs import run

pytestmark = pytest.mark.slow

MAKE = """
import sys

import numpy as np, torch, ferrule

torch.manual_seed(0)
if sys.argv[1] != "SFNO":
    from neuralop import models

    padding = 0.125 if sys.argv[1] == "TFNO" else None
    model = getattr(models, sys.argv[1])((8, 8), 3, 2, 8, n_layers=2, domain_padding=padding)
else:
    from torch_harmonics.examples.models import SphericalFourierNeuralOperator

    model = SphericalFourierNeuralOperator((16, 32), scale_factor=1, embed_dim=8, num_layers=2)
model(torch.randn(2, 3, 16, 32))  # As after training, it then has its grid in a cache.
ferrule.compile(model.eval(), torch.randn(2, 3, 16, 32), "net.fpef", any_size=True)
# A spherical transform has tables for its one grid.
grids = [(16, 32), (17, 21), (90, 180)] if sys.argv[1] != "SFNO" else [(16, 32)] * 3
for batch, grid in zip((1, 3, 2), grids):
    x = torch.randn(batch, 3, *grid)
    np.savez(f"case{batch}.npz", x=x.numpy(), y=model(x).detach().numpy())
"""
CALL = """
import sys

import numpy as np, ferrule

model = ferrule.load("net.fpef", engine="native")
for batch in (1, 2, 3):
    np.save(f"y{batch}.npy", model(np.load(f"case{batch}.npz")["x"]))
assert "torch" not in sys.modules
"""
#: Without their dependencies, which would bring another torch.
PACKAGES = [
    "neuraloperator",
    "torch-harmonics",
    "tensorly",
    "tensorly-torch",
    "opt-einsum",
    "scipy",
]


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("makers")
    run([sys.executable, "-m", "pip", "install", "-q", "--target", folder, "requests"])
    run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, *PACKAGES])
    return folder


@pytest.mark.parametrize("name", ["FNO", "TFNO", "SFNO"])
def test_one_bundle_gives_the_makers_results_for_any_batch_and_grid(name, packages, tmp_path):
    run(
        [sys.executable, "-c", MAKE, name],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(packages)},
    )
    run([sys.executable, "-c", CALL], cwd=tmp_path)
    for batch in (1, 2, 3):
        assert_close(
            np.load(tmp_path / f"y{batch}.npy"), np.load(tmp_path / f"case{batch}.npz")["y"]
        )
