"""What an exported program requires of the shapes of its inputs."""

from __future__ import annotations

import ast
import math
from typing import Any, Sequence

from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch import queries, scalars
from ferrule._native.frontends.torch.rules import Number
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import Formula, Shape, Size
from ferrule._torch import pt2
from ferrule._torch.trees import tree_unflatten

_OPERATORS = {
    **{"Add": "add", "Sub": "sub", "Mult": "mul", "FloorDiv": "floordiv", "Mod": "mod"},
    **{"Div": "truediv", "Pow": "pow", "USub": "neg", "Not": "not_", "Eq": "eq", "NotEq": "ne"},
    **{"Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"},
}


class Symbols:
    def __init__(self, walk: Walk, program: Any) -> None:
        self._walk, self._program = walk, program
        self._sizes: dict[Any, Size] = {}

    def bind(self, declared: Sequence[Any], shape: Shape) -> None:
        """A dynamic extent is a multiple of one of the program's symbols, plus a number."""
        conditions = self._walk.graph.conditions
        for extent, size in zip(declared, shape):
            expression = None if isinstance(extent, int) else extent.node.expr
            if expression is None or not expression.free_symbols:
                conditions.require_equal(size, int(expression or extent))
                continue
            symbol, *others = expression.free_symbols
            start, step = expression.subs(symbol, 0), expression.diff(symbol)
            if others or not start.is_Integer or not step.is_Integer:
                raise NotLowerable(f"an axis must have an extent of the form {expression}")
            if symbol not in self._sizes:
                self._sizes[symbol] = (size - int(start)) // int(step)
                self._require_range(symbol)
            conditions.require_equal(size, self._sizes[symbol] * int(step) + int(start))

    def _require_range(self, symbol: Any) -> None:
        bounds, conditions = (
            self._program.range_constraints.get(symbol),
            self._walk.graph.conditions,
        )
        # torch takes a least extent of 2, which is its default, to allow 0 and 1 too.
        if bounds is not None and bounds.lower > 2:
            conditions.require_at_least(self._sizes[symbol], int(bounds.lower))
        if bounds is not None and float(bounds.upper) < 2**31:
            conditions.require_at_least(int(bounds.upper), self._sizes[symbol])

    def require_guards(self, arguments: Sequence[Any]) -> None:
        """They are Python text, in which `L` holds the arguments by name."""
        for code in pt2.guards_of(self._program):
            try:
                positional, named = tree_unflatten(arguments, self._program.call_spec.in_spec)
                names = self._program.module_call_graph[0].signature.forward_arg_names or ()
                self._arguments = {"args": positional, **dict(zip(names, positional)), **named}
                # The members of `*rest` are listed as rest_0, rest_1 and so on.
                for place, name in enumerate(names):
                    if name.endswith("_0"):
                        self._arguments.setdefault(name[:-2], positional[place:])
                guard = ast.parse(code, mode="eval").body
                holds = self._value(guard)
            except (AttributeError, LookupError, SyntaxError, TypeError) as error:
                raise NotLowerable(f"it was exported with the condition {code}") from error
            queries.require(self._walk, holds, f"an error unless {code}")
            if isinstance(guard, ast.Compare) and isinstance(guard.ops[0], ast.Eq):
                self._settle_extremes(guard)

    def _settle_extremes(self, guard: ast.Compare) -> None:
        """`min(8, n) == 8` says which is the less, and the model's sizes should then be plain."""
        for call in (each for each in ast.walk(guard) if isinstance(each, ast.Call)):
            if getattr(call.func, "id", "") in ("min", "max"):
                bound, size = map(self._value, call.args[:2])
                if isinstance(bound, int) and isinstance(size, Formula):
                    self._walk.graph.conditions.decide_at_least(size, bound)

    def _value(self, code: Any) -> Any:
        kind = type(code).__name__
        if kind == "Constant":
            return code.value
        if kind == "Name":
            return {"L": self._arguments, "inf": math.inf}[code.id]
        if kind in ("Subscript", "Index"):  # Python 3.8 wraps what is in brackets.
            inner = self._value(code.value)
            return inner if kind == "Index" else inner[self._value(code.slice)]
        if kind == "Call":
            name = getattr(code.func, "attr", None) or code.func.id
            if name == "size" and isinstance(tensor := self._value(code.func.value), Tensor):
                return tensor.node.shape
            return scalars.calculate(self._walk, name, *map(self._value, code.args))
        if kind == "BoolOp":
            conditions = self._walk.graph.conditions
            truths = (
                value.settle(conditions) if isinstance(value, scalars.Claim) else value
                for value in map(self._value, code.values)
            )
            return (all if isinstance(code.op, ast.And) else any)(truths)
        if kind == "Compare" and len(code.ops) == 1:
            symbol, operands = code.ops[0], [code.left, *code.comparators]
        else:
            symbol, operands = (
                code.op,
                [code.operand] if kind == "UnaryOp" else [code.left, code.right],
            )
        name = _OPERATORS[type(symbol).__name__]
        result = scalars.calculate(self._walk, name, *map(self._value, operands))
        is_real = isinstance(result, Number) and result.node.is_real  # It may be truncated next.
        return result if is_real else scalars.from_sizes(self._walk, result)
