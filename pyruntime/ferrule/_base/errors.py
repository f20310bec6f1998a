"""The one exception that Ferrule raises, and its link to the C ABI's statuses."""

from __future__ import annotations

import enum
import errno
import re
import resource
from typing import Any, Iterable

from ferrule.capi import ffi, lib

MORE_MEMORY = "There is too little memory: raise the job's limit or `ulimit -v`, or use less."
# As torch, ONNX Runtime, C++, the loader and the C library say it.
_NO_MEMORY = re.compile(
    r"can(?:'|no)t allocate memory|failed to allocate memory|not enough memory|out of memory"
    r"|bad_alloc|cannot map zero-fill|allocation failed",
    re.IGNORECASE,
)
_LONGEST_MESSAGE = 3000
_MOST_NAMES = 40


class Status(enum.IntEnum):
    """The `FERRULE_ERROR_*` constants of `ferrule.h`."""

    ARGUMENT = lib.FERRULE_ERROR_ARGUMENT
    HANDLE = lib.FERRULE_ERROR_HANDLE
    SHAPE = lib.FERRULE_ERROR_SHAPE
    DTYPE = lib.FERRULE_ERROR_DTYPE
    KEY = lib.FERRULE_ERROR_KEY
    FILE = lib.FERRULE_ERROR_FILE
    DEVICE = lib.FERRULE_ERROR_DEVICE
    ENGINE = lib.FERRULE_ERROR_ENGINE
    MODEL = lib.FERRULE_ERROR_MODEL
    RUNTIME = lib.FERRULE_ERROR_RUNTIME
    MEMORY = lib.FERRULE_ERROR_MEMORY


class Error(Exception):
    """A failure whose message says what was found, what was expected and what to do."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, str(self))


def check(status: int) -> None:
    """Raise the failure, if any, that a C function has just returned."""
    if status:
        message = ffi.string(lib.ferrule_error_message()).decode(errors="replace")
        raise Error(Status(status), message)


def describe(error: BaseException) -> str:
    """The text of any exception, even one that cannot print itself."""
    try:
        text = str(error).strip()
    except BaseException:
        text = "(its message cannot be printed)"
    return text if isinstance(error, Error) else f"{type(error).__name__}: {text}".rstrip(": ")


def lacks_memory(error: BaseException | None) -> BaseException | None:
    """The first cause behind `error` that says that memory ran out, if one does."""
    if error is None:
        return None
    deeper = lacks_memory(error.__cause__)
    is_own = isinstance(error, MemoryError) or getattr(error, "errno", 0) == errno.ENOMEM
    text = describe(error)
    # Without a limit, the loader says this of a file system that forbids running code.
    is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    says_so = _NO_MEMORY.search(text) or (is_limited and "failed to map segment" in text)
    return deeper or (error if is_own or says_so else None)


def as_error(error: BaseException, subject: str = "", status: Status = Status.MODEL) -> Error:
    """`error` as an Error whose message starts with `subject`, such as a model's path."""
    status, message = error.status if isinstance(error, Error) else status, describe(error)
    shortage = status != Status.MEMORY and lacks_memory(error)
    if shortage:
        # Whoever caught it may have blamed the file or the model.
        cause = describe(shortage).splitlines()[-1].rstrip(":.")
        status, message = Status.MEMORY, f"memory ran out ({cause}). {MORE_MEMORY}"
    if len(message) > _LONGEST_MESSAGE:
        half = _LONGEST_MESSAGE // 2
        message = f"{message[:half]} ... {message[-half:]}"
    if subject and not message.startswith(f"{subject}:"):
        message = f"{subject}: {message}"
    return Error(status, message)


def listing(names: Iterable[str]) -> str:
    """Names for a message."""
    quoted = [f'"{name}"' for name in names]
    rest = f" and {len(quoted) - _MOST_NAMES} more" if len(quoted) > _MOST_NAMES else ""
    return ", ".join(quoted[:_MOST_NAMES]) + rest or "none"
