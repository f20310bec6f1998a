"""TorchScript graphs."""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterator, Sequence

import torch

TENSOR, INT, BOOL = torch._C.TensorType.get(), torch._C.IntType.get(), torch._C.BoolType.get()


def all_nodes(block: Any) -> Iterator[Any]:
    """With those inside branches and loops."""
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from all_nodes(inner)


def schema_of(node: Any) -> Any:
    """None for what is part of the language, such as a branch."""
    return _parse(node.schema())


@functools.lru_cache(maxsize=None)
def _parse(schema: str) -> Any:
    return None if schema == "(no schema)" else torch._C.parse_schema(schema)


def remove_dead_code(graph: Any) -> None:
    torch._C._jit_pass_dce(graph)


def traced_value(tensor: torch.Tensor) -> Any:
    """What stands for the tensor in the graph that is being traced."""
    return torch._C._get_value_trace(tensor)  # type: ignore[attr-defined]


def private_copy(owner: Any, graph: Any) -> Callable[..., Any]:
    """A method's inlined graph as a function with an executor of its own, which never optimises.

    torch's executor rewrites a graph after a few runs, which may change its rounding. A restarted
    run would then differ from the first. `owner` is what the method gets as `self`.
    """
    function = torch._C._create_function_from_graph("forward", graph.copy())
    optimise = torch._C._set_graph_executor_optimize

    def call(*arguments: Any) -> Any:
        was_on = torch._C._get_graph_executor_optimize()
        optimise(False)
        try:
            return function(owner, *arguments)
        finally:
            optimise(was_on)

    return call


def differentiates(graph: Any) -> bool:
    return any(map(graph.findNode, ("aten::grad", "aten::backward", "aten::requires_grad_")))


def optimising_keeps_bits(graph: Any) -> bool:
    """On the CPU. The executor rewrites derivatives, joins products and, with LLVM, fuses."""
    fuses = getattr(torch._C, "_llvm_enabled", lambda: True)()
    return not (fuses or differentiates(graph) or graph.findNode("aten::mm"))


class NestedObject:
    """An instance of a TorchScript class inside a module, which Python cannot hold by itself.

    `steps` are the name and type of each attribute on the way there from `root`, and `types` has
    those of its own attributes.
    """

    def __init__(self, root: Any, steps: Sequence[tuple[str, Any]], types: dict[str, Any]) -> None:
        self._root = root
        self._getters = {name: self._build([*steps, (name, t)], False) for name, t in types.items()}
        self._setters = {name: self._build([*steps, (name, t)], True) for name, t in types.items()}

    def _build(self, steps: Sequence[tuple[str, Any]], sets: bool) -> Any:
        graph: Any = torch._C.Graph()
        value = graph.addInput("self").setType(self._root._type())
        for name, kind in steps[:-1] if sets else steps:
            node = graph.appendNode(graph.create("prim::GetAttr", [value], 1)).s_("name", name)
            value = node.output().setType(kind)
        if sets:
            name, kind = steps[-1]
            given = graph.addInput("value").setType(kind)
            graph.appendNode(graph.create("prim::SetAttr", [value, given], 0)).s_("name", name)
        graph.registerOutput(given if sets else value)
        return torch._C._create_function_from_graph("access", graph)

    def getattr(self, name: str) -> Any:
        return self._getters[name](self._root)

    def setattr(self, name: str, value: Any) -> None:
        self._setters[name](self._root, value)
