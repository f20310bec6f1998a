"""Options as people give them: blanks around a value do not count, nor does the case of a word.

capi/base/options.h has the same rules.
"""

from __future__ import annotations

import os

PRECISIONS = ("model", "float32", "bfloat16")


def word(given: str) -> str:
    return given.strip().lower() if isinstance(given, str) else given


def variable(name: str) -> str:
    """An environment variable, or "" if it is not set. Its case is kept, as a path needs."""
    return os.environ.get(name, "").strip()
