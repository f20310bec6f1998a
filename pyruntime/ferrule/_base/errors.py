"""The one exception that Ferrule raises, and its link to the C ABI's statuses."""

from __future__ import annotations

import enum
from typing import Any, Iterable

from ferrule.capi import ffi, lib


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
    return text if isinstance(error, Error) else f"{type(error).__name__}: {text}"


def as_error(error: BaseException, subject: str = "", status: Status = Status.MODEL) -> Error:
    """`error` as an Error whose message starts with `subject`, such as a model's path."""
    if isinstance(error, Error):
        status = error.status
    elif isinstance(error, MemoryError):
        status = Status.MEMORY
    message = describe(error)
    if subject and not message.startswith(f"{subject}:"):
        message = f"{subject}: {message}"
    return Error(status, message)


def listing(names: Iterable[str]) -> str:
    """Names for a message."""
    return ", ".join(f'"{name}"' for name in names) or "none"
