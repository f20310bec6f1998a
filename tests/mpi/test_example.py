"""The online-learning example learns, restarts and plots."""

import re
import sys

import numpy as np
import pytest

from support.mpi import LOOPBACK, has_fortran_modules
from support.programs import ROOT, run


@pytest.mark.skipif(not has_fortran_modules(), reason="Open MPI's modules are gfortran's")
def test_the_example_learns_its_closure_across_a_restart(tmp_path):
    demo = ROOT / "examples" / "online_learning" / "demo.py"
    env = {**LOOPBACK, "OMPI_MCA_rmaps_base_oversubscribe": 1}
    report = run([sys.executable, demo, "--steps", 60, "--output", tmp_path], env=env).stdout
    steps, losses = np.loadtxt(tmp_path / "loss.txt").T
    assert steps.tolist() == list(range(1, 121))
    assert losses[60:].max() < losses[0] / 2
    error, without = re.search(r"step 120.* is +(\S+), against +(\S+) .*native", report).groups()
    assert float(error) < float(without) / 2
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
