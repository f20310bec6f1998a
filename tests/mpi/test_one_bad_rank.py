"""A fault that keeps one rank out of Python, or out of its trainer, still fails them all."""

from pathlib import Path

import pytest

from support.mpi import mpi_flags, mpirun

FAULTS = {
    "FERRULE_THREADS": ("0x", 'FERRULE_THREADS is "0x"'),
    "FERRULE_PYTHON": ("/absent", "Python cannot start"),
    "MPI4PY_MPIABI": ("mpich", "mpi4py"),
    "stale": ("", "handle is stale"),
}


@pytest.mark.parametrize(
    "fault", [*list(FAULTS)[:3], pytest.param("stale", marks=pytest.mark.slow)]
)
def test_all_ranks_fail_and_name_the_one(build, small_models, tmp_path, fault):
    value, cause = FAULTS[fault]
    program = build(Path(__file__).with_name("one_bad_rank.c"), *mpi_flags("mpicc"))
    done = mpirun(2, program.path, fault, small_models / "dense.pt", value, cwd=tmp_path)
    lines = done.stdout.splitlines()
    assert sorted(line[0] for line in lines) == list("0011")
    assert all("rank 1: " in line and cause in line for line in lines), lines
