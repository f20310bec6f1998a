"""The check catches faults in rules and in kernels, and says which of the two it has found."""

import pytest
import torch
from torch import nn

from check import good_models
from check.good_models import FAMILIES
from check.judging import check, in_onnx, request_for
from ferrule._native.errors import Disagreement
from ferrule._native.frontends.torch.torchscript import ScriptSource
from ferrule._native.ir import families
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake
from native.calls import formula

VERDICTS = {"rule": "(torch|autograd|Runtime) differs from", "kernel": "the plan differs from"}


def function(name, wrong):
    return lambda node, inputs: wrong(*inputs) if node.attributes.get("function") == name else None


def primitive(name, wrong):
    return lambda node, inputs: wrong(node, *inputs) if node.op == name else None


def index_of(name, wrong):
    """`wrong` gets the index and the extent of the axis, and gives another that is in range."""

    def fault(node, x, index):
        extent = (x if name == "gather" else node).shape[node["axis"]]
        return remake(node, [x, wrong(index, extent)]) if node.is_real else None

    return primitive(name, fault)


def without_last_term(node, a, b):
    axis = node["axes"][0]
    return p.contract(*(p.narrow(x, axis, 0, x.shape[axis] - 1) for x in (a, b)), node["axes"])


def with_last_row_wrong(node, a, b):
    """As in a kernel whose vectors hold 16 rows."""
    rows = p.reshape(node.graph.iota(node.shape[0]), (node.shape[0], *[1] * (node.rank - 1)))
    return p.apply("where", rows < 16, remake(node, [a, b]), 0)


def with_flipped_taps(node, x, weight):
    taps = weight.shape[-1]
    return remake(node, [x, p.narrow(weight, weight.rank - 1, taps - 1, taps, -1)])


def slightly_off(node, inputs):
    return remake(node, inputs) * 1.001 if node.op in families.PRODUCTS else None


def doubled(index, extent):
    return p.apply("fmod", index * 2, extent)


def two_as_one(index, extent):
    return p.apply("where", p.apply("equal", index, 2), 1, index)


def capped(index, extent):
    return p.apply("minimum", index, 1)


ROWS = {"x": ["n", 6]}
INDEXED = {"x": ["n", 6], "index": ("int64", ["m"])}
SPECIES = {"x": ["n", 6], "index": ("int64", ["n"])}

#: Each has a model's code, its inputs, and the fault. The faults in indices are all right for 0.
FAULTS = {
    "another GELU": (
        "F.gelu(self.layer(x))",
        ROWS,
        function("gelu", lambda x: p.apply("gelu_tanh", x)),
    ),
    "a lost term": ("self.layer(x)", ROWS, primitive("contract", without_last_term)),
    "a lost row": ("self.layer(x)", ROWS, primitive("contract", with_last_row_wrong)),
    "a small column": (
        "self.layer(x).tanh() * self.units",
        ROWS,
        function(
            "tanh",
            lambda x: p.apply(
                "tanh", p.apply("where", p.cast(x.graph.iota(6), x.dtype) < 5, x, -x)
            ),
        ),
    ),
    "an epsilon": (
        "F.layer_norm(x, [6])",
        ROWS,
        function("sqrt", lambda x: p.apply("sqrt", x + 1e-6)),
    ),
    "a cap on large values": (
        "F.silu(x)",
        ROWS,
        function("silu", lambda x: p.apply("silu", p.apply("minimum", x, 1000))),
    ),
    "a logarithm": ("x.log().sum(1)", ROWS, function("log", lambda x: p.apply("log2", x))),
    "the sign of a floor": (
        "x.floor()",
        ROWS,
        function("floor", lambda x: p.cast(p.cast(x, "int64"), x.dtype)),
    ),
    "a comparison": ("x[:, :3] < x[:, 3:]", ROWS, function("less", lambda a, b: b < a)),
    "flipped taps": (
        "self.conv(x)",
        {"x": ["n", 2, "width"]},
        primitive("conv", with_flipped_taps),
    ),
    "a function in a loop": (
        "self.lstm(x)[0]",
        {"x": [5, "n", 6]},
        function("tanh", lambda x: p.apply("sin", x)),
    ),
    "a new state": ("self.total.add_(x.tanh().sum(0)); x * 2", ROWS, function("tanh", lambda x: x)),
    "a doubled index": ("x[index]", INDEXED, index_of("gather", doubled)),
    "a capped index": ("x.index_select(0, index)", INDEXED, index_of("gather", capped)),
    "a negative index": (
        "x[index]",
        INDEXED,
        function(
            "where",
            lambda test, wrapped, index: p.apply("abs", p.apply("where", test, index + 1, index)),
        ),
    ),
    "a place to add": ("x.index_add(0, index, x[index])", INDEXED, index_of("scatter", doubled)),
    "a repeated index": (
        "x.index_add(0, index, x[index].exp())",
        INDEXED,
        primitive(
            "scatter",
            lambda node, x, index: p.apply("relu", p.scatter("max", x, index, 0, node.shape[0])),
        ),
    ),
    "a species": ("self.embed(self.table[index]) * x", SPECIES, index_of("gather", capped)),
    "a species from 1": ("self.embed(index - 1) * x", SPECIES, index_of("gather", two_as_one)),
    "a mask": ("x[x[:, 0] > 0]", ROWS, index_of("gather", doubled)),
}


def source_for(code, inputs):
    members = {
        "layer": nn.Linear(6, 6),
        "conv": nn.Conv1d(2, 3, 3),
        "lstm": nn.LSTM(6, 4),
        "embed": nn.Embedding(4, 6),
        "table": good_models.species_table([1, 8, 26, 79]),
        "units": torch.tensor([1e5, 1, 1, 1, 1, 1e-12]),
        "total": torch.zeros(6),
    }
    used = {name: member for name, member in members.items() if f"self.{name}" in code}
    return ScriptSource(formula(code, ", ".join(inputs), **used))


@pytest.mark.parametrize("place", VERDICTS)
@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name, place):
    code, inputs, fault = FAULTS[name]
    source = source_for(code, inputs)
    check(source, inputs)
    with pytest.raises(Disagreement, match=VERDICTS[place]):
        check(source, inputs, **{place: fault})


@pytest.mark.parametrize("place", VERDICTS)
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 5))]
)
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "choices"])
def test_the_bounds_of_a_sensitive_model_do_not_hide_a_fault(family, seed, place):
    def fault(node, inputs):
        if node.op in families.PRODUCTS and not node.is_constant:
            return remake(node, inputs) * 1.01 + 0.01
        return None

    torch.manual_seed(seed)
    with pytest.raises(Disagreement, match=VERDICTS[place]):
        check(*FAMILIES[family](), **{place: fault})


@pytest.mark.parametrize("place", VERDICTS)
def test_an_error_of_a_thousandth_is_caught_in_a_wide_network_from_onnx(place):
    source = in_onnx(good_models.stack([1024] * 3, lambda _: nn.ReLU()), ["n", 1024])
    with pytest.raises(Disagreement, match=VERDICTS[place]):
        check(source, {"x": ["n", 1024]}, **{place: slightly_off})


def test_a_kernel_must_not_round_a_saturated_sigmoid_to_zero():
    fault = function("sigmoid", lambda x: p.apply("tanh", x * 0.5) * 0.5 + 0.5)
    with pytest.raises(Disagreement, match=VERDICTS["kernel"]):
        check(source_for("(x - 25).sigmoid()", ROWS), ROWS, kernel=fault)


@pytest.mark.parametrize("kind", ["gradient", "tangent", "jacobian"])
def test_a_wrong_slope_is_caught_though_the_values_are_right(kind):
    def passed_through(x):
        return p.detach(p.apply("tanh", x) - x) + x

    source, request = source_for("self.layer(x).tanh()", ROWS), request_for(kind, ["x"])
    check(source, ROWS, request=request)
    with pytest.raises(Disagreement, match=VERDICTS["rule"]):
        check(source, ROWS, request=request, rule=function("tanh", passed_through))
    with pytest.raises(Disagreement, match=VERDICTS["kernel"]):
        check(source, ROWS, request=request, kernel=slightly_off)


def test_a_wrong_index_in_a_gradient_is_caught():
    source, request = source_for("x[index]", INDEXED), request_for("gradient", ["x"])
    with pytest.raises(Disagreement, match=VERDICTS["kernel"]):
        check(source, INDEXED, request=request, kernel=index_of("scatter", doubled))
    with pytest.raises(Disagreement, match=VERDICTS["rule"]):
        check(source, INDEXED, request=request, rule=index_of("gather", doubled))
