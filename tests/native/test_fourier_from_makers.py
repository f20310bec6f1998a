"""Fourier operators from neuraloperator and torch-harmonics, against their own results."""

import os
import sys

import numpy as np
import pytest

import ferrule
from native.calls import assert_close
from support.programs import run

pytestmark = pytest.mark.slow

MAKE = """
import sys

import numpy as np, torch, ferrule

torch.manual_seed(0)
if sys.argv[1] == "FNO":
    from neuralop.models import FNO

    model = FNO(n_modes=(8, 8), in_channels=3, out_channels=2, hidden_channels=8, n_layers=2)
else:
    from torch_harmonics.examples.models import SphericalFourierNeuralOperator

    model = SphericalFourierNeuralOperator((16, 32), scale_factor=1, embed_dim=8, num_layers=2)
x = torch.randn(2, 3, 16, 32)
ferrule.compile(model.eval(), torch.randn(2, 3, 16, 32), "net.fpef")
np.savez("case.npz", x=x.numpy(), y=model(x).detach().numpy())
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


@pytest.mark.parametrize("name", ["FNO", "SFNO"])
def test_a_bundle_gives_the_makers_results(name, packages, tmp_path):
    run(
        [sys.executable, "-c", MAKE, name],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(packages)},
    )
    case = np.load(tmp_path / "case.npz")
    assert_close(ferrule.load(tmp_path / "net.fpef", engine="native")(case["x"]), case["y"])
