"""Python's numbers in a model: plain ones, sizes, and `Number`s, which only a call gives."""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Any, Callable

from ferrule._native.builders import elementwise, shapes
from ferrule._native.errors import Misfit, NotLowerable
from ferrule._native.frontends.torch.rules import Number
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import Formula, Node, Size, in_order, sizes
from ferrule._native.ir import primitives as p
from ferrule._native.ir.conditions import Conditions
from ferrule._native.ir.evaluate import evaluate

#: By the names of TorchScript's operators. Python's own give the same for plain numbers.
ON_PLAIN_NUMBERS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge"]
    },
    "__not__": operator.not_,
    "Bool": bool,
    "Float": float,
}

_SYNONYMS = {
    **{"__and__": "and_", "__or__": "or_", "__not__": "not_", "sym_not": "not_"},
    **{"remainder": "mod", "div": "truediv", "sym_max": "max", "sym_min": "min"},
    **{"sym_float": "Float", "sym_int": "Int", "trunc": "Int", "sym_sqrt": "sqrt", "fabs": "abs"},
}
_FUNCTIONS = frozenset(
    [
        "sqrt",
        "exp",
        "expm1",
        "log",
        "log1p",
        "log10",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "sinh",
        "cosh",
        "tanh",
        "erf",
    ]
)
#: Products of sizes with multiples of this fraction are exact in float32.
_FINEST_FRACTION = 64


@dataclass(frozen=True)
class Claim:
    """A comparison of sizes. It is settled only where it is used, since that may be an assertion:
    guessed sizes must then meet it."""

    #: All are 0, or else the only one is at least 0.
    differences: tuple[Size, ...]
    is_equation: bool
    is_negated: bool = False

    def settle(self, conditions: Conditions, wanted: bool | None = None) -> bool:
        """Its truth for the plan's calls, which is `wanted` if that can be."""
        if wanted is not None:
            try:
                self._require(conditions, wanted != self.is_negated)
            except Misfit:
                return not wanted
            return wanted
        if not self.is_equation:
            return conditions.decide_at_least(self.differences[0], 0) != self.is_negated
        if any(map(conditions.hint, self.differences)):
            return conditions.decide_equal(self._distance(), 0) != self.is_negated
        return (
            all([conditions.decide_equal(each, 0) for each in self.differences]) != self.is_negated
        )

    def _distance(self) -> Size:
        """It is 0 only if all the differences are."""
        first, *others = self.differences
        return sum(each * each for each in self.differences) if others else first

    def _require(self, conditions: Conditions, holds: bool) -> None:
        first = self.differences[0]
        if not self.is_equation:
            conditions.require_at_least(*((first, 0) if holds else (-1, first)))
        elif not holds:
            conditions.require_different(self._distance(), 0)
        else:
            for each in self.differences:
                conditions.require_equal(each, 0)


def is_symbolic(value: Any) -> bool:
    return isinstance(value, (Formula, Number, Claim))


def negated(value: Any) -> Any:
    if isinstance(value, Claim):
        return replace(value, is_negated=not value.is_negated)
    return Number(~value.node) if isinstance(value, Number) else not value


def all_equal(walk: Walk, left: list[Size], right: list[Size]) -> Claim | bool:
    resolve = walk.graph.conditions.resolve
    differences = [resolve(a - b) for a, b in zip(left, right)]
    if len(left) != len(right) or any(isinstance(each, int) and each for each in differences):
        return False
    open_ones = tuple(each for each in differences if isinstance(each, Formula))
    return Claim(open_ones, is_equation=True) if open_ones else True


def as_node(walk: Walk, value: Any, dtype: str | None = None) -> Node:
    if isinstance(value, Claim):
        value = value.settle(walk.graph.conditions)
    value = value.node if isinstance(value, Number) else value
    return shapes.scalar(walk.graph, value, dtype or _dtype(value))


def _dtype(value: Any) -> str:
    if isinstance(value, (Node, Number)):
        return (value if isinstance(value, Node) else value.node).dtype
    return "float64" if isinstance(value, float) else "bool" if type(value) is bool else "int64"


def from_node(node: Node, keeps_weights: bool = False) -> Any:
    """The only element, as the plainest kind of number that can stand for it.
    With `keeps_weights`, a real that follows from weights does not tie the plan to its value."""
    node = p.reshape(node, ())
    if node.is_constant and not (node.is_real and node.depends_on_weights and keeps_weights):
        return node.graph.known(node).item()
    if node.dtype == "int64" and (ratio := _ratio(node)) and ratio[1] == 1:
        return node.graph.conditions.resolve(ratio[0])
    return Number(p.cast(node, "float64") if node.is_real else node)


def _ratio(node: Node) -> tuple[Size, int] | None:
    """A scalar as a size over a number, if it follows from sizes with no rounding that matters."""

    @functools.lru_cache(maxsize=None)
    def of(each: Node) -> tuple[Size, int] | None:
        return _ratio_from(each, of)

    return of(node)


def _ratio_from(
    node: Node, of: Callable[[Node], tuple[Size, int] | None]
) -> tuple[Size, int] | None:
    if node.op == "size":
        return node["size"], 1
    if node.is_constant:
        if node.depends_on_weights or not math.isfinite(value := node.graph.value(node).item()):
            return None
        numerator, denominator = (value + 0).as_integer_ratio()
        return (numerator, denominator) if denominator <= _FINEST_FRACTION else None
    function = node["function"] if node.op == "map" else node.op
    known = ("reshape", "cast", "detach", "floor", "neg", "add", "sub", "mul", "div")
    if function not in known or node.count != 1 or node.dtype == "bool":
        return None
    operands = []
    for source in node.inputs:
        if (ratio := of(source)) is None:
            return None
        operands.append(ratio)
    (a, b), (c, d) = operands[0], operands[-1]
    if function == "floor" or (function == "cast" and not node.is_real and b != 1):
        if function == "cast":
            node.graph.conditions.require_at_least(a, 0)
        return a // b, 1
    if function == "div":
        return (a * d, b * c) if isinstance(c, int) and c > 0 and _is_exact(b) else None
    if function == "neg":
        return -a, b
    if len(operands) == 1:
        return a, b
    if not _is_exact(b * d):
        return None
    return (a * c if function == "mul" else a * d + c * b * (1 if function == "add" else -1)), b * d


def _is_exact(denominator: int) -> bool:
    return denominator & (denominator - 1) == 0


def from_sizes(walk: Walk, value: Any) -> Any:
    """A `Number` that follows from sizes alone as a plain one, which ties the plan to those."""
    if not isinstance(value, Number):
        return value
    nodes = in_order([value.node])
    if any(not (node.is_constant or node.inputs or node.op == "size") for node in nodes):
        return value
    conditions = walk.graph.conditions
    used = [size for node in nodes for size in (*node.shape, node.attributes.get("size", 0))]
    if any(symbol in walk.graph.measures for size in used for symbol in sizes.symbols_in(size)):
        return value
    for size in used:
        conditions.fix(size)
    values: dict[Node, Any] = {n: walk.graph.known(n) for n in nodes if n.op == "weight"}
    evaluate([value.node], values, conditions.hints)
    return values[value.node].item()


def as_size(walk: Walk, value: Any) -> Any:
    """An integer as a `Size`. Anything else stays as it is."""
    value = from_sizes(walk, value)
    if isinstance(value, Number) and value.node.dtype == "int64":
        return walk.measure(value.node)
    return value


def calculate(walk: Walk, name: str, *operands: Any) -> Any:
    """An operator of TorchScript, `operator` or `math`, with an operand that is not plain."""
    name, conditions = _SYNONYMS.get(name, name), walk.graph.conditions
    if name == "not_":
        return negated(calculate(walk, "Bool", *operands))
    if name == "Bool":
        is_truth = isinstance(operands[0], Claim) or _dtype(operands[0]) == "bool"
        return operands[0] if is_truth else calculate(walk, "ne", operands[0], 0)
    if name in ("min", "max") and len(operands) != 2:
        first, *others = operands[0] if len(operands) == 1 else operands
        for other in others:
            first = calculate(walk, name, first, other)
        return first
    if name in ("and_", "or_") and any(each is (name == "or_") for each in operands):
        return name == "or_"
    values = [each.settle(conditions) if isinstance(each, Claim) else each for each in operands]
    if all(type(each) is int or isinstance(each, Formula) for each in values):
        result = _on_sizes(walk, name, *map(conditions.resolve, values))
        if result is not None:
            return result
    return from_node(_on_nodes(walk, name, values), keeps_weights=True)


def _on_sizes(walk: Walk, name: str, a: Size, b: Size = 0, c: Size = 1) -> Any:
    conditions = walk.graph.conditions
    if name in ("eq", "ne"):
        claim = all_equal(walk, [a], [b])
        return claim if name == "eq" else negated(claim)
    if name in ("lt", "le", "gt", "ge"):
        gap = (a - b if name[0] == "g" else b - a) - (name[1] == "t")
        return gap >= 0 if isinstance(gap, int) else Claim((gap,), is_equation=False)
    if name in ("floordiv", "mod"):
        conditions.require_different(b, 0)
    if name in ("add", "sub", "mul", "floordiv", "mod"):
        return getattr(operator, name)(a, b)
    if name == "pow" and isinstance(b, int) and b >= 0:
        return sizes.product([a] * b)
    if name == "__range_length" and isinstance(c, int):
        count = (b - a + c - 1) // c if c > 0 else (a - b - c - 1) // -c
        return count if conditions.decide_at_least(count, 0) else 0
    simple: dict[str, Callable[[], Size]] = {
        **dict.fromkeys(["Int", "floor", "ceil", "pos"], lambda: a),
        "neg": lambda: -a,
        "abs": lambda: a if conditions.decide_at_least(a, 0) else -a,
        "max": lambda: conditions.larger(a, b),
        "min": lambda: conditions.smaller(a, b),
        "__derive_index": lambda: b + a * c,
    }
    return simple[name]() if name in simple else None


def _on_nodes(walk: Walk, name: str, values: list[Any]) -> Node:
    dtypes = set(map(_dtype, values))
    is_real = "float64" in dtypes or name in ("truediv", "pow", "Float") or name in _FUNCTIONS
    is_logic = dtypes == {"bool"} and name in ("and_", "or_", "eq", "ne")
    dtype = "float64" if is_real else "bool" if is_logic else "int64"
    a, *others = (as_node(walk, value, dtype) for value in values)
    if name in _FUNCTIONS and len(others) == (name == "atan2"):
        return p.apply(name, a, *others)
    if name in ("Int", "floor", "ceil"):
        if a.is_real and name != "Int":
            a = p.apply("floor", a) if name == "floor" else -p.apply("floor", -a)
        return p.cast(a, "int64")
    if name in ("Float", "neg", "abs"):
        return a if name == "Float" else p.apply(name, a)
    if name in ("isnan", "isinf", "isfinite"):
        size = p.apply("abs", p.cast(a, "float64"))
        tests = {"isnan": ~(size >= 0), "isinf": size >= math.inf, "isfinite": size < math.inf}
        return tests[name]
    if len(others) == 1:
        return _on_two_nodes(walk, name, a, others[0])
    raise NotLowerable(f"it takes `{name}` of a number that only a call gives")


def _on_two_nodes(walk: Walk, name: str, a: Node, b: Node) -> Node:
    if name in ("floordiv", "mod"):
        divide = elementwise.remainder if name == "mod" else elementwise.floor_divide
        return divide(a, b, walk.check)
    if name in ("min", "max"):
        return p.apply("where", a < b if name == "min" else a > b, a, b)
    if name in ("eq", "ne", "pow"):
        return p.apply({"eq": "equal", "ne": "not_equal", "pow": "pow"}[name], a, b)
    if name in ("add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "and_", "or_"):
        return getattr(operator, name)(a, b)
    raise NotLowerable(f"it takes `{name}` of a number that only a call gives")
