"""The examples with MPI: one learns and restarts, and one splits a field."""

import sys

import numpy as np
import pytest

from support.mpi import LOOPBACK, has_fortran_modules
from support.programs import ROOT, run


@pytest.mark.skipif(not has_fortran_modules(), reason="Open MPI's modules are gfortran's")
def test_the_example_learns_its_closure_across_a_restart(tmp_path):
    demo = ROOT / "examples" / "online_learning" / "demo.py"
    env = {**LOOPBACK, "OMPI_MCA_rmaps_base_oversubscribe": 1}
    report = run([sys.executable, demo, "--updates", 60, "--output", tmp_path], env=env).stdout
    before, after = (np.loadtxt(tmp_path / f"{name}.txt") for name in ("before", "after"))
    assert "update 60" in report and "update 120" in report
    assert (after < before / 2).all()
    assert (tmp_path / "error.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not has_fortran_modules(), reason="Open MPI's modules are gfortran's")
def test_the_field_example_has_the_bits_of_one_rank_on_two(tmp_path):
    demo = ROOT / "examples" / "closure_2d" / "demo.py"
    env = {**LOOPBACK, "OMPI_MCA_rmaps_base_oversubscribe": 1}
    run([sys.executable, demo, "--steps", 80, "--output", tmp_path], env=env)
    one, two = (np.fromfile(tmp_path / f"tracer{ranks}.bin").reshape(96, 96) for ranks in (1, 2))
    assert one.tobytes() == two.tobytes()
    assert np.abs(one).max() < 2 and one.std(1).max() > 0.3  # The band is wound up, and stable.
    assert (tmp_path / "tracer.png").read_bytes().startswith(b"\x89PNG")
