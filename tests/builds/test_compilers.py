"""Hosts built by each supported Fortran compiler, with the flags of large codes."""

import shutil
import sys
from pathlib import Path

import pytest

from support.programs import ROOT, ferrule_command, run

HERE = Path(__file__).parent
FLANG = "flang-new-19" if shutil.which("flang-new-19") else "flang"
FLAGS = ["-O2", "-fopenmp", "-fstack-arrays", "-fdefault-integer-8", "-fdefault-real-8"]


@pytest.fixture(params=["gfortran", FLANG])
def compile_host(request, tmp_path):
    def compile_source(name):
        ferrule_command("fc", *FLAGS, HERE / name, cwd=tmp_path, env={"FC": request.param})
        return tmp_path / "a.out"

    return compile_source


def test_a_host_keeps_its_own_openmp_runtime_and_default_kinds(compile_host, small_models):
    done = run([compile_host("own_openmp.f90")], cwd=small_models, clean_env=True)
    assert (done.stdout, done.stderr) == ("native 3 3 T\ntorch 3 3 T\n", "")


def test_a_100_mb_section_needs_no_more_than_an_8_mb_stack(compile_host, small_models):
    command = ["prlimit", f"--stack={8 << 20}", compile_host("large_section.f90")]
    assert run(command, cwd=small_models).stdout == "native\ntorch\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "tests",
    [
        *sorted(ROOT.glob("tests/fortran/test_*.py")),
        ROOT / "tests/ftorch/test_ftorch.py",
        HERE / "test_build_systems.py",
    ],
    ids=lambda path: path.stem,
)
def test_other_tests_pass_under_flang(tests, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}", tests]
    run(command, cwd=ROOT, env={"FC": FLANG})
