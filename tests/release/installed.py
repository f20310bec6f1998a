"""Where the installed package says that its parts are, and what compilers make of them."""

import functools
import shlex
import tempfile
from pathlib import Path

from support.programs import ferrule_command, run


@functools.lru_cache(maxsize=None)
def _config():
    return dict(line.split(None, 1) for line in ferrule_command("config").stdout.splitlines())


def config(flag):
    return shlex.split(_config()[flag])


def header():
    return Path(_config()["--includedir"], "ferrule.h")


def library():
    return Path(_config()["--libdir"], "libferrule.so")


def fortran_prototypes():
    """The modules' bind(c) interfaces and types, as C."""
    command = ["gfortran", "-fsyntax-only", "-fc-prototypes", *config("--fortran-sources")]
    with tempfile.TemporaryDirectory() as folder:
        return run(command, cwd=folder).stdout
