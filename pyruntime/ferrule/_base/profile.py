"""The Python side of FERRULE_PROFILE, whose summary and trace the C library keeps."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from ferrule._base.errors import check
from ferrule.capi import ffi, lib

#: As of the last `configure`. Test it before calling anything here from a hot path.
enabled = False


def configure() -> bool:
    """Apply FERRULE_PROFILE, and say whether profiling is on."""
    global enabled
    is_on = ffi.new("int32_t *")
    check(lib.ferrule_internal_profile_configure(is_on))
    enabled = bool(is_on[0])
    return enabled


def count_copy(value: Any) -> None:
    """Add a copy of an array or tensor to the call that this thread is in."""
    size = value.nbytes if hasattr(value, "nbytes") else value.numel() * value.element_size()
    lib.ferrule_internal_profile_copied(size)


@contextlib.contextmanager
def span(subject: str, action: str, engine: str) -> Iterator[None]:
    """Record the block as one call."""
    start = ffi.new("int64_t[2]")
    lib.ferrule_internal_profile_now(start, start + 1)
    try:
        yield
    finally:
        labels = (label.encode(errors="replace") for label in (subject, action, engine))
        lib.ferrule_internal_profile_record(start[0], start[1], *labels)
