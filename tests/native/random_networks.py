"""Seeded random graph networks, as programs: work on edges and nodes, and its gradient."""

import itertools
from typing import NamedTuple

import numpy as np

from ferrule._native import compiler, probe, rows
from ferrule._native.builders import products, reductions, shapes
from ferrule._native.format import Data, write_plan
from ferrule._native.ir import Graph, Input, Program, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.passes.simplify import simplify
from ferrule._native.passes.vjp import vjp
from ferrule._native.rows.regions.record import KINDS as STEP_KINDS
from ferrule._native.tensors import tensor_variant
from native.plans import whole_plan

KINDS = 3


class RandomNetwork:
    def __init__(self, seed):
        self.random, self.graph = np.random.default_rng(seed), Graph()
        self.dtype = "float64" if seed % 3 else "float32"
        self.nodes, self.edges = map(self.graph.conditions.symbol, ("nodes", "edges"))
        declared = {
            "x": (self.dtype, [self.nodes, 5]),
            "e": (self.dtype, [self.edges, 3]),
            "shared": (self.dtype, [1, 4]),
            "ends": ("int64", [2, self.edges]),
            "kinds": ("int64", [self.nodes, 1]),
        }
        self.inputs = {key: self.graph.input(key, *rest) for key, rest in declared.items()}
        self.values = [self.inputs["x"], self.inputs["e"]]
        self.values.append(self.across(self.values[0]))
        for _ in range(self.random.integers(8, 30)):
            step = self.pick([*STEPS, "across", "across", "layer", "layer"])
            recent = self.values[-3:] if self.random.random() < 0.8 else self.values
            self.values.append(getattr(self, step)(self.pick(recent)))
        last = self.values[-1]
        gradients = vjp([last], [shapes.full_like(last, 1)], self.values[:2])
        ends = [self.pick(self.values), last, *(g for g in gradients if g is not None)]
        inputs = tuple(Input(key, node) for key, node in self.inputs.items())
        self.program = Program(self.graph, inputs, {f"y{i}": y for i, y in enumerate(ends)})

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def weight(self, *shape, density=1):
        value = self.random.normal(size=shape) * (self.random.random(shape) < density)
        value = (value / np.sqrt(shape[-1])).astype(self.dtype)
        return self.graph.weight(f"w{self.graph.count}", lambda: value)

    def other(self, x):
        """Another value with its rows and width."""
        y = self.pick([each for each in self.values if each.shape[0] == x.shape[0]])
        return y if y.shape == x.shape else self.layer(y, x.shape[1])

    def across(self, x):
        end = p.reshape(p.narrow(self.inputs["ends"], 0, self.pick([0, 0, 1]), 1), [self.edges, 1])
        if x.shape[0] == self.nodes:
            return p.gather(x, end, 0)
        return p.scatter("sum", x * 0.25, end, 0, self.nodes)

    def both_ends(self, x):
        ends = p.reshape(self.inputs["ends"], [2 * self.edges, 1])
        if x.shape[0] == self.edges:
            return p.scatter("sum", p.concat([x, x * -0.5], 0), ends, 0, self.nodes) * 0.25
        pair = p.reshape(p.gather(x, ends, 0), [2, self.edges, x.shape[1]])
        return shapes.select(pair, 0, 0) - shapes.select(pair, 0, 1)

    def layer(self, x, count=None):
        count = count or self.pick([1, 4, 11, 24])
        bias = self.pick([None, self.weight(count)])
        weight = self.weight(count, x.shape[1], density=self.pick([1, 1, 0.2]))
        return products.linear(x, weight, bias)

    def function(self, x):
        return p.apply(self.pick(["silu", "tanh", "sin", "atan", "neg"]), x)

    def arithmetic(self, x):
        y = p.apply("tanh", self.other(x))
        return self.pick([x + y, x - y * 0.3, x * y, x / (y + 2), x * self.weight(x.shape[1]) + 1])

    def choice(self, x):
        return p.apply("where", x > 0, x * self.other(x), 0)

    def joined(self, x):
        zeros = shapes.full(self.graph, [x.shape[0], 2], 0, self.dtype)
        return p.concat([p.narrow(x, 1, 0, min(x.shape[1], 20)), zeros, self.layer(x, 9)], 1)

    def total(self, x):
        return x - reductions.reduce(self.pick(["sum", "max"]), x * 0.1, [1])

    def tensor_product(self, x):
        a, b = (p.reshape(self.layer(x, 6), [x.shape[0], 2, 3]) for _ in range(2))
        factors = [a, p.apply("tanh", b), self.weight(3, 3, 4, density=0.3)]
        return shapes.flatten(products.einsum("rci,rcj,ijk->rck", factors), 1)

    def from_outside(self, x):
        """A shared input, a table, a mean over all rows, or the other real kind."""
        options = [self.layer(x, 4) * self.inputs["shared"], x + reductions.total(x, [0]) * 1e-3]
        if x.shape[0] == self.nodes:
            options.append(x * p.gather(self.weight(KINDS, x.shape[1]), self.inputs["kinds"], 0))
        if self.dtype == "float32":
            options.append(p.cast(p.apply("sin", p.cast(x, "float64")), "float32"))
        return self.pick(options)

    def arrays(self, nodes, edges):
        reals = {"x": (nodes, 5), "e": (edges, 3), "shared": (1, 4)}
        found = {
            key: self.random.normal(size=shape).astype(self.dtype) for key, shape in reals.items()
        }
        found["ends"] = self.random.integers(0, max(nodes, 1), (2, edges))
        found["kinds"] = self.random.integers(0, KINDS, (nodes, 1))
        return found


STEPS = ["across", "both_ends", "layer", "function", "arithmetic", "choice", "joined", "total"]
STEPS += ["tensor_product", "from_outside"]
SIZES = [(70, 411), (3, 26), (9, 0), (0, 0)]


def plan_of(program):
    return whole_plan(lambda data: compiler.schedule(program, data))


def results_of(plan, inputs, like):
    found = {key: np.full_like(value, np.nan) for key, value in like.items()}
    probe.run_plan(plan, inputs, found)
    return found


def check_random_network(seed):
    made = RandomNetwork(seed)
    with probe.opened(plan_of(made.program)) as plan:
        for sizes in SIZES:
            inputs = made.arrays(*sizes)
            expected = made.program.evaluate(inputs)
            found = results_of(plan, inputs, expected)
            for key, value in expected.items():
                scale = np.abs(value).max(initial=1) * (1e-3 if made.dtype == "float32" else 1e-11)
                np.testing.assert_allclose(found[key], value, 0, scale, err_msg=f"seed {seed}")
                assert results_of(plan, inputs, {key: value})[key].tobytes() == found[key].tobytes()


def check_nan_and_infinity(seed):
    """An infinity may come out as NaN, or the reverse, since sums are taken in other orders."""
    made = RandomNetwork(seed)
    with probe.opened(plan_of(made.program)) as plan:
        for key, odd in itertools.product(("x", "e", "shared"), (np.nan, np.inf)):
            inputs = made.arrays(30, 40)
            inputs[key].flat[made.random.integers(inputs[key].size)] = odd
            expected = made.program.evaluate(inputs)
            for name, found in results_of(plan, inputs, expected).items():
                is_alike = np.isfinite(found) == np.isfinite(expected[name])
                assert is_alike.all(), f"seed {seed}, {name} with {odd} in {key}"


class Region(NamedTuple):
    #: Where its record and its tables lie in the plan, as the first word and their number.
    spans: list
    kinds: set


def plan_with_regions(program):
    data = Data(has_forms=False)
    program = rows.partition(simplify(program), data)
    plan = write_plan(tensor_variant(program, data, ()), data, {}).content
    found = []
    for record in (node["record"] for node in in_order(program.roots) if node.op == "rows"):
        words = np.frombuffer(record, "<u4")
        steps = words[-15 * int(words[8]) :].reshape(-1, 15)
        data_start = plan.find(record) - data.place(words)
        first, last = (data_start + steps[[0, -1], 7]) // 4
        spans = [(plan.find(record) // 4, words.size), (first, last - first + 1)]
        found.append(Region(spans, {STEP_KINDS[kind] for kind in steps[:, 0]}))
    return plan, found
