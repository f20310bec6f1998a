"""The wheel that a git URL gives, installed outside the checkout."""

import os
import re
import sysconfig
import zipfile

import pytest

import ferrule
from builds.installs import UNPRIVILEGED, Install
from support.programs import ROOT, run


def sources(folder, pattern, destination):
    found = (ROOT / folder).rglob(pattern)
    return {f"{destination}/{path.relative_to(ROOT / folder)}" for path in found}


def test_the_wheel_holds_the_product_and_nothing_else(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if not name.endswith("/")}
    cmake = ["cmake/Ferrule/FerruleConfig.cmake", "cmake/Ferrule/FerruleConfigVersion.cmake"]
    assert {name for name in names if ".dist-info/" not in name} == {
        *sources("pyruntime/ferrule", "*.py", "ferrule"),
        *sources("fortran", "*.[fF]90", "ferrule/fortran"),
        *sources("fortran", "*.inc", "ferrule/fortran"),
        *sources("capi/include", "*.h*", "ferrule/include"),
        *sources("capi/lammps", "*", "ferrule/lammps"),
        *(f"ferrule/lib/{name}" for name in [*cmake, "libferrule.so", "pkgconfig/ferrule.pc"]),
        *(f"ferrule-{ferrule.__version__}.data/data/share/{name}" for name in cmake),
        f"ferrule/_cffi{sysconfig.get_config_var('EXT_SUFFIX')}",
        "ferrule/fortran/sources.txt",
        "ferrule/lib/cmake/Ferrule/FTorchConfig.cmake",
        "ferrule/lib/cmake/Ferrule/FTorchConfigVersion.cmake",
        "ferrule/lib/guard/f951",
        "ferrule/lib/libferrule.a",
        "ferrule/lib/libferrule_cp2k.so",
        "ferrule/lib/libftorch.a",
        "ferrule/py.typed",
    }


def test_its_libraries_search_only_inside_the_package(installed):
    libraries = list(installed.prefix.glob("lib/*/site-packages/ferrule/**/*.so"))
    dynamic = run(["readelf", "-d", *libraries]).stdout
    paths = ":".join(re.findall(r"R(?:UN)?PATH.*\[(.*)\]", dynamic)).split(":")
    assert all(path.startswith("$ORIGIN") for path in paths) and "$ORIGIN/lib" in paths


def test_a_fortran_program_runs_with_a_read_only_prefix_and_home(wheel, small_models, tmp_path):
    install = Install.in_new_venv(tmp_path / "a prefix with spaces", wheel)
    home, temporary = tmp_path / "home", tmp_path / "temporary"
    (home / ".cache" / "ferrule" / "fortran").mkdir(parents=True)
    temporary.mkdir()
    wrapper = UNPRIVILEGED if os.geteuid() == 0 else []
    run(["chmod", "-R", "a-w", install.prefix, home])
    try:
        assert run([*wrapper, "touch", install.prefix / "x"], check=False).returncode
        settings = {"HOME": home, "TMPDIR": temporary}
        program = install.compile(tmp_path, wrapper=wrapper, env=settings, clean_env=True)
        install.assert_runs(program, small_models, wrapper)
    finally:
        run(["chmod", "-R", "u+w", install.prefix, home])
    assert list(temporary.glob("ferrule-*/fortran/*/ferrule.mod"))


@pytest.mark.parametrize("home", ["/dev/null", "relative"])
def test_without_a_home_a_temporary_cache_that_others_can_write_is_refused(
    installed, tmp_path, home
):
    cache = tmp_path / f"ferrule-{os.geteuid()}"
    cache.mkdir()
    cache.chmod(0o777)
    settings = {"HOME": home, "TMPDIR": tmp_path}
    done = run([installed.command, "fc"], env=settings, clean_env=True, check=False, cwd=tmp_path)
    assert done.returncode == 1 and f"{cache}: " in done.stderr and "FERRULE_CACHE" in done.stderr
    assert list(tmp_path.rglob("*")) == [cache]
