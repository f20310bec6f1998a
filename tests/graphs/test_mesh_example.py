"""The example's mesh network, from Fortran on real ranks and with no Python."""

import runpy

import numpy as np
import pytest
import torch

from support.mpi import has_fortran_modules, mpi_flags, mpirun
from support.programs import ROOT

EXAMPLE = ROOT / "examples" / "mesh"
LINES, LINE = 9, 6

pytestmark = pytest.mark.skipif(
    not has_fortran_modules(), reason="Open MPI's modules are gfortran's"
)


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(str(EXAMPLE / "network.py"), run_name="__main__")["network"]()


def run_mesh(build, source, ranks, **options):
    program = build(source, "-Wl,--no-as-needed", *mpi_flags("mpif90"))
    return mpirun(ranks, program.path, **options)


def on_the_whole_mesh(network):
    numbers = np.arange(LINES * LINE).reshape(LINES, LINE)
    steps = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1)]
    neighbours = [np.roll(numbers, step, (0, 1)).ravel() for step in steps]
    edges = torch.tensor(np.array([np.tile(numbers.ravel(), 6), np.concatenate(neighbours)]))
    x = torch.tensor(np.sin(np.outer(numbers.ravel() + 1, [1, 2])), requires_grad=True)
    y = network(x, edges)
    (y.square().sum() / 2).backward()
    return torch.cat([y.detach(), x.grad], 1).numpy()


@pytest.mark.parametrize("ranks", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 4))])
def test_results_and_gradients_are_torchs_on_the_whole_mesh(build, network, ranks):
    done = run_mesh(build, EXAMPLE / "mesh.f90", ranks, env={"LD_DEBUG": "files"})
    assert "libferrule" in done.stderr and "libpython" not in done.stderr
    rows = np.loadtxt(sorted(done.stdout.splitlines()))
    np.testing.assert_allclose(rows[:, 1:], on_the_whole_mesh(network), rtol=0, atol=1e-12)


@pytest.mark.slow
def test_a_view_that_fortran_refuses_on_one_rank_fails_the_call_on_both(build, network, tmp_path):
    before, _, after = (EXAMPLE / "mesh.f90").read_text().partition("  call net%forward(")
    faulty = """
  block
    type(ferrule_view) :: views(2)
    character(:), allocatable :: message
    integer :: stat
    if (rank == 0) views = [ferrule_view(x), ferrule_view(edges)]
    call net%forward(views, [ferrule_view(y)], stat, message, halo)
    print *, rank, stat /= 0, message
  end block
  call net%forward("""
    (tmp_path / "faulty.f90").write_text(before + faulty + after)
    done = run_mesh(build, tmp_path / "faulty.f90", 2)
    assert "0 T mesh.fpef: the call failed on another rank" in done.stdout
    assert "1 T" in done.stdout and "input 1" in done.stdout
