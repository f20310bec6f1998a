"""What the C library runs first, in a Python that it has started or found running."""

from __future__ import annotations

import atexit
import os
import sys
import warnings
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType

import ferrule
from ferrule import _host
from ferrule.capi import lib


def _keep_extensions_on_their_own_blas() -> None:
    """Rebind each extension as it loads, since the module that imports it may compute at once."""
    create_module = ExtensionFileLoader.create_module

    def create_and_rebind(loader: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
        lib.ferrule_internal_blas_begin()
        try:
            return create_module(loader, spec)
        finally:
            lib.ferrule_internal_blas_end()

    ExtensionFileLoader.create_module = create_and_rebind  # type: ignore[method-assign, assignment]


def start(embedded: bool, version: str) -> None:
    """Connect the runtime to the library. `embedded` says that the library started this Python."""
    if version != ferrule.__version__:
        raise ImportError(f"the library is {version}, but the package is {ferrule.__version__}")
    _host.embedded = embedded
    if embedded:
        # Last, so that it can add packages such as the Poplar SDK's but never hide our own.
        sys.path += map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(":")))
        warnings.simplefilter("ignore")
        _keep_extensions_on_their_own_blas()
        # Its first import takes over SIGINT. Here the library is about to undo that.
        import signal  # noqa: F401
    else:
        atexit.register(lib.ferrule_internal_disconnect)

    from ferrule._runtime import connect

    connect()
