"""Places that are found by comparing values, where ties, NaN and infinity matter."""

import numpy as np
import pytest
import torch

from native import sources

POOLS = [
    "F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)",
    "F.max_pool2d(x, (2, 3), 1, 1, 2, return_indices=True)",
    "F.adaptive_max_pool2d(x, (3, 4), return_indices=True)",
    "F.adaptive_max_pool3d(x, (1, 2, 5), return_indices=True)",
]


def assert_equal_to_torch(model, module, *arrays):
    for found, wanted in zip(sources.results_of(model, arrays), module(*map(torch.tensor, arrays))):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("pool", sources.mostly_slow(POOLS, 2))
def test_a_maximum_lies_at_the_first_of_ties_or_the_last_of_nans(tmp_path, pool):
    generator, values = np.random.default_rng(0), np.float32([-np.inf, 0, 1, np.inf, np.nan])
    module = sources.module_of(f"y, places = {pool}; y, places", "x")
    model, module = sources.native(module, "traced", [np.ones((2, 2, 7, 9), "f4")], tmp_path)
    for chances in ([0.9, 0.1, 0, 0, 0], [0.2, 0.3, 0.3, 0.1, 0.1]):
        for grid in ((7, 9), (5, 22)):
            assert_equal_to_torch(model, module, generator.choice(values, (3, 2, *grid), p=chances))


@pytest.mark.parametrize("right", [False, True])
def test_a_search_takes_any_number_of_boundaries(tmp_path, right):
    pairs = ("b, x", "torch.arange(b.size(0)) * 3 // 2 - 4, torch.arange(x.size(0))")
    code = ", ".join(f"torch.searchsorted({pair}, right={right})" for pair in pairs)
    model, module = sources.native(sources.module_of(code, "b, x"), "scripted", [], tmp_path)
    generator = np.random.default_rng(0)
    for count in (1, 2, 7, 8, 9, 300):
        boundaries = np.sort(generator.integers(-5, 60, count))
        assert_equal_to_torch(model, module, boundaries, generator.integers(-9, 70, 50))
