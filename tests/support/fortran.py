"""Fortran compilers, and the output of programs that use tests/fortran/checks.inc."""

import re
import shutil
from pathlib import Path

import pytest

FLANG = "flang-new-19" if shutil.which("flang-new-19") else "flang"
#: The status after `error stop` with a message: gfortran's and flang's, and ifx's.
ERROR_STOPS = (1, 128)


def require_ifx():
    """The one on PATH, or the one that tools/ensure-ifx installs."""
    ifx = shutil.which("ifx") or Path.home() / ".cache/ferrule-tests/ifx/bin/ifx"
    if not Path(ifx).exists():
        pytest.skip("ifx is not installed")
    return str(ifx)


def assert_checks_passed(done):
    assert re.findall("^FAIL .*", done.stdout, re.MULTILINE) == [], done.stdout
    assert done.stdout.startswith("pass ") and done.stdout.endswith("\ndone\n")
