"""Changes to the standard library of a Python that the C library started for a host."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from ferrule._base.errors import check
from ferrule.capi import lib


def adapt_interpreter() -> None:
    _keep_extensions_on_their_own_blas()
    # A fork can corrupt an MPI host, and torch's import would cause two.
    _describe_platform_without_forking()
    with contextlib.suppress(ImportError):
        _find_libraries_without_forking()
        _open_libraries_through_links()


def _keep_extensions_on_their_own_blas() -> None:
    """Rebind each extension as it loads, since the module that imports it may compute at once."""
    create_module = ExtensionFileLoader.create_module

    def create_and_rebind(loader: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
        lib.ferrule_internal_blas_begin()
        try:
            return create_module(loader, spec)
        finally:
            check(lib.ferrule_internal_blas_end())

    ExtensionFileLoader.create_module = create_and_rebind  # type: ignore[method-assign, assignment]


def _describe_platform_without_forking() -> None:
    """Python 3.8 runs `uname -p` for any question about the platform."""
    if sys.version_info < (3, 9):
        system = os.uname()
        platform._uname_cache = platform.uname_result(*system, system.machine)


def _find_libraries_without_forking() -> None:
    """`find_library` runs `ldconfig -p`, which only prints a file that we can read."""
    import ctypes.util

    find_by_forking = ctypes.util.find_library

    def find_library(name: str) -> str | None:
        with contextlib.suppress(OSError):
            pattern = rb"[/\0](lib%s\.so\.[\d.]+)\0" % re.escape(os.fsencode(name))
            found = re.search(pattern, Path("/etc/ld.so.cache").read_bytes())
            if found:
                return os.fsdecode(found[1])
        return find_by_forking(name)

    ctypes.util.find_library = find_library


def _open_libraries_through_links() -> None:
    """A library opened through a link seeks its dependencies beside the link.

    Conda's torch gets away with that only thanks to the search path of the python program.
    """
    import ctypes

    initialise = ctypes.CDLL.__init__

    def initialise_or_follow(self: ctypes.CDLL, name: Any, *arguments: Any, **options: Any) -> None:
        try:
            initialise(self, name, *arguments, **options)
        except OSError:
            if not name or not os.path.isabs(name) or not os.path.islink(name):
                raise
            initialise(self, os.path.realpath(name), *arguments, **options)

    ctypes.CDLL.__init__ = initialise_or_follow  # type: ignore[method-assign]
