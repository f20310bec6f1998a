"""PopTorch's exceptions and log, and the checks of arguments that raise them."""

from __future__ import annotations

import contextlib
import logging
import numbers
from typing import Any, Iterator, TypeVar

from ferrule._base import errors

_T = TypeVar("_T")
_LEVELS = {"TRACE": 5, "DEBUG": 10, "INFO": 20, "WARN": 30, "ERR": 40, "OFF": 100}

logger = logging.getLogger("ferrule.poptorch")


class Error(errors.Error, RuntimeError):
    """Anything that `ferrule.poptorch` refuses. It is a `ferrule.Error` too."""

    def __init__(self, message: str, status: errors.Status = errors.Status.ARGUMENT) -> None:
        super().__init__(status, message)
        self.message, self.type, self.location = message, "poptorch_py_error", ""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.status)


class RecoverableError(Error):
    """A fault of IPU hardware. Programs may catch it, but nothing here raises it."""


class UnrecoverableError(Error):
    """A fault of IPU hardware. Programs may catch it, but nothing here raises it."""


class Invalid(Error, ValueError, AssertionError):
    """A bad argument, for which programs catch any of these three from PopTorch."""


class Frozen(Error, AttributeError):
    """A change to options that are in use."""


class ConfigFileError(Error):
    """A line that `Options.loadFromFile` cannot apply."""


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """Make the runtime's failures `poptorch.Error`s."""
    try:
        yield
    except Error:
        raise
    except errors.Error as error:
        raise Error(str(error), error.status) from error


def warn_of_rule(rule: str, remedy: str) -> None:
    """For a program that runs here, but not on an IPU."""
    logger.warning("PopTorch would refuse this: %s. %s", rule, remedy)


def of_type(name: str, value: _T, *kinds: type) -> _T:
    if not isinstance(value, kinds):
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise Invalid(f"{name} is of type {type(value).__name__}. Pass a {expected}.")
    return value


def integer(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise Invalid(f"{name} is {value!r}. Pass an integer of at least {least}.")
    return int(value)


def proportion(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise Invalid(f"{name} is {value!r}. Pass a number from 0 to 1.")
    return float(value)


def setLogLevel(level: str | int) -> None:
    """Set the level of the logger "ferrule.poptorch", by PopTorch's name for it or its index."""
    name = dict(enumerate(_LEVELS)).get(level) if isinstance(level, int) else level
    if name not in _LEVELS:
        raise Invalid(f"there is no log level {level!r}. Use one of {errors.listing(_LEVELS)}.")
    logger.setLevel(_LEVELS[name])
