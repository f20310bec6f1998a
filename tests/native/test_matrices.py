"""The linear algebra of a small matrix in each row."""

import numpy as np
import pytest
import torch

import ferrule
from native import sources
from native.calls import assert_close, assert_same_bits, random

DEFINITE = "s = x @ x.mT + torch.eye(x.size(1), dtype=x.dtype); "
CASES = [
    "w, v = torch.linalg.eigh(x); w, (v * w.sin()[:, None]) @ v.mT",
    "torch.linalg.eigvalsh(x, 'U'), torch.linalg.svdvals(x[:, 1:])",
    DEFINITE + "c = torch.linalg.cholesky(s); c, torch.cholesky_solve(x, c), s.logdet()",
    DEFINITE + "torch.linalg.cholesky_ex(s, upper=True)[0], torch.linalg.inv_ex(s)[0]",
    "a, b = torch.linalg.slogdet(x); a * b, x.det(), torch.linalg.solve_ex(x, x[:, 0].cos())[0]",
    DEFINITE + "torch.linalg.solve_triangular(s, x, upper=True, left=False)",
    "torch.linalg.solve_triangular(x, x.sin(), upper=False, unitriangular=True)",
    "torch.linalg.matrix_exp(x)",
]


def native(code, x, folder, form="scripted"):
    return sources.native(sources.module_of(code, "x"), form, [x], folder)


@pytest.mark.parametrize("code", sources.mostly_slow(CASES, 2))
@pytest.mark.parametrize(
    ("order", "form"),
    [
        (3, "scripted"),
        pytest.param(5, "exported", marks=pytest.mark.slow),
        pytest.param(14, "traced", marks=pytest.mark.slow),
    ],
)
def test_results_and_gradients_match_torch(code, order, form, tmp_path):
    x = random(4, order, order, dtype="float64")
    model, module = native(code, x, tmp_path, form if form in sources.FORMS else "scripted")
    leaf = torch.tensor(x, requires_grad=True)
    results = module(leaf)
    assert_close(sources.results_of(model, [x]), tuple(y.detach().numpy() for y in results), 1e-9)
    weights = tuple(random(*y.shape, dtype="float64") for y in results)
    (expected,) = torch.autograd.grad(results, leaf, tuple(map(torch.tensor, weights)))
    assert_close(model.gradient(x, weights), expected.numpy(), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("code", ["torch.linalg.eigvalsh(x)", "torch.linalg.matrix_exp(x)[:, 0]"])
def test_rows_that_take_different_numbers_of_turns_stay_apart(code, tmp_path):
    x = random(3, 5, 5, dtype="float64") * np.array([0.01, 1, 9])[:, None, None]
    model, module = native(code, x, tmp_path)
    alone = np.concatenate([sources.results_of(model, [row[None]])[0] for row in x])
    assert_same_bits(sources.results_of(model, [x])[0], alone)
    expected = torch.autograd.functional.jacobian(lambda x: module(x)[0].sum(0), torch.tensor(x))
    found = ferrule.load(next(tmp_path.glob("*.pt"))).jacobian(x)
    assert_close(np.reshape(found, (3, 5, 5, 5)), expected.movedim(1, 0).numpy(), 1e-9)


@pytest.mark.parametrize("order", sources.mostly_slow([3, 2, 4, 7, 15, 31], 6))
def test_repeated_graded_and_extreme_eigenvalues_have_orthonormal_vectors(order, tmp_path):
    generator = np.random.default_rng(0)
    shape = (600, order)
    spectra = [
        generator.integers(-1, 2, shape),
        generator.integers(0, 2, shape) + 10.0 ** generator.uniform(-16, -2, shape),
        10.0 ** generator.uniform(-18, 0, shape),
        generator.normal(size=shape) * 10.0 ** generator.uniform(-250, 250, (600, 1)),
    ]
    values = np.sort(np.concatenate(spectra))
    axes = np.linalg.qr(generator.normal(size=(len(values), order, order)))[0]
    x = (axes * values[:, None]) @ axes.swapaxes(1, 2)
    w, v = native("w, v = torch.linalg.eigh(x); w, v", x, tmp_path)[0](x)
    scale = abs(values).max(1, keepdims=True) + 1e-300
    assert abs((w - values) / scale).max() < 1e-13
    assert abs(v.swapaxes(1, 2) @ v - np.eye(order)).max() < 1e-13
    assert abs((x @ v - v * w[:, None]) / scale[:, None]).max() < 1e-12


def test_a_law_in_principal_stretches_has_a_stress_at_rest(tmp_path):
    x = np.stack([np.eye(3), np.diag([2.0, 2, 1])])
    model, _ = native("torch.linalg.eigvalsh(x).pow(3).sum(1)", x, tmp_path)
    assert_close(model.gradient(x, (np.ones(2),)), 3 * x @ x)


@pytest.mark.slow
def test_second_derivatives_of_eigenvalues_and_vectors_match_torch(tmp_path):
    code = (
        "x.requires_grad_(True); w, v = torch.linalg.eigh(x + x.mT); "
        "e = w.exp().sum() + v[:, 0].pow(4).sum(); "
        "g = torch.autograd.grad([e], [x], create_graph=True)[0]; assert g is not None; g"
    )
    x = random(4, 3, 3, dtype="float64")
    model, module = native(code, x, tmp_path)
    leaf = torch.tensor(x, requires_grad=True)
    (expected,) = torch.autograd.grad(module(leaf), leaf, torch.tensor(x))
    assert_close(model.gradient(x, (x,)), expected.numpy(), 1e-9)


def test_a_matrix_that_is_not_definite_fails_the_call_or_shows_in_info(tmp_path):
    shifted, x = "s = x + 99 * torch.eye(3); ", np.float32([np.eye(3), np.diag([1, -200, 1])])
    model, _ = native(shifted + "torch.linalg.cholesky_ex(s)[1]", x, tmp_path)
    assert sources.results_of(model, [x])[0].tolist() == [0, 2]
    model, _ = native(shifted + "torch.linalg.cholesky(s)", x, tmp_path)
    with pytest.raises(ferrule.Error, match="not positive definite"):
        model(x)
