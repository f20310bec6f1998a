"""Makes a program cheaper to run, without making it less accurate."""

from __future__ import annotations

from ferrule._native.ir import Program


def simplify(program: Program) -> Program:
    return program.rewritten(
        lambda node, inputs: inputs[0] if node.op in ("variable", "detach") else None
    )
