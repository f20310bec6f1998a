"""`ferrule check` blames the right party."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import ferrule


class Mixed(nn.Module):
    """A pressure beside a humidity, with a cast that `double()` does not reach."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.tensor([1e5, 1e-8, 1]))

    def forward(self, x):
        return (x.float() / 3).tanh() * self.scale


class Noisy(nn.Module):
    def forward(self, x):
        return torch.cat([x[:, :1] + torch.randn_like(x[:, :1]), x[:, 1:]], 1)


class Forces(nn.Module):
    def forward(self, x):
        x = x.requires_grad_()
        return {"forces": torch.autograd.grad([(x / 3).sin().sum()], [x])[0]}


@pytest.fixture
def inputs(tmp_path):
    np.savez(tmp_path / "in.npz", np.random.default_rng(0).random((50, 3), "float32"))
    return tmp_path / "in.npz"


@pytest.fixture
def spoil(monkeypatch):
    """Makes Ferrule's side of the comparison wrong in its second column."""
    call = ferrule.Model._call

    def by(factor):
        def spoilt(*arguments):
            return {k: v * np.float32([1, factor, 1]) for k, v in call(*arguments).items()}

        monkeypatch.setattr(ferrule.Model, "_call", spoilt)

    return by


def errors_in(report):
    return tuple(map(float, re.search(r"\]: Ferrule (\S+), torch (\S+)", report).groups()))


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_errors_are_measured_against_float64(command, scripted, inputs, engine):
    report = command("check", scripted(Mixed()), "--inputs", inputs, "--engine", engine)
    x = torch.from_numpy(np.load(inputs)["arr_0"])
    exact = (x.double() / 3).tanh() * Mixed().scale
    worst = ((Mixed()(x) - exact).abs().amax(0) / exact.amax(0)).max().item()
    ours, theirs = errors_in(report)
    assert theirs == pytest.approx(worst, rel=0.06) and 0 < ours < 1e-6
    assert f"on the {engine} engine" in report and report.count("    feature [") == 3


def test_an_exported_program_and_forces_run_in_float64_too(command, scripted, inputs, tmp_path):
    any_batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(Mixed(), (torch.ones(4, 3),), dynamic_shapes=any_batch)
    torch.export.save(program, tmp_path / "net.pt2")
    for model in (tmp_path / "net.pt2", scripted(Forces())):
        assert 1e-8 < errors_in(command("check", model, "--inputs", inputs))[1] < 1e-6


@pytest.mark.parametrize("factor", [1.001, np.nan])
@pytest.mark.parametrize("model", [Mixed, Noisy])
def test_a_wrong_small_column_is_blamed_on_ferrule(command, scripted, inputs, spoil, model, factor):
    spoil(factor)
    report = command("check", scripted(model()), "--inputs", inputs, status=1)
    assert re.search(r"Ferrule is to blame.* in feature \[1\]", report)


def test_noise_and_state_are_not_blamed(command, scripted, small_models, inputs, tmp_path):
    assert "draws random numbers" in command("check", scripted(Noisy()), "--inputs", inputs)
    np.save(tmp_path / "pair.npy", np.ones(2, "float32"))
    report = command("check", small_models / "running_sum.pt", "--inputs", tmp_path / "pair.npy")
    assert "random" not in report and "agrees" in report


class Triggered(nn.Module):
    def forward(self, x):
        return x + (torch.randn_like(x) - 2).relu()


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_both_sides_get_the_same_noise(command, scripted, inputs, spoil, engine):
    arguments = "check", scripted(Triggered()), "--inputs", inputs, "--engine", engine
    assert "Both runs get the same" in command(*arguments)
    spoil(1.01)
    assert "Ferrule is to blame" in command(*arguments, status=1)


def test_a_bad_input_is_blamed(command, scripted, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.float32([[1, 2, 3], [4, np.nan, 6]]))
    report = command("check", scripted(Mixed()), "--inputs", tmp_path / "in.npz")
    assert 'input "x" holds nan at index [1, 1]' in report and "Its inputs are to blame" in report


def test_inputs_that_torch_refuses_too_compare_nothing(command, scripted, tmp_path):
    np.save(tmp_path / "wide.npy", np.ones((2, 4), "float32"))
    report = command("check", scripted(Mixed()), "--inputs", tmp_path / "wide.npy", status=2)
    assert "The model or its inputs are to blame" in report
