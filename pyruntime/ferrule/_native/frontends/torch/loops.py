"""Loops: unrolled, or as a scan where the count is long, only a call gives it, or values end it.

For a scan, the first turn is walked as it is, which shows what the body changes. The body is then
walked once more, with a symbol for the turn and stand-ins for all that changes.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, Hashable, Sequence

from ferrule._native.errors import DependsOnValues, NotLowerable
from ferrule._native.frontends.torch import branches, containers, scalars, tensors
from ferrule._native.frontends.torch.branches import UNSET
from ferrule._native.frontends.torch.containers import Run
from ferrule._native.frontends.torch.rules import Number
from ferrule._native.frontends.torch.tensors import Memory, Tensor
from ferrule._native.frontends.torch.turns import NoScan, Turns
from ferrule._native.frontends.torch.walk import Unknown, Walk
from ferrule._native.ir import Node, Size
from ferrule._native.ir.scans import ENDLESS, MOST_TURNS, all_of

#: Takes the turn's number and the carried values. Gives whether to go on, and the next values.
Body = Callable[[Any, Sequence[Any]], Sequence[Any]]

#: A longer loop is a scan if its body allows.
_MOST_UNROLLED = 128
#: Of the operations on tensors in all, so that no loop makes a load slow.
_MOST_OPERATIONS = 100_000
#: Of the turns that values may leave out and that are not alike. Each is a branch in the last.
_MOST_NESTED = 32
#: TorchScript's count for a `while` loop.
WHILE = 2**63 - 1


def run(walk: Walk, site: Hashable, body: Body, limit: Any, going: Any, carried: Any) -> Any:
    if isinstance(limit, Unknown) or isinstance(going, Unknown):
        if isinstance(going, Unknown) and going.is_data:
            walk.note(DependsOnValues())
        body(Unknown(), [Unknown()] * len(carried))
        return [Unknown()] * len(carried)
    conditions = walk.graph.conditions
    limit = conditions.resolve(scalars.as_size(walk, limit))
    is_short = isinstance(limit, int) and (limit <= _MOST_UNROLLED or limit == WHILE)
    first = 0
    may_scan = not is_short and going is True and site not in walk.lessons.unrolled
    if may_scan and conditions.decide_at_least(limit, 2):
        scan = _Scan(walk, body, limit)
        going, *carried = scan.take_first_turn(carried)
        if walk.obstacles:
            return carried
        try:
            if going is True:
                return scan.take_the_rest(carried)[1:]
        except NotLowerable:
            walk.lessons.unrolled.add(site)
            raise
        first = 1
    if not conditions.decide_at_least(limit, 1):
        return carried
    if any(symbol in walk.graph.measures for symbol in conditions.symbols_of(limit)):
        raise DependsOnValues("the count of a loop comes from values, and its turns are not alike")

    def unrolled(start: int, going: Any, carried: Sequence[Any], depth: int) -> Any:
        for number in range(start, conditions.fix(limit)):
            going = _settled(walk, going)
            if going is False:
                break
            if going is not True:
                return once_values_decide(number, going, carried, depth)
            going, *carried = body(number, carried)
            if walk.call.progress + number > _MOST_OPERATIONS:
                raise NotLowerable(f"its loops unroll to more than {_MOST_OPERATIONS} operations")
            if walk.obstacles and number:
                break
        return carried

    def once_values_decide(number: int, going: Number, carried: Sequence[Any], depth: int) -> Any:
        if site not in walk.lessons.unrolled:
            try:
                return _as_open_loop(walk, body, number, limit, going, carried)
            except NoScan:
                walk.lessons.unrolled.add(site)
                raise
        if depth == _MOST_NESTED or walk.obstacles:
            raise DependsOnValues("values end one of its loops, whose turns are not alike")
        rest = functools.partial(unrolled, number, True, carried, depth + 1)
        return branches.take_both(walk, going.node, rest, lambda: carried)

    return unrolled(first, going, carried, 0)


def _settled(walk: Walk, going: Any) -> bool | Number:
    conditions = walk.graph.conditions
    going = scalars.from_sizes(walk, going)
    if isinstance(going, scalars.Claim):
        for difference in going.differences:
            conditions.fix(difference)
        return going.settle(conditions)
    if isinstance(going, Unknown) and going.is_data:
        raise DependsOnValues()
    return going if isinstance(going, Number) else going is True


def _as_open_loop(
    walk: Walk, body: Body, number: int, limit: Size, going: Number, carried: Sequence[Any]
) -> Any:
    """From turn `number` on."""
    scan = _Scan(walk, body, (MOST_TURNS if limit == WHILE else limit) - number, number)
    first_turn, no_turn = functools.partial(scan.take_first_turn, carried), [False, *carried]
    going, *carried = branches.take_both(walk, going.node, first_turn, lambda: no_turn)
    if walk.obstacles or going is False:
        return carried
    going, *carried = scan.take_the_rest(carried, going)
    if limit == WHILE:
        walk.check(~going, ENDLESS)
    return carried


class _Scan:
    def __init__(self, walk: Walk, body: Body, count: Size, number: int = 0) -> None:
        """`number` is that of its first turn."""
        self._walk, self._body, self._count, self._number = walk, body, count, number
        self._start = next(tensors.clock)

    def _watched(self, number: Size, carried: Sequence[Any]) -> Sequence[Any]:
        """Takes a turn, and notes what it changes of all that was there before the loop."""
        walk = self._walk
        written, changed = len(walk.written), len(walk.changed)
        results = self._body(number, carried)
        older = (memory for memory in walk.written[written:] if memory.birth < self._start)
        self._written = list(dict.fromkeys(older))
        self._changed: dict[int, tuple[Any, set[str]]] = {}
        for container, method in walk.changed[changed:]:
            self._changed.setdefault(id(container), (container, set()))[1].add(method)
        self._changed = {key: c for key, c in self._changed.items() if "new" not in c[1]}
        return results

    def take_first_turn(self, carried: Sequence[Any]) -> Sequence[Any]:
        self._before = list(carried)
        self._draws = self._walk.draws
        return self._watched(self._number, carried)

    def take_the_rest(self, carried: Sequence[Any], going: Number | None = None) -> list[Any]:
        """With `going` it is an open loop. The results start with whether that would go on."""
        walk, written, changed = self._walk, self._written, self._changed
        growing = [items for items, how in changed.values() if how <= {"append", "extend"}]
        replaced = [items for items, how in changed.values() if how == {"__setitem__"}]
        is_lists = all(type(items) is list for items in growing + replaced)
        if not is_lists or len(growing + replaced) < len(changed):
            raise NoScan
        turns = Turns(walk.graph, self._count - 1)
        number: Any = turns.number + 1
        if going is not None:
            if growing:
                raise NoScan
            is_on = turns.carry(going.node & walk.guard.holds if walk.guard else going.node)
            number = Number(turns.carry(walk.graph.size(self._number + 1)))
            turns.follow(number.node, number.node + 1)
        kept = [list(items) for items in growing]
        for items in growing:
            items[:] = [Run(None)]
        arrays = [turns.carry(memory.read()) for memory in written]
        for memory, array in zip(written, arrays):
            memory.content = array

        #: Each stand-in, with the value that it replaces.
        self._stand_ins: dict[int, tuple[Any, Any]] = {}
        given = [self._stand_in(turns, x, old) for x, old in zip(carried, self._before)]
        for items in replaced:
            items[:] = [self._stand_in(turns, x, None) for x in items]
        members = [list(items) for items in replaced]
        checks, measures = set(walk.checks), len(walk.graph.measures)
        outer_start, walk.body_start, leaves = walk.body_start, walk.graph.count, list(walk.leaves)
        try:
            goes_on, *following = self._watched(number, given)
        finally:
            walk.body_start, walk.leaves = outer_start, leaves

        is_alike = set(self._written) <= set(written) and all(
            key in changed and how <= changed[key][1] for key, (_, how) in self._changed.items()
        )
        is_plain = walk.draws == self._draws and len(walk.graph.measures) == measures
        ends_as_known = going is not None or goes_on is True
        if not ends_as_known or not is_alike or not is_plain or walk.obstacles:
            raise NoScan
        ends = [self._follow(turns, *pair) for pair in zip(given + members, following + replaced)]
        for memory, array in zip(written, arrays):
            turns.follow(array, memory.read())
        emitted = [self._emitted(items) for items in growing]
        own_checks = [check for check in walk.checks if check not in checks]
        emitted_nodes = [tensor.node for tensor in emitted] + [check.holds for check in own_checks]

        if going is None:
            last, stacks = turns.finish(emitted_nodes)
        else:
            turns.follow(is_on, scalars.as_node(walk, goes_on))
            held = [turns.carry(walk.graph.constant(True)) for _ in own_checks]
            for so_far, holds in zip(held, emitted_nodes):
                turns.follow(so_far, so_far & all_of(holds))
            last = turns.finish_open()
            stacks = [last[each] for each in held]
        for memory, array in zip(written, arrays):
            memory.write(last[array])
        for check, stack in zip(own_checks, stacks[len(emitted) :]):
            del walk.checks[check]
            walk.check(stack, check.message)
        for items, earlier, tensor, stack in zip(growing, kept, emitted, stacks):
            items[:] = [*earlier, Run(self._tensor(stack, tensor))]
        results = [end(last) for end in ends]
        for items, result in zip(replaced, results[len(given) :]):
            items[:] = result
        return [going and last[is_on], *results[: len(given)]]

    def _stand_in(self, turns: Turns, value: Any, before: Any) -> Any:
        """What the body gets for a carried value. If the first turn left it alone, all must."""
        if value is before or id(value) in self._changed or value is UNSET:
            return value
        if isinstance(value, (tuple, list)):
            return type(value)(self._stand_in(turns, member, None) for member in value)
        if isinstance(value, Tensor) and value.memory not in self._written:
            made: Any = Tensor.of(turns.carry(value.node), value.narrow, is_plain=False)
        elif isinstance(value, (int, float)) or scalars.is_symbolic(value):
            made = Number(turns.carry(scalars.as_node(self._walk, value)))
        else:
            return value
        self._stand_ins[id(made)] = made, value
        return made

    def _follow(self, turns: Turns, given: Any, following: Any) -> Callable[[Any], Any]:
        """Ties a carried value to the next. The result makes the last one from the scan's."""
        if id(given) not in self._stand_ins:
            if following is given:
                if any(id(leaf) in self._stand_ins for leaf in containers.leaves([given])):
                    raise NoScan
                return lambda last: given
            if not isinstance(given, (tuple, list)) or len(given) != len(following):
                raise NoScan
            ends = [self._follow(turns, *pair) for pair in zip(given, following)]
            return lambda last: type(given)(end(last) for end in ends)
        if isinstance(given, Number):
            turns.follow(given.node, scalars.as_node(self._walk, following))
            return lambda last: Number(last[given.node])
        if not isinstance(following, Tensor) or given.memory.is_written:
            raise NoScan
        if following.memory in self._written or following.narrow != given.narrow:
            raise NoScan
        turns.follow(given.node, following.node)
        return lambda last: self._tensor(last[given.node], following)

    def _emitted(self, items: list[Any]) -> Tensor:
        if len(items) != 2 or not isinstance(items[1], Tensor) or items[1].memory in self._written:
            raise NoScan
        return items[1]

    def _tensor(self, node: Node, source: Tensor) -> Tensor:
        """A result of the scan, which in torch is what `source` is in some turn."""
        tensor = Tensor.of(node, source.narrow, is_plain=False)
        relatives: list[Memory] = [source.memory]
        for made, value in self._stand_ins.values():
            if isinstance(made, Tensor) and made.memory is source.memory:
                relatives.append(value.memory)
        for memory in relatives:
            tensor.memory.relate(memory)
        return self._walk.made(tensor)
