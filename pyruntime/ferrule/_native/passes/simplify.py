"""Makes a program cheaper to run. No rewrite costs accuracy, or changes where NaN and infinity
come out, and each replaces a node by a few, so that the graph stays linear in the model."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Collection, Sequence

from ferrule._native.ir import Check, Node, Program, facts, families
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake
from ferrule._native.passes.rewrites import folding, identities, moves
from ferrule._native.passes.rewrites.extremes import without_places
from ferrule._native.passes.rewrites.measures import without_idle_measures
from ferrule._native.passes.rewrites.scans import tidy_scans
from ferrule._native.passes.rewrites.usage import Usage

_MOST_ROUNDS = 4
_MOST_REWRITES_OF_A_NODE = 8
#: The most elements of a matrix that a derivative may have its own version of.
_SMALL_MATRIX = 1024


class _Folded(Program):
    """Its weights are folded as in the model's own program. The derivatives that are made from it
    keep this class, and fold no more into large matrices, so that they share their forms."""


def simplify(program: Program, keeps_detach: bool = False) -> Program:
    """`keeps_detach` is for a program that is still to be differentiated."""
    dropped = families.MARKS - {"detach"} if keeps_detach else families.MARKS
    program = program if keeps_detach else without_places(program)
    program = tidy_scans(without_idle_measures(program))
    for _ in range(_MOST_ROUNDS):
        round_ = _Round(program, dropped)
        program = program.rewritten(round_.rule)
        if not round_.has_changed:
            break
    checks = dict.fromkeys(check for check in program.checks if not _always_holds(check))
    program = tidy_scans(replace(program, checks=tuple(checks)))
    return _Folded(**vars(program)) if keeps_detach else program


def _always_holds(check: Check) -> bool:
    holds = p.unexpanded(check.holds)
    return holds.is_constant and facts.is_true(holds)


class _Round:
    def __init__(self, program: Program, dropped: Collection[str]) -> None:
        self._usage = Usage(program)
        self._dropped = dropped
        self._largest_folded = _SMALL_MATRIX if isinstance(program, _Folded) else math.inf
        self.has_changed = False

    def rule(self, old: Node, inputs: Sequence[Any]) -> Node | None:
        if old.op == "scan":
            return None
        if old.op in self._dropped:
            node, self.has_changed = inputs[0], True
        elif old.attributes.get("function") == "guided" and "detach" in self._dropped:
            node, self.has_changed = p.expand(inputs[0], old.shape), True
        else:
            node = remake(old, inputs)
        for _ in range(_MOST_REWRITES_OF_A_NODE):
            if node.is_constant or not node.dtype:
                break
            better = (
                identities.rewritten(node, self._usage.shows_sign_of_zero(old))
                or moves.rewritten(node, self._usage, self._usage.is_updated_further(old))
                or folding.rewritten(node, self._usage, self._largest_folded)
            )
            if better is None or better is node:
                break
            node, self.has_changed = p.expand(better, node.shape), True
        self._usage.replace(old, node)
        return node
