"""Real kinds. An input converts only if that changes nothing, or the model cannot take it."""

from __future__ import annotations

import itertools
from typing import Any, Callable, Collection, Hashable, Iterator, Sequence

from ferrule._native.ir import REALS, Node, families, in_order
from ferrule._native.variants.attempt import Attempt
from ferrule._native.variants.ranks import other_kind

#: The real kinds of more inputs than this are covered only where they are all alike.
_MOST_MIXED = 3


def flipped(attempt: Attempt, keys: Collection[str]) -> Attempt:
    dtypes = {key: other_kind(attempt.arrays[key].dtype) for key in keys}
    return attempt.again(attempt.supposition.with_dtypes(dtypes))


class _Work:
    """Numbers what programs compute, so that equal work has one number in all of them."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def of(self, roots: Sequence[Node], converted: Collection[str] = ()) -> list[int]:
        """As if these inputs had been converted at once, where a cast comes after moves alone."""
        numbers: dict[Node, int] = {}
        early: set[Node] = set()
        for node in in_order(roots):
            is_input = node.op == "input" and node["key"] in converted
            if is_input or (node.op in families.MOVES and early.issuperset(node.inputs)):
                early.add(node)
            if node.op == "cast" and node.is_real and node.inputs[0] in early:
                numbers[node] = numbers[node.inputs[0]]
                continue
            uses_early = node not in early and not early.isdisjoint(node.inputs)
            dtype = other_kind(node.dtype) if node in early else node.dtype
            details: dict[str, Any] = {**node.attributes, "read": None, "serial": None}
            if node.op == "scan":
                details["body"] = self.of([*node["body"].following, *node["body"].emitted])
            inputs = [numbers[each] for each in node.inputs]
            text = repr((node.op, dtype, node.shape, details, inputs, uses_early))
            numbers[node] = self._numbers.setdefault(text, len(self._numbers))
        return [-1 if root in early else numbers[root] for root in roots]


def free(attempt: Attempt, takes: Callable[[Sequence[str]], bool]) -> list[str]:
    """The inputs that must not be converted. `takes` says whether the reference runs with these
    inputs in their other kind."""
    reals = [key for key, node in attempt.arrays.items() if node.dtype in REALS]
    keys = [key for key in reals if key not in attempt.declared]
    taken: list[set[str]] = []
    for chosen in _choices(keys, with_single_ones=True):
        if not any(each.issuperset(chosen) for each in taken) and takes(chosen):
            taken.append(set(chosen))
    work = _Work()

    def only_converts(chosen: Collection[str]) -> bool:
        other = flipped(attempt, chosen)
        return not other.failure and (
            work.of(other.program.roots, chosen) == work.of(attempt.program.roots)
        )

    if all(map(only_converts, taken)):
        return []
    return [key for key in keys if any(key in each for each in taken)]


def _choices(keys: Collection[str], with_single_ones: bool = False) -> Iterator[Sequence[str]]:
    """The largest first."""
    counts = [len(keys), 1] if with_single_ones else [len(keys)]
    for count in range(len(keys), 0, -1) if len(keys) <= _MOST_MIXED else counts:
        yield from itertools.combinations(keys, count)


def others(attempt: Attempt, keys: Collection[str]) -> Iterator[Attempt]:
    """With some of these inputs in their other kind, and first with all."""
    for chosen in _choices(keys):
        if not (other := flipped(attempt, chosen)).failure:
            yield other
