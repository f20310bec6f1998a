"""The check raises no false alarm."""

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from check import good_models
from check.good_models import FAMILIES
from check.judging import Call, check, in_onnx, onnx_content, request_for
from ferrule._native.check.judge import Judge
from ferrule._native.frontends.source import Trial
from ferrule._native.frontends.torch.torchscript import ScriptSource
from native.calls import assert_close, assert_native, formula, in_torch, random

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 30))]


@pytest.fixture
def without_the_short_cut(monkeypatch):
    """Every trial then goes through the graph in float64."""
    monkeypatch.setattr(Judge, "_is_plainly_right", lambda *_: False)


@pytest.mark.usefixtures("without_the_short_cut")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_good_model_and_its_derivative_pass(family, seed):
    torch.manual_seed(seed)
    source, inputs = FAMILIES[family]()
    check(source, inputs)
    if family != "choices":
        kind = ("gradient", "tangent")[seed % 2]
        check(source, inputs, request=request_for(kind, list(inputs)[:1]))


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_relu_network_of_width_4096_is_native(load, seed):
    torch.manual_seed(seed)
    network = good_models.stack([4096] * (5 if seed else 2), lambda _: nn.ReLU())
    assert_native(load(torch.jit.script(network), "auto"), network, random(3, 4096))


@pytest.mark.skipif(torch.__version__ < "2.8", reason="Ferrule reads torch.export from 2.8 on")
@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_sampler_with_group_norm_is_native(tmp_path, seed):
    torch.manual_seed(seed)
    network, x = good_models.Sampler().eval(), random(2, 2, 16, 16)
    torch.export.save(torch.export.export(network, (torch.from_numpy(x),)), tmp_path / "net.pt2")
    assert_native(ferrule.load(tmp_path / "net.pt2"), network, x, tolerance=1e-3)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_u_net_from_onnx_that_ends_in_a_sigmoid_is_native(tmp_path, seed):
    torch.manual_seed(seed)
    network, path = good_models.UNet(), tmp_path / "net.onnx"
    path.write_bytes(onnx_content(network, ["n", 3, 16, 16]))
    assert_native(ferrule.load(path), network, random(2, 3, 16, 16))


@pytest.mark.usefixtures("without_the_short_cut")
def test_a_result_may_be_zero_where_a_factor_of_it_underflows():
    check(ScriptSource(formula("F.silu(x.tanh() - 90)")), {"x": [64]})


def test_onnx_runs_in_float64_where_its_runtime_has_no_such_convolution():
    network, shape = nn.Sequential(nn.Conv1d(2, 3, 3), nn.Sigmoid()), ["n", 2, 6]
    source, x = in_onnx(network, shape), 100 * random(2, 2, 6)
    found = source.run_in_float64(source.interpret(Call({"x": shape})), Trial({"x": x}))
    expected = in_torch(network.double(), x.astype(float))
    assert expected.min() < 1e-20
    assert_close(np.log(found.results["output"]), np.log(expected))


def test_an_index_that_is_clamped_to_a_number_gets_a_trial_with_such_an_axis(load):
    module = formula("x.gather(1, torch.searchsorted(p, q).clamp(1, 59))", "x, p, q")
    x, levels, wanted = random(5, 60), np.sort(random(5, 60, seed=1)), random(5, 37, seed=2)
    assert_native(load(module, "auto"), module, x, levels, wanted)


def test_attention_that_was_traced_without_gradients_has_the_modules_gradient(load):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x, weights = random(3, 5, 8), random(3, 5, 8, seed=1)
    with torch.no_grad():
        model = load(torch.jit.trace(layer, torch.tensor(x)))
    leaf = torch.tensor(x, requires_grad=True)
    (expected,) = torch.autograd.grad(layer(leaf), leaf, torch.tensor(weights))
    np.testing.assert_allclose(model.gradient(x, weights), expected, atol=1e-5)
