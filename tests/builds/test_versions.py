"""Conda environments with the oldest and newest Python and torch, and torch on a shared BLAS.

They take about 13 GB, so they are made once and kept in ~/.cache/ferrule-tests.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from builds.installs import Install, commit_copy
from support.programs import ROOT, run

pytestmark = pytest.mark.slow

STORE = Path.home() / ".cache" / "ferrule-tests"
# The packages from conda-forge, and those from PyPI.
ENVIRONMENTS = {
    "oldest": ("python=3.8", "torch==2.0.1 numpy==1.21.* cffi==1.15.*"),
    "newest": ("python=3.14 libpython", "torch==2.16.0 numpy cffi matplotlib tqdm mpi4py"),
    "conda-mkl": ("python=3.13 numpy cffi pytorch=2.14=cpu_mkl*", ""),
    "conda-openblas": ("python=3.12 numpy cffi pytorch=2.13=cpu_generic*", ""),
}
TESTS = [
    "tests/builds/test_own_blas.py",
    "tests/bundle",
    "tests/c/test_abi.py::test_c_program",
    "tests/fortran/test_forward.py",
    "tests/fortran/test_torch_api.py",
    "tests/host/test_undisturbed.py",
]


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def install(request, tmp_path_factory):
    prefix = STORE / request.param
    from_conda, from_pypi = map(str.split, ENVIRONMENTS[request.param])
    if not prefix.exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba is not on PATH")
        channel = ["--override-channels", "--channel", "conda-forge"]
        run(["micromamba", "create", "--yes", *channel, "--prefix", prefix, "pip", *from_conda])
    pip = [prefix / "bin" / "python", "-m", "pip", "install"]
    if not (prefix / "complete").exists():
        run([*pip, "--no-cache-dir", "pytest", "hypothesis", *from_pypi])
        (prefix / "complete").touch()
    run([*pip, "--no-deps", "--force-reinstall", commit_copy(tmp_path_factory.mktemp("checkout"))])
    return Install(prefix)


def test_a_fortran_program_runs_models_that_another_torch_saved(install, small_models, tmp_path):
    install.assert_runs(install.compile(tmp_path), small_models)


def test_a_host_with_the_systems_cpp_library_runs_or_is_told_how(install, small_models, tmp_path):
    program = install.compile(tmp_path, flags=["-Wl,--no-as-needed", "-l:libstdc++.so.6"])
    done = run([program], cwd=small_models, clean_env=True, check=False)
    if done.returncode:
        remedy = re.search(r"Run the program with (LD_PRELOAD=\S+)", done.stderr)
        assert remedy, done.stderr
        install.assert_runs(program, small_models, wrapper=["/usr/bin/env", remedy[1]])
    else:
        install.assert_runs(program, small_models)


@pytest.mark.parametrize("tests", TESTS)
def test_other_tests_pass(install, tests, tmp_path):
    options = ["-q", "-p", "builds.restore_jit", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    command = [install.prefix / "bin" / "python", "-m", "pytest", *options, ROOT / tests]
    run(command, cwd=ROOT / "tests")


MANUAL_AND_EXAMPLES = [
    "tests/docs/test_manual.py -k 'listings_run and not fpef-programs'",
    "tests/c/test_examples.py",
    "tests/examples",
    "tests/mpi/test_example.py",
    "tests/training/test_hosts.py -k listing",
    "tests/formats/test_from_modules.py -k 'not scripted and not loss'",
]


@pytest.mark.parametrize("install", ["newest"], indirect=True)
@pytest.mark.parametrize("tests", MANUAL_AND_EXAMPLES)
def test_the_manual_and_the_examples_run_on_the_newest_torch_as_it_is(install, tests, tmp_path):
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}", *shlex.split(tests)]
    run([install.prefix / "bin" / "python", "-m", "pytest", *options], cwd=ROOT)


@pytest.mark.parametrize("install", ["newest"], indirect=True)
def test_so_does_the_poptorch_example(install, tmp_path):
    example = ROOT / "examples" / "poptorch"
    run([install.prefix / "bin" / "python", example / "train.py", "net.fpef"], cwd=tmp_path)
    run([install.compile(tmp_path, example / "simulation.f90"), "net.fpef"], cwd=tmp_path)
