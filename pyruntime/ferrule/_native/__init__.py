"""Compiles a model to plans that the native engine runs: see docs/internals/compiler.md.

`lowering.compile` gives the verdict on one call, and `ahead.Ahead` those on likely calls. Neither
changes the model, which must be on the CPU and in evaluation mode.
"""

from ferrule._native.errors import NeedsExamples, NotLowerable

__all__ = ["NeedsExamples", "NotLowerable"]
