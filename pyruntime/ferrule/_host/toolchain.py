"""The user's compilers."""

from __future__ import annotations

import os
import shlex
import shutil

from ferrule._base.errors import Error, Status

_CANDIDATES = {
    "FC": ("gfortran", "flang", "flang-new", "ifx", "nvfortran"),
    "CC": ("cc", "gcc", "clang"),
    "CXX": ("c++", "g++", "clang++"),
}


def find_compiler(variable: str) -> list[str]:
    """The command in $FC, $CC or $CXX. FERRULE_FC and its like come first."""
    os.environ.setdefault("PATH", os.defpath)  # without one, GCC cannot find its own parts
    for setting in (f"FERRULE_{variable}", variable):
        command = shlex.split(os.environ.get(setting, ""))
        # `make FC="ferrule fc"` passes that setting on to us.
        if command and "ferrule" not in map(os.path.basename, command):
            if not shutil.which(command[0]):
                raise Error(
                    Status.RUNTIME,
                    f'{setting} is "{command[0]}", which is not on PATH. Correct it.',
                )
            return command
    for name in _CANDIDATES[variable]:
        if shutil.which(name):
            return [name]
    raise Error(
        Status.RUNTIME,
        f"no compiler was found. Install {_CANDIDATES[variable][0]}, or set {variable} to yours.",
    )
