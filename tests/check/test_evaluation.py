"""What the check takes a graph to mean."""

import numpy as np

from ferrule._native.ir import Graph, primitives
from ferrule._native.ir.evaluate import evaluate


def test_all_elements_of_a_scatter_may_share_one_index():
    graph = Graph()
    x = graph.input("x", "float64", [3])
    sums = primitives.scatter("sum", x, graph.constant([1], "int64"), 0, 2)
    values = {x: np.array([1.0, 2.0, 4.0])}
    evaluate([sums], values, {})
    assert values[sums].tolist() == [0, 7]
