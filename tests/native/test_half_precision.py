"""float16 and bfloat16 models, against plain torch and ONNX Runtime."""

import copy
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import ferrule
from native import onnx_calls
from native.calls import assert_close, assert_same_bits, dense, formula, forward, random

KINDS = [torch.float16, torch.bfloat16]
FORMATS = ["script", "trace", "export"]


def saved(folder, form, module, *examples):
    path = folder / ("model.pt2" if form == "export" else "model.pt")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if form == "export":
            shapes = [{0: torch.export.Dim.DYNAMIC}] * len(examples)
            torch.export.save(torch.export.export(module, examples, dynamic_shapes=shapes), path)
        elif form == "trace":
            torch.jit.trace(module, examples, check_trace=False).save(str(path))
        else:
            torch.jit.script(module).save(str(path))
    return path


def as_given(tensor):
    """No caller has arrays of bfloat16."""
    tensor = tensor.detach()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def assert_near(found, expected, kind, units=2):
    assert_close(found, as_given(expected), units * torch.finfo(kind).eps)


def edges(kind):
    """Every value of the kind, the ties between them, and the neighbours of those."""
    values = torch.arange(-(2**15), 2**15).short().view(kind).double()
    ties = ((values[1:] + values[:-1]) / 2).float()
    most = torch.finfo(kind).max * (1 + torch.finfo(kind).eps / 4)
    ties = torch.cat(
        [ties, torch.linspace(most * 0.9999, most * 1.0001, 2001), torch.tensor([1e38])]
    )
    beside = [torch.nextafter(ties, torch.tensor(end)) for end in (-np.inf, np.inf)]
    return torch.cat([values.float(), ties, *beside])


@pytest.mark.parametrize("kind", KINDS)
def test_a_cast_rounds_as_torch_does(load, kind):
    model, x = load(formula(f"x.float().to({kind})")), edges(kind)
    np.testing.assert_array_equal(model(x.numpy()), as_given(x.to(kind)), strict=True)
    halves = torch.arange(-(2**15), 2**15).short().view(torch.float16)
    np.testing.assert_array_equal(model(halves.numpy()), as_given(halves.to(kind)))


EXACT = [
    "(h + 2048) - 2048",
    "h * h * 9000",
    "(h * x, h * x.double().max(), h + x.to(torch.bfloat16), h.type_as(x), x.type_as(h))",
    "(h.round() / 10 == 0.1, torch.where(h > 0.3, h, 0.1), h.clamp(-0.1, 0.7))",
    "y = torch.zeros_like(h); y[:, 1:] = x[:, :-1]; y += 0.25; y",
    "torch.cat([h, x], 1), torch.full((2,), 0.1, dtype=h.dtype), h.argmax(1), h.max(1)[0]",
    "torch.nan_to_num(h * 60000), torch.tensor([0.1], dtype=torch.half) + h.long()",
    "for _ in range(200):\n    h = h + 0.0009765625\nh",
]


@pytest.mark.parametrize("code", EXACT)
def test_each_operator_rounds_its_result_and_has_torchs_dtype(load, code):
    module, x = formula(f"h = x.float().half()\n{code}"), random(7, 5) * 3
    found, expected = load(module)(x), module(torch.from_numpy(x))
    pairs = zip(found, expected) if isinstance(expected, tuple) else [(found, expected)]
    for ours, theirs in pairs:
        np.testing.assert_array_equal(ours, as_given(theirs), strict=True)


class Field(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv1d(3, 8, 3, padding=1), torch.nn.BatchNorm1d(8)
        self.attention = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.memory = torch.nn.GRU(8, 4, batch_first=True)

    def forward(self, x):
        hidden = torch.nn.functional.gelu(self.norm(self.conv(x))).transpose(1, 2)
        return self.memory(self.attention(hidden))[0].softmax(-1).sum(1)


@pytest.mark.parametrize("form, kind", list(zip(FORMATS, [*KINDS, torch.float16])))
def test_a_whole_half_network_takes_any_real_kind(tmp_path, form, kind):
    module, x = dense([6, 32, 32, 3], torch.nn.SiLU, kind), random(9, 6)
    halves = torch.from_numpy(x).to(kind)
    path = saved(tmp_path, form, module, halves)
    for engine in ("native", "torch"):
        model = ferrule.load(path, engine=engine)
        for given in (x, x.astype(float), as_given(halves), x):
            assert_near(model(given), module(halves), kind)
        y = np.empty((9, 3), order="F")
        forward(model, [x], [y])
        assert_same_bits(y.copy(), model(x).astype(float))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMATS)
def test_layers_of_all_sorts_run_in_half_precision(tmp_path, form, kind):
    module, x = Field().eval().to(kind), torch.randn(4, 3, 10).to(kind)
    model = ferrule.load(saved(tmp_path, form, module, x), engine="native")
    assert_near(model(as_given(x)), module(x), kind)


class CastUp(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(20, 6).to(kind))

    def forward(self, x):
        return torch.nn.functional.linear(x, self.weight.float()).tanh() * self.weight[:, 0]


@pytest.mark.parametrize("form, kind", list(zip(["script", "export"], KINDS)))
def test_weights_that_are_cast_up_lose_nothing(tmp_path, form, kind):
    module, x = CastUp(kind), torch.randn(5, 6)
    model = ferrule.load(saved(tmp_path, form, module, x), engine="native")
    assert_close(model(x.numpy()), as_given(module(x)))


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = dense([6, 32, 16], torch.nn.Tanh), torch.nn.Linear(16, 3)

    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            hidden = self.first(x)
            with torch.autocast("cpu", enabled=False):
                y = self.last(hidden.float())
            return y, hidden.float() - hidden.to(torch.bfloat16), hidden.prod(1), hidden.exp()


@pytest.mark.parametrize("form", FORMATS)
def test_autocast_rounds_only_within_its_region(tmp_path, form):
    module, x = Mixed().eval(), torch.randn(5, 6)
    path = saved(tmp_path, form, module, x)
    reference = torch.jit.load(path) if form == "script" else module
    found = ferrule.load(path, engine="native")(x.numpy())
    for ours, theirs in zip(found, reference(x)):
        assert_near(ours, theirs, torch.bfloat16, units=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_a_bundle_gives_derivatives_that_rounding_does_not_stop(tmp_path, kind):
    module, x = dense([6, 16, 3], torch.nn.Tanh, kind), torch.randn(5, 6).to(kind)
    wanted = ["gradient", "tangent", "jacobian"]
    ferrule.compile(module, x.float(), tmp_path / "net.fpef", derivatives=wanted)
    model, wide = (
        ferrule.load(tmp_path / "net.fpef", engine="native"),
        copy.deepcopy(module).double(),
    )
    jacobian = torch.vmap(torch.func.jacrev(wide))(x.double())
    for given in (x.float().numpy(), as_given(x)):
        y = model(given)
        assert_near(y, module(x), kind)
        assert_near(model.jacobian(given).astype(float), jacobian, kind)
        assert_near(model.gradient(given, np.ones_like(y)).astype(float), jacobian.sum(1), kind)
        assert_near(model.tangent(given, np.ones_like(given)).astype(float), jacobian.sum(2), kind)


def test_a_model_without_a_kind_of_its_own_computes_in_the_callers(load):
    module = formula("(x + 1024) - 1024")
    model = load(module)
    for dtype in ("float32", "float16", "float32", "float16", "float64"):
        x = random(1, 4, dtype=dtype)
        assert_same_bits(model(x), module(torch.from_numpy(x)).numpy())


def test_float16_arrays_of_any_layout_convert_for_a_float32_model(load):
    model, x = load(torch.jit.script(dense([6, 8, 3]))), random(6, 10, dtype="float16")[:, ::-2].T
    assert_same_bits(model(x), model(x.astype("float32")))
    with pytest.raises(ferrule.Error, match="output 1 is real16, but the result is real32"):
        forward(model, [x], [np.empty((5, 3), "float16")])
    with pytest.raises(ferrule.Error, match=r"input 1 has shape \(5, 5\)"):
        model(x[:, :5])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_input_beyond_a_float16_model_is_an_error(load, dtype):
    model, x = (
        load(torch.jit.script(dense([2, 3], dtype=torch.float16))),
        np.array([[np.inf, 65519]], dtype),
    )
    model(x)
    x[0, 1] = 65520
    with pytest.raises(ferrule.Error, match=r"at index \[0, 1\] that overflows the model's real16"):
        model(x)


def test_state_is_kept_in_half_precision(load):
    module = formula("self.total += x.sum(); self.total * 1", total=torch.tensor([2040.0]).half())
    model, x = load(module), np.full(3, 1.1, "float32")
    for _ in range(5):
        assert_same_bits(model(x), module(torch.from_numpy(x)).numpy())


def onnx_network(code, port):
    """Two layers in one element type, between ports of another."""
    dtype = helper.tensor_dtype_to_np_dtype(code)
    weights = {"a": random(6, 16), "b": random(16), "c": random(16, 3, seed=1), "d": random(3)}
    weights = {name: values.astype(dtype) for name, values in weights.items()}
    nodes = [
        helper.make_node("Cast", ["x"], ["h"], to=code),
        helper.make_node("Gemm", ["h", "a", "b"], ["i"]),
        helper.make_node("Tanh", ["i"], ["j"]),
        helper.make_node("Gemm", ["j", "c", "d"], ["k"]),
        helper.make_node("Cast", ["k"], ["y"], to=port),
    ]
    ports = [[helper.make_tensor_value_info(k, port, ["n", n])] for k, n in (("x", 6), ("y", 3))]
    tensors = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "network", *ports, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model, [values.astype(float) for values in weights.values()]


@pytest.mark.parametrize("has_wide_ports", [False, True])
@pytest.mark.parametrize(
    "code, kind", list(zip([TensorProto.FLOAT16, TensorProto.BFLOAT16], KINDS))
)
def test_onnx_computes_in_float32_between_its_casts(tmp_path, code, kind, has_wide_ports):
    network, (a, b, c, d) = onnx_network(code, TensorProto.FLOAT if has_wide_ports else code)
    onnx.save(network, tmp_path / "net.onnx")
    model, x = ferrule.load(tmp_path / "net.onnx", engine="native"), random(9, 6)
    hidden = np.tanh(torch.from_numpy(x).to(kind).double().numpy() @ a + b)
    expected = torch.from_numpy(hidden @ c + d).to(kind)
    assert_near(model(x), expected.float() if has_wide_ports else expected, kind, units=0.1)
    gradient = (1 - hidden**2) * c.sum(1) @ a.T
    assert_close(model.gradient(x, np.ones((9, 3), "float32")), gradient.astype("float32"))
    if kind == torch.float16:
        given = x if has_wide_ports else x.astype("float16")
        (expected,) = onnx_calls.session(network.SerializeToString()).run(None, {"x": given})
        assert_near(model(given), torch.from_numpy(expected), kind)
