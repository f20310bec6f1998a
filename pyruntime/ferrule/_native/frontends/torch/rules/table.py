"""The table of rules for ATen operators, and how an operator's arguments reach its rule.

A rule is a pure function that knows nothing of mutation. It takes the schema's first argument by
position and the others by name, and `context` if it has that parameter. Tensors are `Node`s, an
`int` may be a `Formula`, a `float` or a `Scalar` may be a `Number`, and a `dtype` is its name.
An overload with an argument that the rule lacks is refused, unless that argument is None.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, Dict, Iterator, Protocol, Sequence, TypeVar

import numpy as np

from ferrule._native.builders import dtypes, halves, integers
from ferrule._native.builders.halves import HALVES
from ferrule._native.builders.integers import NARROW
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules import promotion
from ferrule._native.frontends.torch.rules.promotion import Narrow, Number
from ferrule._native.ir import Formula, Graph, Node
from ferrule._native.ir import primitives as p

__all__ = ["Context", "Narrow", "Number", "call", "is_view", "name_of", "rule", "view"]

Rule = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

#: TorchScript's codes for dtypes.
SCALAR_TYPES = {
    **{"uint8": 0, "int8": 1, "int16": 2, "int32": 3, "int64": 4, "uint16": 27, "uint32": 28},
    **{"float16": 5, "float32": 6, "float64": 7, "bool": 11, "bfloat16": 15},
    **{"complex32": 8, "complex64": 9, "complex128": 10},
}

#: Arguments that change no value, so that a rule need not take them.
_IDLE = frozenset(
    [
        "device",
        "layout",
        "pin_memory",
        "memory_format",
        "non_blocking",
        "requires_grad",
        "implicit",
        "copy",
        "cudnn_enable",
        "cudnn_enabled",
        "sparse_grad",
    ]
)
#: Arguments whose dtype has no bearing on the result's.
_INDICES = frozenset(["index", "indices", "mask", "condition", "repeats", "sorter"])
#: Their results are elements of their tensors.
_IN_RANGE = frozenset(
    ["index", "index_select", "gather", "take", "cat", "stack", "clone", "flip", "roll", "repeat"]
)
_TYPED_BY_FIRST = frozenset(["copy", "fill", "index_put", "masked_fill"])
#: Arguments that torch converts to their common dtype, in which a number may wrap around.
_PROMOTED = frozenset(["self", "other", "min", "max", "element", "test_element", "value"])
#: torch makes them of several steps, of which only some wrap around.
_LACK_NARROW = frozenset(
    ["sum_to_size", "einsum", "gradient", "trapezoid", "trapz", "cumulative_trapezoid"]
)
#: Their integer results are int64 whatever they are given, as is every result but the first.
_WIDENING = frozenset(
    [
        "sum",
        "nansum",
        "prod",
        "cumsum",
        "cumprod",
        "trace",
        "argmax",
        "argmin",
        "argsort",
        "nonzero",
        "nonzero_numpy",
        "nonzero_static",
        "argwhere",
        "count_nonzero",
        "bucketize",
        "searchsorted",
        "one_hot",
        "bincount",
    ]
)


class DtypeOf(int):
    """A dtype's code, and the node of the tensor that the model took it from."""

    source: Node

    @classmethod
    def tensor(cls, dtype: str, node: Node) -> int:
        if dtype != "int64":
            return SCALAR_TYPES[dtype]
        code = cls(SCALAR_TYPES[dtype])
        code.source = node
        return code


class Context(Protocol):
    """What a rule may ask of the walk that it is part of."""

    graph: Graph

    def check(self, holds: Node, message: str) -> None:
        """Fail the call with the message unless all of `holds` is true."""

    def next_draw(self) -> int:
        """A new number for `graph.random`."""


class Table(Dict[str, Rule]):
    def __call__(self, *names: str) -> Callable[[_R], _R]:
        """A decorator that enters a rule under these names."""

        def enter(function: _R) -> _R:
            self.update(dict.fromkeys(names, function))
            return function

        return enter


#: By the operator's name without its namespace or overload.
rule = Table()
_views: set[str] = set()


def view(*names: str) -> Callable[[_R], _R]:
    """Enters a rule whose results may alias its first argument. It makes them with `reshape`,
    `permute`, `expand`, `take_region` and `gather` alone, so that a write can be traced back."""
    _views.update(names)
    return rule(*names)


def is_view(name: str) -> bool:
    return name in _views


def name_of(schema: Any) -> str | None:
    """The rule for an operator, if there is one. A form in place has the rule of the pure form."""
    namespace, _, name = schema.name.partition("::")
    pure = f"__{name[3:]}" if name.startswith("__i") else name[:-1] if name.endswith("_") else name
    known = [each for each in (name, pure) if each in rule and namespace in ("aten", "prim")]
    return known[0] if known else None


def named_dtype(dtype: Any) -> str:
    """From TorchScript's code or a `torch.dtype`."""
    if isinstance(dtype, int):
        return next((name for name, code in SCALAR_TYPES.items() if code == dtype), "another type")
    return str(dtype).rpartition(".")[2]


def call(context: Context, schema: Any, arguments: Sequence[Any]) -> Any:
    """What an operator gives for all its arguments, in the schema's order. For a form in place or
    with `out`, that is what the pure form gives. Narrower dtypes come and go as `Narrow`."""
    name = name_of(schema)
    if name is None:
        raise NotLowerable(f"it uses {schema.name}, which the native engine lacks")
    given = {
        formal.name: _converted(context, formal, value)
        for formal, value in zip(schema.arguments, arguments)
        if not (formal.kwarg_only and formal.alias_info and formal.alias_info.is_write)
    }
    narrow = _narrow_dtype(name, given)
    if narrow in HALVES:
        return _in_half(context, schema, name, given, narrow)
    if narrow and name in _LACK_NARROW:
        raise NotLowerable(f"it gives {narrow} values to {schema.name}; make them int64")
    result = _call(context, schema, name, given)
    if isinstance(result, Node) and not result.is_real and (common := _in_common_dtype(given)):
        result = _call(context, schema, name, {**given, **common})
    if isinstance(result, Node) and (lender := _lender(name, given, arguments)) is not None:
        result = integers.as_wide_as(result, lender)
    if name in ("any", "all") and getattr(arguments[0], "dtype", None) == "uint8":
        return Narrow(p.cast(result, "int64"), "uint8")
    if narrow and name in ("to", "_to_copy", "type_as") and arguments[0].dtype != narrow:
        convert = integers.from_reals if _unwrapped(arguments[0]).is_real else integers.wrapped
        return Narrow(convert(result, narrow), narrow)
    if narrow and name == "aminmax":
        return tuple(Narrow(each, narrow) for each in result)
    return _narrowed(result, narrow, is_view(name) or name in _IN_RANGE) if narrow else result


def _in_half(context: Context, schema: Any, name: str, given: dict[str, Any], dtype: str) -> Any:
    """As torch does it: in float32, with each real result rounded."""
    operands = [x for x in _leaves(list(given.values())) if isinstance(x, Narrow)]
    exact = {x.node for x in operands if x.dtype == dtype}
    if name == "nan_to_num":
        most = halves.LARGEST[dtype]
        ends = {"posinf": most, "neginf": -most}
        given = {**given, **{key: end for key, end in ends.items() if given[key] is None}}
    result = _call(context, schema, name, given)
    if isinstance(result, Node) and result.dtype == "bool":
        # A number that is compared, such as a fill value, is rounded first.
        others = {key: given[key] for key in _PROMOTED.intersection(given)}
        nodes = {
            k: promotion.as_node(result.graph, _unwrapped(x), "float32") for k, x in others.items()
        }
        common = {key: halves.rounded(x, dtype, exact) for key, x in nodes.items()}
        return _call(context, schema, name, {**given, **common})

    def rounded(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple)(map(rounded, value))
        if isinstance(value, Node) and value.is_real:
            return Narrow(halves.rounded(value, dtype, exact), dtype)
        return value

    return rounded(result)


def _lender(name: str, given: dict[str, Any], arguments: Sequence[Any]) -> Node | None:
    """The tensor from which the result has its dtype, but not its values."""
    if given.get("dtype") is not None:
        return next((x.source for x in arguments if isinstance(x, DtypeOf)), None)
    takes_own = (
        name.endswith("_like") or name.startswith("new_") or name in ("copy", "fill", "zero")
    )
    lender = given.get("other" if name in ("to", "type_as") else "self" if takes_own else "")
    return lender if isinstance(lender, Node) else None


def _call(context: Context, schema: Any, name: str, given: dict[str, Any]) -> Any:
    given = {key: _unwrapped(value) for key, value in given.items()}
    if given.get("dtype") is not None:
        given["dtype"] = dtypes.in_graph(given["dtype"])
    first = given.pop(schema.arguments[0].name)
    taken, takes_others = _parameters(rule[name])
    for key in given.keys() - taken:
        if key in _IDLE or (given[key] is None and not takes_others):
            del given[key]
        elif not takes_others:
            raise NotLowerable(f"it gives `{key}` to {schema.name}, which the native engine lacks")
    if "context" in taken:
        given["context"] = context
    try:
        return rule[name](first, **given)
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        reason = f"it uses {schema.name} in a form that the native engine lacks"
        raise NotLowerable(reason) from error


@functools.lru_cache(maxsize=None)
def _parameters(function: Rule) -> tuple[frozenset[str], bool]:
    """The names that a rule takes after its first argument, and whether it takes `**options`."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
    return frozenset(each.name for each in parameters), takes_any


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _converted(context: Context, formal: Any, value: Any) -> Any:
    if value is None:
        return None
    if formal.name == "dtype":
        if (dtype := named_dtype(value)) not in dtypes.HELD:
            raise NotLowerable(f"it converts values to {dtype}")
        return dtype
    if formal.name == "device" and str(value).partition(":")[0] != "cpu":
        raise NotLowerable(f"it moves a tensor to {value}")
    if formal.name == "layout" and value != 0 and str(value) != "torch.strided":
        raise NotLowerable("it uses sparse tensors")
    if isinstance(value, (list, tuple)):
        return [_converted(context, formal, item) for item in value]
    if formal.name in _INDICES and isinstance(value, Node) and integers.is_width_mark(value):
        return p.expand(value.inputs[0], value.shape)  # Rules know a range by its node.
    if isinstance(value, Number) and "int" in str(formal.type) and formal.name not in _INDICES:
        if not value.node.is_constant:
            context.check(value.node >= 0, "a size that the model computes is negative")
        return context.graph.measure(p.cast(value.node, "int64"))
    return value


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unwrapped, value))
    return value.node if isinstance(value, Narrow) else value


def _narrow_dtype(name: str, given: dict[str, Any]) -> str | None:
    """The dtype that torch gives the results, if it is narrower than their nodes'."""
    for key in _INDICES.intersection(given) - {"index", "repeats"}:
        if any(isinstance(x, Narrow) and x.dtype == "uint8" for x in _leaves(given[key])):
            raise NotLowerable("it uses a mask of uint8; make it a bool")
    dtype = "int32" if given.get("out_int32") else given.get("dtype")
    values = [value for key, value in given.items() if key not in _INDICES]
    if dtype is None:
        if name in ("to", "type_as") and "other" in given:
            values = [given["other"]]
        elif is_view(name) or name in _TYPED_BY_FIRST or name.endswith("_norm"):
            values = values[:1]
        tensors = [x for x in _leaves(values) if isinstance(x, (Node, Narrow))]
        if any(isinstance(x, Narrow) for x in tensors):
            dtype = promotion.result_dtype(*tensors)
        if name in _WIDENING and dtype in NARROW:
            return None
    return dtype if dtype in dtypes.NARROWER else None


def _in_common_dtype(given: dict[str, Any]) -> dict[str, Any]:
    """The operands that change on their way to a narrow integer."""
    operands = {key: given[key] for key in _PROMOTED.intersection(given) if given[key] is not None}
    if not any(isinstance(x, Narrow) for x in operands.values()):
        return {}
    dtype = promotion.result_dtype(*_leaves(list(operands.values())))
    changed: dict[str, Any] = {}
    if dtype in NARROW:
        for key, x in operands.items():
            if isinstance(x, int):
                if x != integers.wrapped_number(x, dtype):
                    changed[key] = integers.wrapped_number(x, dtype)
            elif isinstance(x, (Formula, Number)) or not np.can_cast(x.dtype, dtype):
                graph = promotion.graph_of(*map(_unwrapped, operands.values()))
                changed[key] = integers.wrapped(
                    promotion.as_node(graph, _unwrapped(x), "int64"), dtype
                )
    return changed


def _narrowed(result: Any, dtype: str, is_in_range: bool) -> Any:
    if isinstance(result, list):
        return [_narrowed(each, dtype, is_in_range) for each in result]
    if isinstance(result, tuple):
        return (_narrowed(result[0], dtype, is_in_range), *result[1:])
    if isinstance(result, Node) and result.dtype == "int64":
        return Narrow(result if is_in_range else integers.wrapped(result, dtype), dtype)
    return result
