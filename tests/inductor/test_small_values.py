"""Compiled code keeps small results beside large ones, also on calls that nothing checks."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import ferrule
from support.states import saved


class NearZero(torch.nn.Module):
    def forward(self, x):
        ys = [torch.expm1(x), torch.erf(x), torch.atanh(x), torch.asinh(x), torch.log1p(x)]
        ys += [torch.tanh(x), torch.sinh(x), torch.asin(x), torch.atan(x), torch.tan(x)]
        ys += [functional.elu(x), functional.selu(x), functional.celu(x), functional.mish(x)]
        ys += [functional.silu(x), functional.gelu(x), torch.erfinv(x), torch.sin(x)]
        return ys


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "tolerance"), [("float32", 2e-6), ("float64", 1e-14)])
def test_each_element_is_right_on_its_own_scale(kind, tolerance, tmp_path):
    model = ferrule.load(saved(NearZero(), tmp_path / "net.pt"), engine="inductor", threads=1)
    sizes = np.concatenate([np.logspace(-30, -1, 100), np.linspace(0.1, 0.9, 100)])
    x = np.stack([sizes, -sizes], 1).astype(kind).reshape(-1)
    model(np.full(40, 0.5, kind)), model(np.full(41, 0.5, kind))
    expected = NearZero()(torch.tensor(x, dtype=torch.float64))
    results = model(x)
    assert len(results) == len(expected)
    for index, found in enumerate(results):
        np.testing.assert_allclose(found, expected[index], tolerance, err_msg=f"result {index}")
