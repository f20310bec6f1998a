"""A real32 fill value meets the mask of a float64 model, on every engine."""

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from support.states import gradients, saved

X = np.array([[1, -999.9, 2], [1e20, 0.5, -3], [9.96921e36, -1e30, 0.25], [4, 5, 6]])
NARROW = X.astype("float32")


class Masking(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(3, 2).double()
        self.register_buffer("fills", torch.tensor([1e20, 7.7, 8.8], dtype=torch.float64))

    def forward(self, x):
        is_missing = (
            (x == -999.9) | (x == self.fills) | (x.abs() > 1e30) | (x >= -1e30).logical_not()
        )
        is_missing = is_missing | ((x + 1e30).abs() < 1e-6)
        return self.layer(torch.where(is_missing, torch.zeros_like(x), x))


class Told(Masking):
    def forward(self, x, fill: float):
        return self.layer(x.masked_fill(x == fill, 0))


class Casting(Masking):
    def forward(self, x):
        return self.layer(x.double().masked_fill(x.double() == -999.9, 0))


def in_torch(module, *inputs):
    with torch.no_grad():
        return module(torch.from_numpy(inputs[0]), *inputs[1:]).numpy()


def write(how, folder):
    x = torch.from_numpy(X)
    if how == "python":
        return f"python:{__file__}:Masking"
    if how == "scripted":
        return saved(Masking(), folder / "net.pt")
    if how == "bundle":
        ferrule.compile(Masking(), x, folder / "net.fpef")
        return folder / "net.fpef"
    program = torch.export.export(Masking(), (x,))
    if how == "package":
        return torch._inductor.aoti_compile_and_package(program, package_path=str(folder / "a.pt2"))
    torch.export.save(program, folder / "net.pt2")
    return folder / "net.pt2"


@pytest.mark.parametrize(
    ("how", "engine"),
    [
        *((how, engine) for how in ("scripted", "exported") for engine in ("native", "torch")),
        ("python", "torch"),
        pytest.param("exported", "inductor", marks=pytest.mark.slow),
    ],
)
def test_a_widened_fill_value_is_masked(how, engine, tmp_path):
    model = ferrule.load(write(how, tmp_path), engine=engine)
    np.testing.assert_allclose(model(NARROW), in_torch(Masking(), X), rtol=1e-12)
    # As real64 these are other numbers, which torch does not mask.
    others = NARROW.astype("float64")
    np.testing.assert_allclose(model(others), in_torch(Masking(), others), rtol=1e-12)
    if engine != "inductor":
        x = torch.tensor(X, requires_grad=True)
        Masking()(x).sum().backward()
        np.testing.assert_allclose(gradients(model, [NARROW], [np.ones((4, 2))])[0], x.grad, 1e-6)


def test_a_bundle_has_a_plan_for_each_kind(tmp_path, monkeypatch):
    model = ferrule.load(write("bundle", tmp_path), engine="native")
    monkeypatch.setattr("ferrule._native.lowering.compile", None)
    for rows in (slice(4), slice(1)):
        for x in (NARROW, X):
            np.testing.assert_allclose(model(x[rows]), in_torch(Masking(), X[rows]), rtol=1e-12)


@pytest.mark.slow
def test_a_package_shows_the_fill_values_in_its_code(tmp_path):
    x = np.resize(X[0], X.shape)
    found = ferrule.load(write("package", tmp_path))(x.astype("float32"))
    np.testing.assert_allclose(found, in_torch(Masking(), x), rtol=1e-12)


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_the_caller_may_pass_the_fill_value(engine, tmp_path):
    model = ferrule.load(saved(Told(), tmp_path / "net.pt"), engine=engine)
    np.testing.assert_allclose(model(NARROW[:1], -999.9), in_torch(Told(), X[:1], -999.9), 1e-12)


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_a_model_that_takes_real32_gives_what_torch_does(engine, tmp_path):
    model = ferrule.load(saved(Casting(), tmp_path / "net.pt"), engine=engine)
    np.testing.assert_allclose(model(NARROW[:1]), in_torch(Casting(), NARROW[:1]), 1e-12)


class Joining(Masking):
    def forward(self, x, y):
        both = torch.cat([x, y], 1)
        return self.layer(both.masked_fill(both == -999.9, 0))


def test_inputs_that_are_widened_together_are_masked(tmp_path):
    model = ferrule.load(saved(Joining(), tmp_path / "net.pt"), engine="native")
    expected = in_torch(Joining(), X[:1, :2], torch.tensor(X[:1, 2:]))
    np.testing.assert_allclose(model(NARROW[:1, :2], NARROW[:1, 2:]), expected, 1e-12)


class MaskedLoss(nn.Module):
    def forward(self, y, truth):
        return torch.where(truth == -999.9, torch.zeros_like(y), y - truth).square().sum()


def test_a_loss_finds_the_fill_values_of_its_target(tmp_path):
    model = ferrule.load(saved(Masking(), tmp_path / "net.pt"), engine="torch")
    trainer = ferrule.Trainer(model, loss=str(saved(MaskedLoss(), tmp_path / "loss.pt")))
    expected = (in_torch(Masking(), X[:1])[0, 0] - 1) ** 2
    assert trainer.step(NARROW[:1], NARROW[:1, :2]) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("engine", ["native", "onnx"])
def test_an_onnx_model_masks_it_too(engine, tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 9, opset_import: ["": 19]>
        mask (double[4, 3] x) => (double[4, 3] y) <double fill = {0}, double zero = {0}> {
            is_missing = Equal(x, fill)
            y = Where(is_missing, zero, x)
        }"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer[0].double_data[0] = -999.9
    onnx.save(model, tmp_path / "net.onnx")
    found = ferrule.load(tmp_path / "net.onnx", engine=engine)(NARROW)
    assert np.array_equal(found, np.where(X == -999.9, 0, NARROW))
