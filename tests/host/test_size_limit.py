"""Under `ulimit -f` a write fails, and the host goes on."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule

LIMIT = 2048


class Remembering(nn.Module):
    """Its plan and its state both pass the limit."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 512), nn.Tanh(), nn.Linear(512, 3))
        self.register_buffer("calls", torch.zeros(LIMIT))

    def forward(self, x):
        self.calls.add_(1)
        return self.layers(x) + self.calls.mean()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limited")
    torch.jit.script(Remembering()).save(str(folder / "net.pt"))
    ferrule.compile(folder / "net.pt", np.ones((2, 3), "float32"), folder / "net.fpef")
    return folder


@pytest.fixture
def host(build, models, tmp_path):
    def run(model, *commands, **variables):
        program = build(Path(__file__).with_name("writes.c"))
        done = program.run(models / model, LIMIT, *commands, env=variables, cwd=tmp_path)
        assert done.stdout.endswith("signal kept\n")
        return done.stdout + done.stderr

    return run


def files_in(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def test_a_capture_that_is_too_large_says_so_and_leaves_nothing(host, tmp_path):
    printed = host("net.fpef", "fail", FERRULE_CAPTURE="captured")
    assert "The inputs could not be captured (File too large)." in printed
    assert files_in(tmp_path) == []


def test_the_cache_is_skipped(host, tmp_path):
    variables = dict(FERRULE_CACHE=tmp_path / "cache", FERRULE_PLAN_CACHE=100)
    assert host("net.pt", "call", **variables) == "signal kept\n"
    assert files_in(tmp_path) == []


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_a_state_that_is_too_large_is_an_error_and_the_earlier_one_stays(engine, host, tmp_path):
    (tmp_path / "net.state").write_text("earlier")
    printed = host("net.fpef", "call", "save", "net.state", FERRULE_ENGINE=engine)
    assert "net.state: cannot be written (File too large)." in printed
    assert files_in(tmp_path) == ["net.state"]
    assert (tmp_path / "net.state").read_text() == "earlier"


def test_a_trace_that_is_too_large_says_so_and_the_earlier_one_stays(host, tmp_path):
    (tmp_path / "trace.json").write_text("earlier")
    printed = host("net.fpef", *["call"] * 15, "flush", "call", FERRULE_PROFILE="trace.json")
    assert "trace.json could not be written (File too large)." in printed
    assert files_in(tmp_path) == ["trace.json"]
    assert (tmp_path / "trace.json").read_text() == "earlier"
