"""Turns ONNX's trees, with their seven kinds of test, into `forest` nodes, which have one."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions.forests import LEAF_BITS, NODE, forest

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
    Feature `~n` is the negative of feature n, which sends a missing value the other way."""
    modes, is_above = trees.modes, np.isin(trees.modes, (GTE, GT))
    if np.isnan(trees.thresholds[modes < EQ]).any():
        raise NotLowerable("one of its trees has a threshold that is NaN")
    bounds = np.where(np.isin(modes, (LT, GTE)), _below(trees.thresholds), trees.thresholds)
    low, high = np.where(is_above, [trees.if_false, trees.if_true], [trees.if_true, trees.if_false])
    is_mirrored = trees.is_true_if_missing != is_above
    mirrored = np.where(np.isnan(bounds), np.inf, _below(-bounds))
    columns = [
        np.where(is_mirrored, ~trees.features, trees.features),
        np.where(is_mirrored, mirrored, bounds),
        *np.where(is_mirrored, [high, low], [low, high]),
    ]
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


def _table(columns: Sequence[np.ndarray], roots: np.ndarray, width: int) -> np.ndarray:
    features, thresholds, first, second = columns
    links = np.append(roots, np.stack([first, second], 1))
    is_leaf, tests = links < 0, links[links >= 0]
    table = np.zeros(len(links), NODE)
    table["threshold"][is_leaf] = (LEAF_BITS + ~links[is_leaf]).view("float64")
    table["first_child"][is_leaf] = np.flatnonzero(is_leaf) - 1
    table["threshold"][~is_leaf] = thresholds[tests]
    table["first_child"][~is_leaf] = len(roots) + 2 * tests
    table["feature"][~is_leaf] = np.where(features < 0, width + ~features, features)[tests]
    return table.view("int64").reshape(-1, 2)


def sums(x: Node, trees: Trees, dtype: str) -> Node:
    """[rows, targets]"""
    graph, x = x.graph, p.with_rank(x if x.is_real else p.cast(x, "float32"), 2)
    width = int(trees.features.max(initial=0)) + 1
    if trees.features.min(initial=0) < 0 or not graph.conditions.decide_at_least(x.shape[1], width):
        raise NotLowerable("its trees test a feature that its input lacks")
    columns = _comparisons(trees)
    x = p.cast(p.narrow(x, 1, 0, width), "float64")
    x = p.concat([x, -x], 1) if (columns[0] < 0).any() else x
    nodes = graph.constant(_table(columns, trees.roots, width), "int64")
    return forest(x, nodes, graph.constant(trees.leaves, dtype), len(trees.roots))
