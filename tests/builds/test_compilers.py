"""Hosts built by each supported Fortran compiler, with the flags of large codes."""

import platform
import sys
from pathlib import Path

import pytest

from ferrule._cli.compilers import C_FLAGS, LIBRARY, LINK_FLAGS, fortran_sources
from support.fortran import FLANG, require_ifx
from support.programs import ROOT, ferrule_command, run

HERE = Path(__file__).parent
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


@pytest.mark.parametrize(
    "compiler, flags",
    [
        ("gfortran", "-fopenmp"),
        ("ifx", "-qopenmp"),
        pytest.param(FLANG, "-fopenmp", marks=pytest.mark.slow),
        pytest.param("ifx", "-qopenmp -standard-semantics", marks=pytest.mark.slow),
        pytest.param("ifx", "-qopenmp -assume byterecl,nounderscore", marks=pytest.mark.slow),
    ],
)
def test_threads_share_a_model(compiler, flags, small_bundles, tmp_path):
    settings = {"FC": require_ifx() if compiler == "ifx" else compiler}
    ferrule_command("fc", "-O2", *flags.split(), HERE / "threads.f90", cwd=tmp_path, env=settings)
    assert run([tmp_path / "a.out"], cwd=small_bundles, clean_env=True).stdout == "0 wrong\n"


@pytest.mark.slow
def test_a_host_under_ifx_keeps_its_openmp_runtime_and_default_kinds(small_models, tmp_path):
    flags = ["-qopenmp", "-integer-size", "64", "-real-size", "64"]
    ferrule_command("fc", *flags, HERE / "own_openmp.f90", cwd=tmp_path, env={"FC": require_ifx()})
    done = run([tmp_path / "a.out"], cwd=small_models, clean_env=True)
    assert (done.stdout, done.stderr) == ("native 3 3 T\ntorch 3 3 T\n", "")


@pytest.mark.slow
def test_modules_that_are_built_by_hand_under_ifx_are_thread_safe(small_bundles, tmp_path):
    ifx = [require_ifx(), "-O0", "-standard-semantics", "-integer-size", "64"]
    assert run([*ifx, "-c", *fortran_sources()], cwd=tmp_path).stderr == ""
    run([*ifx, "-qopenmp", HERE / "threads.f90", *tmp_path.glob("*.o"), *LINK_FLAGS], cwd=tmp_path)
    assert run([tmp_path / "a.out"], cwd=small_bundles, clean_env=True).stdout == "0 wrong\n"


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["flang", "ifx"])
@pytest.mark.parametrize(
    "tests",
    [
        *sorted(ROOT.glob("tests/fortran/test_*.py")),
        *sorted(ROOT.glob("tests/ftorch/test_*.py")),
        ROOT / "tests/popef/test_fortran.py",
        HERE / "test_build_systems.py",
    ],
    ids=lambda path: path.stem,
)
def test_other_tests_pass_under_another_compiler(compiler, tests, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}", tests]
    run(command, cwd=ROOT, env={"FC": require_ifx() if compiler == "ifx" else FLANG})


def stand_in(folder, name, script):
    """A compiler that logs its arguments, and then runs `script`."""
    path = folder / name
    path.write_text(f'#!/bin/sh\necho "$@" >>"{folder}/log"\n{script}\n')
    path.chmod(0o755)
    return {"FC": path, "FERRULE_CACHE": folder / "cache"}


def test_nvfortran_is_told_what_it_lacks(tmp_path):
    script = 'test "$1" = --version && echo "nvfortran 25.1-0 64-bit target on x86-64 Linux"'
    settings = stand_in(tmp_path, "mpif90", script)
    done = ferrule_command("fc", "a.f90", env=settings, check=False)
    assert done.returncode == 1 and "nvfortran lacks `select rank`" in done.stderr


def test_nag_gets_its_own_spellings(tmp_path):
    script = """echo "NAG Fortran Compiler Release 7.2(Shin-Urayasu) Build 7203" >&2
    for word; do
      case $word in
        --version | -print-sysroot | -fPIC | -Wl,-rpath*) echo "Option error: $word" >&2; exit 2 ;;
        *.[fF]90) name=$(basename "$word") && touch "${name%.*}.o" ;;
      esac
    done"""
    settings = stand_in(tmp_path, "nagfor", script)
    ferrule_command("fc", "-kind=byte", "host.f90", cwd=tmp_path, env=settings)
    modules, host = (line for line in (tmp_path / "log").read_text().splitlines() if ".f90" in line)
    assert {"-PIC", "-f2018", "-thread_safe", "-kind=byte"} <= set(modules.split())
    assert f"-Wl,-Wl,,-rpath,,{LIBRARY}" in host


@pytest.mark.skipif(platform.machine() != "x86_64", reason="conda's compilers come with ifx here")
def test_the_library_links_under_the_compilers_of_conda(tmp_path):
    gcc = Path(require_ifx()).with_name("x86_64-conda-linux-gnu-gcc")
    if not gcc.exists():
        pytest.skip("this ifx is not conda's")
    source = ROOT / "examples" / "c" / "forward.c"
    ferrule_command("cc", source, cwd=tmp_path, env={"CC": gcc})
    if platform.libc_ver()[1] < "2.38":  # a later one renames more than the functions of libm
        run([gcc, source, *C_FLAGS, *LINK_FLAGS], cwd=tmp_path)
