"""After the front end a graph's conditions are settled: no pass may add to them.

A model and all its derivatives share one graph, so each plan would otherwise depend on which were
made before it. A pass builds only on operands that fit, so what primitives require of sizes follows
from the conditions already, even where `Conditions` cannot prove it.
"""

from __future__ import annotations

import functools
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast

from ferrule._native.ir import verify

if TYPE_CHECKING:
    from ferrule._native.ir.program import Program

Pass = TypeVar("Pass", bound=Callable[..., Any])

is_settled = ContextVar("is_settled", default=False)


def keeps_conditions(run: Pass) -> Pass:
    """For a function that runs passes on a program, which is its first argument."""

    @functools.wraps(run)
    def settled(program: Program, *arguments: Any, **options: Any) -> Any:
        before = set(program.graph.conditions) if verify.is_on else None
        token = is_settled.set(True)
        try:
            return run(program, *arguments, **options)
        finally:
            is_settled.reset(token)
            changed = before is not None and before ^ set(program.graph.conditions)
            assert not changed, f"{run.__name__} changed the conditions: {changed}"

    return cast(Pass, settled)
