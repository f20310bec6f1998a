"""Layers for fields and sequences give torch's results from one plan, at every size."""

import warnings
import zlib

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import ferrule
from native.calls import assert_close, assert_native, formula, in_torch, random
from native.layer_cases import CASES, Calling
from native.onnx_calls import session

TOLERANCE = {torch.float32: 3e-5, torch.float64: 1e-12}
#: One case in this many runs with the quick tests, and another one for each format.
SHARE = 50


def cases(salt, keep=lambda name: True):
    return [
        pytest.param(
            name, marks=[pytest.mark.slow] * bool(zlib.crc32(f"{salt}{name}".encode()) % SHARE)
        )
        for name in filter(keep, CASES)
    ]


def varying_axes(case):
    return [
        {i: str(n) for i, n in enumerate(shape) if isinstance(n, tuple)} for shape in case.shapes
    ]


def assert_agrees(path, case, reference, dtype=torch.float32):
    with ferrule.load(path, engine="native") as model:
        for turn in range(3):
            inputs = case.inputs(turn, dtype)
            found = tree_leaves(model(*(x.numpy() for x in inputs)))
            with torch.no_grad():
                expected = tuple(map(np.asarray, tree_leaves(reference(*inputs))))
            assert_close(tuple(found), expected, TOLERANCE[dtype])


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def is_traceable(name):
    return name != "unpooling"


def has_gradient(name):
    """Where a factor leaves an extent as it was, torch's own gradient is not that of its result."""
    is_inconsistent = "1.05" in name and "mode=nearest)" in name
    return is_traceable(name) and len(CASES[name].shapes) == 1 and not is_inconsistent


def is_scriptable(name):
    return name[0].isupper() and "(" in name and "return_indices" not in name


@pytest.mark.parametrize("name", cases("script", is_scriptable))
def test_scripted(name, tmp_path):
    case = CASES[name]
    module = case.module()
    torch.jit.script(nn.Sequential(module)).save(tmp_path / "net.pt")
    assert_agrees(tmp_path / "net.pt", case, module)


@pytest.mark.parametrize("name", cases("trace", is_traceable))
def test_traced_in_float64(name, tmp_path):
    case = CASES[name]
    with torch.no_grad():
        module = torch.jit.trace(
            case.module(torch.float64), case.inputs(0, torch.float64), check_trace=False
        )
    module.save(tmp_path / "net.pt")
    assert_agrees(tmp_path / "net.pt", case, module, torch.float64)


@pytest.mark.parametrize("name", cases("gradient", has_gradient))
def test_gradient(name, load):
    module = Calling(
        lambda layer, x: tree_leaves(layer(x))[0], CASES[name].module(torch.float64)
    ).eval()
    (x,) = CASES[name].inputs(0, torch.float64)
    model = load(torch.jit.trace(module, x, check_trace=False))
    weights = torch.rand_like(y := module(x.requires_grad_()))
    expected = torch.autograd.grad(y, x, weights)[0].numpy()
    assert_close(model.gradient(x.detach().numpy(), weights.numpy()), expected, 1e-11)


@pytest.mark.parametrize("decomposed", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", cases("export"))
def test_exported(name, decomposed, tmp_path):
    if decomposed and name == "circular padding by (-2, 3, 4, -1)":
        pytest.skip("torch's decomposition reads unset memory if a pad exceeds what a crop leaves")
    case = CASES[name]
    module, inputs, shapes = case.module(), case.inputs(0), torch.export.ShapesCollection()
    for x, axes in zip(inputs, varying_axes(case)):
        shapes[x] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    program = torch.export.export(
        module, inputs, dynamic_shapes=shapes.dynamic_shapes(module, inputs)
    )
    program = program.run_decompositions() if decomposed else program
    torch.export.save(program, tmp_path / "net.pt2")
    with ferrule.load(tmp_path / "net.pt2", engine="native") as model, torch.no_grad():
        found = tree_leaves(model(*(x.numpy() for x in inputs)))
        # torch's decompositions may change a result, as that of upsampling by 1.05.
        original = program.module() if decomposed else module
        expected = tuple(each.numpy() for each in tree_leaves(original(*inputs)))
    assert_close(tuple(found), expected, TOLERANCE[torch.float32])


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("name", cases("onnx"))
def test_from_onnx(name, opset, tmp_path):
    case, path = CASES[name], tmp_path / "net.onnx"
    keys = [f"x{place}" for place in range(len(case.shapes))]
    axes = dict(zip(keys, varying_axes(case)))
    options = {"input_names": keys, "dynamic_axes": axes, "opset_version": opset, "dynamo": False}
    try:
        torch.onnx.export(case.module(), case.inputs(0), path, **options)
        runtime = session(path.read_bytes())

        def reference(*inputs):
            return runtime.run(None, {key: x.numpy() for key, x in zip(keys, inputs)})

        for turn in range(3):
            reference(*case.inputs(turn))
    except Exception:
        # An exporter that fails on everything must not pass for one that lacks this layer.
        torch.onnx.export(nn.Linear(2, 2), (torch.ones(1, 2),), path, dynamo=False)
        pytest.skip("torch does not export this for every size")
    # ONNX Runtime's float32 scale of 1/3 picks the cell before the one that the standard names.
    is_misrounded = name.startswith("Upsample(size=(13,5),mode=nearest)")
    assert_agrees(path, case, case.module() if is_misrounded else reference)


@pytest.mark.parametrize(
    "layer", [nn.LayerNorm(60), nn.GroupNorm(2, 4), nn.InstanceNorm1d(4)], ids=str
)
def test_a_norm_keeps_small_differences_between_large_values(layer, load):
    model = load(torch.jit.script(layer))
    assert not model(np.full((2, 4, 60), 101325.3, "float32")).any()
    x = (101325 + np.random.default_rng(0).normal(size=(2, 4, 60))).astype("float32")
    exact = in_torch(layer.double(), x.astype("float64"))
    np.testing.assert_allclose(model(x), exact, atol=1e-5)


def test_a_negative_circular_pad_wraps_what_is_left(load):
    model = load(formula("F.pad(x, [-1, 2], 'circular')"))
    x = np.array([[[1e-8, 2e-8, 3e-8, 1e5]]], "float32")
    assert model(x).tolist() == x[..., [1, 2, 3, 1, 2]].tolist()


@pytest.mark.parametrize(
    "pool", [nn.MaxPool2d(2), nn.MaxPool2d(5, 2, 1), nn.AdaptiveMaxPool2d(3)], ids=str
)
def test_the_first_of_tied_maxima_gets_the_derivative(pool, load):
    x = torch.randint(2, (2, 3, 10, 11)).float().requires_grad_()
    weights = torch.rand_like(y := pool(x))
    found = load(torch.jit.trace(Calling(lambda x: pool(x)), x)).gradient(
        x.detach().numpy(), weights.numpy()
    )
    assert_close(found, torch.autograd.grad(y, x, weights)[0].numpy())


@pytest.mark.parametrize("padded", [slice(4, None), slice(1, 3)], ids=["at the end", "within"])
def test_an_encoder_treats_padding_as_torch_does(padded, load):
    """It zeroes the padding if all of it is at the end."""
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    module = formula("self.net(x, src_key_padding_mask=hidden)", "x, hidden", net=encoder)
    x, hidden = random(3, 6, 8), np.zeros((3, 6), bool)
    hidden[1, padded] = True
    assert_native(load(module), module, x, hidden)


@pytest.mark.parametrize(
    "call",
    [
        "self.layer(x, src_key_padding_mask=x[:, :, 0] > 1)",
        "self.layer(x, torch.full([x.size(1), x.size(1)], float('-inf')).triu(1), is_causal=True)",
        "self.layer.self_attn(x, x, x, key_padding_mask=x[:, :, 0] > 1)[0]",
    ],
)
def test_scripted_attention_takes_masks(call, load):
    module = formula(call, layer=nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    assert_native(load(module), module, random(3, 6, 8))
