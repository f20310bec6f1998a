"""The tensor graph: functional, with symbolic sizes and NumPy constants. It imports no torch."""

from ferrule._native.ir import families
from ferrule._native.ir.graph import Graph
from ferrule._native.ir.node import REALS, Node, Operand, in_order
from ferrule._native.ir.program import Check, Input, Program
from ferrule._native.ir.sizes import Formula, Shape, Size

__all__ = [
    "REALS",
    "Check",
    "Formula",
    "Graph",
    "Input",
    "Node",
    "Operand",
    "Program",
    "Shape",
    "Size",
    "families",
    "in_order",
]
