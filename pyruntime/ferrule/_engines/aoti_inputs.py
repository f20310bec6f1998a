"""What an AOTInductor package takes, read from the checks in its generated C++."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from typing import Sequence

from ferrule._base.errors import Error, Status
from ferrule._engines.declared import Declared

Shape = Sequence[int]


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
    (variable,) = re.findall(r"ConstantHandle (\w+) =", check)
    (dtype,) = re.findall(r"expected_dtype = aoti_torch_dtype_(\w+)\(", check)
    size = rf"{variable}_size\[(\d+)\]"

    def by_axis(pattern: str) -> dict[int, int]:
        return {int(axis): int(bound) for axis, bound in re.findall(pattern, check)}

    fixed = {int(axis): int(n) for n, axis in re.findall(rf"\((\d+) != {size}", check)}
    least, most = by_axis(rf"{size} < (\d+)"), by_axis(rf"{size} > (\d+)")
    symbols = {int(axis): name for name, axis in re.findall(rf"(\w+) = {size};", code)}
    asserted = re.search(rf"assert_size_stride\({variable}, \{{(.*?)\}}", code)
    if asserted and asserted[1]:
        symbols = dict(enumerate(re.sub(r"(?<=\d)L+\b", "", asserted[1]).split(", ")))
    all_symbols = set(re.findall(r"int64_t (s\d+) = \w+_size\[", code))
    unnamed = all_symbols.pop() if len(all_symbols) == 1 and not asserted else "dynamic"
    axes = range(max((*fixed, *least, *most, *symbols), default=-1) + 1)
    strides = re.findall(rf"\((\d+) != {variable}_stride\[(\d+)\]", check)
    return CompiledInput(
        variable,
        dtype.replace("complex_", "complex"),
        tuple(fixed[axis] if axis in fixed else symbols.get(axis, unnamed) for axis in axes),
        # Exporting assumes extents of 2 or more, but the result holds for 0 and 1 too.
        tuple((least[a] if least.get(a, 0) > 2 else 0, most.get(a, math.inf)) for a in axes),
        tuple((int(axis), int(stride)) for stride, axis in strides),
    )


@functools.lru_cache(maxsize=64)
def check_extents(inputs: tuple[CompiledInput, ...], shapes: tuple[Shape, ...]) -> None:
    """Check what `Declared.conform` leaves: ranges, extents that must agree, and strides."""
    pairs = [
        pair for tensor, shape in zip(inputs, shapes) for pair in zip(tensor.shape or (), shape)
    ]
    symbols = {name: n for name, n in reversed(pairs) if re.fullmatch(r"s\d+", str(name))}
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


def _evaluate(extent: int | str, symbols: dict[int | str, int]) -> int | None:
    """The value of a sum of products of numbers and symbols, or None for anything else."""
    total = 0
    for term in str(extent).split(" + "):
        factors = [factor.strip("()") for factor in term.split("*")]
        if not all(factor in symbols or re.fullmatch(r"-?\d+", factor) for factor in factors):
            return None
        total += math.prod(
            symbols[factor] if factor in symbols else int(factor) for factor in factors
        )
    return total
