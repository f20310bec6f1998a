"""Each way of installing Ferrule, and each kind of Python, serves a Fortran program."""

import shutil
import sys
from pathlib import Path

import pytest

from builds.installs import Install, borrowed_packages, commit_copy, pip
from support.environments import install_checkout
from support.programs import run

pytestmark = pytest.mark.slow

SYSTEM_PYTHON = Path("/usr/bin/python3")
VERSION = "{}.{}".format(*sys.version_info)


def assert_serves(install, models, folder):
    install.assert_runs(install.compile(folder), models)


def test_a_path(small_models, tmp_path):
    install_checkout(tmp_path / "venv")
    assert_serves(Install.borrowing_torch(tmp_path / "venv"), small_models, tmp_path)


def test_a_git_url_in_a_venv_of_copies(small_models, tmp_path):
    url = commit_copy(tmp_path / "checkout")
    install = Install.in_new_venv(tmp_path / "venv", url, options=["--copies"])
    shutil.rmtree(tmp_path / "checkout")
    assert_serves(install, small_models, tmp_path)


def test_an_sdist(small_models, tmp_path):
    commit_copy(tmp_path / "checkout")
    script = "import mesonpy, sys; mesonpy.build_sdist(sys.argv[1])"
    run([sys.executable, "-c", script, tmp_path], cwd=tmp_path / "checkout")
    shutil.rmtree(tmp_path / "checkout")
    install = Install.in_new_venv(tmp_path / "venv", next(tmp_path.glob("*.tar.gz")))
    assert_serves(install, small_models, tmp_path)


@pytest.mark.parametrize("scheme", ["user", "target"])
def test_an_install_with_no_interpreter_beside_it(wheel, small_models, tmp_path, scheme):
    install = Install(tmp_path / scheme)
    if scheme == "user":
        options, settings = ["--user"], {"PYTHONUSERBASE": install.prefix}
    else:
        options, settings = ["--target", install.prefix], {"PYTHONPATH": install.prefix}
    options += ["--no-deps", "--ignore-installed", "--break-system-packages"]
    pip(sys._base_executable, "install", *options, wheel, env=settings)
    package = next(install.prefix.rglob("ferrule/_boot.py")).parent
    (package.parent / "borrowed.pth").write_text(borrowed_packages())
    settings = {"PYTHONPATH": ":".join([str(package.parent), *borrowed_packages().split("\n")])}
    install.assert_runs(install.compile(tmp_path, env=settings), small_models)


@pytest.fixture(scope="module")
def system_python():
    if not run([SYSTEM_PYTHON, "--version"]).stdout.startswith(f"Python {VERSION}."):
        pytest.skip("the system's Python cannot borrow this environment's torch")
    return SYSTEM_PYTHON.resolve()


def test_the_systems_python_builds_and_serves(system_python, small_models, tmp_path):
    url = commit_copy(tmp_path / "checkout")
    install = Install.in_new_venv(tmp_path / "venv", url, system_python)
    assert_serves(install, small_models, tmp_path)


def test_a_python_without_its_shared_library_names_the_package(
    system_python, wheel, small_models, tmp_path
):
    """Debian's interpreter does not need the library, so a copy of it runs where there is none."""
    python = tmp_path / "usr" / "bin" / system_python.name
    python.parent.mkdir(parents=True)
    shutil.copy(system_python, python)
    (tmp_path / "usr" / "lib").mkdir()
    (tmp_path / "usr" / "lib" / python.name).symlink_to(f"/usr/lib/{python.name}")
    install = Install.in_new_venv(tmp_path / "venv", wheel, python)
    failed = run([install.compile(tmp_path)], cwd=small_models, clean_env=True, check=False)
    examined = run([install.command, "doctor"], check=False)
    for done, report in ((failed, failed.stderr), (examined, examined.stdout)):
        assert done.returncode == 1 and f"apt install libpython{VERSION}" in report
