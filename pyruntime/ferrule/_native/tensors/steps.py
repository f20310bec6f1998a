"""The list of steps that a stage runs, which capi/native/tensors/record.h defines."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence, Union

from ferrule._native.ir.functions import COMBINING
from ferrule._native.ir.sizes import Size, product
from ferrule._native.rows.steps import OPS
from ferrule._native.views import Buffer, View, merge_axes, packed

KINDS = (
    *("move", "iota", "map", "reduce", "contract", "conv"),
    *("gather", "scatter", "sort", "check", "scan", "rows", "forest", "running", "exchange"),
    *("attention", "factor", "solve", "fourier", "sample", "deposit"),
)

_INTEGER_MAPS = (
    *("add", "sub", "mul", "maximum", "minimum", "less", "less_equal", "equal", "not_equal"),
    *("where", "neg", "abs", "fmod", "floor_divide", "bit_and", "bit_or", "bit_xor", "mix"),
    *("shift_left", "shift_right"),
)
#: By the outer function and that of its first operand: one function that does both.
PAIRS = {
    ("sigmoid", "add"): "sigmoid_of_sum",
    ("tanh", "add"): "tanh_of_sum",
    ("exp", "sub"): "exp_of_difference",
    ("sub", "sub"): "twice_less",
}
_SAME_VALUES = {"at_least": "maximum", "at_most": "minimum", **COMBINING}
COPY, FOLD = 96, 128
STRIP_BYTES = 4096
ELEMENT_COST = 8

#: A text, the record of a region, or a size.
Parameter = Union[str, bytes, Size]


def code_of(function: str, dtype: str) -> int:
    """Of a map's function or of a way to combine."""
    function = _SAME_VALUES.get(function, function)
    if function == "copy":
        return COPY
    if function in PAIRS.values():
        return COPY + 1 + len(_INTEGER_MAPS) + list(PAIRS.values()).index(function)
    return (
        COPY + 1 + _INTEGER_MAPS.index(function) if dtype == "int64" else OPS["map"].index(function)
    )


@dataclass(eq=False)
class Step:
    kind: str
    written: Sequence[View]
    read: Sequence[View]
    parameters: Sequence[Parameter] = ()
    dtype: str = "float32"
    #: Roughly, in real32 multiply-adds.
    cost: Size = 0
    #: How many lines it can take abreast, if that matters: to share a weight, or to fill a vector.
    lines: Size | None = None
    may_fail: bool = False
    #: Of a scan.
    body: list[Step] = field(default_factory=list)
    windows: list[Buffer] = field(default_factory=list)


class Steps:
    """Collects steps, and makes the buffers that they fill."""

    def __init__(self, depth: int = 0) -> None:
        self.depth = depth
        self.all: list[Step] = []

    def add(self, step: Step) -> None:
        self.all.append(step)

    def only_if(self, place: int, condition: View, truth: bool) -> None:
        """Calls in which the scalar has the other truth skip the step at that place."""
        step = self.all[place]
        self.all[place] = Step(
            "scan", [], [condition], [1, int(truth)], cost=step.cost, body=[step]
        )

    def fresh(self, dtype: str, shape: Sequence[Size], order: Sequence[int] | None = None) -> View:
        return packed(Buffer(dtype, product(shape), self.depth), shape, order)

    def move(self, to: View, source: View) -> View:
        if to != source:
            target, origin = merge_axes([to, source])
            self.add(Step("move", [target], [origin], cost=ELEMENT_COST * product(to.shape)))
        return to

    def copy(self, view: View, order: Sequence[int] | None = None, dtype: str = "") -> View:
        return self.move(self.fresh(dtype or view.dtype, view.shape, order), view)

    def reshaped(self, view: View, shape: Sequence[Size]) -> View:
        """It copies if it must."""
        result = view.reshaped(shape) or self.copy(view).reshaped(shape)
        assert result is not None
        return result
