"""The Poplar SDK's modules, which alone can read and run Graphcore's files."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from types import ModuleType
from typing import Iterator

from ferrule import _host
from ferrule._errors import Error, Status, describe
from ferrule._source import Source


def require(name: str) -> ModuleType:
    version = "{}.{}".format(*sys.version_info)
    return _host.require(
        name,
        "Graphcore's files need the Poplar SDK: source its enable script, which puts popef and "
        "model_runtime on PYTHONPATH, and install Ferrule in the Python that the SDK was built for "
        f"(3.8 for SDK 3.4; this is {version}).",
    )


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


def path_of(source: Source, files: contextlib.ExitStack) -> str:
    """The SDK reads only files, so content goes into one that lasts as long as `files`."""
    if source.content is None:
        return source.name
    file = files.enter_context(tempfile.NamedTemporaryFile(suffix=".popef"))  # noqa: SIM115
    file.write(source.content)
    file.flush()
    return file.name
