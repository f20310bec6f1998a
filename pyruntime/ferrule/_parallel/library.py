"""Binds mpi4py to the MPI library that the host has started, and never to another."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any, Iterator

from ferrule._base.errors import Error, Status, describe
from ferrule._host import imports

_MPICH_WORLD = 0x44000000


class _Place(ctypes.Structure):
    """Dl_info"""

    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def _file_of(library: ctypes.CDLL) -> str:
    """Where MPI is defined for `library`. Profilers replace the MPI_ names, but not these."""
    function = getattr(library, "PMPI_Initialized", None) or library.MPI_Initialized
    place = _Place()
    ctypes.CDLL(None).dladdr(function, ctypes.byref(place))
    return os.path.realpath(os.fsdecode(place.file or b""))


def _loaded_libraries() -> Iterator[ctypes.CDLL]:
    yield ctypes.CDLL(None)
    # A plugin, or a Python host, may have opened MPI without making its symbols global.
    mapped = Path("/proc/self/maps").read_text(errors="surrogateescape")
    for path in dict.fromkeys(re.findall(r"/.*/libmpi[^/\n]*\.so[.\d]*$", mapped, re.MULTILINE)):
        yield ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY)


def _is_started(library: ctypes.CDLL) -> bool:
    flag = ctypes.c_int(0)
    if hasattr(library, "MPI_Initialized"):
        library.MPI_Initialized(ctypes.byref(flag))
    return bool(flag.value)


@functools.lru_cache(maxsize=None)
def _host_library() -> ctypes.CDLL:
    for library in _loaded_libraries():
        if _is_started(library):
            return library
    raise Error(
        Status.RUNTIME,
        "a communicator was passed, but MPI has not been initialised in this process, and Ferrule "
        "never does that. Call MPI_Init first, in a program that links MPI as a shared library.",
    )


def _require_same_library(host: str) -> None:
    """Opening mpi4py's extension runs none of its code. Importing it would call the wrong MPI."""
    remedy = (
        f"Build it for the program's MPI with: MPICC=<that MPI's mpicc> {sys.executable} -m pip "
        "install --force-reinstall --no-cache-dir --no-binary mpi4py mpi4py"
    )
    try:
        spec: Any = importlib.util.find_spec("mpi4py.MPI")
        own = _file_of(ctypes.CDLL(spec.origin, os.RTLD_LAZY | os.RTLD_LOCAL))
    except Exception as error:
        raise Error(
            Status.RUNTIME,
            f"the program uses the MPI library {host}, but mpi4py is built for another "
            f"({describe(error)}). {remedy}",
        ) from error
    if own != host:
        raise Error(
            Status.RUNTIME,
            f"the program uses the MPI library {host}, but mpi4py would use {own}. {remedy}",
        )


@functools.lru_cache(maxsize=None)
def _bind() -> Any:
    with imports.undisturbed():
        host = _file_of(_host_library())
        hint = imports.install_hint("mpi4py")
        package = imports.require("mpi4py", hint)
        _require_same_library(host)
        if "mpi4py.MPI" not in sys.modules:
            # By default it would also replace the error handlers of the host's communicators.
            package.rc(initialize=False, finalize=False, errors="default")
        return imports.require("mpi4py.MPI", hint)


def require_mpi() -> Any:
    """The module `mpi4py.MPI`, for an MPI that is running."""
    mpi = _bind()
    if mpi.Is_finalized():
        raise Error(Status.RUNTIME, "MPI has been finalised. Make this call before MPI_Finalize.")
    return mpi


def _may_be_communicator(handle: int) -> bool:
    """As far as one can tell without calling MPI on it, which aborts if it is none."""
    library = _host_library()
    if hasattr(library, "ompi_mpi_comm_world"):
        library.MPI_Comm_f2c.restype = ctypes.c_void_p
        return bool(library.MPI_Comm_f2c(handle))
    if require_mpi().COMM_WORLD.py2f() == _MPICH_WORLD:
        return handle >> 26 & 15 == _MPICH_WORLD >> 26 & 15  # These bits hold an object's type.
    return True


def communicator_for(handle: int) -> Any:
    """The mpi4py communicator for a Fortran handle."""
    mpi = require_mpi()
    comm = mpi.Comm.f2py(handle) if _may_be_communicator(handle) else mpi.COMM_NULL
    if comm == mpi.COMM_NULL:
        raise Error(
            Status.ARGUMENT,
            f"comm is {handle}, which is null, freed or no communicator. Pass one that this rank "
            "belongs to: with mpi_f08 its MPI_VAL, and in C the result of MPI_Comm_c2f.",
        )
    if comm.Is_inter():
        raise Error(Status.ARGUMENT, "comm is an intercommunicator. Merge it first.")
    return comm
