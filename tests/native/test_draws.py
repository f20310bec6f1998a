"""Each of torch's ways to draw random numbers has its distribution on the native engine."""

import math

import numpy as np
import pytest
import torch
from scipy import special

import ferrule
from native import sources
from native.statistics import assert_distributed, assert_frequencies, assert_unrelated, normal_share

#: The input is 2 everywhere. Each line has the share of its values that lie below `v`.
CONTINUOUS = {
    "torch.rand_like(x), torch.rand(x.size(0), 8)": lambda v: v,
    "torch.randn_like(x), torch.randn(x.shape, dtype=torch.float64)": normal_share,
    "torch.empty_like(x).uniform_(-3.0, 1.0)": lambda v: (v + 3) / 4,
    "torch.normal(x, 3.0), torch.normal(2.0, x + 1), torch.normal(x, x + 1)": (
        lambda v: normal_share((v - 2) / 3)
    ),
    "x.clone().normal_(2.0, 3.0), torch.normal(2.0, 3.0, x.shape)": (
        lambda v: normal_share((v - 2) / 3)
    ),
    "x.clone().log_normal_(0.5, 0.25)": lambda v: normal_share((np.log(v) - 0.5) * 4),
    "x.clone().exponential_(3.0)": lambda v: 1 - np.exp(-3 * v),
    "torch._standard_gamma(x * 0.15), torch._standard_gamma(x.double() * 0.15)": (
        lambda v: special.gammainc(0.3, v)
    ),
    "torch._standard_gamma(x * 500000)": lambda v: special.gammainc(1e6, v.astype(float)),
    "torch._sample_dirichlet(torch.stack([x, x / 4, x * 2], -1))[..., 1]": (
        lambda v: special.betainc(0.5, 6, v)
    ),
    "x.clone().cauchy_(1.0, 2.0)": lambda v: 0.5 + np.arctan((v - 1) / 2) / math.pi,
}

#: Each line has the chance of each value.
DISCRETE = {
    "torch.bernoulli(x / 10), x.clone().bernoulli_(0.2), x.clone().bernoulli_(x / 10)": {
        0: 0.8,
        1: 0.2,
    },
    "F.dropout(x, 0.2, True), torch.native_dropout(x, 0.2, True)[0]": {0: 0.2, 2.5: 0.8},
    "F.dropout2d(x[..., None, None].expand(-1, -1, 2, 3), 0.5, True).mean([2, 3])": {
        0: 0.5,
        4: 0.5,
    },
    "torch.randint(-1, 3, x.shape), torch.randint_like(x, 4) - 1, x.clone().random_(-1, 3)": (
        dict.fromkeys(range(-1, 3), 0.25)
    ),
    "w = x[:, :3] * torch.arange(3); torch.multinomial(w, 1), torch.multinomial(w, 4, True)": {
        1: 1 / 3,
        2: 2 / 3,
    },
}


def drawn(code, folder, form="scripted"):
    x = np.full((4000, 8), 2, "float32")
    model, _ = sources.native(sources.module_of(code, "x"), form, [x[:5]], folder)
    return sources.results_of(model, [x]), sources.results_of(model, [x])


@pytest.mark.parametrize("code", CONTINUOUS)
def test_a_continuous_draw_has_its_distribution_and_is_new_in_each_call(tmp_path, code):
    for first, second in zip(*drawn(code, tmp_path)):
        assert_distributed(first, CONTINUOUS[code])
        assert_unrelated(*(CONTINUOUS[code](each.astype("float64")) for each in (first, second)))


@pytest.mark.parametrize("code", DISCRETE)
def test_a_discrete_draw_has_its_chances_and_is_new_in_each_call(tmp_path, code):
    for first, second in zip(*drawn(code, tmp_path)):
        assert_frequencies(first, DISCRETE[code])
        assert_unrelated(first, second)


@pytest.mark.slow
@pytest.mark.parametrize("form", sources.FORMS[1:])
@pytest.mark.parametrize("code", [*CONTINUOUS, *DISCRETE])
def test_a_draw_has_its_distribution_in_every_form(tmp_path, code, form):
    if ".random_(" in code and form != "traced":
        pytest.skip("torch.export writes invalid Python for it")
    if "dirichlet" in code and form != "traced":
        pytest.skip("torch.export cannot record it")
    for values in drawn(code, tmp_path, form)[0]:
        if code in DISCRETE:
            assert_frequencies(values, DISCRETE[code])
        else:
            assert_distributed(values, CONTINUOUS[code])


class Sampler(torch.nn.Module):
    def forward(self, x):
        kinds = torch.distributions
        shares = kinds.Dirichlet(x[:, :3]).rsample()
        return kinds.Gamma(x, 4.0).rsample(), kinds.Beta(x, x / 4).rsample(), shares[:, 0]


def test_a_bundle_draws_from_torchs_distributions_by_its_keys(tmp_path):
    x, keys = np.full((4000, 8), 2, "float32"), np.arange(4000)
    ferrule.compile(Sampler(), x[:5], tmp_path / "net.fpef")
    model = sources.load(tmp_path / "net.fpef")
    rates, shares, firsts = model(x, noise_key=keys)
    assert_distributed(rates, lambda v: special.gammainc(2, 4 * v))
    assert_distributed(shares, lambda v: special.betainc(2, 0.5, v))
    assert_distributed(firsts, lambda v: special.betainc(2, 4, v))
    assert np.array_equal(model(x[:7], noise_key=keys[100:107])[1], shares[100:107])


def test_a_gamma_draw_keeps_its_share_of_the_distribution_as_its_shape_moves(tmp_path):
    shapes = np.geomspace(0.05, 1e4, 4000).reshape(-1, 8)
    module = sources.module_of("torch._standard_gamma(x)", "x")
    model, _ = sources.native(module, "scripted", [], tmp_path)
    slopes, (draws,) = model.tangent(shapes, np.ones_like(shapes), y=True)
    shares, step = special.gammainc(shapes, draws), shapes * 1e-6
    above, below = (special.gammaincinv(shapes + each, shares) for each in (step, -step))
    np.testing.assert_allclose(slopes[0], (above - below) / (2 * step), 1e-5)


def test_alpha_dropout_keeps_the_mean_and_the_variance_of_normal_values(tmp_path):
    ((values,), _) = drawn("F.alpha_dropout(torch.randn_like(x), 0.3, True)", tmp_path)
    assert abs(values.mean()) < 0.02 and abs(values.var() - 1) < 0.03


def test_a_permutation_has_every_number_once(tmp_path):
    (first,), (second,) = drawn("torch.randperm(x.size(0))", tmp_path)
    assert np.array_equal(np.sort(first), np.arange(4000))
    assert_unrelated(first, second)
