"""Applies one operator to the walker's values. Both front ends come through `apply`."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Sequence

import torch

from ferrule._native.builders import dtypes, running_statistics
from ferrule._native.errors import BeyondRule, NotLowerable, WrongDtype
from ferrule._native.frontends.torch import (
    aliasing,
    autocast,
    complexes,
    constants,
    containers,
    overlaps,
    queries,
    rules,
    runs,
    scalars,
)
from ferrule._native.frontends.torch.constants import Foreign
from ferrule._native.frontends.torch.containers import CONTAINERS, Message
from ferrule._native.frontends.torch.rules import Narrow, Number
from ferrule._native.frontends.torch.rules.promotion import as_node
from ferrule._native.frontends.torch.rules.table import named_dtype
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.walk import Unknown, Walk
from ferrule._native.ir import Formula, Node, in_order
from ferrule._native.ir import primitives as p
from ferrule._torch import randomness
from ferrule._torch.operators import schema_of

#: The parameters that take no reals, with the dtype that they do take.
_INDICES = {
    **dict.fromkeys(["index", "indices", "tensor_indices_or_sections"], "int64"),
    **dict.fromkeys(["mask", "condition"], "bool"),
}
_TAKE_REAL_MASKS = ("_native_multi_head_attention", "_transformer_encoder_layer_fwd")
#: What a trace does to sizes, which it holds as tensors.
_ON_TRACED_SIZES = {"floor_divide": "floordiv", "remainder": "mod", "div": "floordiv"}


class Operator:
    """A schema, read once: a model is walked many times, and torch's accessors are slow."""

    def __init__(self, schema: Any) -> None:
        self.schema = schema
        self.namespace, _, self.name = schema.name.partition("::")
        formals = schema.arguments
        self.parameters = [formal.name for formal in formals]
        types = [str(formal.type) for formal in formals]
        self.takes_sizes = ["int" in each.lower() for each in types]
        #: It has to do with numbers, strings and containers alone.
        self.is_plain = "Tensor" not in " ".join([*types, *(str(r.type) for r in schema.returns)])
        self.written = [i for i, f in enumerate(formals) if f.alias_info and f.alias_info.is_write]
        self.returns_alias = any(result.alias_info for result in schema.returns)
        self.rule = None if self.is_plain else rules.name_of(schema)

    @functools.cached_property
    def function(self) -> Any:
        packet = getattr(getattr(torch.ops, self.namespace), self.name)
        return getattr(packet, self.schema.overload_name or "default")

    @functools.cached_property
    def is_elementwise(self) -> bool:
        return self.rule in ("copy", "masked_fill") or torch.Tag.pointwise in self.function.tags

    @property
    def is_known(self) -> bool:
        own = self.name in queries.ON_TENSORS or self.name in queries.ON_ANYTHING
        own = own or complexes.knows(self.name)
        return self.namespace in ("aten", "prim") and (own or self.is_plain or bool(self.rule))

    def unsupported(self) -> NotLowerable:
        return NotLowerable(f"it uses {self.schema.name}, which the native engine lacks")


def apply(walk: Walk, operator: Operator, arguments: Sequence[Any]) -> Any:
    """What the operator gives for all its arguments, in the schema's order."""
    name = operator.name
    if operator.namespace == "profiler":
        return None
    walk.call.progress += not operator.is_plain and not walk.obstacles
    if operator.namespace not in ("aten", "prim"):
        raise operator.unsupported()
    first = arguments[0] if arguments else None
    if containers.has_run(first) and (result := runs.operate(walk, name, *arguments)) is not None:
        return result
    if operator.is_plain and isinstance(first, CONTAINERS) and containers.knows(name):
        looked_at = arguments[1:2] if name != "append" else ()
        if name in ("eq", "ne", "sum", "__contains__") and isinstance(first, list):
            looked_at = arguments
        if not any(isinstance(leaf, Unknown) for leaf in containers.leaves(looked_at)):
            return containers.operate(walk, name, *arguments)
    leaves = list(containers.leaves(arguments))
    unknown = [leaf for leaf in leaves if isinstance(leaf, Unknown)]
    if unknown and name not in ("format", "str", "Print"):
        if not operator.is_known:
            raise operator.unsupported()
        takes_number = not operator.is_plain and name in ("Bool", "Float", "Int", "item")
        return Unknown(takes_number or (operator.is_plain and any(u.is_data for u in unknown)))
    if walk.autocast and not operator.written:
        arguments = autocast.for_operator(walk, name, arguments)
        first, leaves = next(iter(arguments), None), list(containers.leaves(arguments))
    if name not in queries.ON_ANYTHING and complexes.concern(operator, arguments, leaves):
        return complexes.Operation(walk, operator, functools.partial(_on_parts, walk)).on(arguments)
    own = queries.ON_ANYTHING.get(name)
    if own is None and isinstance(first, Tensor):
        own = queries.ON_TENSORS.get(name)
    if own is not None and (result := own(walk, *arguments)) is not NotImplemented:
        return result
    if operator.is_plain:
        return _on_plain_values(walk, operator, arguments, leaves)
    return _on_tensors(walk, operator, arguments, leaves)


def _on_parts(walk: Walk, operator: Any, *arguments: Any) -> Any:
    return apply(walk, operator if isinstance(operator, Operator) else of(operator), arguments)


def _on_plain_values(
    walk: Walk, operator: Operator, arguments: Sequence[Any], leaves: list[Any]
) -> Any:
    name = operator.name
    if any(map(scalars.is_symbolic, leaves)):
        result = scalars.calculate(walk, name, *arguments)
        is_real = str(operator.schema.returns[0].type) == "float"
        return scalars.calculate(walk, "Float", result) if is_real else result
    if any(isinstance(leaf, Message) for leaf in leaves):
        if name != "add":
            raise NotLowerable("it looks into text that it made from values")
        return containers.joined(*arguments)
    if name in scalars.ON_PLAIN_NUMBERS and all(type(x) in (int, bool) for x in arguments):
        return scalars.ON_PLAIN_NUMBERS[name](*arguments)
    if name == "dict" and not arguments:
        return {}
    return _fold(walk, operator, arguments)


def _fold(walk: Walk, operator: Operator, arguments: Sequence[Any]) -> Any:
    leaves = list(containers.leaves(arguments))
    is_pure = not operator.written and operator.schema.returns
    if not is_pure or not all(map(constants.is_constant, leaves)):
        foreign = next((leaf for leaf in leaves if isinstance(leaf, Foreign)), None)
        raise operator.unsupported() if foreign is None else foreign.obstacle()
    if not operator.is_plain and randomness.call_draws(operator.function, arguments, {}):
        raise operator.unsupported()
    result = constants.fold(walk, operator.schema, operator.function, arguments)
    if not operator.is_plain:
        aliasing.relate(operator, leaves, result)
    return result


def _on_tensors(walk: Walk, operator: Operator, arguments: Sequence[Any], leaves: list[Any]) -> Any:
    named = dict(zip(operator.parameters, arguments))
    # The schemas of the normalisations do not say that training changes their statistics.
    if named.get("running_mean") and (named.get("training") or named.get("use_input_stats")):
        return _with_running_statistics(walk, operator, named)
    containers.require_plain(leaves)
    if operator.rule is None or any(isinstance(leaf, Foreign) for leaf in leaves):
        return _fold(walk, operator, arguments)
    if named.get("dtype") is not None and (dtype := named_dtype(named["dtype"])) not in dtypes.HELD:
        if not all(map(constants.is_constant, leaves)):
            raise NotLowerable(f"it converts values to {dtype}")
        return _fold(walk, operator, arguments)
    if operator.rule in _ON_TRACED_SIZES and (size := _traced_size(walk, operator, arguments)):
        return size
    if operator.rule == "select" and isinstance(named.get("index"), Number):
        return _select_by_value(walk, *arguments)
    _check_indices(walk, operator, named)
    try:
        return _by_rule(walk, operator, arguments, leaves)
    except BeyondRule:
        if any(isinstance(leaf, Number) and leaf.node.is_constant for leaf in leaves):
            plain = containers.mapped(functools.partial(scalars.from_sizes, walk), list(arguments))
            return apply(walk, operator, plain)
        if not operator.written and all(map(constants.is_constant, leaves)):
            with contextlib.suppress(NotLowerable):
                return _fold(walk, operator, arguments)
        raise


def _with_running_statistics(walk: Walk, operator: Operator, named: dict[str, Any]) -> Any:
    if not walk.is_training or operator.rule not in ("batch_norm", "instance_norm"):
        raise NotLowerable(f"it changes the running statistics of {operator.schema.name}")
    x, running = p.detach(named["input"].node), [named["running_mean"], named["running_var"]]
    momentum = as_node(walk.graph, named["momentum"], x.dtype)
    for tensor, found in zip(running, running_statistics.of(x, operator.rule != "batch_norm")):
        walk.write(tensor, tensor.node * (1 - momentum) + found * momentum)
    without = {**named, "running_mean": None, "running_var": None}
    return apply(walk, operator, list(without.values()))


def _call_rule(walk: Walk, operator: Operator, operands: Sequence[Any]) -> Any:
    try:
        return rules.call(walk, operator.schema, operands)
    except (ArithmeticError, AssertionError, KeyError) as error:
        form = f"it uses {operator.schema.name} in a form that the native engine lacks"
        raise BeyondRule(form) from error
    except NotLowerable as obstacle:
        raise obstacle.recast(BeyondRule) if type(obstacle) is NotLowerable else obstacle from None


def _operand(walk: Walk, takes_size: bool, value: Any) -> Any:
    if isinstance(value, Tensor):
        return walk.operand(value)
    if isinstance(value, (list, tuple)):
        return [_operand(walk, takes_size, member) for member in value]
    if isinstance(value, scalars.Claim):
        return value.settle(walk.graph.conditions)
    if isinstance(value, Number) and takes_size:
        return scalars.as_size(walk, value)
    return walk.graph.conditions.resolve(value) if isinstance(value, Formula) else value


def _by_rule(walk: Walk, operator: Operator, arguments: Sequence[Any], leaves: list[Any]) -> Any:
    assert operator.rule is not None
    if rules.is_view(operator.rule) and isinstance(arguments[0], Tensor):
        others = [_operand(walk, *pair) for pair in zip(operator.takes_sizes[1:], arguments[1:])]
        narrow = arguments[0].narrow

        def compute(node: Node) -> Any:
            return _call_rule(walk, operator, [Narrow(node, narrow) if narrow else node, *others])

        return aliasing.views(walk, operator, arguments, functools.lru_cache(2)(compute))
    operands = [_operand(walk, *pair) for pair in zip(operator.takes_sizes, arguments)]
    result = _call_rule(walk, operator, operands)
    if operator.written:
        return _write(walk, operator, arguments, result)
    return aliasing.copies(walk, operator, arguments, result)


def _write(walk: Walk, operator: Operator, arguments: Sequence[Any], result: Any) -> Tensor:
    target = arguments[operator.written[0]]
    if len(operator.written) > 1 or not isinstance(result, (Node, Narrow)):
        raise operator.unsupported()
    others = [x for place, x in enumerate(arguments) if place not in operator.written]
    sources = [leaf for leaf in containers.leaves(others) if isinstance(leaf, Tensor)]
    target.settle()
    if any(overlaps.may_overlap(target, source, operator.is_elementwise) for source in sources):
        raise NotLowerable(
            f"{operator.schema.name} reads elements that it also writes, so torch's result depends "
            "on its order of work; clone() what it reads"
        )
    node = result.node if isinstance(result, Narrow) else result
    if target.narrow and result.dtype != target.narrow:
        node = dtypes.narrowed(node, target.narrow)
    walk.write(target, node)
    for source in sources:
        source.memory.read()  # It may share memory with the target.
    return target


def _traced_size(walk: Walk, operator: Operator, arguments: Sequence[Any]) -> Tensor | None:
    """The quotient of two sizes as a size, which its rule would hide in a graph."""
    a, b, *mode = arguments
    nodes = [x.node for x in (a, b) if isinstance(x, Tensor)]
    if operator.written or (operator.rule == "div" and not any(mode)):
        return None
    if any(x.rank or x.dtype != "int64" or x.depends_on_weights for x in nodes):
        return None
    a, b = (scalars.from_node(x.node) if isinstance(x, Tensor) else x for x in (a, b))
    if not isinstance(a, Formula) or not isinstance(b, (int, Formula)):
        return None
    if mode == ["trunc"] and not all(walk.graph.conditions.decide_at_least(n, 0) for n in (a, b)):
        return None
    size = scalars.calculate(walk, _ON_TRACED_SIZES[operator.rule or ""], a, b)
    return walk.made(Tensor.of(walk.graph.size(size)))


def _select_by_value(walk: Walk, tensor: Tensor, dim: int, index: Number) -> Tensor:
    indices = [*[None] * (dim % max(tensor.node.rank, 1)), Tensor.of(index.node)]
    result = apply(walk, of(torch.ops.aten.index.Tensor), [tensor, indices])
    result.memory.relate(tensor.memory)
    return result


def _check_indices(walk: Walk, operator: Operator, named: dict[str, Any]) -> None:
    if operator.rule == "one_hot":
        named = {"index": named["self"]}
    if operator.rule in _TAKE_REAL_MASKS:
        return
    for parameter in _INDICES.keys() & named.keys():
        for value in containers.leaves([named[parameter]]):
            if not isinstance(value, Tensor) or value.node.is_constant:
                continue
            if value.node.is_real:
                inputs = [node for node in in_order([value.node]) if node.op == "input"]
                if len(inputs) == 1:
                    raise WrongDtype(inputs[0]["key"], _INDICES[parameter])


@functools.lru_cache(maxsize=None)
def of(overload: Any) -> Operator:
    return Operator(schema_of(overload))


_by_identity: dict[int, Operator] = {}


def with_schema(schema: Any) -> Operator:
    """For a schema that is parsed once. Hashing one is slow."""
    if id(schema) not in _by_identity:
        _by_identity[id(schema)] = Operator(schema)
    return _by_identity[id(schema)]
