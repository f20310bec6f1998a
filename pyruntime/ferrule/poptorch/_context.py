"""What the ops and annotations inside a model know of the executor that is running it."""

from __future__ import annotations

import contextlib
import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Iterator

from ferrule.poptorch._losses import Losses

if TYPE_CHECKING:
    from ferrule.poptorch._placement import Placement


@dataclass
class Pass:
    """One run of the model's `forward`."""

    #: Only the first pass of an executor has one.
    placement: Placement | None = None
    #: Whether it only serves to compile or export, and so must print nothing.
    is_rehearsal: bool = False
    #: Whether only shapes matter, so that any index will do.
    forgives_indices: bool = False
    #: Whether it is being traced for export.
    is_export: bool = False
    losses: Losses = field(default_factory=Losses)


_thread = threading.local()


def current() -> Pass | None:
    return getattr(_thread, "current", None)


@contextlib.contextmanager
def inside(running: Pass | None) -> Iterator[None]:
    outer, _thread.current = current(), running
    try:
        yield
    finally:
        _thread.current = outer


def is_export() -> bool:
    running = current()
    return running is not None and running.is_export


def placement() -> Placement | None:
    running = current()
    return running.placement if running else None


def isRunningOnIpu() -> bool:
    """Whether an executor is running the calling code, rather than plain torch."""
    return current() is not None
