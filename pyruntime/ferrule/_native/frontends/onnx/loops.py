"""ONNX's `Loop`: as a scan where each turn is alike, or else unrolled."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

import onnx

from ferrule._native.builders import shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.onnx.extents import VariesByTurn, require_outside_scans
from ferrule._native.frontends.onnx.scope import Scope, Step
from ferrule._native.ir import Node, Size, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import replay
from ferrule._native.ir.scans import ENDLESS, MOST_TURNS, all_of, loop, scan

#: The most turns that are unrolled.
_MOST_UNROLLED = 1024
#: A larger bound on the turns stands for none.
_UNBOUNDED = 2**31 - 1
_ORDERS = ("less", "less_equal")


def scan_in_scope(
    step: Step, turn: Callable[..., Any], first: Sequence[Node], sequences: Sequence[Node]
) -> tuple[list[Node], list[Node]]:
    """A scan whose turn also gets a scope. What that checks is checked after the last turn."""
    scope = step.scope.inner(checks=[], item_at=None)

    def checked(carried: Sequence[Node], items: Sequence[Node]) -> Any:
        following, emitted = turn(scope, carried, items)
        for new, old in zip(following, carried):
            _require_same_shape(new, old)
        return following, [*emitted, *(check.holds for check in scope.checks)]

    last, emitted = scan(checked, first, sequences)
    count = len(emitted) - len(scope.checks)
    for holds, check in zip(emitted[count:], scope.checks):
        step.check(holds, check.message)
    return last, emitted[:count]


def _require_same_shape(new: Node, old: Node) -> None:
    conditions = old.graph.conditions
    for a, b in zip(new.shape, old.shape):
        if new.rank == old.rank and not isinstance(conditions.resolve(a - b), int):
            conditions.broadcast(a, b)
    if new.rank != old.rank or not all(map(conditions.same, new.shape, old.shape)):
        raise VariesByTurn("a shape within its loop changes from turn to turn")


def _slope(x: Node, variable: Node) -> int | None:
    """How much `x` grows with an integer, if it is that plus or minus terms without it."""
    slopes: dict[Node, int | None] = {variable: 1}
    for node in in_order([x], stops=lambda node: node is variable):
        if not any(each in slopes for each in node.inputs):
            continue
        a, b = (slopes.get(each, 0) for each in (node.inputs[0], node.inputs[-1]))
        sign = {"add": 1, "sub": -1}.get(node["function"]) if node.op == "map" else None
        if node.op == "reshape":
            slopes[node] = a
        else:
            slopes[node] = None if a is None or b is None or sign is None else a + sign * b
    return slopes.get(x, 0)


def _at(x: Node, variable: Node, value: int) -> Node:
    constant = shapes.full(x.graph, variable.shape, value, variable.dtype)
    return replay(in_order([x]), {variable: constant})[x]


def _as_integer(x: Node) -> Node | None:
    """TensorFlow compares its counters as reals."""
    while x.op == "reshape":
        x = x.inputs[0]
    if x.op == "cast" and x.inputs[0].dtype == "int64":
        return x.inputs[0]
    is_whole = not x.is_real or (x.is_constant and not (x.graph.known(x) % 1).any())
    return p.cast(x, "int64") if is_whole else None


def _unchanged(body: onnx.GraphProto) -> set[int]:
    """The places of the carried values that a turn only hands on, as TensorFlow does weights."""
    source = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}

    def origin(name: str) -> str:
        return origin(source[name]) if name in source else name

    pairs = enumerate(zip(body.input[2:], body.output[1:]))
    return {place for place, (old, new) in pairs if origin(new.name) == old.name}


class Loop:
    def __init__(
        self,
        step: Step,
        body: onnx.GraphProto,
        most: Node | None,
        condition: Node | None,
        first: Sequence[Any],
    ) -> None:
        self._step, self._body, self._first, self._graph = step, body, list(first), step.graph
        self._most = None if most is None else step.sizes(most)[0]
        if isinstance(self._most, int) and self._most >= _UNBOUNDED:
            self._most = None
        self._condition, self._unchanged = condition, _unchanged(body)
        #: How much the carried integers that are counters grow in a turn, by their place.
        self._counters: dict[int, Size] = {}
        #: The tensors of which turn i takes element i, with the axis.
        self._sequences: dict[tuple[Node, int], None] = {}

    def results(self) -> list[Any]:
        try:
            if all(isinstance(each, Node) for each in self._first):
                return self._as_scan()
        except VariesByTurn:
            pass
        return self._unrolled()

    def _turn(
        self, scope: Scope, index: Node, carried: Sequence[Any]
    ) -> tuple[Node, list[Any], list[Node]]:
        """Whether to go on, the next carried values, and what is emitted."""
        true = self._graph.constant(True)
        condition = true if self._condition is None else p.expand(true, self._condition.shape)
        given = [self._first[i] if i in self._unchanged else x for i, x in enumerate(carried)]
        goes_on, *results = self._step.run_body(scope, self._body, [index, condition, *given])
        self._step.result_dtypes = [scope.narrow.get(each.name) for each in self._body.output[1:]]
        goes_on = true if self._condition is None else p.reshape(goes_on, ())
        return goes_on, results[: len(carried)], results[len(carried) :]

    def _truth(self, condition: Node | None) -> Size | None:
        return 1 if condition is None else self._step.scope.extents.known(condition)[0]

    def _unrolled(self) -> list[Any]:
        most = _UNBOUNDED if self._most is None else self._graph.conditions.fix(self._most)
        goes_on, carried, turns = self._condition, self._first, []  # type: Any, list[Any], list[Any]
        while len(turns) < most and (truth := self._truth(goes_on)) != 0:
            if truth is None or len(turns) == _MOST_UNROLLED:
                raise NotLowerable(
                    "the turns of its loop differ, and values end it or it has too many"
                )
            scope = self._step.scope.inner(item_at=None)
            goes_on, carried, emitted = self._turn(scope, self._graph.size(len(turns)), carried)
            turns.append(emitted)
        if not turns and len(self._step.node.output) > len(carried):
            raise NotLowerable("its loop takes no turn")
        return [*carried, *map(shapes.stack, zip(*turns))]

    # ---- As a scan ----

    def _with_counters(self, index: Node, carried: Sequence[Node]) -> list[Node]:
        """A counter is a function of the turn's index."""
        values = list(carried)
        for place, growth in self._counters.items():
            start = self._first[place]
            steps = p.reshape(index if growth == 1 else index * growth, start.shape)
            values[place] = steps if self._truth(start) == 0 else steps + start
        return values

    def _is_outside(self, x: Node, index: Node) -> bool:
        return not any(n.op == "parameter" and n.number >= index.number for n in in_order([x]))

    def _study(self) -> tuple[Node, Node]:
        """Finds the counters and the sequences. Gives an index, and whether to go on after it."""
        graph, extents = self._graph, self._step.scope.extents
        index = graph.parameter("int64", ())
        carried = [graph.parameter(each.dtype, each.shape) for each in self._first]
        following = self._turn(self._step.scope.inner(checks=[], item_at=None), index, carried)[1]
        for place, (new, old) in enumerate(zip(following, carried)):
            _require_same_shape(new, old)
            if old.dtype == "int64" and old.count == 1 and _slope(new, old) == 1:
                (growth,) = extents.known(_at(new, old, 0))
                if growth is not None:
                    self._counters[place] = growth

        def note(x: Node, axis: int, place: Node) -> None:
            if self._is_index(place, index) and self._is_outside(x, index):
                self._sequences[x, axis] = None

        scope = self._step.scope.inner(checks=[], item_at=note)
        return index, self._turn(scope, index, self._with_counters(index, carried))[0]

    def _is_index(self, place: Node, index: Node) -> bool:
        is_rising = place.count == 1 and _slope(place, index) == 1
        return is_rising and self._truth(_at(place, index, 0)) == 0

    def _turns_allowed(self, goes_on: Node, index: Node) -> list[Size | None]:
        """What each part of the condition allows. None if values decide."""
        while goes_on.op == "reshape":
            goes_on = goes_on.inputs[0]
        function = goes_on.op == "map" and goes_on["function"]
        if function == "minimum":
            return [each for part in goes_on.inputs for each in self._turns_allowed(part, index)]
        low, high = map(_as_integer, goes_on.inputs) if function in _ORDERS else (None, None)
        if low and high:
            gap = high - low + int(function == "less_equal")
            slope, room = _slope(gap, index), self._truth(_at(gap, index, 0))
            if slope is not None and slope < 0 and room is not None:
                return [self._graph.conditions.larger((room - slope - 1) // -slope + 1, 1)]
        return [] if self._truth(goes_on) == 1 else [None]

    def _as_scan(self) -> list[Node]:
        conditions, starts = self._graph.conditions, self._truth(self._condition)
        index, goes_on = self._study()
        allowed = self._turns_allowed(goes_on, index)
        bounds = [each for each in (self._most, *allowed) if each is not None]
        if not bounds:
            return self._until_values_end(None)
        fewest = functools.reduce(conditions.smaller, bounds)
        turns = 0 if starts == 0 else conditions.larger(fewest, 0)
        if starts is None or None in allowed:
            return self._until_values_end(turns)
        return self._for_turns(turns)

    def _for_turns(self, turns: Size) -> list[Node]:
        sequences, settled = list(self._sequences), {*self._unchanged, *self._counters}
        moving = [place for place in range(len(self._first)) if place not in settled]

        def all_values(index: Node, carried: Sequence[Node]) -> list[Node]:
            own = dict(zip(moving, carried))
            return self._with_counters(index, [own.get(*each) for each in enumerate(self._first)])

        def turn(scope: Scope, carried: Sequence[Node], items: Sequence[Node]) -> Any:
            def item_at(x: Node, axis: int, place: Node) -> Node | None:
                if (x, axis) not in sequences or not self._is_index(place, items[0]):
                    return None
                shape = (*x.shape[:axis], *place.shape, *x.shape[axis + 1 :])
                return p.reshape(items[1 + sequences.index((x, axis))], shape)

            scope.item_at = item_at
            _, following, emitted = self._turn(scope, items[0], all_values(items[0], carried))
            return [following[place] for place in moving], emitted

        items = [self._graph.iota(turns)]
        items += [shapes.narrow(shapes.move_axes(x, axis, 0), 0, 0, turns) for x, axis in sequences]
        last, emitted = scan_in_scope(self._step, turn, [self._first[i] for i in moving], items)
        return [*all_values(self._graph.size(turns), last), *emitted]

    def _until_values_end(self, most: Size | None) -> list[Node]:
        graph, scope = self._graph, self._step.scope.inner(checks=[], item_at=None)
        first = [p.reshape(self._condition or graph.constant(True), ()), graph.size(0)]
        first += [graph.constant(True), *self._first]

        def turn(carried: Sequence[Node]) -> list[Node]:
            _, index, has_held, *values = carried
            goes_on, following, _ = self._turn(scope, index, values)
            for new, old in zip(following, values):
                _require_same_shape(new, old)
            for holds, _ in scope.checks:
                has_held = has_held & all_of(holds)
            return [goes_on, index + 1, has_held, *following]

        is_on, count, has_held, *last = loop(turn, first, MOST_TURNS if most is None else most)
        if scope.checks:
            self._step.check(has_held, ", or ".join({x.message: None for x in scope.checks}))
        if most is None:
            self._step.check(~is_on, ENDLESS)
        if len(self._step.node.output) == len(self._first):
            return last
        require_outside_scans(count)
        self._sequences.clear()
        return self._for_turns(graph.measure(count))
