"""What an AOTInductor package takes, read from the checks in its generated C++."""

from __future__ import annotations

import ast
import dataclasses
import functools
import math
import operator
import re
from typing import Any, Sequence

from ferrule._base.errors import Error, Status
from ferrule._engines.declared import Declared

Shape = Sequence[int]

_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


@dataclasses.dataclass(frozen=True)
class CompiledInput(Declared):
    """An extent that varies is a symbol such as "s31", or an expression in those, or "dynamic"."""

    #: For each axis, the least and the greatest extent.
    ranges: tuple[tuple[int, float], ...] = ()
    #: The axes whose strides were compiled in, with those strides.
    strides: tuple[tuple[int, int], ...] = ()

    def renamed(self, name: str) -> CompiledInput:
        return dataclasses.replace(self, name=name)


def read_inputs(code: str) -> list[CompiledInput]:
    checks = re.findall(r"void check_input_\d+\(.*?^\}", code, re.DOTALL | re.MULTILINE)
    count = len(re.findall(r"inputs_info_\[\d+\]\.name", code))
    try:
        inputs = [_read_input(check, code) for check in checks]
    except (TypeError, ValueError):
        inputs = []
    if len(inputs) != count or not count:
        raise Error(
            Status.FILE,
            "its generated code does not say what it takes, so calls could not be checked. Save "
            "the program with torch.export.save instead.",
        )
    return inputs


def _read_input(check: str, code: str) -> CompiledInput:
    """Raises ValueError for anything that it does not understand, rather than drop a check."""
    (variable,) = re.findall(r"ConstantHandle (\w+) =", check)
    (dtype,) = re.findall(r"expected_dtype = aoti_torch_dtype_(\w+)\(", check)
    size = rf"{variable}_size\[(\d+)\]"
    patterns = {
        "fixed": rf"(?P<number>\d+)L* != {variable}_size\[(?P<axis>\d+)\]",
        "least": rf"{variable}_size\[(?P<axis>\d+)\] < (?P<number>\d+)L*",
        "most": rf"{variable}_size\[(?P<axis>\d+)\] > (?P<number>\d+)L*",
        "strides": rf"(?P<number>\d+)L* != {variable}_stride\[(?P<axis>\d+)\]",
        "": rf"{variable}_expected_(dtype|device_type) != {variable}_\1",
    }
    found: dict[str, dict[int, int]] = {name: {} for name in patterns}
    for condition in re.findall(r"^\s*if\s*\((.*?)\)\s*\{", check, re.MULTILINE | re.DOTALL):
        matches = ((name, re.fullmatch(p, condition)) for name, p in patterns.items())
        ((name, match),) = ((name, match) for name, match in matches if match)
        if name:
            found[name][int(match["axis"])] = int(match["number"])
    fixed, least, most, strides = (found[name] for name in ("fixed", "least", "most", "strides"))
    if f"{variable}.sizes()" not in check:
        raise ValueError("its sizes are not checked")
    symbols = {int(axis): name for name, axis in re.findall(rf"(\w+) = {size};", code)}
    asserted = re.search(rf"assert_size_stride\({variable}, \{{(.*?)\}}", code)
    if asserted:
        extents = filter(None, map(str.strip, re.split(r",(?![^(]*\))", asserted[1])))
        symbols = dict(enumerate(re.sub(r"(?<=\d)L+\b", "", extent) for extent in extents))
    elif re.search(rf"assert_size_stride\(\s*{variable}\b", code):
        raise ValueError("its sizes are asserted in an unknown way")
    all_symbols = set(re.findall(r"int64_t (s\d+) = \w+_size\[", code))
    unnamed = all_symbols.pop() if len(all_symbols) == 1 and not asserted else "dynamic"
    axes = range(max((*fixed, *least, *most, *symbols, *strides), default=-1) + 1)
    if asserted and len(axes) != len(symbols):
        raise ValueError("its checks disagree on its rank")
    return CompiledInput(
        variable,
        dtype.replace("complex_", "complex"),
        tuple(fixed[axis] if axis in fixed else symbols.get(axis, unnamed) for axis in axes),
        # Exporting assumes extents of 2 or more, but the result holds for 0 and 1 too.
        tuple((least[a] if least.get(a, 0) > 2 else 0, most.get(a, math.inf)) for a in axes),
        tuple(strides.items()),
    )


@functools.lru_cache(maxsize=64)
def check_extents(inputs: tuple[CompiledInput, ...], shapes: tuple[Shape, ...]) -> None:
    """Check what `Declared.conform` leaves: ranges, extents that must agree, and strides."""
    pairs = [
        pair for tensor, shape in zip(inputs, shapes) for pair in zip(tensor.shape or (), shape)
    ]
    symbols = {name: n for name, n in reversed(pairs) if re.fullmatch(r"s\d+", str(name))}
    for name, extent in pairs:
        _solve(str(name), extent, symbols)
    for tensor, shape in zip(inputs, shapes):
        for axis, (name, (least, most)) in enumerate(zip(tensor.shape or (), tensor.ranges)):
            expected = _evaluate(name, symbols)
            if expected is not None:
                least, most = max(least, expected), min(most, expected)
            if not least <= shape[axis] <= most:
                allowed = "{} to {}".format(*tensor.ranges[axis])
                if expected not in (None, shape[axis]):
                    allowed = f"{expected}, to match its other inputs"
                raise Error(
                    Status.SHAPE,
                    f'input "{tensor.name}" has shape {list(shape)} in torch\'s axis order, but on '
                    f"axis {axis} the package takes {allowed}. Pass that, or compile it again.",
                )
        for axis, stride in tensor.strides:
            if shape[axis] > 1 and 0 not in shape and stride != math.prod(shape[axis + 1 :]):
                raise Error(
                    Status.ENGINE,
                    f'it was compiled for an input "{tensor.name}" that is not contiguous. Export '
                    "it again with contiguous examples.",
                )


def _solve(formula: str, extent: int, symbols: dict[int | str, int]) -> None:
    """Add a symbol that is known only through such as 1 + 2*s0."""
    unknown = set(re.findall(r"\bs\d+\b", formula)) - set(symbols)
    if len(unknown) == 1:
        name = unknown.pop()
        start, following = (_evaluate(formula, {**symbols, name: n}) or 0 for n in (0, 1))
        symbols[name] = (extent - start) // (following - start or 1)


def _evaluate(extent: int | str, symbols: dict[int | str, int]) -> int | None:
    """None for "dynamic". An extent that cannot be worked out cannot be checked, so is an error."""
    if extent == "dynamic":
        return None

    def value(node: ast.AST) -> int:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -value(node.operand)
        return symbols[node.id] if isinstance(node, ast.Name) else int(ast.literal_eval(node))

    try:
        return value(ast.parse(str(extent), mode="eval").body)
    except (SyntaxError, KeyError, ValueError, TypeError):
        raise Error(
            Status.FILE,
            f'its generated code gives an input the extent "{extent}", which cannot be checked. '
            "Save the program with torch.export.save instead.",
        ) from None
