"""Where `rewrites/folding.py` finds `sign`."""

from ferrule._native.ir.definitions.elementwise import sign

__all__ = ["sign"]
