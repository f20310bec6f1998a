"""Outside projects, built against the installed wheel."""

import os
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import ferrule
from builds.installs import PROGRAM
from ferrule._cli import main
from support.programs import ROOT, run

HERE = Path(__file__).parent
MISCOMPILED = """use ferrule, only: ferrule_view
type cell
  real :: first, t
end type
type(cell), allocatable, target :: cells(:)
type(ferrule_view) :: view
allocate (cells(2))
view = ferrule_view(cells%t)
end
"""


@pytest.fixture(scope="module")
def assert_hosts_run(tmp_path_factory):
    """The examples' programs print what torch computes, with no environment variable set."""
    folder = tmp_path_factory.mktemp("model")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        network = runpy.run_path(str(ROOT / "examples" / "make_model.py"))["network"]
        # Under the same name, a bundle spares each program the start of Python.
        assert main(["compile", "net.pt2", "-o", "net.pt2"]) == 0
    expected = network(torch.tensor([[1.0, 2, 3], [4, 5, 6]])).detach()

    def check(programs, names=("fortran_host", "c_host")):
        for name in names:
            printed = run([programs / name], cwd=folder, clean_env=True).stdout
            np.testing.assert_allclose(np.loadtxt(printed.splitlines()), expected, atol=1e-5)

    return check


@pytest.fixture
def examples(tmp_path):
    return shutil.copytree(ROOT / "examples", tmp_path / "examples") / "builds"


@pytest.fixture
def activated(installed):
    return {"PATH": f"{installed.prefix / 'bin'}:{os.environ['PATH']}"}


def assert_a_miscompiled_view_is_refused(examples, rebuild):
    if "gfortran" in os.environ.get("FC", "gfortran"):
        (examples / "host.f90").write_text(MISCOMPILED)
        done = run(rebuild, check=False)
        assert done.returncode != 0
        assert "host.f90:8: gfortran miscompiles" in done.stdout + done.stderr


def test_cmake(installed, examples, assert_hosts_run, tmp_path):
    hint = f"-DFerrule_DIR={installed.config('--cmakedir')}"
    run(["cmake", "-S", examples / "cmake", "-B", tmp_path / "build", hint])
    run(["cmake", "--build", tmp_path / "build", "--parallel", 4])
    run(["cmake", "--install", tmp_path / "build", "--prefix", tmp_path])
    assert_hosts_run(tmp_path / "bin")
    assert_a_miscompiled_view_is_refused(examples, ["cmake", "--build", tmp_path / "build"])


def test_cmake_builds_the_modules_with_a_large_projects_flags(
    activated, assert_hosts_run, tmp_path
):
    run(["cmake", "-G", "Ninja", "-S", HERE / "large_project", "-B", tmp_path], env=activated)
    run(["cmake", "--build", tmp_path])
    assert_hosts_run(tmp_path / "driver", ["fortran_host", "cpp_host"])


def test_cmake_finds_an_active_environment_and_checks_versions_and_components(
    installed, activated, tmp_path
):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.19)
        project(probe NONE)
        foreach(request "99" "0.0.1...<{ferrule.__version__}" "COMPONENTS;fortran" "COMPONENTS;c")
          find_package(Ferrule ${{request}})
          message(STATUS "found=${{Ferrule_FOUND}} ${{Ferrule_VERSION}}")
        endforeach()
        message(STATUS "${{Ferrule_FORTRAN_SOURCES}}")
    """)
    done = run(["cmake", "-B", "build"], cwd=tmp_path, env=activated)
    found = [line.split()[1:] for line in done.stdout.splitlines() if "found=" in line]
    assert [words[0] for words in found] == ["found=0"] * 3 + ["found=1"]
    assert found[-1][1] == ferrule.__version__
    assert "enable_language(Fortran)" in done.stderr
    assert ";".join(shlex.split(installed.config("--fortran-sources"))) in done.stdout


@pytest.mark.skipif("flang" in os.environ.get("FC", ""), reason="Meson 1.13 cannot drive flang 19")
def test_meson(installed, examples, assert_hosts_run, tmp_path):
    hint = f"--pkg-config-path={installed.config('--pkgconfigdir')}"
    run(["meson", "setup", tmp_path / "build", examples / "meson", hint, f"--prefix={tmp_path}"])
    run(["meson", "install", "-C", tmp_path / "build"])
    assert_hosts_run(tmp_path / "bin")
    assert_a_miscompiled_view_is_refused(examples, ["meson", "compile", "-C", tmp_path / "build"])


def test_make(activated, examples, assert_hosts_run):
    run(["make", "-C", examples / "make"], env=activated)
    assert_hosts_run(examples / "make")


def test_pkg_config(installed, examples, assert_hosts_run):
    settings = {"FC": "gfortran"}
    folders = [installed.config(name, env=settings) for name in ("--pkgconfigdir", "--moduledir")]
    settings["PKG_CONFIG_PATH"] = ":".join(folders)
    run(["make", "-C", examples / "pkg-config"], env=settings)
    assert_hosts_run(examples / "pkg-config")


def test_the_sources_compile_by_hand_one_at_a_time(installed, small_models, tmp_path):
    for source in shlex.split(installed.config("--fortran-sources")):
        run(["gfortran", "-c", source], cwd=tmp_path)
    libraries = shlex.split(installed.config("--libs"))
    run(["gfortran", PROGRAM, *tmp_path.glob("*.o"), *libraries], cwd=tmp_path)
    installed.assert_runs(tmp_path / "a.out", small_models)


def test_the_manual_quotes_the_examples():
    manual = (ROOT / "docs" / "building.md").read_text()
    listings = dict(re.findall(r"```(cmake|meson|make)\n(.*?)```", manual, re.DOTALL))
    for system, name in dict(cmake="CMakeLists.txt", meson="meson.build", make="Makefile").items():
        assert listings[system] in (ROOT / "examples" / "builds" / system / name).read_text()
