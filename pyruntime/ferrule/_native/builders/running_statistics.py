"""What a norm in training mode blends into its running statistics."""

from __future__ import annotations

from ferrule._native.builders import reductions, shapes
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.sizes import product


def of(x: Node, is_by_instance: bool) -> list[Node]:
    """For each channel of [batch, channels, ...], the mean and the unbiased variance."""
    axes = [axis for axis in range(x.rank) if axis > 1 or not (axis or is_by_instance)]
    count = p.cast(x.graph.size(product(x.shape[axis] for axis in axes)), x.dtype)
    mean = reductions.mean(x, axes)
    deviations = x - mean
    rest = reductions.mean(deviations, axes)
    variance = (reductions.mean(deviations * deviations, axes) - rest * rest) * count / (count - 1)
    return [shapes.flatten(reductions.mean(each, [0])) for each in (mean + rest, variance)]
