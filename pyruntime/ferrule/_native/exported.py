"""The front end for `torch.export`: walks a program's graph, and gives operators to the rules."""

from __future__ import annotations

import functools
import operator
import re
from typing import Any, Iterator, Mapping, Sequence

import torch
from torch.utils import _pytree as pytree

from ferrule._native.constants import Constants
from ferrule._native.errors import NeedsExamples, NotLowerable
from ferrule._native.format import UNBOUNDED
from ferrule._native.graph import REALS, Graph
from ferrule._native.inputs import Examples, Layout, Parameter, Role, name_examples
from ferrule._native.rules import Operator, apply
from ferrule._native.rules.scalars import on_extents
from ferrule._native.values import Extent, Rows
from ferrule._values.arrays import dtype_name

#: A guard of this form holds for every batch if it holds for the probes, which run the guards.
_EQUAL_EXTENTS = re.compile(r"[^ ]+\.size\(\)\[\d+\] == [^ ]+\.size\(\)\[\d+\]")

_operator = functools.lru_cache(maxsize=None)(lambda target: Operator(target._schema))


class ExportSource:
    differentiates = False

    def __init__(self, program: Any, keys: Sequence[str] | None, ignores_other_keys: bool) -> None:
        self.constants = Constants()
        self.ignores_other_keys = ignores_other_keys
        self._program = program
        if not all(map(_EQUAL_EXTENTS.fullmatch, getattr(program, "_guards_code", ()))):
            raise NotLowerable("it was exported with conditions on its shapes other than ranges")
        self._outputs = [spec.kind.name for spec in program.graph_signature.output_specs]
        if set(self._outputs) - {"USER_OUTPUT", "USER_INPUT_MUTATION"}:
            raise NotLowerable("it keeps state: it changes a tensor of its own")

        placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
        self._placeholders = list(zip(program.graph_signature.input_specs, placeholders))
        given = [node for spec, node in self._placeholders if spec.kind.name == "USER_INPUT"]
        self.parameters = []
        #: What the program says of each tensor input.
        self._declared: dict[str, Any] = {}
        for key, node in zip(keys or [node.name for node in given], given):
            value = node.meta.get("val")
            if isinstance(value, torch.Tensor) and dtype_name(value.dtype) in REALS:
                self._declared[key] = value
                self.parameters.append(Parameter(key, Role.TENSOR))
            elif value is None or isinstance(value, (int, float, str)):
                self.parameters.append(Parameter(key, Role.OTHER, has_default=True, default=value))
            else:
                raise NotLowerable(f'its input "{key}" is not a real tensor')
        self.weight_kinds = {dtype_name(value.dtype) for value in self._declared.values()}

    def interpret(self, graph: Graph, arguments: Sequence[Any]) -> Any:
        given = iter(arguments)
        values = [
            next(given) if spec.kind.name == "USER_INPUT" else self._weight(spec.target)
            for spec, _ in self._placeholders
        ]
        results = _interpret(graph, self._program.graph_module, values)
        returned = [value for kind, value in zip(self._outputs, results) if kind == "USER_OUTPUT"]
        return pytree.tree_unflatten(returned, self._program.call_spec.out_spec)

    def _weight(self, name: str) -> Any:
        program = self._program
        return self.constants.read(
            name,
            lambda: (program.state_dict if name in program.state_dict else program.constants)[name],
        )

    @functools.cached_property
    def _module(self) -> Any:
        return self._program.module()

    def run(self, arguments: Sequence[Any]) -> Any:
        positional, named = pytree.tree_unflatten(arguments, self._program.call_spec.in_spec)
        return self._module(*positional, **named)

    def declared_layouts(self, examples: Examples | None) -> Iterator[Layout]:
        """The ways to take leading axes for the batch, from the most to the fewest."""
        shapes = {
            key: tuple(n if isinstance(n, int) else n.node.expr for n in value.shape)
            for key, value in self._declared.items()
        }
        called = {} if examples is None else name_examples(self.parameters, examples)
        longest = max(shapes.values(), key=len, default=())
        dynamic = 0
        for extent in longest:
            if not getattr(extent, "is_Symbol", False) or extent in longest[:dynamic]:
                break
            dynamic += 1
        # With no dynamic axis in front, the first is a batch of fixed size, or a vector is one row.
        fixed = [1, 0] if len(longest) == 1 else [1] if longest else [0]
        for rank in range(dynamic, 0, -1) or fixed:
            batch = longest[:rank]
            shared = frozenset(key for key, shape in shapes.items() if shape[:rank] != batch)
            rows = {key: shape if key in shared else shape[rank:] for key, shape in shapes.items()}
            least, most = self._batch_range(batch)
            yield Layout(
                shapes={key: _concrete(key, row, batch, called) for key, row in rows.items()},
                batch_rank=rank,
                single_row=most == 1,
                least_batch=least,
                most_batch=most,
                shared=shared,
                flipped=frozenset(k for k, v in self._declared.items() if v.dtype == torch.float64),
                is_declared=True,
            )

    def _batch_range(self, batch: Sequence[Any]) -> tuple[int, int]:
        least, most = 0, UNBOUNDED
        for extent in batch:
            if isinstance(extent, int):
                return extent, extent
            bounds = self._program.range_constraints.get(extent)
            if bounds is None or not extent.is_Symbol:
                raise NotLowerable(f"its batch size must have the form {extent}")
            # torch takes a least extent of 2, which is its default, to allow 0 and 1 too.
            least = max(least, int(bounds.lower) if bounds.lower > 2 else 0)
            most = int(min(most, bounds.upper))
        return least, most


def _concrete(
    key: str, row: tuple[Any, ...], batch: Sequence[Any], called: Mapping[str, Any]
) -> tuple[int, ...]:
    """A row's shape, with its dynamic extents as a call had them."""
    symbols = {symbol for extent in row for symbol in getattr(extent, "free_symbols", ())}
    if not symbols:
        return tuple(map(int, row))
    if symbols & set(batch):
        raise NotLowerable(f'the batch is not the first axis of "{key}"')
    if key not in called or len(called[key][1]) < len(row):
        raise NeedsExamples(f'a row of "{key}" has a dynamic shape, so it waits for a call')
    return called[key][1][-len(row) :]


def _interpret(graph: Graph, module: Any, arguments: Sequence[Any]) -> Any:
    values: dict[Any, Any] = {}
    given = iter(arguments)
    for node in module.graph.nodes:
        positional, named = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "placeholder":
            values[node] = next(given)
        elif node.op == "get_attr":
            values[node] = getattr(module, node.target)
        elif node.op == "call_function":
            values[node] = _call(graph, node.target, positional, named)
        elif node.op == "output":
            return positional[0]
        else:
            raise NotLowerable(f"its graph has a {node.op} node")


def _call(graph: Graph, target: Any, positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
    if isinstance(target, torch._ops.OpOverload):
        omitted = target._schema.arguments[len(positional) :]
        rest = [named.get(argument.name, argument.default_value) for argument in omitted]
        return apply(graph, _operator(target), [*positional, *rest])
    name = getattr(target, "__name__", str(target))
    if target is operator.getitem:
        return positional[0][positional[1]]
    if name == "wrap_with_set_grad_enabled":
        return _interpret(graph, positional[1], positional[2:])
    is_arithmetic = getattr(target, "__module__", "") == "_operator"
    if is_arithmetic and not any(isinstance(v, Rows) for v in positional):
        if any(isinstance(value, Extent) for value in positional):
            return on_extents(graph, name, positional)
        return target(*positional)
    raise NotLowerable(f"it uses {name}, which the native engine lacks")
