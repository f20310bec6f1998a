"""The gamma function's kin, and the inverse of erf."""

import mpmath  # torch brings it
import numpy as np
import pytest
import torch

from native import sources

EXACT = {
    "x.lgamma()": lambda x: mpmath.loggamma(x).real,
    "x.digamma()": mpmath.digamma,
    "x.erfinv()": mpmath.erfinv,
}


def arguments(code, dtype):
    generator, epsilon = np.random.default_rng(0), np.finfo(dtype).eps
    if "erfinv" in code:
        near = epsilon ** generator.uniform(0, 1, 100)
        return np.concatenate([generator.uniform(-1, 1, 100), near, near - 1]).astype(dtype)
    spread = 10 ** generator.uniform(-30, 30, 60)
    return np.concatenate([generator.uniform(-12, 12, 200), spread]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("code", EXACT)
def test_values_are_good_to_a_few_roundings(code, dtype, tmp_path):
    x = arguments(code, dtype)[:, None]
    model, module = sources.native(sources.module_of(code, "x"), "scripted", [x], tmp_path)
    with mpmath.workdps(25):
        exact = np.array([[float(EXACT[code](each))] for each in x.ravel().tolist()])
    # Terms of about 1 cancel at the roots, but for those of lgamma at 1 and 2.
    scale = abs(exact) + (0 if "erfinv" in code else x < 0 if "lgamma" in code else 1)
    assert (abs(sources.results_of(model, [x])[0] - exact) / scale).max() < 8 * np.finfo(dtype).eps

    ends = np.array([0.0, -0.0, 1, -1, -2, np.inf, -np.inf, np.nan], dtype)[:, None]
    expected = sources.plain_results(module, [ends])[0]
    np.testing.assert_allclose(sources.results_of(model, [ends])[0], expected, 1e-6)


@pytest.mark.parametrize("code", sources.mostly_slow(EXACT, 3))
def test_second_derivatives_match_torch(code, tmp_path):
    slope = f"torch.autograd.grad([{code}.sum()], [x], create_graph=True)[0]"
    x = np.linspace(-0.9, 0.9, 8)[:, None] * (1 if "erfinv" in code else 13)
    module = sources.module_of(f"x.requires_grad_(True); g = {slope}; assert g is not None; g", "x")
    model, leaf = sources.native(module, "scripted", [x], tmp_path)[0], torch.tensor(x)
    (expected,) = torch.autograd.grad(module(leaf)[0].sum(), leaf)
    np.testing.assert_allclose(model.gradient(x, (np.ones_like(x),)), expected, 1e-10, 1e-8)
