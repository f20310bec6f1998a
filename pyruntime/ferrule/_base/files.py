"""Files that are written whole or not at all, and the folders of the cache."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import secrets
import shutil
import stat
import tempfile
from pathlib import Path
from typing import BinaryIO, Collection, Iterator

from ferrule._base.errors import Error, Status
from ferrule._base.options import variable

#: Suffixes that promise a format in which Ferrule writes no model.
_FOREIGN = {
    **{".onnx": "ONNX", ".ort": "ONNX", ".pb": "TensorFlow", ".tflite": "TensorFlow Lite"},
    **{".h5": "HDF5", ".hdf5": "HDF5", ".keras": "Keras", ".nc": "netCDF", ".mat": "MATLAB"},
    **{".safetensors": "safetensors", ".pkl": "a pickle", ".joblib": "joblib", ".gz": "gzip"},
    **{".npz": "NumPy", ".npy": "NumPy", ".csv": "CSV", ".txt": "text", ".json": "JSON"},
}


def refuse_foreign_name(path: str | os.PathLike[str], what: str, own: Collection[str] = ()) -> None:
    """A file must not have a name that promises another format than `what` it will hold."""
    suffix = Path(path).suffix.lower()
    if suffix in _FOREIGN and suffix not in own:
        raise Error(
            Status.ARGUMENT,
            f"{os.fspath(path)}: its name stands for {_FOREIGN[suffix]}, but this writes {what}. "
            "Choose another name.",
        )


def cannot_open(path: str, error: OSError) -> Error:
    advice = _as_typed(path) or "Check the path."
    if not _as_typed(path) and not os.path.isabs(path):
        advice += f" It is relative to {os.getcwd()}."
    return Error(Status.FILE, f"{path}: cannot be opened ({error.strerror}). {advice}")


def _as_typed(path: str) -> str:
    """What a shell would have done to the path, had there been one."""
    if path.startswith("~"):
        return f"Only a shell expands ~ to a home directory. Write {os.path.expanduser(path)}."
    if os.path.expandvars(path) != path:
        return f"Only a shell expands variables. Write {os.path.expandvars(path)}."
    if path != path.strip(" \t\r\n\"'"):
        return f"The path, {path!r}, has blanks or quotes around it. Remove them."
    return ""


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends without an error.

    It keeps an earlier file's permissions, unless it is `private`, as all files of the cache are.
    A pipe or a device stays, and is sent the bytes.
    """
    try:
        earlier = os.stat(path) if os.path.exists(path) else None
        is_stream = earlier and not stat.S_ISREG(earlier.st_mode)
        target = os.path.realpath(path)
        with _sending(path) if is_stream else _renaming(target, earlier, private) as file:
            yield file
    except OSError as error:
        advice = _as_typed(os.fspath(path)) or advice_on_writing(error)
        raise Error(
            Status.FILE,
            f"{os.fspath(path)}: cannot be written ({error.strerror}). {advice} Any earlier file "
            "of that name is unchanged.",
        ) from error


def advice_on_writing(error: OSError) -> str:
    if error.errno == errno.EFBIG:
        return "Raise the limit on the size of files, `ulimit -f`."
    return "Check its folder and the free space."


@contextlib.contextmanager
def _renaming(target: str, earlier: os.stat_result | None, private: bool) -> Iterator[BinaryIO]:
    partial = f"{target}.{secrets.token_hex(4)}.partial"
    usual_mode = earlier.st_mode & 0o777 if earlier else 0o666
    mode = 0o600 if private else usual_mode
    try:
        with open(partial, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if earlier:
                for owner in (-1, earlier.st_uid):
                    with contextlib.suppress(OSError):
                        os.fchown(file.fileno(), owner, earlier.st_gid)
                with contextlib.suppress(OSError):
                    os.fchmod(file.fileno(), mode)  # The umask may have taken some away.
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


@contextlib.contextmanager
def _sending(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)  # or it may wait for ever
        except OSError as error:
            is_unread = error.errno == errno.ENXIO and Path(path).is_fifo()
            raise OSError(0, "it is a pipe that nothing reads") if is_unread else error from None
        os.set_blocking(descriptor, True)
        with open(descriptor, "wb") as stream:
            shutil.copyfileobj(file, stream)


def make_private_folder(folder: Path) -> None:
    """With those above it that are missing. The cache holds the weights of private models."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for any other process that fills the same part of the cache. The lock only saves work:
    on a file system without locks each process goes on, and files still appear whole."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def cache_folder(name: str) -> Path:
    """A folder under FERRULE_CACHE, the user's cache or the temporary folder, made if need be."""
    setting = variable("FERRULE_CACHE")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if not setting and os.path.isabs(home):
        folder = Path(home, "ferrule", name)
        with contextlib.suppress(OSError):
            make_private_folder(folder)
            if os.access(folder, os.W_OK):
                return folder
    try:
        folder = Path(setting or _private_temporary_folder(), name).absolute()
        make_private_folder(folder)
        if not os.access(folder, os.X_OK):
            raise PermissionError(0, "it is closed to you", str(folder))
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
