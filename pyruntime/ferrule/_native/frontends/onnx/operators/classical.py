"""The operators of ai.onnx.ml that scikit-learn's scalers and linear models become."""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

import numpy as np

from ferrule._native.builders import (
    elementwise,
    indexing,
    norms,
    products,
    reductions,
    shapes,
    sorting,
)
from ferrule._native.builders.elementwise import where
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.onnx.operators.fields import over_length
from ferrule._native.frontends.onnx.scope import operator
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p

TRANSFORMS: dict[str, Callable[[Node], Node]] = {
    "NONE": lambda x: x,
    "LOGISTIC": lambda x: p.apply("sigmoid", x),
    "SOFTMAX": lambda x: norms.softmax(x, -1),
}


@operator("ai.onnx.ml.Scaler")
def scaler(x: Node, *, offset: Sequence[float], scale: Sequence[float]) -> Node:
    x = x if x.is_real else p.cast(x, "float32")
    return p.cast(
        (x - x.graph.constant(offset, x.dtype)) * x.graph.constant(scale, x.dtype), "float32"
    )


@operator("ai.onnx.ml.Normalizer")
def normalizer(x: Node, *, norm: str = "MAX") -> Node:
    x = p.cast(x, "float32")
    if norm == "MAX":
        return over_length(x, reductions.reduce("max", x, [-1]))
    return over_length(x, reductions.norm(x, [-1], {"L1": 1, "L2": 2}[norm]))


@operator("ai.onnx.ml.Binarizer")
def binarizer(x: Node, *, threshold: float = 0.0) -> Node:
    return p.cast(x > threshold, x.dtype)


@operator("ai.onnx.ml.Imputer")
def imputer(
    x: Node, *, imputed_value_floats: Sequence[float], replaced_value_float: float = 0.0
) -> Node:
    is_nan = math.isnan(replaced_value_float)
    is_missing = elementwise.is_nan(x) if is_nan else elementwise.equal(x, replaced_value_float)
    return where(is_missing, x.graph.constant(imputed_value_floats, x.dtype), x)


@operator("ai.onnx.ml.LabelEncoder")
def label_encoder(
    x: Node,
    *,
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    default_int64: int = -1,
    default_float: float = -0.0,
) -> Any:
    keys = np.array(keys_int64s or keys_floats, x.dtype)
    values = [*values_floats, default_float] if values_floats else [*values_int64s, default_int64]
    if len(np.unique(keys[keys == keys])) != len(keys):  # Versions differ on repeats and on NaN.
        return NotImplemented
    order, graph = np.argsort(keys), x.graph
    known, given = graph.constant(keys[order]), shapes.flatten(x)
    places = p.apply("minimum", sorting.search(known, given, False), len(keys) - 1)
    places = where(elementwise.equal(indexing.take(known, places), given), places, len(keys))
    table = np.array(values, "float32" if values_floats else "int64")[[*order, -1]]
    return p.reshape(indexing.take(graph.constant(table), places), x.shape)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def features(x: Node, places: Node) -> Node:
    return indexing.take(p.with_rank(x, 2), shapes.flatten(places), -1)


def _linear(
    x: Node, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Node:
    weight = x.graph.constant(np.reshape(coefficients, (count, -1)), "float32")
    bias = x.graph.constant(intercepts, "float32") if intercepts else None
    return products.linear(p.with_rank(p.cast(x, "float32"), 2), weight, bias)


@operator("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Node,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Any:
    if post_transform != "NONE" and targets == 1:
        return NotImplemented
    return TRANSFORMS[post_transform](_linear(x, coefficients, intercepts, targets))


@operator("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Node,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Node | None, Node]:
    if len(intercepts) != len(classlabels_ints or classlabels_strings):
        raise NotLowerable("its classifier does not have a score for each class")
    scores = _linear(x, coefficients, intercepts, len(intercepts))
    best = shapes.squeeze(reductions.place_of_extreme("max", scores, -1), -1)
    labels = (
        indexing.take(x.graph.constant(classlabels_ints, "int64"), best)
        if classlabels_ints
        else None
    )
    return labels, TRANSFORMS[post_transform](scores)
