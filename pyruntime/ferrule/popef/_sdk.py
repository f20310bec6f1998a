"""The Poplar SDK's modules, which alone can read and run Graphcore's files."""

from __future__ import annotations

import contextlib
import sys
from types import ModuleType
from typing import Iterator

from ferrule._base.errors import Error, Status, describe
from ferrule._host import imports


def require(name: str) -> ModuleType:
    remedy = (
        "Graphcore's files need the Poplar SDK: source its enable script, which puts popef and "
        "model_runtime on PYTHONPATH, and install Ferrule in the Python that the SDK was built for "
        f"(3.8 for SDK 3.4; this is {sys.version_info[0]}.{sys.version_info[1]})."
    )
    module = imports.require(name, remedy)
    if hasattr(module, "__path__") and not getattr(module, "__file__", None):
        del sys.modules[name]
        raise Error(Status.RUNTIME, f"{name} is only a folder of that name. {remedy}")
    return module


def is_enabled(name: str) -> bool:
    try:
        require(name)
    except Error:
        return False
    return True


@contextlib.contextmanager
def failing_with(status: Status, what: str, remedy: str) -> Iterator[None]:
    """Turn the SDK's exceptions, whose classes are not documented, into one status."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Error(status, f"{what} ({describe(error)}). {remedy}") from None
