"""A fault that keeps one rank out of Python, or out of its trainer, still fails them all."""

from pathlib import Path

import pytest

from support.mpi import mpi_flags, mpirun

FAULTS = {
    "FERRULE_THREADS": ("0x", 'FERRULE_THREADS is "0x"'),
    "FERRULE_PYTHON": ("/absent", "Python cannot start"),
    "stale": ("", "handle is stale"),
}


@pytest.mark.parametrize(
    "fault", [*list(FAULTS)[:2], pytest.param("stale", marks=pytest.mark.slow)]
)
def test_all_ranks_fail_and_name_the_one(build, small_models, tmp_path, fault):
    value, cause = FAULTS[fault]
    program = build(Path(__file__).with_name("one_bad_rank.c"), *mpi_flags("mpicc"))
    done = mpirun(2, program.path, fault, small_models / "dense.pt", value, cwd=tmp_path)
    lines = done.stdout.splitlines()
    assert sorted(line[0] for line in lines) == list("0011")
    if fault == "FERRULE_PYTHON":  # A collective on host memory needs none.
        assert sum(line.endswith("all_reduce: succeeded") for line in lines) == 2
        lines = [line for line in lines if " load: " in line]
    assert all("rank 1: " in line and cause in line for line in lines), lines
