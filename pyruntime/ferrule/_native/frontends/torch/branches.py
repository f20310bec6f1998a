"""Branches on values that only a call gives."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from ferrule._native.errors import DependsOnValues
from ferrule._native.frontends.torch import containers, scalars
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.walk import Raised, Unknown, Walk
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p

#: What a branch gives for a variable that no code after it can read.
UNSET: Any = object()

Branch = Callable[[], Sequence[Any]]


def take_both(walk: Walk, holds: Node, first: Branch, second: Branch) -> list[Any]:
    """The results of the branch that a call takes, from reading both."""
    outcomes = []
    for taken, branch in ((holds, first), (~holds, second)):
        try:
            with walk.guarded(taken):
                outcomes.append(list(branch()))
        except Raised as raised:
            if taken is not holds and not outcomes:
                raise
            walk.check(~taken, raised.message)
    is_shortcut = [any(map(_is_empty, containers.leaves(each))) for each in outcomes]
    if len(set(is_shortcut)) == 2:
        _require(walk, ~holds if is_shortcut[0] else holds)
        return outcomes[is_shortcut[0]]
    return [merged(walk, holds, a, b) for a, b in zip(outcomes[0], outcomes[-1])]


def _is_empty(value: Any) -> bool:
    return isinstance(value, Tensor) and value.node.count == 0


def _require(walk: Walk, holds: Node) -> None:
    """The plan does not cover other calls, such as those in which a model selects nothing."""
    holds = holds | ~walk.guard.holds if walk.guard else holds
    walk.graph.conditions.require_at_least(walk.graph.measure(p.cast(holds, "int64"), 1), 1)


def merged(walk: Walk, holds: Node, one: Any, other: Any) -> Any:
    if one is other or other is UNSET or isinstance(one, Unknown):
        return one
    if one is UNSET or isinstance(other, Unknown):
        return other
    if all(isinstance(x, (int, float)) or scalars.is_symbolic(x) for x in (one, other)):
        a, b = (scalars.as_node(walk, x) for x in (one, other))
        return one if a is b else scalars.from_node(p.apply("where", holds, a, b))
    if type(one) is type(other) is tuple:
        return tuple(merged(walk, holds, *pair) for pair in zip(one, other))
    if type(one) is type(other) is str and one == other:
        return one
    if not isinstance(one, Tensor) or not isinstance(other, Tensor) or not _are_alike(one, other):
        raise DependsOnValues("the type or shape of a result depends on a branch on values")
    result = Tensor.of(p.apply("where", holds, one.node, other.node), one.narrow, is_plain=False)
    for source in (one, other):
        result.memory.relate(source.memory)
    return walk.made(result)


def _are_alike(one: Tensor, other: Tensor) -> bool:
    a, b, conditions = one.node, other.node, one.node.graph.conditions
    if one.dtype != other.dtype or a.rank != b.rank:
        return False
    for own, its in zip(a.shape, b.shape):
        if conditions.is_guessed(own - its):
            conditions.require_equal(own, its)
    return all(map(conditions.decide_equal, a.shape, b.shape))
