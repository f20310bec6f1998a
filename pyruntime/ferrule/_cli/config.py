"""`ferrule config`"""

from __future__ import annotations

import argparse
import os
import shlex
from typing import Callable, Sequence

from ferrule._cli import compilers
from ferrule._host.toolchain import find_compiler


def _modules() -> compilers.Modules:
    flags = shlex.split(os.environ.get("FFLAGS", ""))
    return compilers.build_modules(find_compiler("FC"), flags)


_SETTINGS: dict[str, tuple[str, Callable[[], Sequence[object]]]] = {
    "cflags": ("flags that compile C and C++", lambda: compilers.C_FLAGS),
    "libs": ("flags that link C and C++", lambda: compilers.LINK_FLAGS),
    "fflags": ("flags that compile Fortran with $FC", lambda: _modules().compile_flags()),
    "flibs": ("flags that link Fortran with $FC", lambda: _modules().link_flags()),
    "fortran-sources": ("the modules' sources, in build order", compilers.fortran_sources),
    "includedir": ("the folder of ferrule.h", lambda: [compilers.INCLUDE]),
    "libdir": ("the folder of libferrule.so", lambda: [compilers.LIBRARY]),
    "cmakedir": ("the value for Ferrule_DIR", lambda: [compilers.LIBRARY / "cmake" / "Ferrule"]),
    "pkgconfigdir": ("the folder of ferrule.pc", lambda: [compilers.LIBRARY / "pkgconfig"]),
    "moduledir": (
        "the folder of $FC's module files and ferrule-fortran.pc",
        lambda: [_modules().folder],
    ),
    "lammpsdir": ("the folder of the pair style's sources", lambda: [compilers.LAMMPS]),
    "guarddir": ("the value for gfortran's -B, which checks views", lambda: [compilers.GUARD]),
}
# These run the Fortran compiler, so they are shown only when asked for.
_NEED_COMPILER = ("fflags", "flibs", "moduledir")


def configure(parser: argparse.ArgumentParser) -> None:
    for name, (summary, _) in _SETTINGS.items():
        parser.add_argument(
            f"--{name}", dest="wanted", action="append_const", const=name, help=summary
        )


def _value(name: str) -> str:
    words = map(str, _SETTINGS[name][1]())
    return next(words) if name.endswith("dir") else shlex.join(words)


def run(arguments: argparse.Namespace) -> None:
    if arguments.wanted:
        print(*map(_value, arguments.wanted))
        return
    for name, (summary, _) in _SETTINGS.items():
        print(f"--{name:16}", f"({summary})" if name in _NEED_COMPILER else _value(name))
