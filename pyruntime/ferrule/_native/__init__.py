"""Lowers a model to a plan that the native engine runs: see docs/native-engine.md.

`lower_torchscript` and `lower_exported` return a `Lowering`, which has been checked against torch:

- `.plan` is the serialised plan.
- `.repack()` returns the plan for the module's present weights, without walking the graph again.
- `.cover(examples)` extends the plan to a call that it does not cover, and says whether it did.

They raise `NotLowerable` with the reason, or `NeedsExamples` if the model does not fix the shapes
of its inputs. `examples` is one call's inputs as (key or None, NumPy dtype name, shape), with axes
in the model's order. The module must be on the CPU and in evaluation mode, and is never changed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Sequence

from ferrule._native.errors import NeedsExamples, NotLowerable

if TYPE_CHECKING:
    from ferrule._native.lowering import Lowering
    from ferrule._values.flat import Examples

__all__ = ["NeedsExamples", "NotLowerable", "lower_exported", "lower_torchscript"]


def lower_torchscript(module: Any, examples: Examples | None = None) -> Lowering:
    from ferrule._native.frontends.torch.torchscript import ScriptSource
    from ferrule._native.lowering import Lowering

    return Lowering(lambda: ScriptSource(module), examples)


def lower_exported(
    program: Any,
    examples: Examples | None = None,
    keys: Sequence[str] | None = None,
    ignores_other_keys: bool = False,
) -> Lowering:
    """`keys` names the leaves of the program's arguments, by default as its graph does."""
    from ferrule._native.frontends.torch.exported import ExportSource
    from ferrule._native.lowering import Lowering

    return Lowering(lambda: ExportSource(program, keys, ignores_other_keys), examples)
