"""The tree ensembles of ai.onnx.ml. Where the standard is silent, they follow ONNX Runtime."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from onnx import TensorProto, numpy_helper

from ferrule._native.builders import indexing, reductions, shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.onnx.forests import MEMBER, MODES, Trees, sums
from ferrule._native.frontends.onnx.operators.classical import TRANSFORMS
from ferrule._native.frontends.onnx.scope import operator
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p


def _reals(attributes: dict[str, Any], name: str) -> np.ndarray:
    """An attribute that is a list or a tensor, or has a twin that is a tensor."""
    given = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    values = numpy_helper.to_array(given) if isinstance(given, TensorProto) else given
    return np.array(values, "float64").reshape(-1)


def _flags(attributes: dict[str, Any], count: int) -> np.ndarray:
    return np.array(attributes.get("nodes_missing_value_tracks_true") or [0] * count, bool)


def _listed_trees(attributes: dict[str, Any], prefix: str, targets: int) -> Trees:
    """From the older operators, which name a node by its tree and its number there."""

    def integers(name: str) -> np.ndarray:
        return np.array(attributes[name], "int64")

    codes = {"LEAF": -1, **{f"BRANCH_{name}": code for code, name in enumerate(MODES[:MEMBER])}}
    modes = np.array([codes[name] for name in attributes["nodes_modes"]])
    is_test, trees = modes >= 0, integers("nodes_treeids")
    links = np.where(is_test, np.cumsum(is_test) - 1, -np.cumsum(~is_test, dtype=int))
    keys = trees << 32 | integers("nodes_nodeids")
    order = np.argsort(keys)

    def link(tree: np.ndarray, number: np.ndarray) -> np.ndarray:
        places = order[np.searchsorted(keys, tree << 32 | number, sorter=order)]
        if (keys[places] != tree << 32 | number).any():
            raise NotLowerable("its trees name a node that they lack")
        return links[places]

    owners = link(integers(f"{prefix}_treeids"), integers(f"{prefix}_nodeids"))
    leaves, is_leaf = np.zeros(((~is_test).sum(), targets)), owners < 0
    places = ~owners[is_leaf], integers(f"{prefix}_ids")[is_leaf]
    np.add.at(leaves, places, _reals(attributes, f"{prefix}_weights")[is_leaf])
    return Trees(
        links[np.append(True, trees[1:] != trees[:-1])],
        modes[is_test],
        integers("nodes_featureids")[is_test],
        _reals(attributes, "nodes_values")[is_test],
        link(trees[is_test], integers("nodes_truenodeids")[is_test]),
        link(trees[is_test], integers("nodes_falsenodeids")[is_test]),
        _flags(attributes, len(modes))[is_test],
        {},
        leaves,
    )


def _scores(x: Node, trees: Trees, aggregate: str, base: np.ndarray) -> Node:
    total = sums(x, trees, "float64" if x.dtype == "float64" else "float32")
    if aggregate not in ("SUM", "AVERAGE"):
        raise NotLowerable(f"it takes the {aggregate} of its trees, which the native engine lacks")
    total = total / len(trees.roots) if aggregate == "AVERAGE" else total
    return total + x.graph.constant(base, total.dtype) if len(base) else total


def _transformed(scores: Node, name: str) -> Node:
    # For one target, ONNX Runtime ignores the transform that the standard applies.
    if name not in TRANSFORMS or (name != "NONE" and scores.shape[1] == 1):
        raise NotLowerable(f"its trees end in {name}, which the native engine lacks there")
    return TRANSFORMS[name](scores)


@operator("ai.onnx.ml.TreeEnsembleRegressor")
def regressor(
    x: Node,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Node:
    trees = _listed_trees(attributes, "target", n_targets)
    scores = _scores(x, trees, aggregate_function, _reals(attributes, "base_values"))
    return p.cast(_transformed(scores, post_transform), "float32")


@operator("ai.onnx.ml.TreeEnsembleClassifier")
def classifier(
    x: Node,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> tuple[Node | None, Node]:
    classes, base = (
        len(classlabels_int64s or classlabels_strings),
        _reals(attributes, "base_values"),
    )
    if classes > 2:
        scores = _scores(x, _listed_trees(attributes, "class", classes), "SUM", base)
        best = reductions.place_of_extreme("max", scores, -1)
    elif set(attributes["class_ids"]) == {0} and len(base) < 2:
        # The one score is the second class's: its probability or, if it may be negative, its odds.
        score = _scores(x, _listed_trees(attributes, "class", 1), "SUM", base)
        is_probability = _reals(attributes, "class_weights").min() >= 0
        best = p.cast(score > (0.5 if is_probability else 0), "int64")
        scores = p.concat([1 - score if is_probability else -score, score], 1)
        if is_probability and post_transform != "NONE":
            raise NotLowerable(f"its classifier applies {post_transform} to a probability")
    else:
        raise NotLowerable("its classifier has two classes, and scores for both")
    scores = p.cast(_transformed(scores, post_transform), "float32")
    if not classlabels_int64s:
        return None, scores
    labels = x.graph.constant(classlabels_int64s, "int64")
    return indexing.take(labels, shapes.squeeze(best, -1)), scores


@operator("ai.onnx.ml.TreeEnsemble")
def ensemble(
    x: Node, *, n_targets: int, aggregate_function: int = 1, post_transform: int = 0, **given: Any
) -> Node:
    def links(side: str) -> np.ndarray:
        numbers = np.array(given[f"nodes_{side}nodeids"], "int64")
        return np.where(given[f"nodes_{side}leafs"], ~numbers, numbers)

    modes, weights = numpy_helper.to_array(given["nodes_modes"]), _reals(given, "leaf_weights")
    listed = _reals(given, "membership_values")
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)
    leaves = np.zeros((len(weights), n_targets))
    leaves[np.arange(len(weights)), given["leaf_targetids"]] = weights
    trees = Trees(
        np.array(given["tree_roots"], "int64"),
        modes,
        np.array(given["nodes_featureids"], "int64"),
        _reals(given, "nodes_splits"),
        links("true"),
        links("false"),
        _flags(given, len(modes)),
        dict(zip(np.flatnonzero(modes == MEMBER).tolist(), sets)),
        leaves,
    )
    scores = _scores(x, trees, ("AVERAGE", "SUM", "MIN", "MAX")[aggregate_function], np.empty(0))
    return _transformed(scores, {0: "NONE", 3: "SOFTMAX_ZERO", 4: "PROBIT"}[post_transform])
