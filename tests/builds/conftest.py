import fcntl
import os
import shutil
import sys

import pytest

from builds.installs import Install, commit_copy, pip
from ferrule._cli import main

STRAYS = ["fortran/ferrule.mod", "fortran/ferrule.f90~", "pyruntime/ferrule/__pycache__/x.pyc"]


def build_wheel(folder):
    """From a git URL, in isolation, where every Fortran and C++ compiler fails."""
    url = commit_copy(folder / "checkout", STRAYS)
    absent = folder / "absent"
    absent.mkdir()
    for name in ("gfortran", "f95", "flang", "flang-new", "c++", "g++", "clang++"):
        (absent / name).symlink_to("/bin/false")
    settings = {"PATH": f"{absent}:{os.defpath}", "FC": "false", "CXX": "false"}
    pip(sys.executable, "wheel", "--no-deps", "--no-cache-dir", "-w", folder, url, env=settings)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built once for all of pytest-xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "wheel"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(folder.glob("*.whl")):
            build_wheel(folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    return Install.in_new_venv(tmp_path_factory.mktemp("installed") / "venv", wheel)


@pytest.fixture(scope="session")
def small_bundles(small_models, tmp_path_factory):
    """A folder with `dense.fpef`, and `flip.pt`, which is no bundle."""
    folder = tmp_path_factory.mktemp("bundles")
    shutil.copy(small_models / "flip.pt", folder)
    assert main(["compile", str(small_models / "dense.pt"), "-o", str(folder / "dense.fpef")]) == 0
    return folder
