"""The passes `vjp` and `jvp` give what torch's autograd does."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings

from derivatives.graphs import RECIPES, STEPS, WIDTH, columns, follow, inputs, program_of
from ferrule._native.ir import Graph, functions, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.regions import zeros
from ferrule._native.ir.table import PRIMITIVES
from ferrule._native.passes.differentiate import differentiate
from ferrule._native.passes.directions import stacked
from ferrule._native.passes.jvp import jvp
from ferrule._native.passes.simplify import simplify
from ferrule._native.passes.vjp import vjp
from ferrule._native.requests import Line, Request


def gradient_in_torch(y, x, weights):
    if not y.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(y, x, weights, create_graph=True, materialize_grads=True)[0]


def check_first_and_second_derivatives(recipe):
    x, u, v = given_nodes = inputs("x", "u", "v")
    y = follow(recipe, x)
    gradient = vjp([y], [u], [x])[0] or zeros(x)
    found = {
        "y": y,
        "gradient": gradient,
        "tangent": jvp([y], [x], [v])[0] or zeros(y),
        "reverse twice": vjp([gradient], [v], [x])[0] or zeros(x),
        "forward over reverse": jvp([gradient], [x], [v])[0] or zeros(x),
    }
    both = p.concat([p.reshape(each, (1, *x.shape)) for each in (u, v)], 0)
    (found["gradients"],) = stacked([gradient], {u: both})
    (found["tangents"],) = stacked([found["tangent"]], {v: both})
    arrays = dict(zip("xuv", np.random.default_rng(1).uniform(-1, 1, (3, 3, WIDTH))))
    x, u, v = (torch.tensor(arrays[key], requires_grad=True) for key in "xuv")
    y = follow(recipe, x)
    gradient = gradient_in_torch(y, x, u)
    expected = {
        "y": y,
        "gradient": gradient,
        "tangent": gradient_in_torch(gradient, u, v),
        "reverse twice": gradient_in_torch(gradient, x, v),
    }
    expected["gradients"] = torch.stack([gradient, gradient_in_torch(y, x, v)])
    expected["tangents"] = torch.stack([gradient_in_torch(gradient, u, u), expected["tangent"]])
    if all(name != "detach" for name, *_ in recipe):  # or else the Hessian is not symmetric
        expected["forward over reverse"] = expected["reverse twice"]
    program = program_of(given_nodes, **found)
    for results in (program.evaluate(arrays), simplify(program).evaluate(arrays)):
        for key, value in expected.items():
            np.testing.assert_allclose(results[key], value.detach(), 1e-9, 1e-11, err_msg=key)
        left, right = results["tangent"] * arrays["u"], results["gradient"] * arrays["v"]
        assert left.sum() == pytest.approx(right.sum(), rel=1e-9, abs=1e-11)


@pytest.mark.parametrize("name", STEPS)
def test_each_primitive_has_torchs_first_and_second_derivatives(name):
    check_first_and_second_derivatives([("tanh", 1, 1), (name, 1, 2), ("tanh", 1, 1)])


def test_the_steps_use_every_primitive_that_has_a_derivative():
    (x,) = inputs("x")
    used = {node.op for node in in_order(follow([(name, 1, 1)], x) for name in STEPS)}
    assert used >= {name for name, row in PRIMITIVES.items() if row.tangent} - {"forest"}  # flat


@pytest.mark.parametrize("padding", [0, 2])
def test_the_gradient_of_a_field_adds_no_condition_to_its_graph(padding):
    graph = Graph()
    rows, cells = map(graph.conditions.symbol, ["rows", "cells"])
    x = graph.input("x", "float64", (rows, 1, cells))
    y = p.conv(x, graph.constant(np.ones((2, 1, 4))), [2], [(padding, padding)], [1])
    y = p.reshape(y, (rows, y.shape[2] * 2))
    graph.conditions.require_equal(y.shape[1], 12)
    before = list(graph.conditions)
    request = Request.of("gradient", [Line("by", input="x"), Line("of", "y")])
    differentiate(program_of([x], y=y), request)
    assert list(graph.conditions) == before


@settings(max_examples=60)
@given(RECIPES)
def test_random_programs_have_torchs_derivatives_and_meet_the_dot_product_identity(recipe):
    check_first_and_second_derivatives(recipe)


SPECIAL = [-np.inf, -3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, np.inf, np.nan]
IN_TORCH = {
    "multiply_add": lambda a, b, c: a * b + c,
    **dict.fromkeys(functions.ROUNDINGS, torch.clone),
    "at_least": torch.clamp_min,
    "at_most": torch.clamp_max,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.25),
    "elu": lambda x: F.elu(x, 0.25),
    "silu": F.silu,
    "to_float16": lambda x: x.half().double(),
    "to_bfloat16": lambda x: x.bfloat16().double(),
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "softplus": lambda x: F.softplus(x, 2, 3),
}
SETTINGS = {"leaky_relu": [0.25], "elu": [0.25], "softplus": [2, 3]}
BINARY = "add sub mul div fmod maximum minimum at_least at_most pow atan2 hypot"
#: At the poles of the gamma function's derivatives, torch's slopes are only large.
LEFT_OUT = {"where", "digamma", "trigamma"}


@pytest.mark.parametrize("name", sorted({*functions.GENERAL, *functions.FOR_REALS} - LEFT_OUT))
def test_kinks_infinities_and_nan_follow_torch(name):
    count = 3 if name == "multiply_add" else 2 if name in BINARY.split() else 1
    # Torch's vector and scalar loops differ on NaN, so whole vectors are passed.
    points = np.tile(np.array(list(itertools.product(SPECIAL, repeat=count))).T[..., None], 32)
    nodes = inputs(*"abc"[:count], width=32)
    y = p.apply(name, *nodes, *SETTINGS.get(name, []))
    slopes = vjp([y], [y.graph.constant(1.0)], nodes)
    program = program_of(nodes, **{k: s or zeros(y) for k, s in zip("abc", slopes)})
    found = simplify(program).evaluate(dict(zip("abc", points)))

    tensors = [torch.tensor(each, requires_grad=True) for each in points]
    (IN_TORCH.get(name) or getattr(torch, name))(*tensors).sum().backward()
    for key, tensor in zip("abc", tensors):
        np.testing.assert_allclose(found[key][:, 0], tensor.grad[:, 0], 1e-12, err_msg=key)


@pytest.mark.parametrize(("how", "name"), [("max", "amax"), ("product", "prod")])
def test_ties_and_zeros_in_a_reduction_follow_torch(how, name):
    rows = np.array([[2.0, 2, 1, 2], [0, 3, 5, 7], [0, 3, 0, 7], [0, 0, 0, 7]])
    (x,) = inputs("x", width=4)
    one = x.graph.constant(1.0)
    (first,) = vjp([p.reduce(how, x, [1])], [one], [x])
    second = vjp([first], [one], [x])[0] or zeros(x)
    found = program_of([x], first=first, second=second).evaluate({"x": rows})

    x = torch.tensor(rows, requires_grad=True)
    first = gradient_in_torch(getattr(x, name)(1).sum(), x, None)
    np.testing.assert_allclose(found["first"], first.detach())
    np.testing.assert_allclose(found["second"], gradient_in_torch(first.sum(), x, None).detach())


def test_the_adjoints_of_slices_are_joined_and_never_padded():
    (x,) = inputs("x", width=60)
    squares = [columns(x, k, 1) * columns(x, k, 1) for k in range(60)]
    (gradient,) = vjp(squares, [x.graph.constant(1.0)] * 60, [x])
    assert [node.op for node in in_order([gradient]) if node.shape == x.shape] == [
        "input",
        "concat",
    ]
