"""The entry points that the C library calls. See `capi/src/runtime.h` for its side."""

from ferrule._runtime import bridge, calls, models, tensors  # noqa: F401 (they register entries)
from ferrule._runtime.bridge import connect

__all__ = ["connect"]
