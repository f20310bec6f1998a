"""TorchScript graphs as training needs them."""

from __future__ import annotations

import re
from typing import Any, Callable

import torch

# Not every torch marks these as random, and the last ones hide what they do.
_MAY_DRAW = re.compile(r"dropout|rrelu|lstm|gru|rnn|attention|Call|fork|Python|^(?!aten::|prim::)")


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


def may_be_random(block: Any) -> bool:
    return any(
        node.isNondeterministic()
        or _MAY_DRAW.search(node.kind())
        or any(map(may_be_random, node.blocks()))
        for node in block.nodes()
    )
