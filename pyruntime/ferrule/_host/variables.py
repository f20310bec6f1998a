"""Keeps the variables that packages set as they are imported out of the host's environment."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator

# In a Python host, any other change may come from one of its own threads.
_OF_PACKAGES = ("TORCH", "TRITON_", "KMP_", "CUDA_MODULE_LOADING")

#: What each block that is under way will put back. The importing thread alone touches it.
_saved: list[dict[str, str]] = []


@contextlib.contextmanager
def restored(embedded: bool) -> Iterator[None]:
    """Undo the block's changes to `os.environ`, as far as the host can see them."""
    if _saved:
        yield
        return
    _saved.append(dict(os.environ))
    try:
        yield
    finally:
        before = _saved.pop()
        for name in _changes(before):
            if embedded:
                # Python keeps its own view, so that a package does not set the variable again.
                if name in before:
                    os.putenv(name, before[name])
                else:
                    os.unsetenv(name)
            elif name.startswith(_OF_PACKAGES) and name not in before:
                del os.environ[name]


@contextlib.contextmanager
def lasting() -> Iterator[None]:
    """Exempt the changes of this block, which are meant for later calls."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for saved in _saved:
            for name in _changes(before):
                saved.pop(name, None)
                saved.update({name: os.environ[name]} if name in os.environ else {})


def _changes(before: dict[str, str]) -> set[str]:
    return {name for name, _ in before.items() ^ dict(os.environ).items()}
