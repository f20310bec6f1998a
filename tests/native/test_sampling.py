"""Fields that are read at places which are values."""

import itertools

import pytest
import torch

from native import sources
from native.calls import assert_close, random

WAYS = [
    *itertools.product(["bicubic", "bilinear", "nearest"], ["reflection", "zeros", "border"], [2]),
    ("bilinear", "zeros", 3),
]


@pytest.mark.parametrize("aligns", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("way", sources.mostly_slow(WAYS, 9), ids=str)
def test_values_and_gradients_match_torch_inside_and_outside(way, aligns, tmp_path):
    mode, outside, rank = way
    module = sources.module_of(f"F.grid_sample(x, y, '{mode}', '{outside}', {aligns})", "x, y")
    x = random(2, 3, *(7, 5, 4)[:rank], dtype="float64")
    y = random(2, *(13, 11, 2)[:rank], rank, dtype="float64") * 1.5
    model, _ = sources.native(module, "traced", [x, y], tmp_path)
    leaves = [torch.tensor(each, requires_grad=True) for each in (x, y)]
    (result,) = module(*leaves)
    assert_close(sources.results_of(model, [x, y])[0], result.detach().numpy(), 1e-12)
    weights = random(*result.shape, dtype="float64")
    expected = torch.autograd.grad(result, leaves, torch.tensor(weights))
    for found, slope in zip(model.gradient((x, y), (weights,)), expected):
        assert_close(found, slope.numpy(), 1e-11)
