"""Checks programs against the table of primitives. Only tests switch that on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterable

from ferrule._native.ir.node import Node, in_order

if TYPE_CHECKING:
    from ferrule._native.ir.program import Program

#: Every program is then verified as it is made, so after the front end and after each pass.
is_on = False


def verify(program: Program) -> None:
    """Raises AssertionError for the first node that is not as its primitive says."""
    _verify_nodes(in_order(program.roots))


def _verify_nodes(nodes: Iterable[Node]) -> None:
    for node in nodes:
        row = node.primitive
        try:
            assert node.attributes.keys() >= {*row.attributes}, f"it needs {row.attributes}"
            dtype, shape = row.dtype(node, *node.inputs), row.shape(node, *node.inputs)
            assert node.dtype == dtype and node.has_shape(shape), f"it must be {dtype}{list(shape)}"
        except (AssertionError, IndexError, TypeError) as fault:
            raise AssertionError(f"{node}, on {list(node.inputs)}: {fault}") from fault
        if "body" in row.attributes:
            _verify_nodes(node["body"].nodes)
