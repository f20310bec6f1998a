"""Kernels read constants as forms, which all programs of a model share."""

import numpy as np
import pytest

from ferrule._native import compiler, packing, rows
from ferrule._native.builders import products
from ferrule._native.format import Data, bytes_of
from ferrule._native.ir import Graph, facts, in_order, scans
from ferrule._native.ir import primitives as p
from ferrule._native.passes.differentiate import differentiate
from ferrule._native.passes.simplify import simplify
from ferrule._native.requests import Line, Request
from ferrule._native.tensors import tensor_variant
from native.test_rows import layer, program_of, weight


def counting(graph, *shape):
    return graph.weight("w", lambda: np.arange(float(np.prod(shape))).reshape(shape))


def random_view(x, generator):
    axis = int(generator.integers(x.rank))
    extent, way = x.shape[axis], generator.integers(4)
    if way == 0:
        return p.permute(x, generator.permutation(x.rank).tolist())
    if way == 1:
        first = int(generator.choice([n for n in range(1, x.count + 1) if x.count % n == 0]))
        return p.reshape(x, (first, x.count // first))
    if way == 2:
        return p.expand(x, (2, *x.shape))
    start, step = int(generator.integers(extent)), int(generator.choice([-2, -1, 1, 2, 3]))
    count = len(range(start, extent if step > 0 else -1, step))
    return p.narrow(x, axis, start, int(generator.integers(count // 2, count)) + 1, step)


def test_the_canonical_way_to_a_constant_gives_its_values():
    for seed in range(300):
        generator, graph = np.random.default_rng(seed), Graph()
        x = counting(graph, 5, 6, 7)
        for turn in range(5):
            x = random_view(x * 2 if turn == seed % 8 else x, generator)
        expected = graph.value(x)
        np.testing.assert_array_equal(graph.value(packing.canonical(x)), expected)


def test_elements_that_lie_at_strides_need_no_table():
    graph, places = Graph(), np.arange(60).reshape(3, 4, 5)
    strided = [places.T, places[::-1, 1:, ::2], np.tile(places[1, 2], 7), np.repeat(places, 3)]
    others = [np.array([0, 1, 2, 1, 2, 3]), np.array([4, 9, 1])]
    for wanted in strided + others:
        node = packing.elements(counting(graph, 60), wanted.ravel())
        assert graph.value(node).tolist() == wanted.ravel().tolist()
        has_table = any(each.op == "gather" for each in in_order([node]))
        assert has_table == any(wanted is each for each in others)


def scaled_layer(x):
    return layer(x * weight(x, 48), 40)


def through_views(x):
    halves = p.permute(p.reshape(weight(x, 40, 48), (40, 2, 24)), (2, 1, 0))
    matrix = p.reshape(p.permute(halves, (2, 1, 0)), (40, 48))
    return products.linear(x * weight(x, 48), matrix, None)


def test_a_matrix_is_one_form_whatever_the_rank_the_views_the_bias_and_the_back_end():
    data = Data()
    for function in (scaled_layer, through_views):
        for shape in (["batch", 48], ["batch", "level", 48], [48]):
            program = simplify(program_of(function, shape))
            assert rows.whole(program, data) is not None
            tensor_variant(program, data)
    assert sorted(map(bytes_of, data.forms)) == [40 * 8, 40 * 48 * 8]


def normed(x):
    width = x.shape[-1]
    return x * p.apply("exp", weight(x, width)) + weight(x, 1, width)


def dense_network(x):
    x = p.apply("tanh", normed(layer(normed(x), 256)))
    x = normed(p.apply("relu", layer(x, 240)))
    return normed(layer(p.apply("tanh", layer(x, 224)), 16))


def convolutions(x):
    for count in (32, 40):
        y = p.conv(x, weight(x, count, x.shape[1], 3, 3), [1, 1], [(1, 1)] * 2, [1, 1])
        x = p.apply("relu", y + weight(x, count, 1, 1)) * weight(x, 1, count, 1, 1)
    return x


def recurrence(x):
    def turn(carried, items):
        state = p.apply("tanh", layer(carried[0], 64) + layer(items[0], 64))
        return [state], []

    first = p.expand(x.graph.constant(0, x.dtype), (x.shape[0], 64))
    return layer(scans.scan(turn, [first], [p.permute(x, (1, 0, 2))])[0][0], 8)


# The last number is for a Jacobian: its directions, times what the layer that meets them gives.
NETWORKS = [
    (dense_network, [32], 16 * 224),
    (convolutions, [16, 4, 4], 256 * 512),
    (recurrence, [6, 32], 8 * 64),
]


@pytest.mark.parametrize("function, shape, seeded_elements", NETWORKS)
def test_derivatives_add_only_the_transposes_and_a_jacobians_start(
    function, shape, seeded_elements
):
    program, data = program_of(function, ["batch", *shape]), Data()
    weights = [node for node in in_order(program.roots) if node.op == "weight"]
    bound = 2.2 * sum(map(bytes_of, weights))

    def size_with(kind, *lines):
        compiler.schedule(differentiate(program, Request.of(kind, lines)), data)
        return sum(map(bytes_of, data.forms))

    compiler.schedule(program, data)
    for kind in ("gradient", "tangent"):
        assert size_with(kind, Line("by", input="x0"), Line("of", "y")) <= bound
    assert (
        size_with("jacobian", Line("block", "y", "x0", len(shape))) <= bound + 8 * seeded_elements
    )


def test_the_recipe_of_a_scan_follows_its_body_and_not_its_graph():
    def recipe(function, earlier_nodes):
        graph = Graph()
        for number in range(earlier_nodes):
            graph.constant(number)
        (last,), _ = scans.scan(
            lambda carried, items: ([p.apply(function, carried[0], items[0])], []),
            [graph.constant(1.0)],
            [counting(graph, 4)],
        )
        return graph.recipe(last)

    assert recipe("add", 0) == recipe("add", 3) != recipe("sub", 0)


@pytest.mark.parametrize(
    "value, expected", [(3.0, 3), (0.0, 0), (2.5, None), (-1.0, None), (13.0, None), (np.nan, None)]
)
def test_a_fact_about_a_weight_is_listed_and_one_about_a_literal_is_not(value, expected):
    graph = Graph()
    assert facts.whole_number(graph.constant(value), 0, 12) == expected and not graph.assumed
    assert facts.whole_number(graph.weight("w", lambda: np.array([value])), 0, 12) == expected
    assert [node.shape for node in graph.assumed] == [()]


def test_what_is_assumed_of_a_folded_layer_does_not_grow_with_its_weights():
    program = program_of(scaled_layer, ["batch", 48])
    compiler.schedule(program, Data())
    assert program.graph.assumed and all(node.shape == () for node in program.graph.assumed)
