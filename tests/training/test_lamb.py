"""LAMB against Algorithm 2 of You et al., "Large Batch Optimization for Deep Learning" (2020)."""

import numpy as np
import pytest
import torch

from ferrule._training.optimizers import LAMB


@pytest.mark.parametrize("cap", [None, 0.5])
@pytest.mark.parametrize("corrects", [True, False])
def test_lamb_follows_the_published_algorithm(cap, corrects):
    random = np.random.default_rng(0)
    x, m, v = random.normal(size=(3, 4)), 0, 0
    weight = torch.tensor(x, requires_grad=True)
    optimizer = LAMB([weight], 0.1, (0.8, 0.9), 1e-3, 0.05, corrects, cap)
    for t in range(1, 6):
        g = random.normal(size=x.shape)
        weight.grad = torch.tensor(g)
        optimizer.step()
        m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g**2
        first, second = (m / (1 - 0.8**t), v / (1 - 0.9**t)) if corrects else (m, v)
        r = first / (np.sqrt(second) + 1e-3) + 0.05 * x
        x = x - 0.1 * min(np.linalg.norm(x), cap or np.inf) / np.linalg.norm(r) * r
    np.testing.assert_allclose(weight.detach(), x, rtol=1e-12)


def test_lamb_moves_a_weight_of_zero_and_rests_on_a_gradient_of_zero():
    zero, resting = torch.zeros(2, requires_grad=True), torch.ones(2, requires_grad=True)
    zero.grad, resting.grad = torch.tensor([3.0, -3.0]), torch.zeros(2)
    LAMB([zero, resting], lr=0.5).step()
    np.testing.assert_allclose(zero.detach(), [-0.5, 0.5], rtol=1e-5)
    assert resting.tolist() == [1, 1]


@pytest.mark.parametrize("bad", [{"lr": -1}, {"betas": (0.9, 1)}, {"eps": float("nan")}])
def test_lamb_refuses_impossible_parameters(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        LAMB([torch.zeros(1, requires_grad=True)], **bad)
