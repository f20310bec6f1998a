"""Random errors of the size that a correct computation in a node's own dtype may make.

Each term of a sum gets its own, so their effect follows the size of the terms and not that of a
result in which they cancel. The graph itself then carries them to the results, through whatever
amplifies them and across any tie. A bound for the worst case would grow with every layer instead.
"""

from __future__ import annotations

import math

import numpy as np

from ferrule._native.ir import Node, families
from ferrule._native.ir.functions import ROUNDINGS
from ferrule._native.passes.axes import touched_axes
from ferrule._values.agreement import epsilon_of

#: In epsilons: the error of one operation, and that of each of n terms over the root of n.
_OF_A_RESULT, _OF_A_TERM = 8, 2
#: A value with no more significant bits than this, such as a count or a half, is exact.
_SHORT = 16
#: In least normal numbers: a result this small may be 0, since a factor of it has underflowed.
_NEAR_UNDERFLOW = 1024
#: A value within this factor of the largest number may overflow the partial sums that it enters.
_NEAR_OVERFLOW = 16
_ROUNDING = families.ELEMENTWISE | families.PRODUCTS | families.MATRICES | families.TRANSFORMS
#: Its series ends early, even in float64.
_OF_TORCHS_TRIGAMMA = 1e-8
#: torch and ONNX Runtime compute these from a sum in which one term is 1.
_BESIDE_ONE = (
    *("sigmoid", "tanh", "erf", "erfc", "expm1", "log1p"),
    *("elu", "softplus", "silu", "gelu", "gelu_tanh"),
)


class Rounding:
    """For one evaluation. Two with the same seed and opposite signs make opposite errors."""

    def __init__(
        self,
        seed: int,
        sign: int,
        of_source: bool,
        coarsest: float = 0,
        rounds_factors: bool = False,
    ) -> None:
        """`coarsest` is an epsilon for the nodes whose own is finer."""
        self._generator, self._sign = np.random.default_rng(seed), sign
        self._of_source, self._coarsest = of_source, coarsest
        self._rounds_factors = rounds_factors
        self._of_matrices: dict[Node, np.ndarray] = {}

    def before(self, node: Node, operands: list[np.ndarray]) -> list[np.ndarray]:
        """The operands of a real node, with the errors of summing them."""
        if node.op in ("factor", "solve"):
            return [self._nearby_matrix(node, operands[0]), *operands[1:]]
        if node.op in families.PRODUCTS:
            place = int(node.op == "contract" and operands[1].size < operands[0].size)
            shape = operands[1].shape
            summed = node["axes"] if node.op == "contract" else range(1, len(shape))
        elif _accumulates(node):
            place, shape = 0, operands[0].shape
            summed = node["axes"] if node.op == "reduce" else [node["axis"]]
        else:
            return operands
        x, terms = operands[place], math.prod(shape[axis] for axis in summed)
        moved = x * (1 + self._errors(node, x) * _OF_A_TERM * math.sqrt(terms))
        if self._rounds_factors and node.op in families.PRODUCTS and node.depends_on_weights:
            moved = moved * (1 + self._errors(node, x, epsilon_of("bfloat16")) * _OF_A_TERM)
        if _accumulates(node):
            moved = np.where(_is_short(x), x, moved)
        return [*operands[:place], moved, *operands[place + 1 :]]

    def _nearby_matrix(self, node: Node, x: np.ndarray) -> np.ndarray:
        """One for which the computed result is exact. All results of one matrix get the same."""
        errors = self._of_matrices.get(node.inputs[0])
        if errors is None or errors.shape != x.shape:
            errors = self._of_matrices[node.inputs[0]] = self._errors(node, x)
        # Reflections spread the errors of the largest elements to all.
        reflects = node.attributes.get("method") in ("eigen", "upper_eigen", "svd")
        sizes = np.linalg.norm(x, axis=(-2, -1), keepdims=True) if reflects else x
        return x + sizes * errors * _OF_A_TERM * math.sqrt(x.shape[-2])

    def after(self, node: Node, operands: list[np.ndarray], value: np.ndarray) -> np.ndarray:
        """The value of a real node, with its own error and within the range of its dtype."""
        if node.op in families.LEAVES:
            # A number in the model's code is rounded in the graph, but not in a float64 source.
            rounds = value.size == 1 or not node.is_constant
        else:
            rounds = node.op in _ROUNDING or _accumulates(node)
        if not rounds:
            return value
        is_exact = _is_short(value)
        if node.op == "map":
            for each in operands:
                is_exact = is_exact | (abs(value) == abs(each))  # It has only been chosen.

        def errors() -> np.ndarray:
            """New ones each time, or else those of a value near -1 would cancel."""
            return self._errors(node, value) * _OF_A_RESULT

        moved = np.where(is_exact, value, value * (1 + errors()))
        if node.op in families.TRANSFORMS:  # The terms of their sums may cancel.
            moved = moved + errors() * (_largest(node, operands[0]) + _largest(node, value))
        if self._is_beside_one(node):
            moved = moved + errors()
        if self._of_source and node.attributes.get("function") == "trigamma":
            moved = moved * (1 + self._errors(node, value, _OF_TORCHS_TRIGAMMA))
        if self._sign < 0:
            moved = np.where(abs(moved) < _NEAR_UNDERFLOW * np.finfo(node.dtype).tiny, 0, moved)
        elif node.op not in families.LEAVES:
            is_near = abs(moved) > np.finfo(node.dtype).max / _NEAR_OVERFLOW
            moved = np.where(is_near & ~is_exact, moved * np.inf, moved)
        return np.asarray(moved, node.dtype)

    def to_half(self, node: Node, value: np.ndarray) -> np.ndarray:
        """Either neighbour in a 16-bit kind may be the nearest, once the value is slightly off."""
        function = node["function"]
        errors = self._errors(node, value, epsilon_of(function[len("to_") :])) / 2
        is_exact = ROUNDINGS[function](value) == value
        nearby = ROUNDINGS[function](np.where(is_exact, value, value * (1 + errors)))
        return np.asarray(nearby, node.dtype)

    def _is_beside_one(self, node: Node) -> bool:
        """Whether it is good to rounding beside 1, but not beside its own small values."""
        if node.attributes.get("distribution") == "normal":
            return True
        return node.attributes.get("function") in (_BESIDE_ONE if self._of_source else ["gelu"])

    def _errors(self, node: Node, like: np.ndarray, least: float = 0) -> np.ndarray:
        epsilon = max(float(np.finfo(node.dtype).eps), self._coarsest, least)
        return self._generator.standard_normal(like.shape) * (self._sign * epsilon)


def _largest(node: Node, x: np.ndarray) -> np.ndarray:
    """Along the axes that the node mixes."""
    axes = tuple(touched_axes(node))
    return abs(x).max(axes, keepdims=True, initial=0, where=np.isfinite(x))


def _accumulates(node: Node) -> bool:
    return node.attributes.get("how") in ("sum", "product")


def _is_short(values: np.ndarray) -> np.ndarray:
    leading = np.frexp(values)[0] * 2**_SHORT
    return leading == np.rint(leading)
