"""TorchScript graphs."""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterator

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


def private_copy(module: Any, graph: Any) -> Callable[..., Any]:
    """A method's inlined graph as a function with an executor of its own, which never optimises.

    torch's executor rewrites a graph after a few runs, which changes its rounding. A restored run
    would then differ from the first, and inference would be specialised for training.
    """
    function = torch._C._create_function_from_graph("forward", graph.copy())

    def call(*arguments: Any) -> Any:
        with torch.jit.optimized_execution(False):
            return function(module._c, *arguments)

    return call
