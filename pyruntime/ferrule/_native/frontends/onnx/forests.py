"""Turns ONNX's trees, with their seven kinds of test, into `forest` nodes, which have one."""

from __future__ import annotations

from typing import Any, Callable, Mapping, NamedTuple

import numpy as np

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.forests import BLOCK_LEVELS, NODE_BYTES, column_bits, forest

#: In the order of `TreeEnsemble`'s codes.
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(len(MODES))


class Trees(NamedTuple):
    """A *link* is the number of a test, or `~n` for leaf n."""

    roots: np.ndarray
    # For each test:
    modes: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    is_true_if_missing: np.ndarray
    #: The sets of the tests for membership, by their number.
    members: Mapping[int, np.ndarray]
    #: [leaves, targets]
    leaves: np.ndarray


def _below(thresholds: Any) -> Any:
    """x < t where x <= this."""
    with np.errstate(over="ignore"):
        return np.where(thresholds == -np.inf, np.nan, np.nextafter(thresholds, -np.inf))


def _comparisons(trees: Trees) -> list[np.ndarray]:
    """For each test, a feature, a threshold, and the links for "at most" and for anything else.
    Feature `~n` is feature n with a missing value as the least, where it is else the greatest."""
    modes, is_above = trees.modes, np.isin(trees.modes, (GTE, GT))
    if np.isnan(trees.thresholds[modes < EQ]).any():
        raise NotLowerable("one of its trees has a threshold that is NaN")
    bounds = np.where(np.isin(modes, (LT, GTE)), _below(trees.thresholds), trees.thresholds)
    low, high = np.where(is_above, [trees.if_false, trees.if_true], [trees.if_true, trees.if_false])
    features = np.where(trees.is_true_if_missing != is_above, ~trees.features, trees.features)
    columns = [features, bounds, low, high]
    added: list[tuple[int, float, int, int]] = []

    def search(feature: int, values: np.ndarray, found: int, lacking: int) -> int:
        if not len(values):
            return lacking
        middle = len(values) // 2
        lower = search(feature, values[:middle], found, lacking)
        higher = search(feature, values[middle + 1 :], found, lacking)
        added.append((feature, _below(values[middle]), lower, found))
        added.append((feature, values[middle], len(modes) + len(added) - 1, higher))
        return len(modes) + len(added) - 1

    for test in np.flatnonzero(modes >= EQ).tolist():
        values = np.unique(trees.members.get(test, trees.thresholds[test : test + 1]))
        true, false = trees.if_true[test], trees.if_false[test]
        ends = (false, true) if modes[test] == NEQ else (true, false)
        start = search(trees.features[test], values[~np.isnan(values)], *ends)
        if_missing = true if trees.is_true_if_missing[test] else ends[1]
        for column, value in zip(columns, (trees.features[test], np.inf, start, if_missing)):
            column[test] = value
    return [np.append(old, new) for old, new in zip(columns, zip(*added))] if added else columns


def _search_levels(thresholds: np.ndarray) -> list[np.ndarray]:
    """The nodes for one column, from the top. The last threshold of each is in the level above."""
    levels: list[np.ndarray] = []
    width = NODE_BYTES // thresholds.itemsize
    values = np.pad(thresholds, (0, 1), constant_values=np.inf)
    while not levels or len(levels[0]) > 1:
        values = np.pad(values, (0, -len(values) % width), constant_values=np.inf)
        levels.insert(0, values.reshape(-1, width))
        values = levels[0][:, -1]
    return levels


def _linked(columns: list[list[np.ndarray]]) -> np.ndarray:
    """The table of cuts, from the levels of each column."""
    total = sum(len(nodes) for levels in columns for nodes in levels)
    tops, lower, count = [], [], len(columns)
    for levels in columns:
        linked = [nodes.view("uint32").copy() for nodes in levels]
        for nodes, below in zip(linked, [*levels[1:], None]):
            first = total + 1 if below is None else count
            nodes[:, -1] = first + np.arange(len(nodes)) * levels[0].shape[1]
            count += 0 if below is None else len(below)
        tops.append(linked[0])
        lower += linked[1:]
    return np.concatenate(tops + lower).view("int64")


class _Ranked(NamedTuple):
    columns: np.ndarray
    #: For each column, what `_search_levels` gives.
    levels: list[list[np.ndarray]]
    #: Each as an integer.
    tests: np.ndarray


def _ranked(features: np.ndarray, thresholds: np.ndarray, dtype: str) -> _Ranked:
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(dtype)
        thresholds = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
    distinct, own = np.unique(features, return_inverse=True)
    bits, ranks, levels = column_bits(len(distinct)), np.zeros(len(own), "int64"), []
    for tests in np.split(np.argsort(own), np.cumsum(np.bincount(own))[:-1]):
        tests = tests[~np.isnan(thresholds[tests])]  # Every value is beyond these.
        values, places = np.unique(thresholds[tests], return_inverse=True)
        ranks[tests] = places + 1
        levels.append(_search_levels(values))
    if (ranks.max() + 2) << bits >= 2**32:
        raise NotLowerable("its trees have too many thresholds for so many features")
    columns = np.column_stack([np.maximum(distinct, ~distinct), distinct < 0])
    return _Ranked(columns, levels, ranks << bits | own)


class _Blocks(NamedTuple):
    """Four levels below each of some links."""

    tests: np.ndarray
    exits: np.ndarray
    #: Of the exits, up to the last that a row can take.
    counts: np.ndarray


def _blocks_below(links: np.ndarray, tests: np.ndarray, children: np.ndarray, bits: int) -> _Blocks:
    """A leaf stands for a test that no row passes."""
    at, is_reached, found = links[:, None], np.ones((len(links), 1), bool), []
    for _ in range(BLOCK_LEVELS):
        is_test, own = at >= 0, np.maximum(at, 0)
        found.append(np.where(is_test, tests[own], 2**32 - 2**bits))
        at = np.hstack([np.where(is_test, side[own], at) for side in children])
        is_reached = np.hstack([is_reached, is_reached & is_test])
    return _Blocks(np.hstack(found), at, at.shape[1] - is_reached[:, ::-1].argmax(1))


def _tables(roots: np.ndarray, below: Callable[[np.ndarray], _Blocks]) -> tuple[Any, Any]:
    """The blocks, and the leaves that they lead to. What many tests lead to is laid out once."""
    starts = fresh = np.unique(roots)
    while len(fresh):
        exits = below(fresh).exits
        fresh = np.setdiff1d(exits[(exits >= 0).any(1)], starts)
        starts = np.union1d(starts, fresh)
    tests, exits, counts = below(starts)
    is_inner, is_kept = (exits >= 0).any(1), np.arange(exits.shape[1]) < counts[:, None]
    blocks = np.append(roots, exits[is_inner][is_kept[is_inner]])
    links = np.zeros(len(starts), "int64")
    for chosen, first in ((is_inner, len(roots)), (~is_inner, len(blocks))):
        links[chosen] = first + np.cumsum(counts[chosen]) - counts[chosen]
    table = np.column_stack([tests, links]).astype("uint32")[np.searchsorted(starts, blocks)]
    return table.view("int64"), ~exits[~is_inner][is_kept[~is_inner]]


def sums(x: Node, trees: Trees, dtype: str) -> Node:
    """[rows, targets]"""
    graph, x = x.graph, p.with_rank(x if x.is_real else p.cast(x, "float32"), 2)
    width = int(trees.features.max(initial=0)) + 1
    if trees.features.min(initial=0) < 0 or not graph.conditions.decide_at_least(x.shape[1], width):
        raise NotLowerable("its trees test a feature that its input lacks")
    # Trees that are all leaves get one test, which nothing leads to.
    features, thresholds, *children = (
        _comparisons(trees) if len(trees.modes) else np.zeros((4, 1), int)
    )
    columns, levels, tests = _ranked(features, thresholds, x.dtype)
    sides, bits = np.array(children), column_bits(len(columns))
    blocks, leaves = _tables(trees.roots, lambda links: _blocks_below(links, tests, sides, bits))
    tables = columns, _linked(levels), blocks, trees.leaves[leaves].astype(dtype)
    return forest(x, list(map(graph.constant, tables)), len(trees.roots), max(map(len, levels)))
