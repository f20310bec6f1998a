"""What it takes to follow TorchScript code one call at a time, and to run one operator of it."""

from __future__ import annotations

from typing import Any

import torch

from ferrule._torch.graphs import all_nodes

_DEEPEST_CALL = 32


def is_object(value: Any) -> bool:
    """A module, or an instance of a TorchScript class."""
    return isinstance(value, torch._C.ScriptObject)


def type_name(handle: Any) -> str:
    return handle._type().qualified_name()


def method_graph(handle: Any, name: str) -> Any:
    """With its calls as they were written."""
    return handle._get_method(name).graph


def called_graph(call: Any) -> Any:
    """The code that a call runs, as a graph that takes the call's inputs. Python cannot reach a
    function from its call, but it can have the call inlined."""
    graph: Any = torch._C.Graph()
    given = {}
    for value in call.inputs():
        formal = graph.addInput().setType(value.type())
        given[value.unique()] = formal
        if value.type().kind() == "FunctionType":
            given[value.unique()] = graph.insertNode(graph.createClone(value.node(), id)).output()
    copy = graph.insertNode(graph.createClone(call, lambda value: given[value.unique()]))
    for output in copy.outputs():
        graph.registerOutput(output)
    torch._C._jit_pass_inline(graph)
    return graph


def fully_inlined(method: Any) -> Any:
    graph = method.inlined_graph
    # In a module that has run without optimisation, each pass reaches only one call deeper.
    for _ in range(_DEEPEST_CALL):
        if not graph.findNode("prim::CallMethod") and not graph.findNode("prim::CallFunction"):
            break
        torch._C._jit_pass_inline(graph)
    return graph


def always_raises(block: Any) -> bool:
    return any(
        node.kind() == "prim::RaiseException"
        or (node.kind() == "prim::If" and all(map(always_raises, node.blocks())))
        for node in block.nodes()
    )


def without_guards(graph: Any) -> Any:
    """A copy that never takes a branch that only raises."""
    graph = graph.copy()
    for node in [each for each in all_nodes(graph) if each.kind() == "prim::If"]:
        first, second = map(always_raises, node.blocks())
        if first != second:
            with graph.insert_point_guard(node):
                node.replaceInput(0, graph.insertConstant(second))
    return graph


def with_bounded_loops(graph: Any, most: int) -> Any:
    """A copy whose `while` loops raise an IndexError after that many turns."""
    graph = graph.copy()
    for node in [each for each in all_nodes(graph) if each.kind() == "prim::Loop"]:
        (block,) = node.blocks()
        if node.inputsAt(0).toIValue() == 2**63 - 1:
            end = block.returnNode()
            with graph.insert_point_guard(end):
                lone = graph.insertNode(graph.create("prim::ListConstruct", [end.inputsAt(0)]))
                lone.output().setType(torch.ListType.ofBools())
                place = graph.insert(
                    "aten::floordiv", [next(block.inputs()), graph.insertConstant(most)]
                )
                end.replaceInput(0, graph.insert("aten::__getitem__", [lone.output(), place]))
    return graph


def with_autocast_conversions(graph: Any) -> Any:
    """A copy of an inlined graph, in which operators make the conversions of `torch.autocast`."""
    graph = graph.copy()
    torch._C._jit_pass_constant_propagation_immutable_types(graph)  # type: ignore[attr-defined]
    torch._C._jit_pass_autocast(graph)  # type: ignore[attr-defined]
    return graph
