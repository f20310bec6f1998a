"""The example in which a Fortran solver calls a Fourier operator."""

import sys
from pathlib import Path

import pytest

from support.programs import run

DEMO = Path(__file__).resolve().parents[2] / "examples" / "fourier" / "demo.py"


@pytest.mark.slow
def test_an_operator_from_a_coarse_grid_gives_the_exact_plume_on_a_fine_one(tmp_path):
    printed = run([sys.executable, DEMO, "--output", tmp_path]).stdout
    assert float(printed.split()[-1]) < 1e-2
    assert (tmp_path / "plume.png").read_bytes().startswith(b"\x89PNG")
