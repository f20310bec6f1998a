"""Builds the plugin, once for each LAMMPS."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ferrule._base.errors import Error, Status
from ferrule._base.files import cache_folder, locked
from ferrule._cli import compilers
from ferrule._cli.lammps.installation import Lammps
from ferrule._host.toolchain import find_compiler

#: LAMMPS loads the files of a folder that end in "plugin.so".
_NAME = "ferruleplugin.so"
#: The first release with the neighbour requests and the messages that the pair style uses.
_OLDEST = 20220623


def build(lammps: Lammps, source: str | None) -> Path:
    """Returns the plugin's folder. A run that finds it built needs no compiler."""
    _require_support(lammps)
    headers = _named_headers(lammps, Path(source)) if source else None
    folder = cache_folder(f"lammps/{_fingerprint(lammps)}")
    with locked(folder / "lock"):
        if not (folder / _NAME).exists():
            _compile(lammps, headers or _installed_headers(lammps), folder)
    return folder


def _require_support(lammps: Lammps) -> None:
    if lammps.version_number < _OLDEST:
        raise Error(
            Status.RUNTIME,
            f"{lammps.program} is LAMMPS of {lammps.date}. Use that of 23 Jun 2022 or a later one.",
        )
    if not lammps.takes_plugins:
        raise Error(
            Status.RUNTIME,
            f"{lammps.program} was built without the PLUGIN package. Build it with -D "
            "PKG_PLUGIN=on, or compile the pair style into it as docs/potentials.md says.",
        )


def _fingerprint(lammps: Lammps) -> str:
    binary = os.stat(lammps.library("liblammps") or lammps.program)
    facts = (lammps.date, lammps.update, lammps.sizes_flag, lammps.mpi, compilers.LIBRARY)
    digest = hashlib.sha256(repr((facts, binary.st_size, binary.st_mtime_ns)).encode())
    for path in sorted([*compilers.LAMMPS.iterdir(), *compilers.INCLUDE.iterdir()]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _installed_headers(lammps: Lammps) -> Path:
    """They lie beside the library in PyPI's package, and under the prefix after `make install`."""
    library = lammps.library("liblammps")
    if library:
        for folder in list(library.parents)[:3]:
            if (folder / "include" / "lammps" / "pair.h").exists():
                return folder / "include" / "lammps"
    raise Error(
        Status.FILE,
        f"{lammps.program} was installed without its C++ headers. Get the source of LAMMPS "
        f"{_release(lammps.date, lammps.update)}, and name its folder with --source.",
    )


def _release(date: str, update: str) -> str:
    return f"{date} ({update})" if update else date


def _named_headers(lammps: Lammps, source: Path) -> Path:
    headers = (source / "src" if (source / "src").is_dir() else source).absolute()
    if not all((headers / name).is_file() for name in ("pair.h", "version.h")):
        raise Error(
            Status.FILE,
            f"{source}: has no src/pair.h and src/version.h. Name the top of LAMMPS's source tree.",
        )
    text = (headers / "version.h").read_text(errors="replace")
    defined = dict(re.findall(r'^#define (\w+) "(.*)"', text, re.MULTILINE))
    release = (defined.get("LAMMPS_VERSION", ""), defined.get("LAMMPS_UPDATE", ""))
    if release != (lammps.date, lammps.update):
        raise Error(
            Status.FILE,
            f"{source}: is the source of LAMMPS {_release(*release)}, but {lammps.program} is "
            f"{_release(lammps.date, lammps.update)}. Use the source of that very release.",
        )
    return headers


def _compiler_with_mpi(lammps: Lammps, headers: Path) -> tuple[list[str], list[str]]:
    """The command, and the flags with which it finds mpi.h."""
    if "STUBS" in lammps.mpi:
        return find_compiler("CXX"), [f"-I{headers / 'STUBS'}"]
    library = lammps.library("libmpi.")
    include = library and library.parent.parent / "include"
    if include and (include / "mpi.h").exists() and not os.environ.get("MPICXX"):
        return find_compiler("CXX"), [f"-I{include}"]
    wrapper = shlex.split(os.environ.get("MPICXX") or "mpicxx")
    if not wrapper or not shutil.which(wrapper[0]):
        raise Error(
            Status.RUNTIME,
            f"the headers of LAMMPS's MPI ({lammps.mpi}) were not found. Set MPICXX to its mpicxx.",
        )
    return wrapper, []


def _compile(lammps: Lammps, headers: Path, folder: Path) -> None:
    compiler, mpi_flags = _compiler_with_mpi(lammps, headers)
    print(f"ferrule lammps: building the plugin for LAMMPS {lammps.date} ...", file=sys.stderr)
    flags = [
        # LAMMPS's headers come first, since MPI's folder may hold another package's atom.h.
        *("-std=c++17", "-O2", "-shared", "-fPIC", f"-I{headers}", *compilers.C_FLAGS, *mpi_flags),
        *("-DMPICH_SKIP_MPICXX", "-DOMPI_SKIP_MPICXX", *lammps.sizes_flag.split()),
        f"-DBUILT_FOR_VERSION={lammps.version_number}",
        f"-DBUILT_FOR_OPEN_MPI={int('Open MPI' in lammps.mpi)}",
    ]
    sources = sorted(map(str, compilers.LAMMPS.glob("*.cpp")))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = os.path.join(scratch, _NAME)
        command = [*compiler, *flags, *sources, "-o", built, *compilers.LINK_FLAGS]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Error(
                Status.RUNTIME,
                f"{compiler[0]} could not build the plugin from the headers in {headers}. It needs "
                f"C++17.\n{done.stderr[:3000]}",
            )
        os.replace(built, folder / _NAME)
