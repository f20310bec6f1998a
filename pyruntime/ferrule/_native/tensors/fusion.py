"""Gathers elementwise nodes into groups. A group stays open until a step outside it needs one of
its values, and only the values that are used outside it are written to memory."""

from __future__ import annotations

from typing import Mapping, Sequence

from ferrule._native import packing
from ferrule._native.ir import Node
from ferrule._native.tensors import maps
from ferrule._native.tensors.maps import Computed, Group, Value
from ferrule._native.tensors.placement import stored_dtype
from ferrule._native.tensors.steps import Steps
from ferrule._native.views import View


def view_of_constant(node: Node, dtype: str = "") -> View:
    return packing.view_of(node, dtype or stored_dtype(node.dtype))


class Values:
    """Where each node's value is: in memory, or still in an open group."""

    def __init__(self, steps: Steps, uses: Mapping[Node, int], hints: Mapping[Node, View]) -> None:
        self.views: dict[Node, View] = {}
        self._open: dict[Node, Group] = {}
        self._steps, self._uses, self._hints = steps, uses, hints

    def view(self, node: Node, dtype: str = "") -> View:
        """A constant comes in `dtype`, if one is given."""
        if node.is_constant:
            return view_of_constant(node, dtype)
        if node in self._open:
            self._close(self._open[node])
        return self.views[node]

    def write(self, requests: Sequence[tuple[Node, View]]) -> None:
        """Put each node in its view, straight from its group if that is still open."""
        left = list(requests)
        while left:
            node, target = left[0]
            group = self._group_of(node)
            served = [
                r for r in left if group and r[0] in group.members and r[1].reshaped(group.shape)
            ]
            if group and served:
                served = served[: maps.MAX_REQUESTS]
                self._close(group, served)
            else:
                served = left[:1]
                self._steps.move(target, self.view(node, target.dtype)._replace(shape=target.shape))
            left = [request for request in left if not any(request is each for each in served)]

    # ---- Joining a group ----

    def _group_of(self, node: Node) -> Group | None:
        group = self._open.get(node)
        return group if group is not None and node in group.members else None

    def add_reshape(self, node: Node) -> bool:
        """False unless its input is in an open group, which it then joins."""
        (source,) = node.inputs
        group = self._group_of(source)
        if group is not None:
            group.members[node], self._open[node] = group.members[source], group
            group.inner_uses[source] += 1
        return group is not None

    def add_map(self, node: Node) -> None:
        dtype = self._dtype_of(node)
        same = node.graph.conditions.same
        for each in node.inputs:
            group = self._group_of(each)
            if group is None or group.dtype != dtype or not all(map(same, each.shape, node.shape)):
                self.view(each)
        group = self._unite(node, dtype)
        operands: list[Value] = []
        for each in node.inputs:
            if each in group.members:
                group.inner_uses[each] += 1
                operands.append(group.members[each])
            else:
                view = self.view(each, dtype if node.op == "map" else "").expanded(node.shape)
                operands.append(group.load(self._steps.reshaped(view, group.shape)))
        group.computed.append(Computed(node.attributes.get("function", "copy"), operands))
        group.members[node] = group.computed[-1]
        self._open.update(dict.fromkeys([*group.members, *group.folds], group))

    def _dtype_of(self, node: Node) -> str:
        for each in (node, *node.inputs):
            if each.dtype != "bool":
                return each.dtype
        group = self._group_of(node.inputs[0])
        return self.view(node.inputs[0]).dtype if group is None else group.dtype

    def _unite(self, node: Node, dtype: str) -> Group:
        """One group for the node and as many of its open inputs as can join."""
        groups = list(dict.fromkeys(g for g in map(self._group_of, node.inputs) if g is not None))
        loaded = [
            self.view(each).expanded(node.shape) for each in node.inputs if each not in self._open
        ]
        is_small = (
            sum(len(group.loads) for group in groups) + len(loaded) <= maps.MAX_INPUTS
            and sum(len(group.computed) + len(group.folds) for group in groups) < maps.MAX_VALUES
        )
        if is_small and len({group.fold_axes for group in groups} - {()}) < 2:
            for shape in (node.shape, *(group.shape for group in groups)):
                if all(group.can_take(shape) for group in groups) and (
                    shape == node.shape or all(view.reshaped(shape) for view in loaded)
                ):
                    united = Group(dtype, shape)
                    for group in groups:
                        united.absorb(group)
                    return united
        self._close(max(groups, key=lambda group: len(group.computed)))
        return self._unite(node, dtype)

    def add_reduce(self, node: Node) -> None:
        (source,), axes = node.inputs, node["axes"]
        group = self._group_of(source)
        if group and group.can_take(source.shape) and group.fold_axes in ((), axes):
            group.take(source.shape)
            is_small = len(group.computed) + len(group.folds) < maps.MAX_VALUES
            if is_small and (maps.folds_inner_axis(group.order(), axes) or group.outgrows(axes)):
                group.fold_axes = axes
                group.folds[node], self._open[node] = group.members[source], group
                group.inner_uses[source] += 1
                return
        self.views[node] = maps.reduce_view(self._steps, self.view(source), node["how"], axes)

    # ---- Closing it ----

    def _close(self, group: Group, requests: Sequence[tuple[Node, View]] = ()) -> None:
        """Each request is one use of its node, and has it written there."""
        order = group.order()
        outputs = [
            (group.members[node], self._steps.reshaped(view, group.shape))
            for node, view in requests
        ]
        used = [
            n
            for n in group.members
            if self._uses[n] > group.inner_uses[n] + sum(n is r for r, _ in requests)
        ]
        homes: dict[Value, View] = {}
        for node in used:
            value = group.members[node]
            if value not in homes:
                homes[value] = self._home(node, group, order)
                if (value, homes[value]) not in outputs:
                    outputs.append((value, homes[value]))
        folds = [(node["how"], value) for node, value in group.folds.items()]
        self.views.update(zip(group.folds, maps.emit_group(self._steps, group, outputs, folds)))
        for node in (*group.members, *group.folds):
            del self._open[node]
        for node in used:
            self.views[node] = self._steps.reshaped(homes[group.members[node]], node.shape)

    def _home(self, node: Node, group: Group, order: Sequence[int]) -> View:
        hint = self._hints.get(node)
        view = hint and hint.dtype == group.dtype and hint.reshaped(group.shape)
        if view and (not order or view.is_adjacent(order[-1])):
            return view
        return self._steps.fresh(group.dtype, group.shape, order)
