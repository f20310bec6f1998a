"""Which exported models may have their batch split and padded."""

from typing import List, Optional

import numpy as np
import pytest
import torch
from torch import nn

import ferrule

HEADER = "def forward(self, x):\n    "
INDEPENDENT = [
    "return torch.softmax(x, -1) - x.mean(1, keepdim=True)",
    "return x.cumsum(1).flip(1).sort(1)[0]",
    "return (x.t()[1:] * x.t()[:1]).sum(0)",
    "y = torch.zeros(x.size(0), 3); y[:, 1] = x[:, 0]; y[:, 2] += 2; return y",
    "return torch.stack([x, x.exp()]).reshape(-1, 2).tanh().view(2, -1, 6).amax(0)",
    "return torch.einsum('bi,bj->bij', x, x).flatten(1)",
    "return torch.where(x > 0, x.log(), torch.ones_like(x)) * torch.arange(6)",
    "return torch.arange(6.0)[x.argmax(1)]",
    "return x.gather(1, x.argsort(1))[:, torch.tensor([0, 2])]",
    "return torch.nn.functional.pad(x, [1, 1], value=2.0).roll(1, 1)",
    "return (torch.ones(2, 6) @ x.t()).t()",
    "return x.flip(0).flip(0)",
    # The compiler cannot read this one.
    "return torch.i0(x)",
]
COUPLED = [
    "return x - x.mean(0)",
    "return x - x.mean()",
    "return x.flip(0)",
    "return x.roll(1, 0)",
    "return x.cumsum(0)",
    "return x.sort(0)[0]",
    "return x + x[0]",
    "return x + x[:1]",
    "return x + torch.arange(x.size(0)).unsqueeze(1)",
    "return x / x.size(0)",
    "return (x @ x.t()) @ x",
    "return x.t().reshape(x.shape)",
    "return x * x[:, : x.size(0)].diagonal().unsqueeze(1)",
    "y = x.clone(); y[0] = 0; return y",
    "return x + torch.rand_like(x) * 1e-9",
    "return torch.nn.functional.batch_norm(x.view(-1, 2, 3), None, None, training=True)",
    "return x.sum(0)",
    "return x.scatter(1, torch.tensor([[0]]), 1.0)",
    "return torch.fft.fft(x, dim=0).abs()",
    # No ordinary input shows these.
    "return x - (x.max(0)[0] - 1e30).relu()",
    "return x / 2 if bool(x.max() > 1e30) else x",
    "values: List[List[float]] = x.tolist(); return x * (2 if values[0][0] > 1e30 else 1)",
]


def scripted(body):
    module = torch.jit.script(type("Code", (nn.Module,), {})())
    module.define(HEADER + body.replace("; ", "\n    ") + "\n")
    return module


def rows(count, *shape):
    return np.random.default_rng(count).normal(size=(count, *(shape or (6,)))).astype("float32")


def check_splits(module, path, micro_batch, *shape):
    exported = ferrule.export(module, rows(micro_batch, *shape), path, iterations=2)
    assert exported.coupling == ""
    x = rows(11, *shape)
    with ferrule.load(path, engine="torch") as model:
        np.testing.assert_allclose(model(x), module(torch.from_numpy(x)).detach(), 1e-4, 1e-5)


@pytest.mark.parametrize("body", INDEPENDENT)
def test_independent_rows_are_split(tmp_path, body):
    for micro_batch in (1, 6):
        check_splits(scripted(body), tmp_path / "m.fpef", micro_batch)


@pytest.mark.parametrize("body", COUPLED)
def test_coupled_rows_need_the_exact_shape(tmp_path, body):
    for micro_batch in (1, 4):
        assert ferrule.export(scripted(body), rows(micro_batch), tmp_path / "m.fpef").coupling
    with ferrule.load(tmp_path / "m.fpef") as model:
        expected = scripted(body)(torch.from_numpy(rows(4)))
        np.testing.assert_allclose(model(rows(4)), expected, 1e-5, 1e-6)
        for count in (3, 8):
            with pytest.raises(ferrule.Error, match=r"exactly \[4, 6\].*cannot be split"):
                model(rows(count))


class Recurrent(nn.Module):
    def __init__(self, kind, batch_first=True):
        super().__init__()
        self.layer = kind(4, 3, batch_first=batch_first, bidirectional=True)

    def forward(self, x):
        return self.layer(x)[0]


class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))

    def forward(self, x):
        x = x.detach().requires_grad_()
        energy = self.energy(x)
        outer: List[Optional[torch.Tensor]] = [torch.ones_like(energy)]
        gradient = torch.autograd.grad([energy], [x], outer)[0]
        assert gradient is not None
        return -gradient


LAYERS = {
    "convolution": lambda: nn.Sequential(
        nn.Conv1d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm1d(4),
        nn.MaxPool1d(2),
        nn.GroupNorm(2, 4),
        nn.Upsample(scale_factor=2),
        nn.PReLU(),
    ),
    "dense": lambda: nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(), nn.LayerNorm(8)),
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    "forces": Forces,
}


@pytest.mark.parametrize("name", LAYERS)
def test_common_layers_are_split(tmp_path, name):
    check_splits(LAYERS[name]().eval(), tmp_path / "m.fpef", 4, 4, 4)


@pytest.mark.parametrize(
    "module",
    [Recurrent(nn.LSTM, False), Recurrent(nn.GRU, False), nn.TransformerEncoderLayer(4, 2)],
)
def test_layers_that_run_along_the_first_axis_are_not(tmp_path, module):
    assert ferrule.export(module.eval(), rows(4, 4, 4), tmp_path / "m.fpef").coupling


def test_the_user_can_vouch_for_rows_but_not_against_the_evidence(tmp_path):
    path = tmp_path / "m.fpef"
    guarded = scripted("assert bool(x.isfinite().all()); return x * 2")
    assert ferrule.export(guarded, rows(4), path).coupling
    ferrule.export(guarded, rows(4), path, independent_rows=True)
    assert np.array_equal(ferrule.load(path)(rows(7)), 2 * rows(7))
    with pytest.raises(ferrule.Error, match="declared independent, but a row's results change"):
        ferrule.export(scripted(COUPLED[0]), rows(4), path, independent_rows=True)
    ferrule.export(nn.Linear(6, 2), rows(4), path, independent_rows=False)
    with pytest.raises(ferrule.Error, match="exported for exact shapes"):
        ferrule.load(path)(rows(7))
