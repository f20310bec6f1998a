"""Spares Python's garbage collector the million objects that torch's modules hold."""

from __future__ import annotations

import contextlib
import gc
from typing import Iterator


@contextlib.contextmanager
def only_new_objects() -> Iterator[None]:
    """Collections in the block look only at what it makes."""
    if gc.get_freeze_count():  # By another thread, or by a Python host for its own reasons.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For importing, which makes many objects and little garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            with only_new_objects():  # This files what the block made as old, at no cost.
                gc.enable()
