"""`ferrule fc` and `ferrule cc`: the user's compiler, with Ferrule's flags added."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Sequence

import ferrule
from ferrule._base.errors import Error, Status
from ferrule._base.files import cache_folder
from ferrule._cli.view_check import check_views
from ferrule._host.toolchain import find_compiler

PACKAGE = Path(__file__).resolve().parent.parent
INCLUDE = PACKAGE / "include"
LIBRARY = PACKAGE / "lib"
FORTRAN = PACKAGE / "fortran"

C_FLAGS = [f"-I{INCLUDE}"]
LINK_FLAGS = [f"-L{LIBRARY}", "-lferrule", f"-Wl,-rpath,{LIBRARY}"]

_NO_LINK = {"-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"}
# These change the modules' interfaces or symbol names, so the modules are built with them too.
_INTERFACE_FLAG = re.compile(
    r"-fdefault-\w+-\d+|-f(real|integer)-\d+-\w+-\d+|-[ir]8|-f(no-)?(second-)?underscor\w+"
    r"|-f(no-)?f2c"
)
_PKG_CONFIG = """\
Name: Ferrule for Fortran
Description: Ferrule's modules, built by {compiler}
Version: {version}
Cflags: -I${{pcfiledir}}
Libs: -L${{pcfiledir}} -lferrule_fortran {libraries}
"""


def fortran_sources() -> list[Path]:
    """In the order in which they must be compiled."""
    return [FORTRAN / name for name in (FORTRAN / "sources.txt").read_text().split()]


def _fingerprint(command: Sequence[str]) -> str:
    version = subprocess.run([*command, "--version"], capture_output=True).stdout
    digest = hashlib.sha256(repr((command, version, LIBRARY, ferrule.__version__)).encode())
    for path in sorted(FORTRAN.rglob("*.*")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _compile_modules(command: Sequence[str], folder: Path) -> None:
    sources = fortran_sources()
    for step in (
        [*command, "-O2", "-fPIC", f"-I{FORTRAN}", "-c", *map(str, sources)],
        ["ar", "rcs", "libferrule_fortran.a", *(f"{source.stem}.o" for source in sources)],
    ):
        if not shutil.which(step[0]):
            raise Error(Status.RUNTIME, f"{step[0]} is not on PATH. Install binutils.")
        done = subprocess.run(step, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Error(
                Status.RUNTIME,
                f"{step[0]} could not build Ferrule's modules, which need Fortran 2018 "
                f"(gfortran 12 or later, for instance):\n{done.stdout}{done.stderr}",
            )
    description = _PKG_CONFIG.format(
        compiler=shlex.join(command), version=ferrule.__version__, libraries=shlex.join(LINK_FLAGS)
    )
    (folder / "ferrule-fortran.pc").write_text(description)


def build_modules(compiler: Sequence[str], flags: Sequence[str] = ()) -> Path:
    """The folder with this compiler's module files and `libferrule_fortran.a`, built once."""
    program = os.path.abspath(shutil.which(compiler[0]) or compiler[0])
    command = [program, *compiler[1:], *filter(_INTERFACE_FLAG.fullmatch, flags)]
    folder = cache_folder("fortran") / _fingerprint(command)
    if folder.exists():
        return folder
    try:
        # Built aside and renamed, since `make -j` starts several of us at once.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            build = Path(scratch, "build")
            build.mkdir()
            _compile_modules(command, build)
            build.rename(folder)
    except OSError as error:
        if not folder.exists():
            raise Error(
                Status.FILE,
                f"the modules cannot be built in {folder.parent} ({error.strerror}). Set "
                "FERRULE_CACHE to a folder that you can write to.",
            ) from error
    return folder


def fortran_link_flags(modules: Path) -> list[str]:
    return [f"-L{modules}", "-lferrule_fortran", *LINK_FLAGS]


def _links(arguments: Sequence[str]) -> bool:
    return not _NO_LINK.intersection(arguments) and any(not a.startswith("-") for a in arguments)


def run_fortran(arguments: Sequence[str]) -> int:
    compiler = find_compiler("FC")
    modules = build_modules(compiler, arguments)
    check_views([*compiler, *arguments, f"-I{modules}"])
    link = fortran_link_flags(modules) if _links(arguments) else []
    return subprocess.call([*compiler, *arguments, f"-I{modules}", *link])


def run_c(arguments: Sequence[str]) -> int:
    is_cpp = any(argument.endswith((".cpp", ".cc", ".cxx", ".C")) for argument in arguments)
    compiler = find_compiler("CXX" if is_cpp else "CC")
    link = LINK_FLAGS if _links(arguments) else []
    return subprocess.call([*compiler, *arguments, *C_FLAGS, *link])
