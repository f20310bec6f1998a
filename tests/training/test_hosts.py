"""Training from compiled programs, and the manuals' listings."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from support.mpi import has_fortran_modules, mpi_flags, mpirun
from support.programs import ROOT
from support.training import PROBE, assert_close, save


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "make_model.py"))
    return tmp_path


def listing(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


def test_the_fortran_listing_learns_and_its_steps_are_profiled(build, folder):
    (folder / "learn.f90").write_text(listing("training.md", "fortran"))
    done = build(folder / "learn.f90", "-O2").run(env={"FERRULE_PROFILE": "trace.json"})
    assert float(done.stdout) < 1e-3
    assert_close(
        ferrule.load("trained.pt2")(abs(PROBE)), abs(PROBE[:, :2]) - abs(PROBE[:, 1:]), 0.1
    )
    trace = json.loads((folder / "trace.json").read_text())
    assert sum("step" in event["name"] for event in trace["traceEvents"]) == 200


def test_the_c_listing_learns(build, folder):
    (folder / "learn.c").write_text(listing("trainer.md", "c"))
    assert float(build(folder / "learn.c").run().stdout) < 1e-3


def test_the_python_listing_learns(folder, capsys):
    exec(listing("trainer.md", "python"), {})
    assert float(capsys.readouterr().out) < 1e-2


@pytest.mark.skipif(not has_fortran_modules(), reason="Open MPI's modules are gfortran's")
def test_the_mpi_listing_runs(build, folder):
    (folder / "ranks.f90").write_text(listing("mpi.md", "fortran"))
    program = build(folder / "ranks.f90", "-Wl,--no-as-needed", *mpi_flags("mpif90"))
    loss, largest = map(float, mpirun(1, program.path).stdout.split())
    assert 0 < loss < 9 and abs(largest) < 9


def test_cpp_trains_saves_and_restores(build, folder):
    line = nn.Linear(1, 1).double()
    nn.init.zeros_(line.weight), nn.init.zeros_(line.bias)
    program = build(Path(__file__).with_name("wrapper.cpp"), "-std=c++17")
    assert program.run(save(line, "line.pt")).stdout == "1 0.25 0.25 0.3 1"
    assert_close(ferrule.load("trained.pt")([[2.0]]), [[0.75]])


def test_a_bundle_learns_through_a_solver_and_restarts_without_python(build, folder):
    """The Taylor test: the cost falls by the rate times the square of the gradient."""
    torch.manual_seed(0)
    closure = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1)).double()
    ferrule.compile(torch.jit.script(closure), np.ones((2, 8, 5)), "closure.fpef", training=True)
    modules = [
        ROOT / "examples" / x for x in ("lorenz96/dynamics.f90", "online_learning/solver.f90")
    ]
    source = Path(__file__).with_name("through_a_solver.f90")
    Path("all.f90").write_text("".join(path.read_text() for path in (*modules, source)))
    *numbers, engine = (
        build(folder / "all.f90").run(env={"FERRULE_PYTHON": "/absent"}).stdout.split()
    )

    def tendency(x):
        drag = closure(torch.stack([x.roll(-offset, 1) for offset in range(-2, 3)], 2))[..., 0]
        return x.roll(1, 1) * (x.roll(-1, 1) - x.roll(2, 1)) - x + 20 - drag

    x = 5 * torch.arange(1, 17).double().sin().reshape(2, 8)
    for _ in range(3):
        x = x + 0.01 * tendency(x + 0.005 * tendency(x))
    gradients = torch.autograd.grad(x.square().sum() / 2, list(closure.parameters()))
    square = sum(gradient.square().sum().item() for gradient in gradients)
    coarse, fine, loss, loss_after_a_restore = map(float, numbers)
    assert (coarse - square) / (fine - square) == pytest.approx(2, rel=0.02)
    assert 2 * fine - coarse == pytest.approx(square, rel=1e-7)
    assert 0 < loss == loss_after_a_restore and engine == "native"
