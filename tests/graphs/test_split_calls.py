"""A graph network gives on the parts of a graph what plain torch gives on the whole."""

from typing import Dict

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._base.errors import Status
from ferrule.capi import lib
from graphs.parts import Ranks, cut
from native.calls import assert_close, formula, random
from native.test_regions import graph, in_autograd, mesh_network, potential

NODES, EDGES = 23, 90
X, ENDS = graph(NODES, EDGES)
#: The second rank has one node, and the third has none.
OWNERS = np.array([1] + [0, 3] * 11)
SUMMED = "torch.zeros_like(x).index_add(0, ends[0], x[ends[1]].sin())"


def run(model, expected, owners=OWNERS, index="ends[1]", ends=ENDS):
    """Gives the ranks, their errors and the results of the whole graph."""
    ranks = Ranks(cut(ends, owners, owners.max() + 1), index)
    rows = [{NODES: "own", ends.shape[1]: "edges"}.get(len(y)) for y in expected]
    outputs = [
        [
            np.zeros((getattr(part, kind).size, *y.shape[1:]) if kind else y.shape, y.dtype)
            for y, kind in zip(expected, rows)
        ]
        for part in ranks.parts
    ]
    arguments = [([X[part.own], part.ends], own) for part, own in zip(ranks.parts, outputs)]
    errors = ranks.call("forward", model, arguments)
    found = [ranks.joined(ys, kind) if kind else sum(ys) for ys, kind in zip(zip(*outputs), rows)]
    return ranks, errors, tuple(found)


def assert_splits(load, module, **options):
    expected = in_autograd(module, X, options.get("ends", ENDS))
    ranks, errors, found = run(load(module, engine="auto"), expected, **options)
    assert not any(errors), errors
    assert_close(found, expected, 1e-11)
    assert all(log == ranks.logs[0] for log in ranks.logs)
    return ranks.logs[0]


def test_forces_from_a_gradient_inside_the_model_need_no_rule(load):
    assert_splits(load, potential())


@pytest.mark.parametrize(
    "code",
    [
        f"{SUMMED}, (x[ends[1]] - x[ends[0]]).square().sum(0)",
        f"y = {SUMMED}; y - y.mean(0), y.sum(0).tanh() + 1",
        f"y = {SUMMED}; y / y.norm(), x.new_ones(2)",
        "x[ends[0]] * x[ends[1]], x[ends].sum(0)",
        "j = ends[1][:, None]; x[j, torch.tensor([2, 0, 0, 1])], x[j, torch.tensor([1, 1])]",
        "torch.zeros_like(x).index_add(0, ends[1], x[ends[0]]), (x[:, 0] > 0).long()[ends[1]]",
        "torch.zeros_like(x).index_reduce(0, ends[0], x[ends[1]], 'amax'), x",
        "a, b = torch.cat([ends[0], ends[1]]), torch.cat([ends[1], ends[0]]); "
        "torch.zeros_like(x).index_add(0, a, x[b]), x",
    ],
)
def test_sums_means_and_edges_are_those_of_the_whole_graph(load, code):
    assert_splits(load, formula(code, "x, ends"))


@pytest.mark.parametrize(
    "code",
    [
        f"y = {SUMMED}; y - y.amax(0) * y.min(), (y * x).softmax(0)",
        f"y = {SUMMED}; y * (y[:, 0] > 0).any() + (y > 0).long().sum(1).max(), x.amin(0)",
    ],
)
def test_extremes_are_those_of_the_whole_graph(load, code):
    assert_splits(load, formula(code, "x, ends"), owners=np.array([1] + [0, 2] * 11))


def test_a_model_may_drop_edges_by_their_values(load):
    near = "e = ends[:, (x[ends[0]] - x[ends[1]]).norm(2, 1) < 2.0]"
    code = f"{near}; x.index_add(0, e[0], x[e[1]].sin()), x[e[1]].mean(0)"
    assert_splits(load, formula(code, "x, ends"))


class WithTable(nn.Module):
    """Each node has a row of its neighbours, in which all pairs meet. Edges then read them."""

    def forward(self, x, ends):
        nodes, order = x.size(0), torch.sort(ends[0], stable=True)[1]
        centres, neighbours = ends[0][order], ends[1][order]
        counts = centres.new_zeros(nodes).index_add(0, centres, torch.ones_like(centres))
        width = torch.arange(int(counts.max())).size(0)
        columns = torch.arange(centres.size(0)) - (counts.cumsum(0) - counts)[centres]
        table = x.new_zeros(nodes * width, 3).index_add(0, centres * width + columns, x[neighbours])
        table = table.reshape(nodes, width, 3)
        table = (table @ table.transpose(1, 2)).tanh() @ table
        seen = table.flatten(0, 1)[neighbours * width + columns]
        return x.index_add(0, centres, seen), table.sum([0, 1])


def test_a_model_may_build_a_table_of_neighbours(load):
    assert_splits(load, torch.jit.script(WithTable()), owners=np.array([1] + [0, 2] * 11))


class WithTriplets(nn.Module):
    """It lists all pairs of short edges that have one centre."""

    def forward(self, x, ends):
        ends = ends[:, (x[ends[0]] - x[ends[1]]).norm(2, 1) < 2.5]
        ends = ends[:, torch.sort(ends[0], stable=True)[1]]
        counts = ends.new_zeros(x.size(0)).index_add(0, ends[0], torch.ones_like(ends[0]))
        partners = counts[ends[0]]
        first = torch.repeat_interleave(torch.arange(ends.size(1)), partners)
        turn = torch.arange(first.size(0)) - (partners.cumsum(0) - partners)[first]
        second = (counts.cumsum(0) - counts)[ends[0][first]] + turn
        terms = x[ends[1][first]] * x[ends[1][second]].sin() * (first != second)[:, None]
        return x.index_add(0, ends[0][first], terms), terms.sum(0)


def test_a_model_may_list_triplets(load):
    assert_splits(load, torch.jit.script(WithTriplets()))


def test_only_the_named_index_causes_exchanges(load):
    module = formula(f"y = {SUMMED}; y[ends[0]], x", "x, ends")
    assert assert_splits(load, module) == [(lib.FERRULE_EXCHANGE_FORWARD, 3)]
    assert len(assert_splits(load, module, index="ends")) == 3


class WithLoops(nn.Module):
    def forward(self, x, ends):
        loops = torch.arange(x.size(0))
        first, second = (torch.cat([end, loops]) for end in (ends[0], ends[1]))
        return torch.zeros_like(x).index_add(0, first, x[second]), x[second].square().sum(0)


def test_a_model_may_add_an_edge_from_each_node_to_itself(tmp_path):
    sizes = {0: torch.export.Dim.AUTO}, {1: torch.export.Dim.AUTO}
    program = torch.export.export(
        WithLoops(), (torch.tensor(X), torch.tensor(ENDS)), None, dynamic_shapes=sizes
    )
    ferrule.compile(program, (X, ENDS), tmp_path / "loops.fpef", halo="ends[1]")
    assert_splits(lambda *_, **__: ferrule.load(tmp_path / "loops.fpef"), WithLoops())


def test_a_graph_may_have_no_edges(load):
    assert_splits(load, formula(f"{SUMMED} + x, x.sum(0)", "x, ends"), ends=ENDS[:, :0])


def test_gradients_and_tangents_are_those_of_the_whole_mesh(load):
    module = mesh_network(8).double()
    model, ranks = load(module), Ranks(cut(ENDS, OWNERS, 4))
    weights, direction = (random(NODES, n, dtype="float64", seed=n) for n in (8, 3))
    x, ends = torch.from_numpy(X), torch.from_numpy(ENDS)
    for verb, product, seed in (
        ("gradient", torch.autograd.functional.vjp, weights),
        ("tangent", torch.autograd.functional.jvp, direction),
    ):
        with torch.jit.optimized_execution(False):
            expected = [
                y.numpy() for y in product(lambda x: module(x, ends), x, torch.tensor(seed))
            ]
        found = [[np.zeros_like(y[part.own]) for y in expected] for part in ranks.parts]
        arguments = [
            ([X[part.own], part.ends], [seed[part.own]], [derivative], [y])
            for part, (y, derivative) in zip(ranks.parts, found)
        ]
        assert ranks.call(verb, model, arguments) == [None] * 4
        assert_close(tuple(map(ranks.joined, zip(*found))), tuple(expected), 1e-11)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (f"{SUMMED} - x.prod(0)", "that is no sum"),
        (f"{SUMMED} - x[0]", "that is no sum"),
        (f"{SUMMED}.cumsum(0)", "cannot be split"),
        (f"{SUMMED}.flip(0)", "cannot be split"),
        (f"{SUMMED}.reshape(3, -1).t()", "reshapes an array across"),
        (f"{SUMMED} + (x @ x.t()).tanh() @ x", "not a number of nodes"),
        (f"{SUMMED} * torch.arange(x.size(0))[:, None]", "numbers of nodes"),
        ("x.index_add(0, ends[0], x[ends[1]] * (ends[0] < ends[1])[:, None])", "numbers of nodes"),
        (f"{SUMMED}[ends[0]][ends[1].argsort()].sin() * x[ends[0]]", "numbers of nodes"),
        (f"{SUMMED} * (x[:, :1] > 0).long().cumsum(0)", "numbers of nodes"),
        ("x.index_add(0, ends[0], x.flatten()[ends[1] + 1][:, None] * x[ends[1]])", "numbers of"),
        ("x.index_add(0, ends[0], x.t().flatten()[ends[1] * 3][:, None] * x[ends[1]])", "joins"),
        ("x.index_reduce(0, ends[1], x[ends[0]], 'amax')", "another way than a sum"),
        ("x.index_add(0, ends[0], x[ends[0]])", "is no index"),
        (f"{SUMMED} + torch.randn_like(x)", "random numbers"),
        (f"{SUMMED} + torch.linalg.qr(x.t() @ x)[1][0]", "qr"),
    ],
)
def test_what_one_rank_cannot_know_is_refused_and_never_runs_in_torch(load, code, reason):
    model = load(formula(code, "x, ends"), engine="auto")
    _, errors, (found,) = run(model, [X], np.arange(NODES) % 2)
    assert all(error.status == Status.ENGINE and reason in str(error) for error in errors), errors
    assert not found.any()


@pytest.fixture(scope="module")
def two_results(load):
    code = f"y = {SUMMED}; y.index_add(0, ends[1], y[ends[0]]), x.cos()[ends[1]]"
    return load(formula(code, "x, ends"))


@pytest.mark.parametrize(
    ("fault", "own", "others"),
    [
        ("index", "out of range", "another rank"),
        ("centre in the halo", "out of range", "another rank"),
        ("output", "shape", "another rank"),
        ("count", "own_count", "another rank"),
        ("other result", "different exchanges", "different exchanges"),
    ],
)
def test_a_failure_on_one_rank_fails_all_and_changes_nothing(two_results, fault, own, others):
    ranks = Ranks(cut(ENDS, np.arange(NODES) % 2, 2))
    arguments = [
        ([X[part.own], part.ends], {"output_0": np.zeros((part.own.size, 3))})
        for part in ranks.parts
    ]
    (inputs, outputs), part = arguments[1], ranks.parts[1]
    if fault == "index":
        part.ends[1, 0] = NODES
    elif fault == "centre in the halo":
        part.ends[0, 0] = part.own.size
    elif fault == "output":
        outputs["output_0"] = np.zeros((1, 3))
    elif fault == "count":
        inputs[0], outputs["output_0"] = X, np.zeros_like(X)
    else:
        outputs.clear()
        outputs["output_1"] = np.zeros((part.edges.size, 3))
    errors = ranks.call("forward", two_results, arguments)
    assert others in str(errors[0]) and own in str(errors[1]), errors
    assert not any(y.any() for _, outputs in arguments for y in outputs.values())


def test_an_exchange_may_call_a_model_and_may_fail(two_results):
    class Busy(Ranks):
        fails = False

        def exchange(self, rank, way, pointer, width):
            two_results(-X, ENDS)
            status = super().exchange(rank, way, pointer, width)
            return int(self.fails and rank == 1 and way == lib.FERRULE_EXCHANGE_BACK) or status

    ranks = Busy(cut(ENDS, np.arange(NODES) % 2, 2))
    found = [np.zeros((part.own.size, 3)) for part in ranks.parts]
    arguments = [([X[part.own], part.ends], {"output_0": y}) for part, y in zip(ranks.parts, found)]
    assert ranks.call("forward", two_results, arguments) == [None, None]
    assert_close(ranks.joined(found), two_results(X, ENDS)[0])
    ranks.fails = True
    first, second = ranks.call("forward", two_results, arguments)
    assert "another rank" in str(first) and "returned a failure" in str(second)


class TakesDict(nn.Module):
    def forward(self, data: Dict[str, torch.Tensor]) -> torch.Tensor:
        x, ends = data["x"], data["ends"]
        return x.index_add(0, ends[0], x[ends[1]])


def test_the_plan_of_a_model_that_ignores_other_keys_does_not_ignore_the_halo(load):
    model, ranks = load(torch.jit.script(TakesDict())), Ranks(cut(ENDS, OWNERS, 4))
    expected = TakesDict()({"x": torch.tensor(X), "ends": torch.tensor(ENDS)}).numpy()
    assert_close(model({"x": X, "ends": ENDS}), expected)
    found = [np.zeros((part.own.size, 3)) for part in ranks.parts]
    arguments = [({"x": X[p.own], "ends": p.ends}, [y]) for p, y in zip(ranks.parts, found)]
    assert ranks.call("forward", model, arguments) == [None] * 4
    assert_close(ranks.joined(found), expected)


def test_compiling_names_an_index_that_the_model_lacks(tmp_path):
    with pytest.raises(ferrule.Error, match='"edges", but its inputs of integers are: ends'):
        ferrule.compile(formula(SUMMED, "x, ends"), (X, ENDS), tmp_path / "m.fpef", halo="edges")
