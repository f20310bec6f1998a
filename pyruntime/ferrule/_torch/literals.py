"""The float64 numbers that a model may compare its inputs with."""

from __future__ import annotations

import re
from typing import Any, Iterable, Iterator

import torch

from ferrule._torch import graphs, jit, modules, operators
from ferrule._values.arrays import to_numpy
from ferrule._values.fills import is_float64

_COMPARISON = re.compile(
    r"aten::(eq|ne|[lg][te]|(greater|less|not)(_equal)?|equal|isin|isclose|allclose|threshold)_?$"
)


def in_script(module: Any) -> list[Any] | None:
    """Those in the code of its methods, or None if they compare no tensors."""
    code = [jit.method(module, name).inlined_graph for name in jit.method_names(module)]
    nodes = [node for graph in code for node in graphs.all_nodes(graph)]
    comparisons = (node for node in nodes if _COMPARISON.match(node.kind()))
    if not any(x.type().kind() == "TensorType" for node in comparisons for x in node.inputs()):
        return None
    constants = (node.output() for node in nodes if node.kind() == "prim::Constant")
    return [each.toIValue() for each in constants if re.search("float|Tensor", str(each.type()))]


def in_program(module: torch.nn.Module) -> list[Any] | None:
    """The same for the module of a `torch.export` program."""
    parts = (part for part in module.modules() if isinstance(part, torch.fx.GraphModule))
    nodes = [node for part in parts for node in part.graph.nodes]
    schemas = filter(None, (operators.schema_of(node.target) for node in nodes))
    if not any(_COMPARISON.match(schema.name) for schema in schemas):
        return None
    return [(node.args, node.kwargs) for node in nodes]


def in_attributes(module: torch.nn.Module) -> Iterator[Any]:
    """With those parameters that are one number."""
    for part in module.modules():
        if jit.is_script(part):
            values = [jit.compiled(part).getattr(name) for name in jit.attribute_types(part)]
        else:
            values = list(modules.own_attributes(part).values())
        weights = list(part.parameters(recurse=False))
        yield from (value for value in values if not any(value is each for each in weights))
        yield from (weight for weight in weights if weight.numel() == 1)


def numbers(values: Iterable[Any]) -> Iterator[Any]:
    """The floats and float64 arrays among the values and inside them."""
    for value in values:
        if isinstance(value, dict):
            yield from numbers(value.values())
        elif isinstance(value, (list, tuple, set, frozenset)):
            yield from numbers(value)
        elif isinstance(value, float):
            yield value
        elif is_float64(value) and hasattr(value, "shape"):
            yield to_numpy(value)
