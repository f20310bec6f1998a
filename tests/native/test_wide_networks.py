"""Weights that differ by an atom's class, and networks that take several regions."""

import numpy as np
import pytest

from ferrule._native import probe, rows
from ferrule._native.builders.indexing import one_hot
from ferrule._native.format import Data
from ferrule._native.ir import Graph, Input, Program, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.passes.simplify import simplify
from ferrule._native.passes.vjp import vjp
from native.calls import assert_same_bits, random
from native.random_networks import plan_of, plan_with_regions, results_of

CLASSES, WIDTH, OUTPUTS = 13, 26, 70


class Network:
    def __init__(self, dtype):
        self.graph, self.dtype = Graph(), dtype
        self.atoms, self.edges = map(self.graph.conditions.symbol, ("atoms", "edges"))
        self.x = self.graph.input("x", dtype, [self.atoms, WIDTH])
        self.classes = self.graph.input("classes", "int64", [self.atoms])
        self.ends = self.graph.input("ends", "int64", [2, self.edges])
        self.hot = p.cast(one_hot(self.classes, CLASSES), dtype)

    def weight(self, *shape, first=0.5):
        values = random(*shape).astype(self.dtype) / 4
        values.flat[0] = first
        return self.graph.weight(str(shape), lambda: values)

    def end(self, side):
        return p.reshape(p.narrow(self.ends, 0, side, 1), [self.edges, 1])

    def gathered(self, x, side=1):
        return p.gather(x, self.end(side), 0)

    def summed(self, x, side=0):
        return p.scatter("sum", x, self.end(side), 0, self.atoms)

    def layer(self, x, count):
        rows, depth = x.shape
        y = p.contract(p.reshape(x, [rows, 1, depth]), self.weight(1, count, depth), [2])
        return p.reshape(y, [rows, count])

    def program(self, y):
        (gradient,) = vjp([y], [p.apply("cos", y)], [self.x])
        inputs = Input("x", self.x), Input("classes", self.classes), Input("ends", self.ends)
        return Program(self.graph, inputs, {"y": y, "gradient": gradient})

    def arrays(self, atoms, edges):
        generator = np.random.default_rng(atoms)
        return {
            "x": random(atoms, WIDTH, dtype=self.dtype),
            "classes": generator.integers(-1, CLASSES + 2, atoms),
            "ends": generator.integers(0, max(atoms, 1), (2, edges)),
        }


def embedding(net, x, first):
    own = p.contract(
        p.reshape(net.hot, [net.atoms, CLASSES, 1]), net.weight(1, CLASSES, WIDTH, first=first), [1]
    )
    return x * p.reshape(own, x.shape)


def outer_product(net, x, first):
    both = p.reshape(net.hot * 0.3, [net.atoms, 1, CLASSES, 1]) * p.reshape(
        x, [net.atoms, 1, 1, WIDTH]
    )
    return p.contract(both, net.weight(1, OUTPUTS, CLASSES, WIDTH, first=first), [2, 3])


def own_matrix(net, x, first):
    hot = p.reshape(net.hot * 0.3, [net.atoms, 1, 1, 1, CLASSES])
    own = p.contract(hot, net.weight(1, WIDTH, 1, OUTPUTS, CLASSES, first=first), [4])
    repeated = p.concat([p.reshape(each, [net.atoms, WIDTH, 1, 1, 1]) for each in (x, x * x)], 2)
    return p.contract(own, repeated, [1])


def by_class(way, dtype, first=0.5):
    net = Network(dtype)
    return net, net.program(way(net, net.summed(net.gathered(net.x)), first))


def assert_agrees(plan, program, inputs):
    with np.errstate(invalid="ignore"):
        expected = program.evaluate(inputs)
    found = results_of(plan, inputs, expected)
    for key, value in expected.items():
        share = 1e-4 if inputs["x"].dtype == np.float32 else 1e-12
        scale = np.abs(value[np.isfinite(value)]).max(initial=1)
        np.testing.assert_allclose(found[key], value, 0, share * scale, err_msg=key)
    return found


def check(net, program):
    with probe.opened(plan_of(program)) as plan:
        for sizes in [(61, 150), (3, 5), (0, 0)]:
            assert_agrees(plan, program, net.arrays(*sizes))


def regions_of(program):
    parted = rows.partition(simplify(program), Data())
    return [node for node in in_order(parted.roots) if node.op == "rows"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("way", [embedding, outer_product, own_matrix])
def test_weights_by_class_are_looked_up_and_no_class_gives_zeros(way, dtype):
    net, program = by_class(way, dtype)
    check(net, program)
    (region,) = plan_with_regions(program)[1]
    assert "dense" not in region.kinds and ("chosen" in region.kinds) == (way is not embedding)


def test_weights_for_each_channel_are_looked_up_among_few_classes_too():
    net = Network("float32")
    x = p.reshape(net.summed(net.gathered(net.x)), [net.atoms, WIDTH, 1, 1])
    hot = p.reshape(p.cast(one_hot(net.classes, 3), "float32"), [net.atoms, 1, 1, 3])
    program = net.program(p.contract(x * hot, net.weight(1, WIDTH, 9, 3), [3]))
    check(net, program)
    (region,) = plan_with_regions(program)[1]
    assert "dense" not in region.kinds


@pytest.mark.parametrize(("odd", "weight"), [(np.nan, 0.5), (np.inf, 0.5), (1, np.nan)])
def test_the_classes_that_a_lookup_skips_still_make_nan(odd, weight):
    net, program = by_class(outer_product, "float64", weight)
    inputs = net.arrays(20, 30)
    inputs["x"][inputs["ends"][1, 0], 2] = odd
    with probe.opened(plan_of(program)) as plan:
        assert np.isnan(assert_agrees(plan, program, inputs)["y"]).any()


def test_a_chosen_matrix_gives_an_atom_the_same_bits_among_more_atoms():
    net, program = by_class(own_matrix, "float32")
    few, many = net.arrays(5, 12), net.arrays(60, 0)
    many["x"][:5], many["classes"][:5], many["ends"] = few["x"], few["classes"], few["ends"]
    with probe.opened(plan_of(program)) as plan:
        small, large = (assert_agrees(plan, program, each)["y"] for each in (few, many))
    assert_same_bits(small, large[:5])


def test_a_later_region_computes_wide_values_of_edges_again():
    net = Network("float64")
    wide = p.apply("tanh", net.layer(net.gathered(net.x), 300))
    summed = net.summed(wide)
    centred = summed - p.reduce("sum", summed, [0]) / 50
    program = net.program(net.summed(wide * net.gathered(p.apply("tanh", centred))))
    check(net, program)
    regions = regions_of(program)
    handed = [shape for region in regions for _, shape in region["parts"]]
    assert len(regions) > 1 and all(rows != net.edges or width < 300 for rows, width in handed)
