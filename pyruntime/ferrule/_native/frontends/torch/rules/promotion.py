"""The dtype in which torch combines tensors and numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterable, Sequence

from ferrule._native.builders import shapes
from ferrule._native.builders.halves import HALVES
from ferrule._native.builders.integers import NARROW
from ferrule._native.errors import NotLowerable
from ferrule._native.ir import REALS, Formula, Graph, Node
from ferrule._native.ir import primitives as p

_ORDER = ("bool", *NARROW, "int64", *HALVES, *REALS)


@dataclass(frozen=True)
class Number:
    """A Python number that is not known until the call: a float64, int64 or bool of no axes."""

    node: Node


@dataclass(frozen=True)
class Narrow:
    """A tensor of a narrower dtype than its node's. No rule sees one: `call` unwraps it."""

    node: Node
    dtype: str


def _category(dtype: str) -> int:
    return 0 if dtype == "bool" else 2 if dtype in (*HALVES, *REALS) else 1


def _standing(value: Any) -> tuple[int, str]:
    """Tensors with axes outrank those with none, and those outrank numbers."""
    if isinstance(value, (Node, Narrow)):
        return 1 + ((value if isinstance(value, Node) else value.node).rank > 0), value.dtype
    if isinstance(value, Number):
        return 0, "float32" if value.node.is_real else value.node.dtype
    if not isinstance(value, (int, float, Formula)):
        raise NotLowerable(f"it computes with a {type(value).__name__}")
    return 0, "float32" if isinstance(value, float) else "bool" if type(value) is bool else "int64"


def widest(dtypes: Iterable[str]) -> str:
    dtypes = set(dtypes)
    if dtypes >= {"uint8", "int8"}:
        dtypes.add("int16")
    if dtypes >= {*HALVES}:
        dtypes.add("float32")
    return max(dtypes, key=_ORDER.index)


def result_dtype(*values: Any) -> str:
    """A value of lower standing counts only if its category (bool, integer, real) is higher."""
    ranked = [(_category(dtype), standing, dtype) for standing, dtype in map(_standing, values)]
    return widest(each[2] for each in ranked if each[:2] == max(ranked)[:2])


def graph_of(*values: Any) -> Graph:
    nodes = (value.node if isinstance(value, Number) else value for value in values)
    return next(node.graph for node in nodes if isinstance(node, Node))


def as_node(graph: Graph, value: Any, dtype: str) -> Node:
    return shapes.scalar(graph, value.node if isinstance(value, Number) else value, dtype)


def promoted(*values: Any) -> list[Node]:
    """Tensors and numbers as nodes of their common dtype."""
    graph, dtype = graph_of(*values), result_dtype(*values)
    return [as_node(graph, value, dtype) for value in values]


def promoted_to_real(*values: Any) -> list[Node]:
    """The same for a function that takes integers as float32."""
    graph, dtype = graph_of(*values), widest([result_dtype(*values), "float32"])
    return [as_node(graph, value, dtype) for value in values]


def alike(tensors: Sequence[Node]) -> list[Node]:
    """In the widest of their dtypes, whatever their axes."""
    dtype = widest(x.dtype for x in tensors)
    return [p.cast(x, dtype) for x in tensors]


def real(x: Node) -> Node:
    return x if x.is_real else p.cast(x, "float32")


def counted(x: Node, dtype: str | None = None) -> Node:
    """What a sum or a product works on."""
    return p.cast(x, dtype or (x.dtype if x.is_real else "int64"))
