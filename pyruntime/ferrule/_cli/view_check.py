"""Refuses the one use of `ferrule_view` that gfortran miscompiles without a word.

For `ferrule_view(cells%t)`, where `cells` is a whole allocatable or pointer array, gfortran adds
the offset of `t` to the address in the caller's own descriptor. Nothing shows this at run time, but
the compiler's first intermediate form does.
"""

from __future__ import annotations

import re
import subprocess
from pathlib import Path
from typing import Sequence

from ferrule._base.errors import Error, Status

_FORTRAN_SUFFIXES = {".f", ".for", ".fpp", ".f90", ".f95", ".f03", ".f08"}
_LOCATION = re.compile(r"\[([^\[\]]+:\d+):\d+[^\[\]]*\] ")
# Harmless in the temporary descriptors, which are named parm.N.
_SHIFT = re.compile(r"\s*(?!parm\.\d)(\S.*(?:\.|->)data) = \(void \*\) &.*\1\b")


def _may_view_components(argument: str) -> bool:
    path = Path(argument)
    if path.suffix.lower() not in _FORTRAN_SUFFIXES or not path.is_file():
        return False
    source = path.read_bytes().lower()
    return b"ferrule_view" in source and b"%" in source


def check_views(command: Sequence[str]) -> None:
    """Raise if the Fortran compiler's `command` would corrupt an array by taking a view of it."""
    if not any(map(_may_view_components, command[1:])):
        return
    # Another compiler rejects these flags and prints no such form.
    dump = subprocess.run(
        [*command, "-fsyntax-only", "-fdump-tree-original-lineno=stdout"],
        capture_output=True,
        text=True,
        errors="replace",
    ).stdout
    shifted_at = None
    for line in dump.splitlines():
        location = _LOCATION.search(line)
        if not location:
            continue
        statement = _LOCATION.sub("", line)
        if _SHIFT.match(statement):
            shifted_at = location.group(1)
        elif "ferrule_view_" in statement and location.group(1) == shifted_at:
            raise Error(
                Status.ARGUMENT,
                f"{shifted_at}: gfortran miscompiles a view of a component of a whole allocatable "
                "or pointer array, such as ferrule_view(cells%t), and would corrupt that array. "
                "Write out its axes: ferrule_view(cells(:)%t).",
            )
