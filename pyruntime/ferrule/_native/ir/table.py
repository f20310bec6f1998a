"""The table of primitives: all that the passes know of each. `definitions/` has its rows."""

from __future__ import annotations

from typing import Any, Callable, Literal, NamedTuple

Family = Literal[
    "leaf", "mark", "rearrangement", "window", "join", "elementwise", "reduction", "product",
    "indexed", "sort", "lookup", "compound", "part", "exchange", "matrix", "transform",
]  # fmt: skip


class Primitive(NamedTuple):
    """Each rule takes the node first. It is None only where no pass can ask for it.

    A compound holds a body, so its rules take its inputs as one list, and after them the means of
    the pass to go through that body. They give a list, with an entry for each part or input.
    """

    family: Family
    attributes: tuple[str, ...]
    #: From its inputs, what its dtype and its shape must be. They assert that the inputs fit.
    dtype: Callable[..., str]
    shape: Callable[..., Any]
    #: Its value in NumPy, from an `evaluate.Call` in the node's place and its inputs' values.
    meaning: Callable[..., Any] | None
    #: The same operation on other inputs.
    build: Callable[..., Any]
    #: Forward mode, from the list of its inputs' tangents. None stands for zero in both modes.
    tangent: Callable[..., Any] | None
    #: Reverse mode: from its adjoint and the place of an input, that input's share. A share that
    #: is zero outside a `Region` may be the pair of its values there and that region.
    adjoint: Callable[..., Any] | None
    #: The same operation on inputs that have a new first axis.
    stacked: Callable[..., Any] | None
    #: The axes of its first input along which an element may meet others, or change its place.
    touched: Callable[..., Any] | None
    #: Its value comes from outside or differs between uses, so it is never a constant.
    varies: bool = False


PRIMITIVES: dict[str, Primitive] = {}


def define(name: str, family: Family, *attributes: str, **rules: Any) -> None:
    PRIMITIVES[name] = Primitive(family, attributes, **rules)
