"""Projects that were written for FTorch, with their own build files."""

import shlex
from pathlib import Path

from ferrule._host.toolchain import find_compiler
from support.fortran import assert_checks_passed
from support.programs import ferrule_command, run

HERE = Path(__file__).parent


def config(option):
    return ferrule_command("config", option).stdout.strip()


def test_cmake_finds_it_when_asked(folder, tmp_path):
    run(["cmake", "-S", HERE / "project", "-B", tmp_path, f"-DFTorch_DIR={config('--cmakedir')}"])
    run(["cmake", "--build", tmp_path])
    assert_checks_passed(run([tmp_path / "modules"], cwd=folder, clean_env=True))


def test_pkg_config_finds_it_when_asked(folder, tmp_path):
    settings = {"PKG_CONFIG_PATH": config("--moduledir")}
    flags = run(["pkg-config", "--cflags", "--libs", "ftorch >= 1.0"], env=settings).stdout
    run([*find_compiler("FC"), HERE / "modules.f90", *shlex.split(flags)], cwd=tmp_path)
    assert_checks_passed(run([tmp_path / "a.out"], cwd=folder, clean_env=True))


def test_a_makefile_can_name_the_library(folder, tmp_path):
    modules, libraries = config("--moduledir"), config("--libdir")
    flags = [f"-I{modules}", f"-L{modules}", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    run([*find_compiler("FC"), HERE / "modules.f90", *flags, "-lftorch"], cwd=tmp_path)
    assert_checks_passed(run([tmp_path / "a.out"], cwd=folder, clean_env=True))


def test_an_environment_with_ferrule_hides_no_real_ftorch(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.19)
        project(probe NONE)
        find_package(Ferrule REQUIRED)
        find_package(FTorch QUIET)
        message(STATUS "FTorch_DIR=${FTorch_DIR}")
    """)
    package = Path(config("--libdir")).parent
    done = run(["cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={package}"], cwd=tmp_path)
    assert "FTorch_DIR=" in done.stdout and str(package) not in done.stdout
    settings = {"PKG_CONFIG_LIBDIR": config("--pkgconfigdir"), "PKG_CONFIG_PATH": ""}
    assert run(["pkg-config", "--exists", "ftorch"], env=settings, check=False).returncode == 1
