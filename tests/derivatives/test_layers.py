"""Convolutions, recurrent layers and attention have native derivatives, in every format."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from derivatives.models import by_row, saved, whole_jacobian


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer(4, 5, num_layers=2, bidirectional=True, batch_first=True)
        self.last = nn.Linear(10, 2)

    def forward(self, x):
        return self.last(self.layer(x)[0])


def field():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, padding_mode="circular"),
        nn.GroupNorm(2, 4),
        nn.GELU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 2, stride=2, groups=2),
        nn.ReLU(),
        nn.ConvTranspose2d(4, 1, 2, stride=2),
    )


CASES = {
    "field": (field, (2, 8, 8)),
    "lstm": (lambda: Recurrent(nn.LSTM), (6, 4)),
    "gru": (lambda: Recurrent(nn.GRU), (6, 4)),
    "attention": (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), (5, 4)),
}


def as_onnx(module, x, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        axes = {"x": {0: "rows"}}
        torch.onnx.export(module, (x,), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return path


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("lstm", "scripted"),
        ("field", "onnx"),
        *(
            pytest.param(name, "scripted", marks=pytest.mark.slow)
            for name in CASES
            if name != "lstm"
        ),
        pytest.param("gru", "onnx", marks=pytest.mark.slow),
    ],
)
def test_all_three_agree_with_torch_whatever_the_batch(name, form, tmp_path):
    torch.manual_seed(0)
    make, shape = CASES[name]
    module, x = make().eval(), torch.randn(3, *shape)
    if form == "onnx":
        path = as_onnx(module, x, str(tmp_path / "net.onnx"))
    else:
        path = saved(module, tmp_path / "net.pt")
    net, x = ferrule.load(path, engine="native"), x.numpy()
    y = net(x)
    expected = by_row(whole_jacobian(module.double(), x.astype(float)), y.ndim)
    matrices = expected.reshape(3, y[0].size, x[0].size)
    for derivative, wanted in (
        (lambda rows: net.jacobian(x[rows]), expected),
        (lambda rows: net.tangent(x[rows], x[rows]), matrices @ x.reshape(3, -1, 1)),
        (lambda rows: net.gradient(x[rows], y[rows]), y.reshape(3, 1, -1) @ matrices),
    ):
        found = derivative(slice(None))
        np.testing.assert_allclose(found, wanted.reshape(found.shape), 1e-3, 1e-5)
        np.testing.assert_array_equal(derivative(slice(1, 3)), found[1:])
