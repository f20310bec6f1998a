"""Files that are written whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
from pathlib import Path
from typing import BinaryIO, Iterator

from ferrule._errors import Error, Status


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends without an error."""
    target = os.path.realpath(path)
    partial = f"{target}.{secrets.token_hex(4)}.partial"
    try:
        with open(partial, "x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise Error(
            Status.FILE,
            f"{os.fspath(path)}: cannot be written ({error.strerror}). Check its folder and the "
            "free space. Any earlier file of that name is unchanged.",
        ) from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def cache_folder(name: str) -> Path:
    """A folder under FERRULE_CACHE, or else under the user's cache, made if need be."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("FERRULE_CACHE") or Path(home, "ferrule"), name).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(
            Status.FILE,
            f"{folder}: cannot be created ({error.strerror}). Set FERRULE_CACHE to a folder that "
            "you can write to.",
        ) from error
    return folder
