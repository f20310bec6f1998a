"""What the C library runs first, in a Python that it has started or found running."""

from __future__ import annotations

import atexit
import os
import sys
import warnings

import ferrule
from ferrule._host import embedding, imports
from ferrule.capi import lib


def start(embedded: bool, version: str) -> None:
    """Connect the runtime to the library. `embedded` says that the library started this Python."""
    if version != ferrule.__version__:
        raise ImportError(f"the library is {version}, but the package is {ferrule.__version__}")
    imports.embedded = embedded
    if embedded:
        # Last, so that it can add packages such as the Poplar SDK's but never hide our own.
        sys.path += map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(":")))
        warnings.simplefilter("ignore")
        embedding.adapt_interpreter()
        # Its first import takes over SIGINT. Here the library is about to undo that.
        import signal  # noqa: F401
    else:
        atexit.register(lib.ferrule_internal_disconnect)

    from ferrule._runtime import connect

    connect()
