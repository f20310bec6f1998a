"""The results of torch's Fourier transforms. They are computed only when they are read, and then
only for the modes that the model has kept."""

from __future__ import annotations

import re
from typing import Any, Callable, NamedTuple

from ferrule._native.builders import fourier, shapes
from ferrule._native.errors import Misfit
from ferrule._native.ir import Node, Size, sizes
from ferrule._native.ir import primitives as p

_PUBLIC = re.compile(r"fft_(i?)(r?)fft[2n]?")
_INNER = re.compile(r"_fft_(r2c|c2c|c2r)")


def is_transform(name: str) -> bool:
    return bool(_PUBLIC.fullmatch(name) or _INNER.fullmatch(name))


class Spectrum(NamedTuple):
    source: fourier.Pair
    axes: tuple[fourier.Axis, ...]
    is_inverse: bool
    scale: Node

    @property
    def is_real(self) -> bool:
        return self.axes[-1].is_half

    @property
    def shape(self) -> list[Size]:
        counts = {along.axis: along.wanted.count for along in self.axes}
        return [counts.get(axis, extent) for axis, extent in enumerate(self.source.real.shape)]

    def computed(self) -> tuple[Node, Node]:
        return fourier.transform(*self).parts()

    def moved(self, axis: int, move: Callable[[Node, int], Node]) -> Spectrum:
        """After a function that only picks or moves elements along one axis."""
        axis = shapes.axis_of(self.source.real, axis)
        if all(along.axis != axis for along in self.axes):
            return self._replace(source=self.source.each(lambda part: move(part, axis)))
        axes = (a._replace(wanted=move(a.wanted, 0)) if a.axis == axis else a for a in self.axes)
        return self._replace(axes=tuple(axes))


def _listed(value: Any) -> list[Any] | None:
    return None if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def of(name: str, x: fourier.Pair, given: dict[str, Any]) -> Spectrum:
    """For one of the operators that `is_transform`, with its arguments by name."""
    graph, lengths = x.real.graph, _listed(given.get("n", given.get("s")))
    dims = _listed(given["dim"]) or range(-len(lengths or x.real.shape), 0)
    axes = [shapes.axis_of(x.real, dim) for dim in dims]
    if public := _PUBLIC.fullmatch(name):
        is_inverse, has_half = bool(public[1]), bool(public[2])
        divides = (given["norm"] == "forward") != is_inverse
        power = 0.5 if given["norm"] == "ortho" else int(divides)
    else:
        is_inverse = name == "_fft_c2r" or not given.get("forward", True)
        has_half = name == "_fft_c2r" or given.get("onesided", False)
        power = given["normalization"] / 2
        lengths = [*[-1] * (len(axes) - 1), given.get("last_dim_size", -1)]
    if len(set(axes)) != len(axes) or len(lengths or axes) != len(axes):
        raise Misfit(f"{list(dims)} are no axes for its Fourier transform")
    steps = []
    for axis, length in zip(axes, lengths or [-1] * len(axes)):
        is_half, extent = has_half and axis == axes[-1], x.real.shape[axis]
        if length == -1:
            length = 2 * (extent - 1) if is_half and is_inverse else extent
        count = length // 2 + 1 if is_half and not is_inverse else length
        steps.append(fourier.Axis(axis, length, graph.iota(count), is_half and is_inverse))
    points = shapes.scalar(graph, sizes.product(step.length for step in steps), "float64")
    scale = p.apply("pow", points, -power) if power else graph.constant(1.0)
    return Spectrum(x, tuple(steps if is_inverse else reversed(steps)), is_inverse, scale)
