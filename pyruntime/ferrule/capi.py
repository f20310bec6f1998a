"""The C ABI through cffi: `lib` has all that `ferrule.h` declares, and `ffi` makes its types."""

from ferrule._cffi import ffi, lib

__all__ = ["ffi", "lib"]
