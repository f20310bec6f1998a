"""A call gets the same engine and the same bits, whatever came before it."""

import itertools
from random import Random

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from native.calls import assert_close, formula, in_torch, random

KINDS = ("float32", "float64")


def edges(nodes, count):
    return np.random.default_rng(count).integers(0, nodes, (2, count))


def layer():
    torch.manual_seed(0)
    return nn.Linear(20, 20)


UNROLLED = """
h = x[:, 0]
for i in range(x.size(1)):
    h = 0.9 * h + x[:, i] + torch.randn_like(h)
h
"""
GROWING = "self.h = (self.h + self.layer(x)).tanh(); self.h.softmax(1)"
MESSAGES = """
d = x.index_select(0, ends[1]) - x.index_select(0, ends[0])
torch.zeros_like(x).index_add(0, ends[0], d * (d * d).sum(1, True).tanh())
"""
PARTLY_REFUSED = "h = self.layer(x); h + torch.unique(x).sum() if x.size(0) > 3 else h.softmax(1)"

#: A model, and the arguments of calls that it takes.
MODELS = {
    "widths": lambda: (
        formula("x.softmax(1) * x.sum(1, True)"),
        [(random(rows, width),) for rows in (1, 5) for width in (3, 60, 61, 513, 700)],
    ),
    "grids": lambda: (
        formula("(x - x.roll(1, 1) + x.roll(1, 2)).exp().sum(2)"),
        [(random(2, *grid),) for grid in itertools.product((3, 4, 5, 40), repeat=2)],
    ),
    "ranks and kinds": lambda: (
        formula("(self.layer(x.float()) + y).softmax(-1)", "x, y", layer=layer()),
        [
            (random(*batch, 20, dtype=first), random(*batch, 20, dtype=second))
            for batch in ((), (1,), (3,), (2, 3))
            for first, second in itertools.product(KINDS, repeat=2)
        ],
    ),
    "broadcasts": lambda: (
        formula("self.layer(x * y).softmax(1)", "x, y", layer=layer()),
        [(random(a, 20), random(b, c)) for a in (1, 4) for b in (1, a) for c in (1, 20)],
    ),
    "flags": lambda: (
        formula("self.layer(x).softmax(1) if on else x.sum(1)", "x, on: bool", layer=layer()),
        [(random(rows, 20), on) for rows in (1, 3) for on in (False, True, 0, 2)],
    ),
    "unrolled noise": lambda: (formula(UNROLLED), [(random(2, n),) for n in range(2, 22)]),
    "state": lambda: (
        formula(GROWING, layer=layer(), h=torch.zeros(1, 20)),
        [(random(rows, 20),) for rows in (1, 2, 7)],
    ),
    "graphs": lambda: (
        formula(MESSAGES, "x, ends"),
        [(random(n, w), edges(n, e)) for n in (1, 9) for w in (3, 6) for e in (0, 2, 30)],
    ),
    "partly refused": lambda: (
        formula(PARTLY_REFUSED, layer=layer()),
        [(random(rows, 20),) for rows in (1, 2, 3, 4, 9)],
    ),
}


def outcome(model, arguments):
    """The engines and the bits of two calls from the first state, and of a gradient between."""
    model.reset_state()
    first, engines = model(*arguments), [model.engine]
    bits = [first]
    if len(arguments) == 1 and engines == ["native"]:
        bits.append(model.gradient(*arguments, np.cos(first)))
        engines.append(model.engine)
    bits.append(model(*arguments))
    return [*engines, model.engine], [(x.dtype.name, x.shape, x.tobytes()) for x in bits]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
@pytest.mark.parametrize("name", MODELS)
def test_no_history_changes_a_call(name, seed, cache, tmp_path, monkeypatch):
    module, calls = MODELS[name]()
    module.save(str(path := tmp_path / "net.pt"))
    chance = Random(f"{name} {seed}")
    watched = chance.sample(calls, min(len(calls), 3 + 3 * bool(seed)))
    with monkeypatch.context() as patch:
        patch.setenv("FERRULE_PLAN_CACHE", "off")
        expected = [outcome(ferrule.load(path, seed=1), call) for call in watched]
    example = next(call for call in chance.sample(calls, len(calls)) if len(call[0]) < 4)
    ferrule.compile(path, example, bundle := tmp_path / "net.fpef")

    for file in (path, bundle, path, bundle):  # The cache is cold for the first two.
        model = ferrule.load(file, seed=1)
        for call in chance.choices(calls, k=4):
            outcome(model, call)
        for place in chance.sample(range(len(watched)), len(watched)):
            assert outcome(model, watched[place]) == expected[place]


def test_any_number_of_lengths_run_natively(load):
    model = load(formula(UNROLLED), "auto")
    for length in range(2, 22):
        model(random(2, length))
        assert model.engine == "native"


def test_one_plan_takes_any_number_of_edges_whose_shifts_are_viewed_as_rows(load, compilations):
    code = MESSAGES.replace("ends[0])\n", "ends[0]) + shifts.view(-1, 3)\n", 1)
    module = formula(code, "x, ends, shifts")
    model = load(module, "auto")
    for count in (30, 31, 200):
        arguments = random(9, 3), edges(9, count), random(count, 3)
        assert_close(model(*arguments), in_torch(module, *arguments))
        assert model.engine == "native"
        if count == 30:
            compilations.clear()
    assert not compilations


def test_one_plan_takes_any_graph_to_which_the_model_adds_loops(load, compilations):
    code = "ends = torch.cat([ends, torch.arange(x.size(0)).repeat(2, 1)], 1)" + MESSAGES
    model = load(module := formula(code, "x, ends"), "auto")
    for nodes, count in (9, 30), (11, 31), (40, 200):
        arguments = random(nodes, 3), edges(nodes, count)
        assert_close(model(*arguments), in_torch(module, *arguments))
        if count == 30:
            compilations.clear()
    assert model.engine == "native" and not compilations


def test_a_plan_that_a_few_atoms_asked_for_takes_many(shared_models, cache, compilations):
    """Here the count of types bounds the count of atoms, as a dense layer bounds a pooled width."""
    water = dict(np.load(shared_models / "allegro_water" / "inputs.npz"))
    inside = (water["edge_index"] < 5).all(0)
    few = {**water, "pos": water["pos"][:5], "atom_types": water["atom_types"][:5]}
    few.update(
        edge_index=water["edge_index"][:, inside], edge_cell_shift=water["edge_cell_shift"][inside]
    )
    model = ferrule.load(shared_models / "allegro_water" / "model.pt")
    model(few)
    compilations.clear()
    model(water)
    assert model.engine == "native" and not compilations


def test_a_bound_only_costs_time(load, monkeypatch, compilations):
    monkeypatch.setattr("ferrule._model.verdicts._MOST_VERDICTS", 2)
    model, calls = load(formula("x.softmax(1)"), "auto"), [random(2, n) for n in (5, 6, 7)]
    rounds = [[(model(x).tobytes(), model.engine) for x in calls] for _ in range(2)]
    assert rounds[0] == rounds[1] and {engine for _, engine in rounds[0]} == {"native"}
    assert len(compilations) > len(calls)


@pytest.mark.parametrize("code", ["self.layer(x) + torch.unique(x).sum()", PARTLY_REFUSED])
def test_a_refusal_is_remembered_for_all_sizes_and_later_runs(code, cache, tmp_path, compilations):
    module = formula(code, layer=layer())
    module.save(str(tmp_path / "net.pt"))
    model = ferrule.load(tmp_path / "net.pt")
    model(random(5, 20))
    compilations.clear()
    for model in (model, ferrule.load(tmp_path / "net.pt")):  # noqa: B020
        for rows in (5, 6, 70):
            assert_close(model(x := random(rows, 20)), in_torch(module, x))
            assert model.engine == "torch" and "unique" in model.reason
    assert not compilations


def test_a_wrong_call_does_not_spoil_a_right_one(load):
    table = torch.tensor([-1, -1, -1, -1, -1, -1, 0, -1, 1])
    code = "self.rows[self.table[z]] * x.softmax(1)"
    module = formula(code, "x, z", rows=torch.rand(2, 5), table=table)
    model, z = load(module, "auto"), np.array([6, 8, 8])
    for wrong in (random(3, 4), z), (random(3, 5), z + 99):
        with pytest.raises(ferrule.Error):
            model(*wrong)
    assert_close(model(x := random(3, 5), z), in_torch(module, x, z))
    assert model.engine == "native"


def test_a_bool_parameter_selects_a_plan_with_results_of_its_own(load):
    code = "found = {'a': x * 2}\nif first:\n    found['b'] = x + 1\nif second:\n"
    code += "    found['c'] = x.sum(1)\nfound"
    module = formula(code, "x, first: bool, second: bool = False")
    model, x = load(module), random(4, 3)
    for flags in [(True,), (False,), *itertools.product((False, True), repeat=2)] * 2:
        assert_close(model(x, *flags), in_torch(module, x, *flags))


def test_what_one_value_of_a_flag_changes_is_state_for_the_other(cache, tmp_path):
    code = "if adds:\n    self.total += x.sum(0)\nx.softmax(1) * self.total"
    formula(code, "x, adds: bool", total=torch.ones(3)).save(str(path := tmp_path / "net.pt"))
    for flags in (False, True, False), (False, False, True, False), (True, False):
        model, module = ferrule.load(path, engine="native"), torch.jit.load(str(path))
        for adds in flags:
            assert_close(model(x := random(4, 3), adds), in_torch(module, x, adds))


def test_a_result_takes_the_kind_that_the_state_has_given_it(load):
    module = formula("self.h = self.h + x.sum(0); self.h * 1", h=torch.zeros(2))
    model = load(module)
    for dtype in ("float32", "float32", "float64", "float32"):
        assert_close(model(x := random(3, 2, dtype=dtype)), in_torch(module, x))


def test_a_derivative_on_torch_has_the_noise_of_the_next_native_forward(tmp_path):
    class Noisy(nn.Module):
        def forward(self, x):
            return x * torch.randn_like(x)

    torch.export.save(torch.export.export(Noisy(), (torch.ones(3, 2),)), tmp_path / "net.pt2")
    model, x = ferrule.load(tmp_path / "net.pt2", seed=2), np.ones((3, 2), "float32")
    for _ in range(3):
        slopes = np.diagonal(model.jacobian(x), axis1=1, axis2=2)
        assert model.engine == "torch"
        assert_close(slopes, model(x))
        assert model.engine == "native"


@pytest.mark.parametrize(
    "first, second", [(2, 3), (True, False), (1.5, 2.5), ("a", "bcd"), ([1, 2], [3, 4, 5])]
)
def test_plans_follow_an_attribute_of_any_type_that_a_method_sets(first, second, cache, tmp_path):
    reading = "len(self.value)" if isinstance(first, (str, list)) else "float(self.value)"
    module = formula(f"self.layer(x) * {reading}", layer=layer(), value=first)
    module.define(f"def change(self):\n    self.value = {second!r}\n    return torch.zeros(1)\n")
    module.save(str(path := tmp_path / "net.pt"))
    before = in_torch(module, x := random(3, 20))
    module.change()
    for _ in range(2):  # The second load is from the cache.
        model = ferrule.load(path, engine="native")
        model.call("change")
        assert_close(model(x), in_torch(module, x))
        model.reset_state()
        assert_close(model(x), before)
