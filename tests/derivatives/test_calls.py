"""`gradient`, `tangent` and `jacobian` from Python, on the torch engine and on the native one."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import ferrule
from derivatives import models
from derivatives.models import by_row, dense, saved, whole_jacobian


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert_allclose(found, expected, 1e-10, 1e-13)


@pytest.fixture(params=["torch", "native"])
def engine(request):
    return request.param


@pytest.fixture
def load(engine, tmp_path):
    return lambda module, **more: ferrule.load(
        saved(module, tmp_path / "net.pt"), **{"engine": engine, **more}
    )


@pytest.mark.parametrize("widths", [(3, 8, 5), (5, 8, 2)], ids=["forward mode", "reverse mode"])
def test_all_three_agree_with_torch(load, engine, widths):
    module = dense(*widths)
    net = load(module)
    for rows in (7, 1, 0, 7):
        x, dx, weights = (
            normal(rows, n, seed=i) for i, n in enumerate(widths[:1] * 2 + widths[2:])
        )
        expected = np.zeros((0, widths[2], widths[0]))
        if rows:
            expected = by_row(whole_jacobian(module, x), 2)
        assert_close(net.jacobian(x), expected)
        assert_close(net.tangent(x, dx), np.einsum("rij,rj->ri", expected, dx))
        assert_close(net.gradient(x, weights), np.einsum("rij,ri->rj", expected, weights))
        assert net.engine == engine


def test_y_gets_the_result_of_the_same_pass(load):
    net, x = load(dense(3, 8, 3)), normal(4, 3)
    for derivative in (
        lambda **y: net.gradient(x, x, **y),
        lambda **y: net.tangent(x, x, **y),
        lambda **y: net.jacobian(x, **y),
    ):
        y = np.zeros((4, 6))[:, ::2]
        assert_array_equal(derivative(y=y), derivative())
        assert_array_equal(y, net(x))
        found, y = derivative(y=True)
        assert_array_equal(found, derivative())
        assert_array_equal(y, net(x))


def test_several_inputs_and_results_go_by_position(load):
    module = models.Several()
    net, (a, b) = load(module), (normal(4, 3), normal(4, 2))
    whole = whole_jacobian(module, a, b)
    expected = [[by_row(block, rank) for block in of] for of, rank in zip(whole, (2, 1))]
    for found, blocks in zip(net.jacobian((a, b)), expected):
        for one, block in zip(found, blocks):
            assert_close(one, block)
    weights = normal(4, 4), normal(4)
    for found, flux, energy in zip(net.gradient((a, b), weights), *expected):
        assert_close(
            found, np.einsum("rij,ri->rj", flux, weights[0]) + energy * weights[1][:, None]
        )
    for found, (by_a, by_b) in zip(net.tangent((a, b), (a, b)), expected):
        along_a = np.einsum("r...j,rj->r...", by_a, a)
        assert_close(found, along_a + np.einsum("r...j,rj->r...", by_b, b))
    assert_close(net.tangent((a, b), a)[1], along_a)


def test_keys_choose_inputs_and_results_and_integers_are_left_out(load):
    module = models.Keyed()
    given = {"kind": np.array([[1], [2], [3]]), "b": normal(3, 2), "a": normal(3, 3)}
    net, tensors = load(module), {key: torch.tensor(value) for key, value in given.items()}
    expected = by_row(
        whole_jacobian(lambda b: module({**tensors, "b": b})["energy"], given["b"]), 1
    )

    gradients = net.gradient(given, {"energy": np.ones(3)})
    assert list(gradients) == ["b", "a"]
    assert_close(gradients["b"], expected)
    tangents = net.tangent(given, {"b": given["b"]})
    assert_close(tangents["energy"], (expected * given["b"]).sum(1))
    assert not tangents["largest"].any()
    jacobians = net.jacobian(given)
    assert_close(jacobians["energy"]["b"], expected)
    assert jacobians["flux"]["a"].shape == (3, 4, 3) and jacobians["largest"] is None


class Indifferent(nn.Module):
    def forward(self, unused, x):
        return x * x


def test_an_input_that_is_never_read_has_derivatives_of_zero(load):
    net, given = load(Indifferent()), (normal(4, 2), normal(4, 3))
    for _ in range(2):
        by_unused, by_x = net.gradient(given, np.ones((4, 3)))
        assert_close(by_unused, np.zeros((4, 2)))
        assert_close(by_x, 2 * given[1])
        assert_close(net.tangent(given, given), 2 * given[1] ** 2)
        assert_close(net.jacobian(given)[0], np.zeros((4, 3, 2)))


def test_a_jacobian_keeps_the_axes_of_a_row(load):
    module, x = models.Tensorial(), normal(4, 2, 3)
    assert_close(load(module).jacobian(x), by_row(whole_jacobian(module, x), 3))


def test_rows_may_have_any_number_of_axes(load):
    module, x = dense(3, 8, 2), normal(4, 5, 3)
    net, expected = load(module), by_row(whole_jacobian(module, x.reshape(20, 3)), 2)
    assert_close(net.jacobian(x, row_axes=2), expected.reshape(4, 5, 2, 3))
    assert_close(net.jacobian(x[0, 0]), expected[0])


@pytest.mark.parametrize("rows", [2, 3, 37])
def test_a_jacobian_by_rows_is_refused_where_they_mix(load, rows):
    net, x = load(models.Centred()), normal(rows, 2)
    with pytest.raises(ferrule.Error, match="rows mix"):
        net.jacobian(x)
    assert_allclose(net.jacobian(x, row_axes=0), whole_jacobian(models.Centred(), x), 1e-12)


def test_a_hyperelastic_network_gives_its_stress_and_its_stiffness(load, engine):
    module, strain = models.Hyperelastic(), normal(5, 6)
    net = load(module)
    stiffness, stress = net.jacobian(strain, y=True)
    assert net.engine == engine

    def energy(e):
        return module.energy(e).sum()

    assert_close(stress, whole_jacobian(energy, strain).numpy())
    assert_close(net(strain), stress)
    hessian = torch.autograd.functional.hessian(energy, torch.tensor(strain))
    assert_close(stiffness, by_row(hessian, 2))


def test_derivatives_leave_the_state_and_the_noise_alone(load):
    net, twin = (load(models.Remembering(), seed=3) for _ in range(2))
    x = normal(2, 3)
    for _ in range(3):
        slopes = net.gradient(x, np.ones_like(x))
        assert_close(net.tangent(x, np.ones_like(x)), slopes)
        assert_close(np.diagonal(net.jacobian(x), 0, 1, 2), slopes)
        y = net(x)
        assert_close(y, slopes * x)
        assert_array_equal(y, twin(x))


def test_derivatives_follow_training(tmp_path):
    module, x = dense(3, 8, 2), normal(4, 3)
    net = ferrule.load(saved(module, tmp_path / "net.pt"))
    trainer = ferrule.Trainer(net, optimizer="sgd", learning_rate=0.5)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)
    for _ in range(3):
        assert_close(net.jacobian(x), by_row(whole_jacobian(module, x), 2))
        assert net.engine == "native"
        trainer.step(x, x[:, :2])
        optimizer.zero_grad()
        nn.functional.mse_loss(module(torch.tensor(x)), torch.tensor(x[:, :2])).backward()
        optimizer.step()


def test_native_derivatives_have_the_same_bits_whatever_the_batch_layout_and_threads(tmp_path):
    path = saved(dense(6, 32, 32, 6).float(), tmp_path / "net.pt")
    x, v = (normal(3000, 6, seed=seed).astype("float32") for seed in (0, 1))

    def derivatives(net, x, v):
        return net.gradient(x, v), net.tangent(x, v), net.jacobian(x)

    one, two = (ferrule.load(path, engine="native", threads=threads) for threads in (1, 2))
    expected = derivatives(one, x, v)
    for rows in (slice(None), slice(5, 6), slice(7, 100, 3)):
        for found, whole in zip(derivatives(two, np.asfortranarray(x)[rows], v[rows]), expected):
            assert_array_equal(found, whole[rows])


def test_wrong_arrays_are_refused_by_name(load):
    net, x = load(dense(3, 8, 2)), normal(4, 3)
    net.gradient(x, x[:, :2]), net.tangent(x, x)
    with pytest.raises(
        ferrule.Error, match=r"weight 1 has shape \(4, 3\), but the result has \(4,"
    ):
        net.gradient(x, x)
    with pytest.raises(ferrule.Error, match=r"direction 1 has shape \(1, 3\), but its input has"):
        net.tangent(x, x[:1])
    with pytest.raises(ferrule.Error, match="2 weights, but has 1 results"):
        net.gradient(x, (x, x))
    with pytest.raises(ferrule.Error, match='no result "flux"'):
        net.gradient(x, {"flux": x})
    with pytest.raises(ferrule.Error, match="2 directions, for 1 real inputs"):
        net.tangent(x, (x, x))


class Detached(nn.Module):
    def forward(self, x):
        return x.detach() * 2


def test_a_result_that_is_detached_is_refused(load):
    with pytest.raises(ferrule.Error, match="none of these results can be differentiated"):
        load(Detached()).tangent(normal(2, 3), normal(2, 3))


class Cube(torch.autograd.Function):
    """Its backward leaves the graph, so torch has no second derivative, and does not say so."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, weights):
        return (3 * context.saved_tensors[0] ** 2 * weights).detach()


class HandWritten(nn.Module):
    def forward(self, x):
        return Cube.apply(x) + x.flip(1)


class Distances(nn.Module):
    def forward(self, x):
        return torch.cdist(x[:, None], torch.eye(3, dtype=x.dtype)[None], p=3.0)[:, 0]


@pytest.mark.parametrize("name", ["HandWritten", "Distances"])
def test_a_tangent_needs_no_second_derivative_from_torch(name):
    net, x = ferrule.load(f"python:{__file__}:{name}", engine="torch"), normal(4, 3)
    expected = by_row(whole_jacobian(globals()[name](), x), 2)
    assert_close(net.jacobian(x), expected)
    assert_close(net.tangent(x, x), np.einsum("rij,rj->ri", expected, x))
