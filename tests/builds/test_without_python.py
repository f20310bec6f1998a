"""The static library, and the build by Meson alone. Both run bundles only."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from ferrule._cli.compilers import LIBRARY
from support.programs import ROOT, ferrule_command, run

SOURCE = Path(__file__).with_name("bundles_only.f90")
# Its names are also those of functions inside Ferrule.
C_HOST = """#include <stdio.h>
#include <ferrule.h>
int fail(void) { return 7; }
int object_new;
int main(void) {
  ferrule_model model = {0};
  printf("%d %d\\n", ferrule_model_load("dense.fpef", NULL, &model), fail());
}
"""
CMAKE = f"""cmake_minimum_required(VERSION 3.18)
project(host Fortran)
find_package(Ferrule REQUIRED)
add_executable(host "{SOURCE}")
target_link_libraries(host PRIVATE Ferrule::fortran)
"""


def assert_runs_bundles_only(program, small_bundles):
    result, refusal = run([program], cwd=small_bundles, clean_env=True).stdout.splitlines()
    assert result == "native 15 0 8 4"
    assert "This needs Python" in refusal and "ferrule compile" in refusal


def assert_is_static(program):
    headers = run(["readelf", "--program-headers", "--dynamic", program]).stdout
    assert "LOAD" in headers and "INTERP" not in headers and "NEEDED" not in headers


@pytest.mark.parametrize("flags", [[], ["-fopenmp"]])
def test_a_static_fortran_program_needs_no_shared_object(small_bundles, tmp_path, flags):
    done = ferrule_command("fc", "-static", *flags, SOURCE, cwd=tmp_path)
    assert "libferrule" not in done.stderr  # such as a warning about dlopen
    assert_is_static(tmp_path / "a.out")
    assert_runs_bundles_only(tmp_path / "a.out", small_bundles)


def test_a_static_c_program_keeps_its_own_names(small_bundles, tmp_path):
    (tmp_path / "host.c").write_text(C_HOST)
    assert ferrule_command("cc", "-static", "host.c", cwd=tmp_path).stderr == ""
    assert_is_static(tmp_path / "a.out")
    assert run([tmp_path / "a.out"], cwd=small_bundles).stdout == "0 7\n"


def test_the_static_library_has_the_whole_interface():
    def functions(*command):
        names = run(["nm", "--defined-only", "--format=just-symbols", *command]).stdout.split()
        return {name for name in names if not name.startswith("ferrule_internal_")}

    shared = functions("--dynamic", LIBRARY / "libferrule.so")
    assert len(shared) > 50
    assert functions("--extern-only", LIBRARY / "libferrule.a") == shared


def cmake_host(folder, *options):
    folder.mkdir(exist_ok=True)
    (folder / "CMakeLists.txt").write_text(CMAKE)
    run(["cmake", "-B", "build", *options], cwd=folder)
    run(["cmake", "--build", "build"], cwd=folder)
    return folder / "build" / "host"


@pytest.mark.slow
def test_cmake_links_the_static_library_if_asked(small_bundles, tmp_path):
    hint = f"-DFerrule_DIR={LIBRARY / 'cmake/Ferrule'}"
    program = cmake_host(tmp_path, hint, "-DFerrule_STATIC=ON", "-DCMAKE_EXE_LINKER_FLAGS=-static")
    assert_is_static(program)
    assert_runs_bundles_only(program, small_bundles)


@pytest.mark.slow
def test_meson_alone_builds_the_library_and_the_modules(small_bundles, tmp_path):
    bare, prefix = tmp_path / "python", tmp_path / "prefix"
    run([sys.executable, "-m", "venv", "--without-pip", bare])
    (packages,) = bare.glob("lib/python*/site-packages")
    (packages / "mesonbuild").symlink_to(pytest.importorskip("mesonbuild").__path__[0])
    (bare / "bin" / "ninja").symlink_to(shutil.which("ninja"))
    meson = [bare / "bin" / "python", "-m", "mesonbuild.mesonmain"]
    settings = {"PATH": f"{bare / 'bin'}:{os.defpath}"}
    options = [f"--prefix={prefix}", "--libdir=lib64", "-Dwerror=true"]
    done = run([*meson, "setup", tmp_path / "build", ROOT, *options], env=settings)
    assert "bundles only" in done.stdout
    run([*meson, "install", "-C", tmp_path / "build"], env=settings)
    shutil.rmtree(tmp_path / "build")

    settings = {"PKG_CONFIG_PATH": prefix / "lib64" / "pkgconfig"}
    assert run(["pkg-config", "--exists", "ftorch"], env=settings, check=False).returncode != 0
    for static in ([], ["--static"]):
        flags = run(["pkg-config", *static, "--cflags", "--libs", "ferrule-fortran"], env=settings)
        run(["gfortran", *static, SOURCE, *flags.stdout.split()], cwd=tmp_path)
        assert_runs_bundles_only(tmp_path / "a.out", small_bundles)
    assert_is_static(tmp_path / "a.out")
    hint = f"-DFerrule_DIR={prefix / 'lib64/cmake/Ferrule'}"
    assert_runs_bundles_only(cmake_host(tmp_path / "project", hint), small_bundles)
