"""The check finds inputs that a model takes, and keeps them small."""

import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from check import good_models
from check.judging import Call, check, in_torchscript, request_for, trials_of
from ferrule._native.check import float64
from ferrule._native.errors import NoTrial
from ferrule._native.frontends.source import Trial
from ferrule._native.frontends.torch.exported import ExportSource
from ferrule._native.frontends.torch.torchscript import ScriptSource
from native.calls import assert_close, assert_native, formula, in_torch, random, traced

SPECIES = {"x": ["n", 3], "numbers": ("int64", ["n"])}


def with_species(elements=(3, 8)):
    members = {"table": good_models.species_table(list(elements)), "embed": nn.Embedding(2, 4)}
    return formula("self.embed(self.table[numbers]) * x.sum(1, True)", "x, numbers", **members)


def test_a_model_with_a_table_of_species_is_native(load):
    module = with_species()
    assert_native(load(module, "auto"), module, random(6, 3), np.array([8, 3, 3, 8, 3, 3]))


def test_the_graph_gives_every_species_that_the_model_knows():
    first, *_ = trials_of(ScriptSource(with_species([26, 92])), SPECIES)
    assert set(first["numbers"]) == {26, 92}


GRADIENTS = {
    "y = x * 2; y[index] = x[index] * x[index]; y": np.array([4, 0, 2]),
    "y = x * 2; y[index] = x[:3].exp(); y": np.array([4, 0, 2]),
    "x[index].sin()": np.array([True, False, True, True, False]),
    "x[(x > 0) & index.unsqueeze(1)].sin()": np.array([True, False, True, True, False]),
}


@pytest.mark.parametrize("code", GRADIENTS)
def test_a_gradient_through_indices_or_a_mask_passes_and_is_right(load, code):
    module, x, index = formula(code, "x, index"), random(5, 3), GRADIENTS[code]
    shape = ["n"] if index.dtype == bool else [3] if ":3" in code else ["m"]
    inputs = {"x": ["n", 3], "index": (index.dtype.name, shape)}
    check(ScriptSource(module), inputs, request=request_for("gradient", ["x"]))

    leaf = torch.from_numpy(x).requires_grad_()
    y = module(leaf, torch.from_numpy(index))
    weights = random(*y.shape, seed=1)
    y.backward(torch.from_numpy(weights))
    found = load(module).gradient({"x": x, "index": index}, weights)
    assert_close(found["x"], leaf.grad.numpy())


class Timed(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.layer, self.use = nn.Linear(3, 2), use

    def forward(self, x, t):
        return self.use(self.layer(x), t)


USES_OF_A_NUMBER = {
    "factor": lambda h, t: h * t,
    "full": lambda h, t: h + torch.full((h.shape[0], 2), t),
    "fill": lambda h, t: h.masked_fill(h > 0, t),
}


@pytest.mark.parametrize("use", USES_OF_A_NUMBER)
def test_a_traced_model_with_an_input_of_rank_0_is_native(load, use):
    t = np.array(0.5, "float32")
    module = traced(Timed(USES_OF_A_NUMBER[use]), random(4, 3), t)
    assert_native(load(module, "auto"), module, random(7, 3), t * 3)


def with_large_numbers():
    return ScriptSource(
        formula("self.embed(numbers - 1000)", "x, numbers", embed=nn.Embedding(9, 2))
    )


def test_samples_serve_where_the_graph_does_not_tell_the_integers():
    with pytest.raises(NoTrial, match="torch fails on a trial input"):
        check(with_large_numbers(), {**SPECIES, "x": []})
    samples = {"numbers": np.resize([1003, 1007], 4096)}
    trials = trials_of(with_large_numbers(), {**SPECIES, "x": []}, samples)
    assert set(trials[0]["numbers"]) == {1003, 1007}
    assert max(trial["numbers"].size for trial in trials) < 32


def test_samples_change_no_trial_that_needs_none():
    samples = {"numbers": np.array([8, 8, 8])}
    found, expected = (trials_of(ScriptSource(with_species()), SPECIES, s) for s in (samples, None))
    np.testing.assert_equal(found, expected)


def test_integers_that_must_fit_each_other_are_taken_as_they_are():
    code = "assert bool(counts.sum() == x.size(0)) and bool(counts[0] == 50); x * counts[1]"
    inputs, counts = {"x": ["n", 3], "counts": ("int64", ["m"])}, np.array([50, 7, 3])
    source = ScriptSource(formula(code, "x, counts"))
    first, *_ = trials_of(source, inputs, {"counts": counts}, hint=60)
    np.testing.assert_array_equal(first["counts"], counts)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="Ferrule reads torch.export from 2.8 on")
def test_an_exported_program_gives_the_integers_of_its_example(tmp_path):
    class Offset(nn.Embedding):
        def forward(self, numbers):
            return super().forward(numbers - 1000)

    network, numbers = Offset(9, 2), np.resize([1003, 1007, 1001], 10_000)
    shapes = [{0: torch.export.Dim("n")}]
    program = torch.export.export(network, (torch.from_numpy(numbers),), dynamic_shapes=shapes)
    assert ExportSource(program, None, False).samples()["numbers"].size <= 4096
    torch.export.save(program, tmp_path / "net.pt2")
    model = ferrule.load(tmp_path / "net.pt2")
    assert model.engine == "native", model.reason
    assert_native(model, network, np.array([1000, 1008]))


SIZED = {
    "x.softmax(0)": ["n", 4],
    "F.avg_pool2d(x, 4).repeat_interleave(4, 2).repeat_interleave(4, 3) + x": [1, 2, "h", "w"],
    "assert x.size(0) == 2 * x.size(1) - x.size(1) % 2 * 9 or x.size(0) > 99; x": ["n", "m"],
}


@pytest.mark.parametrize("code", SIZED)
def test_the_size_of_a_call_changes_no_trial(code):
    module, inputs = formula(code), {"x": SIZED[code]}
    small, large = (trials_of(ScriptSource(module), inputs, hint=n) for n in (128, 1 << 20))
    np.testing.assert_equal(small, large)
    assert max(trial["x"].size for trial in large) < 1000


def test_the_graph_in_float64_holds_neither_wide_weights_nor_past_values():
    network = nn.Sequential(nn.Linear(2048, 2048), *(nn.Tanh() for _ in range(200)))
    program = in_torchscript(network).interpret(Call({"input": ["n", 2048]}))
    x = random(16, 2048)
    tracemalloc.start()
    found = float64.run(program, Trial({"input": x})).results["output"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(found, in_torch(network.double(), x.astype(float)))
    assert peak < 2048 * 2048 * 8 / 4
