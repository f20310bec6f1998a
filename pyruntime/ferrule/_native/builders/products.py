"""Matrix products and their generalisations, all through `contract`."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from typing import FrozenSet, Hashable, Sequence, Tuple

from ferrule._native.builders import shapes
from ferrule._native.errors import Misfit, NotLowerable, WrongKind
from ferrule._native.ir import Node, sizes
from ferrule._native.ir import primitives as p

Labels = Sequence[Hashable]
_Terms = Tuple[FrozenSet[Hashable], ...]

#: Stands for each symbol when the order of products is chosen, so that no example sways the bits.
_TYPICAL_EXTENT = 1000
#: The best order is sought among this many factors. More are taken from left to right.
_MOST_SEARCHED = 6


def _contract(a: Node, b: Node, axes: Sequence[int]) -> Node:
    if a.dtype != b.dtype:
        raise WrongKind(a.dtype, b.dtype)
    return p.contract(a, b, axes)


def linear(x: Node, weight: Node, bias: Node | None = None) -> Node:
    """[..., inputs] by [outputs, inputs]."""
    shapes.require_rank(weight, 2)
    x.graph.conditions.require_equal(x.shape[shapes.axis_of(x, -1)], weight.shape[1])
    product = _contract(shapes.unsqueeze(x, -2), p.with_rank(weight, x.rank + 1), [x.rank])
    product = shapes.squeeze(product, -1)
    return product if bias is None else product + bias


def matmul(a: Node, b: Node) -> Node:
    """As NumPy's: leading axes broadcast, and a vector stands for a row or a column."""
    if b.rank < 2:
        return shapes.squeeze(matmul(a, shapes.unsqueeze(b, 1)), -1)
    if b.rank == 2:
        return linear(a, shapes.transpose(b))
    if a.rank < 2:
        return shapes.squeeze(matmul(shapes.unsqueeze(a, -2), b), -2)
    a.graph.conditions.require_equal(a.shape[-1], b.shape[-2])
    rank = max(a.rank, b.rank) + 1
    rows, columns = shapes.unsqueeze(a, -2), shapes.unsqueeze(shapes.transpose(b), -3)
    product = _contract(p.with_rank(rows, rank), p.with_rank(columns, rank), [rank - 1])
    return shapes.squeeze(product, -1)


def tensordot(a: Node, b: Node, a_axes: Sequence[int], b_axes: Sequence[int]) -> Node:
    first, second = list(range(a.rank)), list(range(a.rank, a.rank + b.rank))
    for own, its in zip(a_axes, b_axes):
        second[shapes.axis_of(b, its)] = shapes.axis_of(a, own)
    result = [label for label in first + second if (label in first) != (label in second)]
    return labelled_product([a, b], [first, second], result)


def einsum(equation: str, factors: Sequence[Node]) -> Node:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(factors):
        raise NotLowerable(f"its einsum {equation!r} is given {len(factors)} tensors")

    def labels_of(term: str, span: int) -> list[Hashable]:
        """Numbers label the axes of an ellipsis, counted from the last."""
        before, ellipsis, after = term.partition("...")
        return [*before, *range(-span if ellipsis else 0, 0), *after]

    spans = [x.rank - len(term) + 3 if "..." in term else 0 for x, term in zip(factors, terms)]
    if not arrow:
        counts = collections.Counter(filter(str.isalpha, given))
        wanted = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    labels = list(map(labels_of, terms, spans))
    return labelled_product(factors, labels, labels_of(wanted, max(spans)))


def labelled_product(factors: Sequence[Node], labels: Sequence[Labels], result: Labels) -> Node:
    """The product of factors with labelled axes, summed over the labels that `result` lacks."""
    terms = [_without_repeats(x, list(own)) for x, own in zip(factors, labels)]
    order = list(dict.fromkeys(itertools.chain(result, *labels)))
    if len(set(result)) < len(result) or not set(result) <= set(itertools.chain(*labels)):
        raise Misfit(f"a product of tensors cannot have the axes {list(result)}")
    extents: dict[Hashable, int] = {}
    for x, own in terms:
        for label, extent in zip(own, x.shape):
            typical = collections.defaultdict(lambda: _TYPICAL_EXTENT)  # type: ignore[var-annotated]
            extents[label] = max(extents.get(label, 1), sizes.value_of(extent, typical))

    for first, second in _best_order(tuple(frozenset(own) for _, own in terms), result, extents):
        (b, its), (a, own) = terms.pop(second), terms.pop(first)
        needed = set(result).union(*(others for _, others in terms))
        both = [label for label in order if label in own or label in its]
        both.sort(key=lambda label: label not in needed)
        kept = [label for label in both if label in needed]
        summed = range(len(kept), len(both))
        product = _contract(_arranged(a, own, both), _arranged(b, its, both), summed)
        terms.insert(0, (shapes.squeeze(product, summed), kept))
    ((x, own),) = terms
    summed = range(len(result), len(own))
    x = _arranged(x, own, [label for label in order if label in own])
    return shapes.squeeze(p.reduce("sum", x, summed), summed)


def _without_repeats(x: Node, labels: list[Hashable]) -> tuple[Node, list[Hashable]]:
    shapes.require_rank(x, len(labels))
    for one, other in itertools.combinations(range(x.rank), 2):
        if labels[one] == labels[other]:
            x.graph.conditions.require_equal(x.shape[one], x.shape[other])
            rest = [label for axis, label in enumerate(labels) if axis not in (one, other)]
            return _without_repeats(shapes.diagonal(x, 0, one, other), [*rest, labels[one]])
    return x, labels


def _arranged(x: Node, labels: Labels, order: Labels) -> Node:
    """With its axes in `order`, where any new ones have extent 1."""
    extent = dict(zip(labels, x.shape))
    x = p.permute(x, [labels.index(label) for label in order if label in extent])
    return p.reshape(x, [extent.get(label, 1) for label in order])


def _best_order(
    terms: _Terms, result: Labels, extents: dict[Hashable, int]
) -> tuple[tuple[int, int], ...]:
    """The pairs to multiply, for the fewest multiplications. Each product goes to the front."""

    @functools.lru_cache(maxsize=None)
    def best(terms: _Terms) -> tuple[int, tuple[tuple[int, int], ...]]:
        choices = []
        candidates = len(terms) if len(terms) <= _MOST_SEARCHED else 2
        for pair in itertools.combinations(range(candidates), 2):
            both = terms[pair[0]] | terms[pair[1]]
            others = [term for index, term in enumerate(terms) if index not in pair]
            cost, later = best((both & frozenset(result).union(*others), *others))
            choices.append((cost + math.prod(extents[label] for label in both), (pair, *later)))
        return min(choices, default=(0, ()))

    return best(terms)[1]
