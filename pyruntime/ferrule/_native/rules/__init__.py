"""Applies ATen operators to symbolic values. Every front end comes through `apply`."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import torch

from ferrule._native.constants import Constant
from ferrule._native.errors import Misfit, NotLowerable
from ferrule._native.graph import Graph
from ferrule._native.rules import (
    elementwise,
    indexing,
    layers,
    products,
    reductions,
    scalars,
    shapes,
)
from ferrule._native.rules.table import Rule, factory, on_lists, rule, structural
from ferrule._native.values import Extent, Rows, Unavailable

# Importing a module of rules enters them in the tables.
__all__ = [
    "Operator",
    "apply",
    "elementwise",
    "indexing",
    "layers",
    "products",
    "reductions",
    "shapes",
]

_IN_PLACE_ALIASES = {"__iand__": "__and__", "__ior__": "__or__", "__ixor__": "__xor__"}


class Operator:
    def __init__(self, schema: Any) -> None:
        self.schema = schema
        self.namespace, _, self.name = schema.name.partition("::")
        self.parameters = tuple(argument.name for argument in schema.arguments)
        written = [bool(a.alias_info and a.alias_info.is_write) for a in schema.arguments]
        #: It writes to its first argument, or to another such as `out`.
        self.in_place, self.writes_elsewhere = any(written[:1]), any(written[1:])

    def unsupported(self) -> NotLowerable:
        return NotLowerable(f"it uses {self.schema.name}, which the native engine lacks")


def _leaves(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, (list, tuple)):
            yield from _leaves(value)
        else:
            yield value


def apply(graph: Graph, operator: Operator, arguments: Sequence[Any]) -> Any:
    """The result of `operator`, given all its arguments in the schema's order."""
    graph.advance()
    try:
        return _dispatch(graph, operator, arguments)
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        # The overload has an argument that the rule lacks, or a list came for a tensor.
        raise NotLowerable(
            f"it uses {operator.schema.name} in a form that the native engine lacks"
        ) from error


def _dispatch(graph: Graph, operator: Operator, arguments: Sequence[Any]) -> Any:
    if operator.namespace not in ("aten", "prim"):
        raise operator.unsupported()
    leaves = list(_leaves(arguments))
    for leaf in leaves:
        if isinstance(leaf, Unavailable):
            raise NotLowerable(f"it uses {leaf.what}")
    if operator.name in structural:
        return structural[operator.name](graph, *arguments)
    if operator.name in on_lists and isinstance(arguments[0], (list, tuple)):
        return on_lists[operator.name](*arguments)
    if operator.writes_elsewhere:
        raise operator.unsupported()
    tensors = [leaf for leaf in leaves if isinstance(leaf, Rows)]
    if tensors:
        return _apply_to_rows(graph, operator, arguments, tensors)
    if not any(isinstance(leaf, Extent) for leaf in leaves):
        scalars.note_comparison(graph, operator.name, arguments)
        return _fold(graph, operator, arguments)
    if operator.name in factory:
        return _call(factory[operator.name], operator, arguments, graph)
    return scalars.on_extents(graph, operator.name, arguments)


def _call(function: Rule, operator: Operator, arguments: Sequence[Any], *leading: Any) -> Any:
    return function(*leading, arguments[0], **dict(zip(operator.parameters[1:], arguments[1:])))


def _apply_to_rows(
    graph: Graph, operator: Operator, arguments: Sequence[Any], tensors: list[Rows]
) -> Any:
    name, in_place = operator.name, operator.in_place
    if in_place:
        if not isinstance(arguments[0], Rows):
            raise _keeps_state(operator)
        name = _IN_PLACE_ALIASES.get(name, name[:-1] if name.endswith("_") else "")
    if name not in rule or (in_place and name in shapes.CHANGE_THE_SHAPE):
        raise operator.unsupported()
    sources = frozenset().union(*(tensor.sources for tensor in tensors))
    try:
        result = _call(rule[name], operator, arguments)
        if in_place and result is not arguments[0]:
            result = arguments[0].assign(result)
    except Misfit as misfit:
        misfit.sources = sources
        raise
    for tensor in tensors:
        if tensor.key:
            graph.uses[tensor.key] += in_place or result is not tensor
    for leaf in _leaves([result]):
        if isinstance(leaf, Rows):
            leaf.sources |= sources
    return result


def _keeps_state(operator: Operator) -> NotLowerable:
    return NotLowerable(f"it keeps state: {operator.schema.name} changes a tensor of its own")


def _fold(graph: Graph, operator: Operator, arguments: Sequence[Any]) -> Any:
    """Have torch compute what does not depend on the inputs."""
    schema = operator.schema
    named = dict(zip(operator.parameters, arguments))
    # The schemas of the normalisations do not say that training changes their statistics.
    if schema.is_mutable or named.get("training") or named.get("use_input_stats"):
        raise _keeps_state(operator)
    if not schema.returns or len(arguments) != len(schema.arguments):
        raise operator.unsupported()
    if any(isinstance(argument, dict) for argument in arguments):
        raise operator.unsupported()
    packet = getattr(getattr(torch.ops, operator.namespace), operator.name)
    overload = getattr(packet, schema.overload_name or "default")
    if torch.Tag.nondeterministic_seeded in overload.tags:
        raise NotLowerable(f"it draws random numbers with {schema.name}")
    positional = [named.pop(a.name) for a in schema.arguments if not a.kwarg_only]
    try:
        result = graph.constants.derive(overload, *positional, **named)
    except (RuntimeError, IndexError, ValueError) as error:
        raise Misfit(f"{schema.name} fails on its constants: {error}") from error
    if isinstance(result, Constant) and result.value.layout != torch.strided:
        raise operator.unsupported()
    return list(result) if isinstance(result, tuple) else result
