"""`precision` trades digits for speed only where it is asked to, and skipped zeros cost no bit."""

import re
import sys
from pathlib import Path
from typing import Dict

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._native import packing
from ferrule._native.ir import Graph
from native.calls import assert_same_bits
from native.test_kernels import sets_of_this_cpu
from support.programs import ROOT, run

CPU = set(Path("/proc/cpuinfo").read_text().split())
HAS_BFLOAT16 = {"avx512_bf16", "avx512bw"} <= CPU
needs_bfloat16 = pytest.mark.skipif(not HAS_BFLOAT16, reason="this CPU has no bfloat16")


def saved(module, folder):
    torch.jit.script(module.eval()).save(folder / "net.pt")
    return folder / "net.pt"


def in_torch(module, x):
    with torch.no_grad():
        return module(torch.from_numpy(x)).numpy()


def normal(*shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


def precision_of(net):
    return re.search(r" precision=(\w+)", net.provenance)[1]


def perceptron(*widths, activation=nn.ReLU):
    layers = [(nn.Linear(*pair), activation()) for pair in zip(widths, widths[1:])]
    return nn.Sequential(*[each for pair in layers for each in pair][:-1])


class Physical(nn.Module):
    """All that matters is in the last digits of its inputs and of its results."""

    def __init__(self):
        super().__init__()
        self.layers = perceptron(32, 64, 64, 16, activation=nn.Tanh)

    def forward(self, x):
        return self.layers((x - 1e5) / 1e-3) * 1e-3 - 2e4


class Raw(nn.Module):
    """Its first layer takes differences of inputs that nothing has normalised."""

    def __init__(self):
        super().__init__()
        self.layers = perceptron(32, 64, 64, 16, activation=nn.Tanh)
        first = torch.randint(-2, 3, (64, 32)) / 8
        self.layers[0].weight.data = first - first.roll(1, 1)

    def forward(self, x):
        return self.layers(x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.cells = nn.Linear(5, 34), nn.LSTM(34, 40, batch_first=True)
        self.last = nn.Linear(40, 19)

    def forward(self, x):
        return self.last(self.cells(self.first(x))[0])


class Direct(nn.Module):
    """Its LSTM reads the inputs themselves, in one product with its state."""

    def __init__(self):
        super().__init__()
        self.cells = nn.LSTM(5, 40, batch_first=True)

    def forward(self, x):
        return self.cells(x)[0]


class Long(nn.Module):
    """The running sum takes it to the tensor executor, and a product has more than one run."""

    def __init__(self):
        super().__init__()
        self.layers = perceptron(3, 582, 75)

    def forward(self, x):
        return self.layers(x.cumsum(1))


class Ensemble(nn.Module):
    """Each member has its own matrix. A grouped convolution reads the members as a field."""

    def __init__(self):
        super().__init__()
        self.first, self.matrices = nn.Linear(3, 34), nn.Parameter(torch.randn(5, 34, 24) / 6)
        self.smooth = nn.Conv1d(24, 6, 3, groups=2)

    def forward(self, x):
        members = torch.einsum("bmi,mio->bmo", self.first(x.cumsum(1)).tanh(), self.matrices)
        return self.smooth(members.transpose(1, 2))


class Keyed(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, data: Dict[str, torch.Tensor]) -> Dict[str, torch.Tensor]:
        return {"y": self.inner(data["x"])}


def field(channels=(3, 70, 21), **options):
    first, second = (nn.Conv2d(*pair, 3, **options) for pair in zip(channels, channels[1:]))
    return nn.Sequential(first, nn.ReLU(), second)


def levels():
    layers = nn.Conv1d(2, 12, 3), nn.ReLU(), nn.Conv1d(12, 19, 3), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(19 * 6, 3))


def run_bundle(folder, x, kernels):
    """The result and the provenance of net.fpef, in a process with that kernel set."""
    np.save(folder / "x.npy", x)
    code = (
        "import numpy, ferrule; net = ferrule.load('net.fpef');"
        "numpy.save('y', net(numpy.load('x.npy'))); print(net.provenance)"
    )
    done = run([sys.executable, "-c", code], env={"FERRULE_KERNELS": kernels}, cwd=folder)
    return np.load(folder / "y.npy"), done.stdout


def load(path, precision, **options):
    return ferrule.load(path, engine="native", precision=precision, **options)


@needs_bfloat16
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: perceptron(7, 66, 150, 17), (107, 7)),
        (levels, (59, 2, 10)),
        (Recurrent, (21, 6, 5)),
        (Direct, (21, 6, 5)),
        (Long, (15, 7, 3)),
        (Ensemble, (40, 5, 3)),
        (field, (3, 3, 41, 37)),
        (lambda: field((2, 10, 9), stride=2, padding=1), (3, 2, 41, 150)),
        (lambda: field((2, 12, 1), stride=(1, 3), padding=2), (9, 2, 5, 70)),
    ],
)
def test_bfloat16_is_close_to_torch_with_the_same_bits_in_any_batch(tmp_path, make, shape):
    module, x = make(), normal(*shape)
    net = load(saved(module, tmp_path), "bfloat16", threads=2)
    whole = net(x)
    assert 1e-5 < error(whole, in_torch(module, x)) < 1e-2
    assert precision_of(net) == "bfloat16"
    for count in (1, 2, 7, 20, 35):
        assert_same_bits(net(x[-count:]), whole[-count:])


@needs_bfloat16
def test_bfloat16_rounds_the_factors_and_nothing_else(tmp_path):
    layer = nn.Linear(64, 40)
    x = normal(50, 64)
    module = nn.Sequential(nn.BatchNorm1d(64, eps=0.75, affine=False), nn.Tanh(), layer)
    left = in_torch(module[:2].eval(), x)
    factors = [torch.as_tensor(each).bfloat16().double() for each in (left, layer.weight.data)]
    expected = (factors[0] @ factors[1].T + layer.bias.data).numpy()
    gaps = np.abs(load(saved(module, tmp_path), "bfloat16")(x) - expected)
    assert np.median(gaps.max(1)) < 1e-6  # An ulp of tanh may tip a factor the other way.


@pytest.mark.parametrize("taps", [1, 3])
def test_weights_are_paired_as_torch_rounds_them(taps):
    ties = 1 + np.arange(8) / 256
    edges = [0, 2.0**-126, 2.0**-130, 1e-45, 2 - 2.0**-23, 3e38, np.inf, *ties]
    drawn = normal(180) * 10.0 ** np.linspace(-30, 30, 180)
    weights = np.concatenate([edges, np.negative(edges[1:]), [np.nan], drawn]).astype("float32")
    weights = weights.reshape(30, 7)
    form = packing.paired(Graph().constant(weights, "float32"), taps)
    bits = torch.from_numpy(form.graph.value(form).copy()).view(torch.bfloat16)
    found = bits.reshape(-1, taps, 8, 2).permute(0, 3, 1, 2).reshape(30, 8)[:, :7]
    expected = torch.from_numpy(weights).bfloat16()
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@needs_bfloat16
def test_a_tile_of_a_field_has_the_same_bits_in_bfloat16(tmp_path):
    net, x = load(saved(field(), tmp_path), "bfloat16"), normal(1, 3, 90, 140)
    assert_same_bits(net(x[..., 5:20, 9:31]), net(x)[..., 5:16, 9:27])


def test_a_cpu_without_bfloat16_keeps_float32_from_the_same_bundle(tmp_path):
    module, x = perceptron(7, 66, 150, 17), normal(30, 7)
    ferrule.compile(saved(module, tmp_path), x, tmp_path / "net.fpef", precision="bfloat16")
    found, provenance = run_bundle(tmp_path, x, "portable")
    assert "precision=model" in provenance
    assert error(found, in_torch(module, x)) < 1e-5


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(("make", "spread"), [(Physical, 1e-3), (Raw, 1)])
def test_physical_values_keep_their_digits(tmp_path, make, spread, precision):
    module, x = make().double(), 1e5 + spread * normal(40, 32, dtype="float64")
    net, expected = load(saved(module, tmp_path), precision), in_torch(module, x)
    found, mean = net(x), expected.mean()
    ran = precision if HAS_BFLOAT16 else "float32"
    assert found.dtype == "float64" and precision_of(net) == ran
    assert 1e-9 < error(found - mean, expected - mean) < (1e-5 if ran == "float32" else 2e-2)


@pytest.mark.parametrize(("make", "shape"), [(Recurrent, (4, 6, 5)), (field, (1, 3, 12, 12))])
def test_float32_serves_sequences_and_fields(tmp_path, make, shape):
    module, x = make().double(), normal(*shape, dtype="float64")
    assert 1e-9 < error(load(saved(module, tmp_path), "float32")(x), in_torch(module, x)) < 1e-5


def test_a_gradient_has_the_precision_of_its_model(tmp_path):
    module = perceptron(7, 64, 64, 16, activation=nn.Tanh).double()
    x, weights = normal(9, 7, dtype="float64"), normal(9, 16, dtype="float64")
    given = torch.from_numpy(x).requires_grad_()
    (expected,) = torch.autograd.grad(module(given), given, torch.from_numpy(weights))
    found = load(saved(module, tmp_path), "float32").gradient(x, weights)
    assert 1e-9 < error(found, expected.numpy()) < 1e-5


def test_neither_the_cache_nor_a_bundle_gives_a_plan_of_another_precision(
    tmp_path, cache, monkeypatch
):
    module, x = perceptron(7, 64, 64, 16).double(), normal(9, 7, dtype="float64")
    path, exact, narrow = saved(module, tmp_path), tmp_path / "a.fpef", tmp_path / "b.fpef"
    ferrule.compile(path, x, exact)
    ferrule.compile(path, x, narrow, precision="float32")
    ferrule.compile(narrow, x, narrow)

    def ran(file, precision=None):
        net = load(file, precision)
        assert (error(net(x), in_torch(module, x)) < 1e-12) == (precision_of(net) == "model")
        return precision_of(net)

    for _ in range(2):
        assert [ran(each) for each in (path, exact, narrow)] == ["model", "model", "float32"]
        for precision in ("float32", "model"):
            assert {ran(each, precision) for each in (path, exact, narrow)} == {precision}
    monkeypatch.setenv("FERRULE_PRECISION", " Float32")
    assert (ran(path), ran(path, "model")) == ("float32", "model")
    assert precision_of(ferrule.load(path, engine="torch")) == "model"


def test_compiled_programs_and_the_drop_ins_take_a_precision(tmp_path, build, cache):
    module, x = perceptron(7, 64, 64, 16).double(), normal(9, 7, dtype="float64")
    saved(Keyed(module), tmp_path).rename(tmp_path / "keyed.pt")
    saved(module, tmp_path)
    x.tofile(tmp_path / "x.raw")
    ranges = {"model": (0, 1e-13), "float32": (1e-9, 1e-5)}
    default = (1e-4, 2e-2) if HAS_BFLOAT16 else ranges["float32"]
    for source, others in [
        ("fortran/precision.f90", ["default", "ftorch", "torch_api"]),
        ("c/precision.c", ["default"]),
    ]:
        build(ROOT / "tests" / source).run(cwd=tmp_path, env={"FERRULE_PRECISION": "bfloat16"})
        for name in [*ranges, *others]:
            (least, most), result = ranges.get(name, default), tmp_path / f"{name}.raw"
            found = np.fromfile(result).reshape(9, 16)
            assert least <= error(found, in_torch(module, x)) < most, (source, name)
            result.unlink()


def test_an_unknown_precision_is_refused_with_the_known_ones(tmp_path):
    path = saved(perceptron(2, 2), tmp_path)
    with pytest.raises(ferrule.Error, match=r'"half".*model, float32, bfloat16'):
        ferrule.load(path, precision="half")
    with pytest.raises(ferrule.Error, match=r'"half".*model, float32, bfloat16'):
        ferrule.compile(path, None, tmp_path / "net.fpef", precision="half")


def test_ferrule_check_prints_what_a_precision_costs(tmp_path, capsys):
    from ferrule._cli import main

    path = saved(perceptron(7, 64, 64, 16).double(), tmp_path)
    np.save(tmp_path / "x.npy", normal(9, 7, dtype="float64"))
    status = main(["check", str(path), "--inputs", str(tmp_path / "x.npy"), "--precision=float32"])
    said = capsys.readouterr().out
    costs = [float(each) for each in re.findall(r"float64 \[9, 16\]: Ferrule ([\d.e+-]+)", said)]
    assert not status and "compute in float32" in said
    assert costs[1] < 1e-12 < costs[0] < 1e-4


def with_dead_units(dtype):
    module = perceptron(7, 130, 75, 70).to(getattr(torch, dtype))
    for layer in module[0], module[2]:
        layer.bias.data[torch.rand(len(layer.bias)) < 0.6] = -1e3
    return module


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_skipping_dead_units_keeps_the_bits_of_a_lone_row(tmp_path, dtype):
    module, x = with_dead_units(dtype), normal(107, 7, dtype=dtype)
    module[4].bias.data[:9], module[4].weight.data[:9] = -0.0, -0.0
    module[4].weight.data[:9, module[2].bias < -1] = 1
    net = load(saved(module, tmp_path), None)
    alone = np.concatenate([net(row[None]) for row in x])
    assert error(alone, in_torch(module, x)) < 1e-5
    for count in (16, 30, 107):
        assert_same_bits(net(x[:count]), alone[:count])


@pytest.mark.parametrize("kernels", sets_of_this_cpu())
def test_a_unit_that_lives_in_one_row_is_not_skipped(tmp_path, kernels):
    """Its value is 2, which has but one bit set."""
    module, x = perceptron(64, 64, 64), np.zeros((48, 64), "float32")
    module[0].weight.data, module[0].bias.data = torch.eye(64), torch.zeros(64)
    x[range(48), range(48)] = 2
    x[::2] = 0
    ferrule.compile(saved(module, tmp_path), x, tmp_path / "net.fpef")
    assert error(run_bundle(tmp_path, x, kernels)[0], in_torch(module, x)) < 1e-6


def test_an_infinite_weight_of_a_dead_unit_still_gives_nan(tmp_path):
    module, x = with_dead_units("float32"), normal(50, 7)
    module[4].weight.data[3, module[2].bias.argmin()] = np.inf
    found = load(saved(module, tmp_path), None)(x)
    assert np.array_equal(np.isnan(found), np.isnan(in_torch(module, x))) and np.isnan(found).any()
