"""TorchScript's enums. torch hands one to Python only in a process that has defined its class."""

from __future__ import annotations

from typing import Any

import torch


class Member(str):
    """It prints, and so compares, as in TorchScript."""

    name: str
    value: Any


def is_enum(value: Any) -> bool:
    """Of a value in a graph."""
    return value.type().kind() == "EnumType"


def holds_enum(value: Any) -> bool:
    """Also as a member of a container."""
    return "Enum<" in value.type().str()


def read(node: Any, *inputs: Any) -> Member:
    """What a constant gives, or an attribute of the module in `inputs`."""
    graph: Any = torch._C.Graph()
    copy = graph.createClone(node, lambda value: graph.addInput().setType(value.type()))
    found = graph.insertNode(copy).output()
    parts = [graph.insertNode(graph.create(kind, [found], 1)).output() for kind in _PARTS]
    # Python goes by what a value is, whatever type the graph gives it.
    for part in parts:
        part.setType(torch._C.AnyType.get())
    pair = graph.insertNode(graph.create("prim::TupleConstruct", parts, 1)).output()
    graph.registerOutput(pair.setType(torch._C.TupleType([part.type() for part in parts])))
    name, value = torch._C._create_function_from_graph("read", graph)(*inputs)
    member = Member(f"Enum<{found.type().annotation_str}.{name}>")
    member.name, member.value = name, value
    return member


_PARTS = ("prim::EnumName", "prim::EnumValue")
