"""Which models and calls go to the native engine, and why the others do not."""

from typing import Dict

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import ferrule
from ferrule._native import NeedsExamples, NotLowerable
from native.calls import (
    assert_close,
    assert_native,
    assert_same_bits,
    dense,
    formula,
    forward,
    in_torch,
    random,
    traced,
)
from native.plans import lower_exported, lower_torchscript


def run_plan(lowered, inputs, expected):
    assert_close(lowered.run(inputs, expected), expected)


def test_mima_lowers_whole_and_gives_its_stored_outputs(shared_models):
    folder = shared_models / "mima_drag"
    model = ferrule.load(folder / "model.pt")
    assert model.engine == "native"
    inputs = dict(np.load(folder / "inputs.npz"))
    drag = model(*inputs.values())
    assert_close(drag, np.load(folder / "outputs.npz")["output"])
    for rows in (1, 2, 17):
        assert_same_bits(model(**{key: x[:rows] for key, x in inputs.items()}), drag[:rows])
        assert model.engine == "native"


SHAPES_FOUND_AT_LOAD = {
    "self.five((x - self.means) / 2)": [(5,)],
    "self.five(x[:, 3:]) + x[:, :3].sum(1, True)": [(8,)],
    "self.five(x[:, 2:7])": [(7,)],
    "self.five(torch.cat([x[:, :-2], x[:, -1:]], 1))": [(6,)],
    "self.five(x.view(-1, 4, 5)).flatten(1)": [(20,)],
    "self.five(x.transpose(1, 2)).flatten(1) @ self.matrix": [(5, 3)],
    "self.five(F.max_pool1d(self.conv(x), 2))": [(3, 12)],
    "self.five(F.max_pool1d(self.conv(x), 2)) * 2": [(3, 13)],
    "self.five(F.avg_pool1d(self.conv(x.view(x.size(0), 3, -1)), 4).flatten(1)[:, 10:])": [(66,)],
    "assert x.size(1) == 9; x.softmax(1)": [(9,)],
    "self.five(x + y)": [(5,), (5,)],
    "self.five(x) * y": [(5,), (1,)],
    "self.five(x) + y": [(5,), (2,)],
    "self.five(torch.cat([x, y.unsqueeze(1)], 1))": [(4,), ()],
    "self.five(torch.cat([x.log1p(), y * self.means[:2]], 1))": [(3,), (2,)],
    "self.five(torch.cat([y, x], 1))": [(1,), (4,)],
    "self.five(torch.cat([y.float(), x.float()], -1))": [(3,), (2,)],
    "self.five(torch.stack([x, y, x, y, x * y], -1))": [(), ()],
}


@pytest.mark.parametrize("code", SHAPES_FOUND_AT_LOAD)
def test_the_shapes_of_inputs_are_found_without_a_call(code):
    shapes = SHAPES_FOUND_AT_LOAD[code]
    layers = dict(five=nn.Linear(5, 2), conv=nn.Conv1d(3, 3, 3))
    names = "xy"[: len(shapes)]
    module = formula(code, ", ".join(names), means=torch.rand(5), matrix=torch.rand(6, 2), **layers)
    inputs = {name: abs(random(7, *shape, seed=ord(name))) for name, shape in zip(names, shapes)}
    expected = {"output": in_torch(module, *inputs.values())}
    run_plan(lower_torchscript(module), inputs, expected)


SHAPES_FROM_CALLS = {
    "x.softmax(-1)": [[(4, 9)], [(4, 3)], [(2, 3, 6)], [(6,)]],
    "self.six(x.flatten(1))": [[(4, 6)], [(4, 2, 3)]],
    "self.six(x[:, :6])": [[(4, 9)], [(4, 6)]],
    "self.six(torch.cat([x * 2, y], 1))": [[(4, 1), (4, 5)], [(4, 4), (4, 2)]],
    "self.six(x * y)": [[(4, 6), (6,)], [(4, 6), ()]],
    "self.six(torch.cat([x, y.expand(x.size(0), -1)], 1))": [[(5, 4), (2,)]],
}


@pytest.mark.parametrize("code", SHAPES_FROM_CALLS)
def test_shapes_that_the_layers_leave_open_come_from_calls(load, code):
    calls = SHAPES_FROM_CALLS[code]
    module = formula(code, ", ".join("xy"[: len(calls[0])]), six=nn.Linear(6, 2))
    model = load(module, "auto")
    for shapes in calls * 2:
        assert_native(model, module, *(random(*shape, seed=len(shape)) for shape in shapes))


SHAPES_LEFT_OPEN = [
    "x.softmax(1) + y.sum(1, True)",
    "self.five(torch.cat([x * 2, y], 1))",
    "self.five(torch.cat([F.max_pool1d(x.unsqueeze(1), 3).flatten(1), y], 1))",
]


@pytest.mark.parametrize("code", SHAPES_LEFT_OPEN)
def test_a_shape_that_the_layers_leave_open_is_not_guessed(code):
    with pytest.raises(NeedsExamples, match="do not fix the shape"):
        lower_torchscript(formula(code, "x, y", five=nn.Linear(5, 2)))


ACROSS_ROWS = [
    "h - h.mean(0)",
    "h[1:] - h[:-1].flip(0)",
    "(h @ h.t()).softmax(0), h.view(3, -1)",
    "F.batch_norm(h, None, None, training=True) / x.size(0)",
    "h * 2 if x.size(0) > 100 else h",
    "h * 2 if x.size(0) % 7 == 6 else h",
    "torch.stack([h[i] * i for i in range(x.size(0))])",
    "g = h.reshape(-1, 3, 1); g.mul_(2); h",
    "h.argmax(1), h * h.max(1, True)[1], h.long(), h > 0, self.layer.bias.detach()",
    "torch.add(h, h, out=torch.empty_like(h))",
]


@pytest.mark.parametrize("code", ACROSS_ROWS)
def test_a_model_that_is_more_than_rows_of_reals_runs_for_any_batch(load, code):
    module = formula(f"h = self.layer(x)\n{code}", layer=nn.Linear(4, 3))
    model = load(module)
    for batch in (2, 13, 101):
        assert_native(model, module, random(batch, 4))


REFUSED = {
    "h[..., :2] if bool(h[:, 0].gt(50.0).any()) else h": "shape of a result depends on a branch",
    "while bool(h.sum() > 1):\n    h = h / 2 * torch.rand_like(h)\nh": "draws random numbers",
    "self.history.append(1.0); h": "keeps state in a list",
    "print(h.size(0)); h": "it prints",
    "torch.i0(h)": "aten::i0",
    "h[:, 1:] += h[:, :-1]; h": "reads elements that it also writes",
    "h /= h[:, :1]; h": "reads elements that it also writes",
    "s = h.transpose(0, 1).softmax(0); s.reshape(-1).mul_(2); s": "view\\(\\) or clone",
}


@pytest.mark.parametrize("code", REFUSED)
def test_a_model_that_must_not_lower_is_refused_with_the_reason(code):
    state = dict(total=torch.zeros(3), calls=0, history=[0.0])
    module = formula(f"h = self.layer(x)\n{code}", layer=nn.Linear(4, 3), **state)
    generator = torch.get_rng_state()
    for examples in (None, [(None, "float32", (3, 4))]):
        with pytest.raises(NotLowerable, match=REFUSED[code]):
            lower_torchscript(module, examples)
    assert (module.total.sum(), module.calls, module.history) == (0, 0, [0.0])
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_refused_model_runs_on_torch_unless_native_was_asked_for(load):
    module = formula("self.layer(torch.i0(x))", layer=nn.Linear(4, 3))
    model = load(module, "auto")
    for x in (random(5, 4), random(4)):
        assert_close(model(x), in_torch(module, x))
        assert model.engine == "torch" and "aten::i0" in model.reason
    with pytest.raises(ferrule.Error, match="native engine cannot run it: it uses aten::i0"):
        load(module)


def test_small_batches_that_the_model_treats_differently_keep_their_meaning(load):
    code = "h = self.layer(x)\nif x.size(0) == 0:\n    h = h[:, :1]\nh * 2 if len(x) < 2 else h"
    for module in (
        formula(code, layer=nn.Linear(4, 3)),
        formula("self.one(x).squeeze()", one=nn.Linear(4, 1)),
    ):
        model = load(module, "auto")
        for batch in (1, 2, 20):
            assert_native(model, module, random(batch, 4))
        assert_close(model(random(0, 4)), in_torch(module, random(0, 4)))


class Reshaping(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(6, 8), nn.Linear(4, 3)
        self.norm = nn.BatchNorm1d(8)
        self.register_buffer("order", torch.tensor([2, 0, 1]))

    def forward(self, x):
        rows = x.size(0)
        h = self.norm(self.first(x)).relu_().reshape(rows * 2, 4)
        h = self.second(h)[:, self.order].view(rows, -1)
        return torch.cat([h + torch.ones(rows, 6), x[:, 1:3] * torch.tensor([1.0, 2.0])], 1)


def test_a_traced_or_frozen_model_lowers_for_any_batch(load):
    network = Reshaping().eval()
    for module in traced(network, random(5, 6)), torch.jit.freeze(torch.jit.script(network)):
        model = load(module)
        for batch in (1, 4, 5, 33):
            assert_native(model, network, random(batch, 6))


def test_leading_batch_axes_may_have_any_rank(load):
    network = dense([5, 7, 2])
    model = load(torch.jit.script(network))
    for batch in [(), (0,), (3, 0), (3, 20), (2, 1, 3, 7), (2, *[1] * 12, 3)]:
        assert_native(model, network, random(*batch, 5))


def test_a_model_that_casts_keeps_the_precision_that_the_caller_passed(load):
    code = "(self.layer((x - 1e9).float()).double() + x).to(x.dtype)"
    module = formula(code, layer=nn.Linear(3, 3))
    model = load(module)
    wide = random(20, 3, dtype="float64") + 1e9
    assert_close(model(wide) - 1e9, in_torch(module, wide) - 1e9, tolerance=1e-6)
    assert_native(model, module, random(20, 3))


def test_each_input_keeps_its_kind_where_torch_would_promote(load):
    module = formula("self.layer(x) + y", "x, y", layer=nn.Linear(3, 2))
    x, y = random(9, 3), random(9, 2, dtype="float64") + 1e9
    assert_close(load(module)(x, y) - 1e9, in_torch(module, x, y) - 1e9, tolerance=1e-6)


class Wrapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = dense([4, 5, 2])

    def forward(self, data: Dict[str, Tensor]) -> Dict[str, Tensor]:
        return {"tendency": self.network(data["state"])}


def test_a_dict_model_takes_its_entry_with_or_without_a_key_and_ignores_others(load):
    network, x = Wrapped(), random(6, 4)
    model, expected = load(torch.jit.script(network)), in_torch(network, {"state": x})
    assert_close(model(x), expected)
    assert_close(model({"labels": np.arange(3), "state": x}), expected)


def test_a_model_may_return_its_dict_with_more_in_it(load):
    code = "data['c'] = self.layer(data['b']) + data['a']; data"
    module = formula(code, "data: Dict[str, Tensor]", layer=nn.Linear(4, 2))
    model, a, b = load(module, "auto"), random(6, 2), random(6, 4)
    for entries in ({"b": b, "a": a}, {"a": a, "b": b}):
        assert_native(model, module, entries)
    more = {"a": a, "z": b * 2, "b": b}
    assert_close(model(more), in_torch(module, more))


def test_a_key_that_the_model_only_tests_for_changes_the_result(load):
    code = "h = self.layer(data['x'])\nif 'mask' in data:\n    h = h * data['mask']\nh"
    module = formula(code, "data: Dict[str, Tensor]", layer=nn.Linear(4, 2))
    model, x = load(module, "auto"), random(6, 4)
    for entries in [{"x": x}, {"x": x, "mask": random(6, 2)}] * 2:
        assert_native(model, module, entries)


def test_defaults_are_folded_until_the_caller_passes_them(load):
    code = "h = self.layer(x) * scale * times\nif shift is not None:\n    h = h + shift\nh"
    parameters = "x, shift: Optional[Tensor] = None, scale: float = 2.0, times: int = 3"
    module = formula(code, parameters, layer=nn.Linear(4, 2))
    model, x, shift = load(module, "auto"), random(6, 4), random(6, 2)
    for arguments in [(x,), (x, shift), (x, shift, 0.25), (x, shift, -4.0, 7)]:
        assert_native(model, module, *arguments)


def test_tuples_are_spread_and_keyed_outputs_take_any_subset(load):
    code = "a, b = pair; self.layer(a) + b, (None, [b * 2, b * 3])"
    module = formula(code, "pair: Tuple[Tensor, Tensor], unused", layer=nn.Linear(4, 2))
    a, b, triple = random(6, 4), random(6, 2), np.zeros((6, 2), "float32")
    model = load(module)
    forward(model, [("pair_1", b), a, np.arange(2)], [("output_1_1_1", triple)])
    assert_close(triple, b * 3)
    assert len(model((a, b), b)) == 3


needs_export = pytest.mark.skipif(
    torch.__version__ < "2.8", reason="Ferrule reads torch.export programs from torch 2.8 on"
)


def exported(network, example, **batch_range):
    shapes = [{0: torch.export.Dim("batch", **batch_range)}] if batch_range else None
    return torch.export.export(network.eval(), (torch.from_numpy(example),), dynamic_shapes=shapes)


@needs_export
def test_an_exported_program_lowers_for_the_batches_that_it_declares():
    network = Reshaping()
    program = exported(network, random(5, 6), max=40)
    for plan in (lower_exported(each) for each in (program, program.run_decompositions())):
        for x in (random(1, 6), random(40, 6)):
            run_plan(plan, {"x": x}, {"output": in_torch(network, x)})
        with pytest.raises(ferrule.Error, match="does not cover a batch of shape \\(41\\)"):
            run_plan(plan, {"x": random(41, 6)}, {"output": random(41, 8)})


@needs_export
@pytest.mark.parametrize("batch", [1, 6])
def test_an_exported_program_with_a_fixed_batch_lowers_for_that_batch(batch):
    layers = nn.Conv1d(2, 3, 3), nn.GELU(), nn.MaxPool1d(2), nn.Flatten(), nn.LayerNorm(9)
    network, x = nn.Sequential(*layers, nn.Unflatten(1, (3, 3))), random(batch, 2, 8)
    program = exported(network, x)
    for each in (program.run_decompositions(), program):
        plan = lower_exported(each, keys=["x"])
        run_plan(plan, {"x": x}, {"output": in_torch(network, x)})
    with pytest.raises(ferrule.Error):
        run_plan(plan, {"x": random(3, 2, 8)}, {"output": random(3, 3, 3)})


@needs_export
def test_an_exported_program_may_have_several_inputs_with_one_batch():
    network, inputs = nn.Bilinear(3, 4, 2), {"a": random(5, 3), "b": random(5, 4)}
    batch = {0: torch.export.Dim("batch")}
    examples = tuple(map(torch.from_numpy, inputs.values()))
    program = torch.export.export(network, examples, dynamic_shapes=[batch, batch])
    inputs = {key: x[:3] for key, x in inputs.items()}
    expected = {"output": in_torch(network, *inputs.values())}
    run_plan(lower_exported(program, keys=list(inputs)), inputs, expected)
