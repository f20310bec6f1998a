"""Graph networks run as sweeps over their edges and nodes, for any number and order of edges."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._native import compiler, probe, rows
from ferrule._native.format import Data
from ferrule._native.ir import Graph, Input, Program, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.passes.simplify import simplify
from native.calls import assert_close, assert_native, assert_same_bits, formula, forward, random
from native.random_networks import (
    RandomNetwork,
    check_nan_and_infinity,
    check_random_network,
    plan_of,
    results_of,
)
from support.programs import ROOT, run


def test_random_networks_agree_with_numpy_whichever_results_are_wanted():
    for seed in range(30):
        check_random_network(seed)


@pytest.mark.slow
def test_many_more_random_networks_agree_with_numpy():
    for seed in range(1000, 2000):
        check_random_network(seed)


def test_random_networks_are_finite_just_where_numpy_is():
    for seed in range(15):
        check_nan_and_infinity(seed)


def test_the_portable_kernels_run_them_too():
    code = "from native.random_networks import *; [check_random_network(seed) for seed in range(6)]"
    settings = {"FERRULE_KERNELS": "portable", "PYTHONPATH": str(ROOT / "tests")}
    run([sys.executable, "-c", code], env=settings)


def test_a_network_with_its_gradient_is_one_region():
    made = RandomNetwork(1)
    program = rows.partition(simplify(made.program), Data())
    operations = [node.op for node in in_order(program.roots) if not node.is_constant]
    assert "rows" in operations and not {"gather", "scatter"} & set(operations)


def coupled(seed):
    """Each atom sums its neighbours, and applies a sparse table times its element's weights."""
    graph = Graph()
    atoms, edges = (graph.conditions.symbol(name, 3) for name in ("atoms", "edges"))
    x = graph.input("x", "float64", (atoms, 8, 16, 1, 32, 1))
    ends = graph.input("ends", "int64", (edges, 1, 1, 1, 1, 1))
    is_coupled = random(256, 32, 6) > 2.4
    table = graph.weight(
        "table", lambda: random(256, 32, 6, dtype="float64", seed=seed) * is_coupled
    )
    weights = graph.weight("weights", lambda: random(8, 16, 1, 1, 6, dtype="float64", seed=seed))
    couplings = p.contract(p.with_rank(weights, 6), p.with_rank(table, 6), [5])
    summed = p.scatter("sum", p.gather(x, ends, 0), ends, 0, atoms)
    y = p.contract(summed, couplings, [1, 4])
    return Program(graph, (Input("x", x), Input("ends", ends)), {"y": y})


def test_a_large_product_with_a_sparse_table_is_not_multiplied_out():
    program = coupled(1)
    inputs = {
        "x": random(3, 8, 16, 1, 32, 1, dtype="float64"),
        "ends": np.array([2, 0, 2, 1]).reshape(4, *[1] * 5),
    }
    expected, plan = program.evaluate(inputs), plan_of(program)
    with probe.opened(plan) as opened:
        assert_close(results_of(opened, inputs, expected)["y"], expected["y"])
    assert len(plan) < 256 * 32 * 8 * 16 * 8 / 20


def test_other_weights_change_only_the_values_of_a_regions_forms():
    def structure(seed):
        program, data = coupled(seed), Data()
        compiler.schedule(program, data)
        section = np.zeros(data.size, np.uint8)
        data.write(section)
        return section.tobytes(), [program.graph.recipe(form) for form in data.forms]

    assert structure(1) == structure(2)


def perceptron(*widths, norm=False):
    layers = [part for pair in zip(widths, widths[1:]) for part in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*layers[:-1], *[nn.LayerNorm(widths[-1])] * norm)


def mesh_network(width=24):
    code = """
h, e = self.nodes(x), self.edges(x[ends[0]] - x[ends[1]])
for _ in range(2):
    e = e + self.message(torch.cat([e, h[ends[0]], h[ends[1]]], 1))
    h = h + self.update(torch.cat([h, torch.zeros_like(h).index_add(0, ends[1], e)], 1))
h
"""
    depths = dict(nodes=3, edges=3, message=3 * width, update=2 * width)
    layers = {name: perceptron(n, width, width, norm=True) for name, n in depths.items()}
    return formula(code, "x, ends", **layers)


def potential():
    """Each edge sees a sum over its centre's edges, and the forces come from a gradient."""
    code = """
x = x.detach().requires_grad_()
r = x[ends[1]] - x[ends[0]]
e = self.embed(torch.cat([r, (r * r).sum(1, True).add(1).sqrt()], 1))
around = x.new_zeros(x.size(0), 32).index_add(0, ends[0], e) * 0.1
h = x.new_zeros(x.size(0), 32).index_add(0, ends[0], self.mix(e * around[ends[0]]))
energy = x.new_zeros(x.size(0), 1).index_add(0, ends[0], self.read(h[ends[1]] * e))
gradient = torch.autograd.grad([energy.sum()], [x])[0]
assert gradient is not None
energy.detach(), -gradient
"""
    layers = dict(
        embed=perceptron(4, 32, 32), mix=perceptron(32, 64, 32), read=perceptron(32, 8, 1)
    )
    return formula(code, "x, ends", **layers).double()


def graph(nodes, edges, dtype="float64"):
    return random(nodes, 3, dtype=dtype), np.random.default_rng(edges).integers(
        0, nodes, (2, edges)
    )


def test_a_mesh_network_takes_any_mesh(load):
    module = mesh_network()
    model = load(module)
    for sizes in [(50, 300), (400, 1111), (7, 1), (5, 0)]:
        assert_native(model, module, *graph(*sizes, "float32"))


@pytest.fixture(scope="module")
def forces(load):
    torch.manual_seed(0)
    module = potential()
    return module, load(module, threads=1)


def in_autograd(module, *arrays):
    with torch.jit.optimized_execution(False):
        return tuple(result.detach().numpy() for result in module(*map(torch.from_numpy, arrays)))


@pytest.mark.parametrize("order", ["random", "sorted", "one centre", "from the end"])
def test_edges_come_in_any_order(forces, order):
    (module, model), (x, ends) = forces, graph(60, 900)
    if order == "sorted":
        ends = ends[:, np.argsort(ends[0])]
    ends[0] *= order != "one centre"
    ends[1] -= 60 * (order == "from the end")
    assert_close(model(x, ends), in_autograd(module, x, ends))


def test_two_threads_give_the_bits_of_one(forces, load):
    (module, model), arrays = forces, graph(900, 20_000)
    threaded, expected = load(module, threads=2), model(*arrays)
    for _ in range(3):
        for pair in zip(threaded(*arrays), expected):
            assert_same_bits(*pair)


@pytest.mark.parametrize(("side", "index"), [(0, 60), (0, -1), (1, -61), (1, 2**40)])
def test_an_index_out_of_range_is_an_error_that_changes_nothing(forces, side, index):
    (_, model), (x, ends) = forces, graph(60, 900)
    model(x, ends)
    ends[side, -1], outputs = index, [np.zeros((60, 1)), np.zeros((60, 3))]
    with pytest.raises(ferrule.Error, match="out of range"):
        forward(model, [x, ends], outputs)
    assert not any(output.any() for output in outputs)


@pytest.mark.parametrize(
    "code",
    [
        "(x[ends[0]] * 0 + 49).div(49).floor() + x[ends[1]].div(0.1).floor()",
        "((x[ends[0]] + 101325) - (x[ends[1]] + 101325)) * 0.3 + x[ends[0]] * 1e-3",
        "((x[ends[0]] * 1e-15) * 1e15).pow(4) * (x[ends[1]] * 1e30 * 1e-30)",
    ],
)
def test_moving_factors_about_keeps_steps_differences_and_ranges(load, code):
    module, (x, ends) = formula(code, "x, ends"), graph(40, 200, "float32")
    assert_native(load(module), module, x.round(1), ends, tolerance=1e-6)


ZEROS = {
    "a row of weights": "r @ self.pruned.weight",
    "a sparse table": "torch.einsum('ei,ej,ijk->ek', r, r.tanh(), self.table.weight.view(3, 3, 2))",
    "padding": "(torch.nn.functional.pad(r[:, 1:], (1, 0)) * r)[:, :2]",
    "a one-hot row": "r[:, :2] * torch.nn.functional.one_hot(ends[0] % 2, 2).to(r.dtype)",
    "a mask": "r[:, :2] * torch.tensor([0.0, 1.0], dtype=r.dtype)",
    "a numerator": "torch.nn.functional.pad(r[:, 2:], (1, 0)) / r[:, :2]",
    "a root": "r.abs().sqrt().log() @ self.pruned.weight",
}


@pytest.mark.parametrize("zeros", ZEROS)
def test_zero_times_nan_or_infinity_is_nan_in_results_and_gradients(load, zeros):
    code = f"""
x = x.detach().requires_grad_()
r = x[ends[1]] - x[ends[0]]
y = x.new_zeros(x.size(0), 2).index_add(0, ends[0], ({ZEROS[zeros]}).tanh())
gradient = torch.autograd.grad([y.sum()], [x])[0]
assert gradient is not None
y.detach(), gradient
"""
    pruned, table = nn.Linear(2, 3), nn.Linear(2, 9)
    pruned.weight.data[0] = table.weight.data[:7] = 0
    module = formula(code, "x, ends", pruned=pruned, table=table).double()
    model, ends = load(module), np.array([np.arange(8), (np.arange(8) + 1) % 8])
    for odd in (np.nan, np.inf, None):
        x = random(8, 3, dtype="float64")
        x[1, 0] = x[2, 0] if odd is None else odd
        for found, expected in zip(model(x, ends), in_autograd(module, x, ends)):
            np.testing.assert_allclose(found, expected, 1e-9, 1e-12, err_msg=f"with {odd}")
    assert model.engine == "native"


def test_one_tiny_scale_among_ordinary_ones_is_applied_before_a_product(load):
    scales = torch.tensor([1.0, 0.5, 1e-25])
    code = "(x[ends[0]] * self.scales) * (x[ends[1]] * self.scales)"
    module, (x, ends) = formula(code, "x, ends", scales=scales), graph(40, 200, "float32")
    assert_native(load(module), module, x / scales.numpy(), ends)
