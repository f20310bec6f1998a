"""Finds where values had best be written, so that joining and rearranging them copies nothing."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np

from ferrule._native.ir import Node, families
from ferrule._native.ir.primitives import replaced
from ferrule._native.ir.sizes import Size
from ferrule._native.tensors.steps import Steps
from ferrule._native.views import View


def stored_dtype(dtype: str) -> str:
    """Truth values may be 1 and 0 of any dtype. This one is taken where there is a choice."""
    return "float32" if dtype == "bool" else dtype


def part_views(node: Node, whole: View) -> list[View]:
    """Where each part of a concat lies."""
    views, start, axis = [], 0, node["axis"]
    for part in node.inputs:
        starts: Sequence[Size] = replaced((0,) * node.rank, axis, start)
        views.append(whole.region(starts, part.shape, (1,) * node.rank))
        start = start + part.shape[axis]
    return views


def overlapping(parts: Sequence[View], axis: int) -> View | None:
    """Their concat as one view, if they are the same window on a buffer at even distances."""
    first, step = parts[0], parts[-1].offset - parts[-2].offset
    windows = [first._replace(offset=first.offset + place * step) for place in range(len(parts))]
    if first.shape[axis] != 1 or windows != list(parts):
        return None
    shape, strides = replaced(first.shape, axis, len(parts)), replaced(first.strides, axis, step)
    return first._replace(shape=shape, strides=strides)


class Placement:
    """A step is free to ignore a hint. Whoever gave it then copies the value."""

    def __init__(self, steps: Steps, uses: Mapping[Node, int]) -> None:
        self.hints: dict[Node, View] = {}
        self._steps = steps
        self._uses = uses
        #: Their hints are overwritten by an update, so that no other node may read them there.
        self._fleeting: set[Node] = set()

    def offer(self, node: Node, view: View | None, is_fleeting: bool = False) -> None:
        if view is None or node in self.hints or node not in self._uses:
            return
        if is_fleeting and self._uses[node] > 1:
            return
        self.hints[node] = view
        if is_fleeting:
            self._fleeting.add(node)

    def spread(self, nodes: Sequence[Node]) -> None:
        """Pass hints from each node to its inputs. Every concat and update gets one."""
        for node in reversed(nodes):
            rearranges = (
                node.op == "reshape" and node.inputs[0].op == "permute" and _merges_axes(node)
            )
            if node not in self.hints and (rearranges or node.op in families.JOINS):
                self.hints[node] = self._steps.fresh(stored_dtype(node.dtype), node.shape)
            hint, is_fleeting = self.hints.get(node), node in self._fleeting
            if hint is None:
                continue
            if node.op == "concat":
                for part, view in zip(node.inputs, part_views(node, hint)):
                    self.offer(part, view, is_fleeting)
            elif node.op == "update":
                self.offer(node.inputs[0], hint, is_fleeting=True)
            elif node.op == "reshape":
                self.offer(node.inputs[0], hint.reshaped(node.inputs[0].shape), is_fleeting)
            elif node.op == "permute":
                self.offer(
                    node.inputs[0], hint.permuted(np.argsort(node["axes"]).tolist()), is_fleeting
                )


def _merges_axes(node: Node) -> bool:
    return sum(n != 1 for n in node.shape) < sum(n != 1 for n in node.inputs[0].shape)
