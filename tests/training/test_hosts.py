"""Training from compiled programs, and the manuals' listings."""

import json
import re
import runpy
from pathlib import Path

import pytest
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
    (folder / "learn.c").write_text(listing("training.md", "c"))
    assert float(build(folder / "learn.c").run().stdout) < 1e-3


def test_the_python_listing_learns(folder, capsys):
    exec(listing("training.md", "python"), {})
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
    assert program.run(save(line, "line.pt")).stdout == "1 0.25 0.25"
    assert_close(ferrule.load("trained.pt")([[2.0]]), [[0.75]])
