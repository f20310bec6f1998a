"""Compiled MPI programs on two ranks, and what happens with the wrong MPI or none."""

import os
import re
from pathlib import Path

import pytest
from torch import nn

from ferrule._cli import main
from ferrule._host.launcher import local_rank
from ferrule._host.toolchain import find_compiler
from support.mpi import has_fortran_modules, mpi_flags, mpirun
from support.programs import ROOT, cases_in, run
from support.training import save

HERE = Path(__file__).parent


@pytest.mark.skipif(not has_fortran_modules(), reason="Open MPI's modules are gfortran's")
def test_fortran_trains_and_communicates_on_two_ranks(build, tmp_path):
    line = nn.Linear(1, 1).double()
    nn.init.zeros_(line.weight), nn.init.zeros_(line.bias)
    flags = ["-O2", f"-I{ROOT / 'tests' / 'fortran'}", "-Wl,--no-as-needed", *mpi_flags("mpif90")]
    program = build(HERE / "ranks.f90", *flags)
    done = mpirun(2, program.path, save(line, tmp_path / "line.pt"), cwd=tmp_path)
    assert re.findall("FAIL .*", done.stdout) == []
    assert (done.stdout.count("done\n"), done.stderr) == (2, "")


@pytest.fixture(scope="module", params=["core", "none"])
def quiet_job(request, build, tmp_path_factory):
    if request.param == "core" and len(os.sched_getaffinity(0)) < 2:
        pytest.skip("two ranks cannot be bound to one core")
    folder = tmp_path_factory.mktemp("quiet")
    model = save(nn.Sequential(nn.Linear(256, 256), nn.Tanh()), folder / "wide.pt")
    assert not main(["compile", str(model), "-o", str(folder / "wide.fpef")])
    program = build(HERE / "quiet_rank.c", "-fopenmp", *mpi_flags("mpicc"))
    binding = {"core": "hwthread", "none": "none"}[request.param]
    return mpirun(2, program.path, model, folder / "wide.fpef", bind_to=binding, cwd=folder)


@pytest.mark.parametrize("case", cases_in(HERE / "quiet_rank.c"))
def test_two_ranks_bound_and_unbound(quiet_job, case):
    assert quiet_job.stdout.count(f"ok {case}\n") == 2, quiet_job.stderr


def test_mpi_is_called_from_its_own_thread_and_outlives_the_process_groups(build, small_models):
    program = build(HERE / "funneled.c", "-pthread", "-rdynamic", *mpi_flags("mpicc"))
    preload = {"FERRULE_PRELOAD": HERE / "nccl_double.py"}
    done = mpirun(1, program.path, env=preload, cwd=small_models)
    lines = ["on the main thread: 1, elsewhere: 0", "shut down, MPI finalised: False", "finalised"]
    assert done.stdout.splitlines() == lines, done.stderr


@pytest.fixture(scope="module")
def other_mpi(tmp_path_factory):
    path = tmp_path_factory.mktemp("other") / "libother.so"
    run([*find_compiler("CC"), "-DLIBRARY", "-shared", "-fPIC", HERE / "other_mpi.c", "-o", path])
    return path


def test_an_mpi_of_another_interface_is_an_error(build, other_mpi):
    message = build(HERE / "other_mpi.c", other_mpi).run().stdout
    assert "neither Open MPI's interface nor MPICH's" in message


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 0),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "3", "SLURM_LOCALID": "0"}, 3),
        ({"MPI_LOCALRANKID": "2", "SLURM_LOCALID": "0"}, 2),
        ({"SLURM_LOCALID": "5"}, 5),
        ({"FLUX_TASK_LOCAL_ID": "2", "SLURM_LOCALID": "0"}, 2),
        ({"JSM_NAMESPACE_LOCAL_RANK": "4"}, 4),
        ({"POPDIST_LOCAL_INSTANCE_INDEX": "1", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}, 1),
    ],
)
def test_the_local_rank_comes_from_the_innermost_launcher(monkeypatch, settings, expected):
    monkeypatch.setattr(os, "environ", settings)
    assert local_rank() == expected
