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
    "u, s, v = torch.linalg.svd(x[:, 1:], False); (u * s.sin()[:, None]) @ v, u * u, v * v",
    "u, s, v = torch.linalg.svd(x[:, :, 1:]); u[:, :, :-1] @ v, s",
    "torch.linalg.pinv(x[:, 1:]), torch.linalg.pinv(x + x.mT, hermitian=True)",
    DEFINITE + "torch.cholesky_solve(x, s), torch.cholesky_solve(x, s, upper=True)",
    "w, v = torch.linalg.eigh(x, 'U'); v * v, torch.linalg.solve(x, x.sin(), left=False)",
]


def native(code, x, folder, form="scripted"):
    return sources.native(sources.module_of(code, "x"), form, [x], folder)


@pytest.mark.parametrize("code", sources.mostly_slow(CASES, 2))
@pytest.mark.parametrize(
    ("order", "form"),
    [
        (14, "scripted"),
        pytest.param(3, "traced", marks=pytest.mark.slow),
        pytest.param(5, "decomposed", marks=pytest.mark.slow),
        pytest.param(53, "exported", marks=pytest.mark.slow),
    ],
)
def test_results_and_gradients_match_torch(code, order, form, tmp_path):
    x = random(4, order, order, dtype="float64") / order**0.5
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


@pytest.mark.parametrize("order", sources.mostly_slow([3, 2, 4, 7, 15, 53], 6))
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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", sources.mostly_slow([(7, 5), (3, 3), (2, 9), (60, 50)], 4))
def test_singular_vectors_are_orthonormal_whatever_the_rank(shape, dtype, tmp_path):
    generator, count, epsilon = np.random.default_rng(0), min(shape), np.finfo(dtype).eps
    spectra = [
        generator.integers(0, 3, (99, count)),
        epsilon ** generator.uniform(0, 2, (99, count)),
    ]
    left, right = (np.linalg.qr(generator.normal(size=(198, n, count)))[0] for n in shape)
    mixed = (left * np.concatenate(spectra)[:, None]) @ right.swapaxes(1, 2)
    sparse = generator.integers(-1, 2, (99, *shape)) * (generator.random((99, *shape)) < 0.2)
    graded = generator.normal(size=(99, *shape)) * epsilon ** generator.uniform(0, 2, (99, *shape))
    x = np.concatenate([mixed, sparse, graded]).astype(dtype)
    u, s, v = native("u, s, v = torch.linalg.svd(x, False); u, s, v", x, tmp_path)[0](x)
    expected, bound = np.linalg.svd(x.astype(float))[1], 300 * epsilon
    assert (abs(s - expected) <= bound * expected[:, :1]).all()
    assert (abs((u * s[:, None]) @ v - x) <= bound * expected[:, :1, None]).all()
    assert abs(u.swapaxes(1, 2) @ u - np.eye(count)).max() < bound
    assert abs(v @ v.swapaxes(1, 2) - np.eye(count)).max() < bound


def test_a_matrix_of_two_million_rows_keeps_the_digits_of_its_singular_values(tmp_path):
    x = np.random.default_rng(0).normal(280, 5, (2_000_000, 4)).astype("float32")
    found = native("torch.linalg.svdvals(x)", x[:9], tmp_path)[0](x)[0]
    np.testing.assert_allclose(found, np.linalg.svd(x.astype(float), compute_uv=False), 2e-5)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="other LAPACKs have other signs")
@pytest.mark.parametrize("triangle", ["L", "U"])
def test_small_matrices_have_the_eigenvectors_of_torch_with_their_signs(triangle, tmp_path):
    x = random(20, 6, 6, dtype="float64")
    x[:5, :3, 3:] = x[:5, 3:, :3] = 0
    model, module = native(f"torch.linalg.eigh(x, '{triangle}')[1]", x, tmp_path)
    assert_close(sources.results_of(model, [x]), tuple(sources.plain_results(module, [x])), 1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_matrix_has_the_same_bits_alone_and_at_any_order(dtype, tmp_path):
    code = (
        "w, v = torch.linalg.eigh(x); a, b, c = torch.linalg.svd(x); "
        "w, v, a, b, c, torch.linalg.cholesky_ex(x)[0], x.inverse(), x.det()"
    )
    module, path = sources.module_of(code, "x"), tmp_path / "open.pt"
    torch.jit.script(module).save(str(path))
    model = sources.load(path)
    for order in (19, 5):
        x = random(19, order, order, dtype=dtype)
        x[3], x[4] = np.eye(order), x[4] @ x[4].T
        together = sources.results_of(model, [x])
        for row in (0, 3, 4, 18):
            for alone, each in zip(sources.results_of(model, [x[row : row + 1]]), together):
                assert_same_bits(alone[0], each[row])


@pytest.mark.parametrize("form", sources.mostly_slow(sources.FORMS, 4))
@pytest.mark.parametrize("code", ["x", "x.flatten(1).view(-1, 2, 3, 3)"])
def test_the_factor_of_a_bare_input_is_native(code, form, tmp_path):
    x = np.stack([np.eye(3) + 0.3, np.diag([1.0, 2, 3])] * 3).reshape(3, 6, 3)
    x = x.reshape(6, 3, 3) if code == "x" else x
    model, module = native(f"torch.linalg.cholesky({code})", x, tmp_path, form)
    assert_close(sources.results_of(model, [x]), tuple(sources.plain_results(module, [x])))


@pytest.mark.slow
@pytest.mark.skipif("exported" not in sources.FORMS, reason="torch cannot export a branch")
def test_a_branch_may_factor_a_matrix(tmp_path):
    squares = "lambda a: torch.linalg.eigh(a)[1].square().contiguous()"
    code = f"torch.cond(x.sum() > 0, {squares}, lambda a: a.sin(), (x,))"
    x = abs(random(3, 5, 5, dtype="float64"))
    model, module = native(code, x, tmp_path, "exported")
    for each in (x, -x):
        assert_close(
            sources.results_of(model, [each]), tuple(sources.plain_results(module, [each]))
        )


@pytest.mark.slow
def test_a_matrix_of_order_zero_has_a_determinant_of_one(tmp_path):
    x = np.zeros((2, 0, 0))
    model, _ = native("x.det(), x.logdet()", x, tmp_path, "traced")
    assert_close(sources.results_of(model, [x]), (np.ones(2), np.zeros(2)))


def test_one_matrix_serves_a_batch_of_right_sides(tmp_path):
    members = {"a": torch.tensor(random(9, 9, dtype="float64"))}
    module = sources.module_of("torch.linalg.solve(self.a, x[:, :, None])", "x", members)
    x = random(300, 9, dtype="float64")
    model, _ = sources.native(module, "scripted", [x], tmp_path)
    inverse = np.linalg.inv(members["a"].numpy())
    assert_close(sources.results_of(model, [x])[0], inverse @ x[:, :, None], 1e-9)
    assert_close(model.gradient(x, (x[:, :, None],)), x @ inverse, 1e-9)


def test_the_pseudo_inverse_of_the_identity_has_a_derivative(tmp_path):
    x, weights = np.stack([np.eye(3)] * 2), random(2, 3, 3, dtype="float64")
    model, _ = native("torch.linalg.pinv(x)", x, tmp_path)
    assert_close(model.gradient(x, (weights,)), -weights)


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
