"""`ferrule fc` and `ferrule cc`: the user's compiler, with Ferrule's flags added."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

import ferrule
from ferrule._base.errors import Error, Status
from ferrule._base.files import cache_folder
from ferrule._cli.dialects import Dialect, banner, dialect_of, interface_flags
from ferrule._host.toolchain import find_compiler

PACKAGE = Path(__file__).resolve().parent.parent
INCLUDE = PACKAGE / "include"
LIBRARY = PACKAGE / "lib"
FORTRAN = PACKAGE / "fortran"
LAMMPS = PACKAGE / "lammps"
GUARD = LIBRARY / "guard"

C_FLAGS = [f"-I{INCLUDE}"]
LINK_FLAGS = [f"-L{LIBRARY}", "-lferrule", f"-Wl,-rpath,{LIBRARY}"]
STATIC_LINK_FLAGS = [str(LIBRARY / "libferrule.a"), "-lm", "-lpthread"]

_STATIC = {"-static", "--static", "-static-pie", "-Bstatic"}
#: The release of FTorch that the module `ftorch` stands in for.
_FTORCH_VERSION = "1.1.0"
_NO_LINK = {"-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"}
_PKG_CONFIG = """\
Name: Ferrule for Fortran
Description: Ferrule's modules, built by {compiler}
Version: {version}
Cflags: {compile_flags}
Libs: {link_flags}
Libs.private: -lm -lpthread
"""


def fortran_sources() -> list[Path]:
    """In the order in which they must be compiled."""
    return [FORTRAN / name for name in (FORTRAN / "sources.txt").read_text().split()]


@dataclass(frozen=True)
class Modules:
    """One compiler's module files and `libferrule_fortran.a`."""

    compiler: Sequence[str]
    folder: Path
    dialect: Dialect

    def compile_flags(self) -> list[str]:
        guard = [f"-B{GUARD}"] if self.dialect.miscompiles_views else []
        return [f"-I{self.folder}", *guard]

    def link_flags(self, static: bool = False) -> list[str]:
        library = map(self.dialect.link_flag, _library_flags(self.compiler, static))
        return [f"-L{self.folder}", "-lferrule_fortran", *library]


def _library_flags(compiler: Sequence[str], static: bool) -> list[str]:
    if static:
        return STATIC_LINK_FLAGS
    # Conda's compilers link against a glibc of their own, older than the one that programs run on
    # and that our library was built for. They take its newer names for missing.
    sysroot = subprocess.run([*compiler, "-print-sysroot"], capture_output=True)
    has_own_glibc = sysroot.returncode == 0 and sysroot.stdout.strip() not in (b"", b"/")
    return [*LINK_FLAGS, "-Wl,--allow-shlib-undefined"] if has_own_glibc else LINK_FLAGS


def _fingerprint(command: Sequence[str], version: str) -> str:
    digest = hashlib.sha256(repr((command, version, LIBRARY, ferrule.__version__)).encode())
    for path in sorted(FORTRAN.rglob("*.*")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _compile_modules(command: Sequence[str], modules: Modules, folder: Path) -> None:
    sources = fortran_sources()
    if not shutil.which("ar"):
        raise Error(Status.RUNTIME, "ar is not on PATH. Install binutils.")
    for step in (
        [*command, *modules.dialect.module_flags, "-c", *map(str, sources)],
        ["ar", "rcs", "libferrule_fortran.a", *(f"{source.stem}.o" for source in sources)],
    ):
        done = subprocess.run(step, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Error(
                Status.RUNTIME,
                f"{command[0]} could not build Ferrule's modules: {modules.dialect.shortcoming}.\n"
                f"{done.stdout}{done.stderr}",
            )
    for name, version in (("ferrule-fortran", ferrule.__version__), ("ftorch", _FTORCH_VERSION)):
        description = _PKG_CONFIG.format(
            compiler=shlex.join(command),
            version=version,
            compile_flags=shlex.join(modules.compile_flags()),
            link_flags=shlex.join(modules.link_flags()),
        )
        (folder / f"{name}.pc").write_text(description)


def build_modules(compiler: Sequence[str], flags: Sequence[str] = ()) -> Modules:
    """Builds them once for each compiler."""
    program = os.path.abspath(shutil.which(compiler[0]) or compiler[0])
    command = [program, *compiler[1:], *interface_flags(flags)]
    version = banner(compiler)
    folder = cache_folder("fortran") / _fingerprint(command, version)
    modules = Modules(compiler, folder, dialect_of(version))
    if folder.exists():
        return modules
    try:
        # Built aside and renamed, since `make -j` starts several of us at once.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            build = Path(scratch, "build")
            build.mkdir(mode=0o700)
            _compile_modules(command, modules, build)
            for path in build.iterdir():
                path.chmod(0o600)
            build.rename(folder)
    except OSError as error:
        if not folder.exists():
            raise Error(
                Status.FILE,
                f"the modules cannot be built in {folder.parent} ({error.strerror}). Set "
                "FERRULE_CACHE to a folder that you can write to.",
            ) from error
    return modules


def _links(arguments: Sequence[str]) -> bool:
    return not _NO_LINK.intersection(arguments) and any(not a.startswith("-") for a in arguments)


def _is_static(arguments: Sequence[str]) -> bool:
    return bool(_STATIC.intersection(arguments))


def run_fortran(arguments: Sequence[str]) -> int:
    compiler = find_compiler("FC")
    modules = build_modules(compiler, arguments)
    link = modules.link_flags(_is_static(arguments)) if _links(arguments) else []
    return subprocess.call([*compiler, *arguments, *modules.compile_flags(), *link])


def run_c(arguments: Sequence[str]) -> int:
    is_cpp = any(argument.endswith((".cpp", ".cc", ".cxx", ".C")) for argument in arguments)
    compiler = find_compiler("CXX" if is_cpp else "CC")
    link = _library_flags(compiler, _is_static(arguments)) if _links(arguments) else []
    return subprocess.call([*compiler, *arguments, *C_FLAGS, *link])
