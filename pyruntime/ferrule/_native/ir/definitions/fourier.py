"""The `fourier` primitive: the sums of x[n] exp(-2 pi i k n / length) along the last axis but one.

Its inputs are the real and the imaginary part, each with a last axis of extent 1, and the powers of
exp(-2 pi i / length) as [length, 2]. The last axis of its result holds both parts. Its forms:

    complex   all modes
    of_reals  the modes up to length / 2, of the real part alone
    to_reals  its adjoint: the real part of the sums over those modes, with the other sign
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.common import common_dtype
from ferrule._native.ir.evaluate import Call
from ferrule._native.ir.node import Node
from ferrule._native.ir.regions import zeros
from ferrule._native.ir.sizes import Shape
from ferrule._native.ir.table import define

FORMS = ("complex", "of_reals", "to_reals")


def _shape_of(real: Node, roots: Node, form: str) -> Shape:
    length = roots.shape[-2]
    count = length // 2 + 1 if form == "of_reals" else length
    return (*real.shape[:-2], count, 1 if form == "to_reals" else 2)


def fourier(real: Node, imaginary: Node, roots: Node, form: str) -> Node:
    inputs = [real, imaginary, p.reshape(roots, roots.shape[-2:])]
    return real.graph.node("fourier", inputs, real.dtype, _shape_of(real, roots, form), form=form)


def part(x: Node, which: int) -> Node:
    return p.narrow(x, x.rank - 1, which, 1)


def _sums(call: Call, real: np.ndarray, imaginary: np.ndarray, roots: np.ndarray) -> np.ndarray:
    form, x = call.node["form"], real.astype(complex)
    if form != "of_reals":
        x.imag = imaginary
    if form == "to_reals":
        return np.fft.fft(x.conj(), len(roots), -2).real
    modes = np.fft.fft(x, axis=-2)[..., : call.shape[-2], :]
    return np.concatenate([modes.real, modes.imag], -1)


def _tangent(node: Node, changes: Sequence[Node | None]) -> Node:
    real, imaginary = (change or zeros(node.inputs[0]) for change in changes[:2])
    return fourier(real, imaginary, node.inputs[2], node["form"])


def _adjoint(node: Node, adjoint: Node, place: int) -> Node | None:
    roots, form = node.inputs[2], node["form"]
    if form == "to_reals":
        return part(fourier(adjoint, zeros(adjoint), roots, "of_reals"), place)
    if form == "of_reals":
        return None if place else fourier(part(adjoint, 0), part(adjoint, 1), roots, "to_reals")
    # With the parts exchanged before and after, a transform has the other sign.
    return part(fourier(part(adjoint, 1), part(adjoint, 0), roots, form), 1 - place)


# fmt: off
define(
    "fourier", "transform", "form",
    dtype=common_dtype,
    shape=lambda node, real, imaginary, roots: _shape_of(real, roots, node["form"]),
    meaning=_sums,
    build=lambda node, *inputs: fourier(inputs[0], inputs[1], inputs[2], node["form"]),
    tangent=_tangent,
    adjoint=_adjoint,
    stacked=lambda node, real, imaginary, _: fourier(real, imaginary, node.inputs[2], node["form"]),
    touched=lambda node: [node.rank - 2, node.rank - 1],
)
