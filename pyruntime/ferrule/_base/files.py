"""Files that are written whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import tempfile
from pathlib import Path
from typing import BinaryIO, Iterator

from ferrule._base.errors import Error, Status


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
    """A folder under FERRULE_CACHE, the user's cache or the temporary folder, made if need be."""
    setting = os.environ.get("FERRULE_CACHE")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if not setting and os.path.isabs(home):
        folder = Path(home, "ferrule", name)
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    try:
        folder = Path(setting or _private_temporary_folder(), name).absolute()
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(
            Status.FILE,
            f"{error.filename}: cannot hold Ferrule's cache ({error.strerror}). Set FERRULE_CACHE "
            "to a folder that you can write to.",
        ) from error
    return folder


def _private_temporary_folder() -> Path:
    """The cache holds code, so a folder that somebody else could fill is refused."""
    folder = Path(tempfile.gettempdir(), f"ferrule-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.geteuid() or found.st_mode & 0o022:
        raise PermissionError(0, "others can write to it", str(folder))
    return folder
