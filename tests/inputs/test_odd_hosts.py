"""Hosts with a locale of their own, a forked child, or too little memory."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import ferrule
from support.programs import run

WAITS = """
def model(x):
    open("pipe").read()
    return x

def factory():
    return model
"""


class Pressure(nn.Module):
    """0.25 x + 101325 for a negative x: constants that a locale would spoil."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(256, 256, bias=False)
        nn.init.eye_(self.layer.weight)

    def forward(self, x):
        leaky = nn.functional.leaky_relu(self.layer(x))
        return leaky * 12.5 * 2 + 101325.0


@pytest.fixture(scope="module")
def host(build):
    return build(Path(__file__).with_name("hosts.cpp"), "-std=c++17", "-pthread")


def test_a_locale_changes_no_constant_and_training_leaves_no_variable(host, scripted, tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TORCH", "KMP"))}
    done = host.run("locale", scripted(Pressure()), "", cwd=tmp_path, env=env, clean_env=True)
    assert done.stdout == "live 101225\nexported 101225\nown 1.234,5\n"


@pytest.mark.slow
def test_nor_does_a_named_locale_which_reaches_the_c_library_too(host, scripted, tmp_path):
    if not shutil.which("localedef") or not os.path.exists("/usr/share/i18n/locales/de_DE"):
        pytest.skip("the package locales is absent")
    run(["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8"])
    model, env = scripted(Pressure()), {"LOCPATH": tmp_path}
    done = host.run("locale", model, "de_DE.UTF-8", cwd=tmp_path, env=env)
    assert done.stdout == "live 101225\nexported 101225\nown 1.234,5\n"


def test_a_forked_child_runs_or_is_told_why_it_cannot(host, scripted, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "waits.py").write_text(WAITS)
    env = {"OMP_NUM_THREADS": 2, "FERRULE_THREADS": 2}
    model = scripted(nn.Sequential(Pressure(), StaysOnTorch()))
    done = host.run("fork", model, "python:waits.py:factory", cwd=tmp_path, env=env)
    after, during = done.stdout.splitlines()
    assert after == "child 101225" and "forked while another thread was in a call" in during


class StaysOnTorch(nn.Module):
    def forward(self, x):
        return x + 0 * torch.i0(x.tanh())


@pytest.mark.parametrize(
    "stage", ["python", "torch", pytest.param("model", marks=pytest.mark.slow)]
)
def test_too_little_memory_is_named_as_the_cause(host, scripted, small_models, stage):
    first, model, megabytes = "", small_models / "dense.pt", {"python": 2, "torch": 300}.get(stage)
    if stage == "model":
        first, model, megabytes = model, scripted(nn.Linear(5000, 5000)), 50
    env = {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
    printed = host.run("memory", model, first, megabytes, env=env).stdout
    assert printed.startswith(f"status {ferrule.Status.MEMORY:d}:"), printed
    assert "too little memory" in printed and "pip install" not in printed
