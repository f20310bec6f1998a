"""Makes a scan of a loop's body, whose nodes use a symbol for the number of the turn."""

from __future__ import annotations

from typing import Sequence

from ferrule._native.builders import shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Graph, Node, Size, in_order, sizes
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import replay
from ferrule._native.ir.scans import loop, scan


class NoScan(NotLowerable):
    """The loop must be unrolled instead."""


class Turns:
    def __init__(self, graph: Graph, count: Size) -> None:
        self._graph, self._count = graph, count
        #: It counts from 0.
        self.number = graph.conditions.symbol("turn", 0, is_measured=True)
        (self._symbol,) = sizes.symbols_in(self.number)
        #: For each stand-in, its first value and its next.
        self._first: dict[Node, Node] = {}
        self._following: dict[Node, Node] = {}
        #: The nodes that are one item of a sequence in each turn, with that sequence.
        self._sequences: dict[Node, Node] = {}

    def carry(self, first: Node) -> Node:
        stand_in = self._graph.parameter(first.dtype, first.shape)
        self._first[stand_in] = first
        return stand_in

    def follow(self, stand_in: Node, following: Node) -> None:
        if (following.dtype, following.rank) != (stand_in.dtype, stand_in.rank):
            raise NoScan
        for found, expected in zip(following.shape, stand_in.shape):
            self._graph.conditions.require_equal(found, expected)
        self._following[stand_in] = following

    def finish(self, emitted: Sequence[Node]) -> tuple[dict[Node, Node], list[Node]]:
        """The last value of each stand-in, and the emitted values of all turns."""
        filled = {
            array: update
            for array, update in self._following.items()
            if update.op == "update" and update.inputs[0] is array and self._moves(update)
        }
        emitted = [*emitted, *(update.inputs[1] for update in filled.values())]
        carried = {x: self._following[x] for x in self._first if x not in filled}
        inside, aliases = self._find_inside([*carried.values(), *emitted], filled, carried)
        if not self._graph.conditions.hold_throughout(self._symbol, self._count - 1):
            raise NoScan
        sequences = [*self._sequences.values()] or [self._graph.iota(self._count)]

        def turn(values: Sequence[Node], items: Sequence[Node]) -> tuple[list[Node], list[Node]]:
            roots = [*carried.values(), *emitted]
            new = {node: node for node in in_order(roots) if node not in inside}
            new.update((*zip(carried, values), *zip(self._sequences, items)))
            new.update((node, new[stand_in]) for node, stand_in in aliases.items())
            replay((node for node in in_order(roots) if node not in filled), new)
            return [new[node] for node in carried.values()], [new[node] for node in emitted]

        lasts, stacks = scan(turn, [self._first[x] for x in carried], sequences)
        last, count = dict(zip(carried, lasts)), len(emitted) - len(filled)
        for (array, update), stack in zip(filled.items(), stacks[count:]):
            axis, step = self._axis(update)
            part = shapes.move_axes(shapes.squeeze(stack, axis + 1), 0, axis)
            starts, steps = self._at_first(update), p.replaced(update["steps"], axis, step)
            last[array] = p.update(self._first[array], part, starts, steps)  # type: ignore[arg-type]
        return last, stacks[:count]

    def finish_open(self) -> dict[Node, Node]:
        """The same for a loop that goes on while its first stand-in is true."""
        roots = [self._following[x] for x in self._first]
        inside, _ = self._find_inside(roots, {}, {})

        def turn(values: Sequence[Node]) -> list[Node]:
            new = {node: node for node in in_order(roots) if node not in inside}
            new = replay(in_order(roots), {**new, **dict(zip(self._first, values))})
            return [new[node] for node in roots]

        return dict(zip(self._first, loop(turn, list(self._first.values()), self._count)))

    def _find_inside(
        self, roots: list[Node], filled: dict[Node, Node], carried: dict[Node, Node]
    ) -> tuple[set[Node], dict[Node, Node]]:
        """The nodes that differ by the turn, and those among them that are what the last wrote."""
        inside, aliases = set(self._first), {}
        if not filled.keys().isdisjoint(roots):
            raise NoScan
        for node in in_order(roots):
            source = node.inputs[0] if node.inputs else None
            if any(map(self._varies, node.shape)):
                raise NoScan
            if node.op == "size" and self._varies(node["size"]):
                first, step = self._line(node["size"])
                self._sequences[node] = self._graph.iota(self._count) * step + first
            elif node.op == "slice" and self._moves(node) and source not in inside:
                self._sequences[node] = self._sequence(node, node.inputs[0])
            elif node.op == "slice" and source in filled and self._moves(node):
                array = node.inputs[0]
                if self._is_behind(node, filled[array]):
                    initial = p.take_region(
                        self._first[array], self._at_first(node), node.shape, node["steps"]
                    )
                    aliases[node] = self.carry(initial)
                    carried[aliases[node]] = filled[array].inputs[1]
                else:
                    self._sequences[node] = self._sequence(node, self._first[array])
            elif self._moves(node) or not filled.keys().isdisjoint(node.inputs):
                raise NoScan
            elif inside.isdisjoint(node.inputs):
                continue
            inside.add(node)
        return inside, aliases

    def _varies(self, size: Size) -> bool:
        return self._symbol in sizes.symbols_in(size)

    def _moves(self, node: Node) -> bool:
        attributes = [value for value in node.attributes.values() if type(value) is tuple]
        nested = [each for value in attributes for each in value]
        found = [size for each in nested for size in (each if type(each) is tuple else [each])]
        return any(isinstance(size, sizes.Formula) and self._varies(size) for size in found)

    def _line(self, size: Size) -> tuple[Size, int]:
        """Its value in the first turn, and its change in each."""
        step = sizes.terms_of(size).get((self._symbol,), 0)
        if self._varies(size - self.number * step):
            raise NoScan
        return size - self.number * step, step

    def _at_first(self, region: Node) -> list[Size]:
        return [self._line(start)[0] for start in region["starts"]]

    def _axis(self, region: Node) -> tuple[int, int]:
        """The one axis along which a slice or an update moves, and its step."""
        shape = region.shape if region.op == "slice" else region.inputs[1].shape
        moving = [(axis, self._line(start)[1]) for axis, start in enumerate(region["starts"])]
        moving = [(axis, step) for axis, step in moving if step]
        if len(moving) != 1 or shape[moving[0][0]] != 1:
            raise NoScan
        return moving[0]

    def _sequence(self, region: Node, source: Node) -> Node:
        axis, step = self._axis(region)
        shape = p.replaced(region.shape, axis, self._count)
        steps = [step if each == axis else own for each, own in enumerate(region["steps"])]
        whole = p.take_region(source, self._at_first(region), shape, steps)
        return shapes.unsqueeze(shapes.move_axes(whole, axis, 0), axis + 1)

    def _is_behind(self, read: Node, update: Node) -> bool:
        """True if it reads what the turn before wrote, False if what no turn has written yet."""
        axis, step = self._axis(update)
        lead = read["starts"][axis] - update["starts"][axis]
        if self._axis(read) != (axis, step) or not isinstance(lead, int):
            raise NoScan
        if lead * step >= 0:
            return False
        written = p.replaced(update["starts"], axis, update["starts"][axis] - step)
        if (read["starts"], read.shape, read["steps"]) != (
            written,
            update.inputs[1].shape,
            update["steps"],
        ):
            raise NoScan
        return True
