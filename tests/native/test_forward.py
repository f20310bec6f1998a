"""The promises of a native call, on random networks and awkward arrays."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import ferrule
from ferrule._base.errors import Status
from native.calls import (
    SPECIAL,
    assert_close,
    assert_same_bits,
    dense,
    formula,
    forward,
    in_torch,
    random,
    traced,
)

ACTIVATIONS = [nn.ReLU, nn.LeakyReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.ELU, nn.Softplus]
KINDS = st.sampled_from(["float32", "float64"])
WIDTHS = st.sampled_from([1, 2, 3, 7, 8, 15, 16, 17, 24, 32, 33, 64, 70, 130, 150, 270])


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self.register_buffer("scale", torch.rand(width))

    def forward(self, x):
        return x + 0.5 * self.layer(x) * self.scale


@st.composite
def networks(draw):
    torch.manual_seed(draw(st.integers(0, 1000)))
    widths = draw(st.lists(WIDTHS, min_size=2, max_size=4))
    layers = []
    for before, width in zip(widths, widths[1:]):
        norm = nn.BatchNorm1d(width)
        norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
        extras = [norm, nn.Dropout(), Residual(width), *(make() for make in ACTIVATIONS)]
        layers.append(nn.Linear(before, width, bias=draw(st.booleans())))
        layers += draw(st.lists(st.sampled_from(extras), max_size=2, unique=True))
    return nn.Sequential(*layers).eval(), widths[0]


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)
    return np.ndarray(array.shape, array.dtype, memory, offset=1)


def padded(array, *steps):
    memory = np.zeros([abs(step) * (n + 1) for n, step in zip(array.shape, steps)], array.dtype)
    return memory[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, array.shape))]


LAYOUTS = [
    np.zeros_like,
    lambda array: np.zeros_like(array, order="F"),
    lambda array: padded(array, *[1] * array.ndim),
    lambda array: padded(array.T, *[1] * array.ndim).T,
    lambda array: padded(array, *[-1] * (array.ndim - 1), 1),
    lambda array: padded(array, *[2] * (array.ndim - 1), -3),
    unaligned,
]


def laid_out(layout, array):
    result = layout(array)
    result[...] = array
    return result


@settings(max_examples=40)
@given(networks(), KINDS, st.booleans(), st.integers(1, 120), st.data())
def test_a_row_has_torchs_value_and_the_same_bits_in_any_batch_and_layout(
    load, network_and_width, kind, scripted, rows, data
):
    network, width = network_and_width
    network.to(getattr(torch, kind))
    x = random(rows, width, dtype=kind, seed=rows)
    model = load(torch.jit.script(network) if scripted else traced(network, x))
    x[1 : 1 + len(SPECIAL), 0] = SPECIAL[: rows - 1]
    whole, expected = model(x), in_torch(network, x)
    if kind == "float32" and any(isinstance(layer, nn.GELU) for layer in network):
        # At +inf torch's own GELU gives NaN or infinity, by the kernel that it picks.
        expected[2:4] = whole[2:4]
    assert_close(whole, expected)

    for _ in range(6):
        start = data.draw(st.integers(0, rows - 1))
        part = slice(start, start + data.draw(st.sampled_from([1, 2, 3, 5, 9, 20, 40, 120])))
        source, target = (data.draw(st.sampled_from(LAYOUTS)) for _ in range(2))
        y = target(whole[part])
        forward(model, [laid_out(source, x[part])], [y])
        assert_same_bits(y, whole[part])


@pytest.fixture(scope="module")
def square(load):
    """A float32 and a float64 network from 20 features to 20."""
    kinds = torch.float32, torch.float64
    return [load(torch.jit.script(dense([20, 40, 20], dtype=kind))) for kind in kinds]


@pytest.mark.parametrize("rows", [1, 3, 70])
def test_real_kinds_convert_both_ways_in_every_layout(square, rows):
    x = random(rows, 20)
    for model, other in zip(square, ["float64", "float32"]):
        expected = model(x).astype(other)
        for layout in LAYOUTS:
            y = layout(expected)
            forward(model, [laid_out(layout, x.astype(other))], [y])
            assert_same_bits(y, expected)


def test_batch_axes_may_lie_in_any_order_with_gaps_between_them(square):
    x = random(3, 5, 19, 20)
    expected = square[0](x.reshape(-1, 20)).reshape(x.shape)
    for source in LAYOUTS:
        for target in LAYOUTS:
            y = target(expected)
            forward(square[0], [laid_out(source, x)], [y])
            assert_same_bits(y, expected)


def test_an_input_may_repeat_one_row_or_one_value(square):
    for x in np.broadcast_to(random(20), (50, 20)), np.broadcast_to(random(50, 1), (50, 20)):
        y = np.zeros((50, 20), "float32")
        forward(square[0], [x], [y])
        assert_same_bits(y, square[0](x.copy()))


def test_only_the_named_elements_of_an_output_change(square):
    memory = np.full((80, 31), 7, "float32")
    y = memory[3:73, 5:25]
    forward(square[0], [random(70, 20)], [y])
    assert (y != 7).all()
    y[...] = 7
    assert (memory == 7).all()


@pytest.mark.parametrize("rows", [1, 4, 200])
def test_an_output_that_overlaps_an_input_gets_the_same_result(square, rows):
    for output in (np.s_[:rows], np.s_[1 : rows + 1], np.s_[rows - 1 :: -1]):
        memory = random(rows + 1, 20)
        expected = square[0](memory[:rows].copy())
        forward(square[0], [memory[:rows]], [memory[output]])
        assert_same_bits(memory[output], expected)


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_a_value_that_overflows_real32_is_an_error_and_changes_nothing(square, rows, layout):
    x = random(rows, 20, dtype="float64")
    x[-1, -1] = 1e300
    for model, culprit in zip(square, ["input 1", "output 1"]):
        y = np.full((rows, 20), 7, "float32")
        with pytest.raises(ferrule.Error, match=f"{culprit} .*overflows") as refusal:
            forward(model, [laid_out(layout, x)], [y])
        assert refusal.value.status == Status.DTYPE and (y == 7).all()


def test_infinity_and_the_largest_real32_are_no_overflow(square):
    x = random(30, 20, dtype="float64")
    x[0, 0], x[1, 0] = np.inf, np.nextafter(2.0**128 - 2.0**103, 0)
    assert_same_bits(square[0](x), square[0](x.astype("float32")))


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


A, B, Y = zeros(5, 4), zeros(5, 2), zeros(5, 2)
WRONG_CALLS = [
    (
        [zeros(5, 3), B],
        [Y],
        "SHAPE",
        r"input 1 has shape \(5, 3\), but the model takes \(batch, 4\)",
    ),
    ([A.T, B.T], [Y.T], "SHAPE", 'load with axes="reversed"'),
    ([A, zeros(6, 2)], [Y], "SHAPE", r"input 2 has shape \(6, 2\).* batch of shape \(5\)"),
    ([A, B], [zeros(2, 5)], "SHAPE", r"output 1 has shape \(2, 5\), but the result has \(5, 2\)"),
    ([A[:1], B[:1]], [zeros(2)], "SHAPE", r"output 1 has shape \(2\)"),
    ([A.astype("int32"), B], [Y], "DTYPE", "input 1 is int32, but the model takes real32"),
    ([A, B], [Y.astype("int32")], "DTYPE", "output 1 is int32"),
    ([A], [Y], "ARGUMENT", 'no input for "b"'),
    ([A, B, B], [Y], "ARGUMENT", 'has 3 inputs, but the model takes only "a", "b"'),
    ([A, B], [Y, Y], "ARGUMENT", 'has 2 outputs, but the model returns 1: "output"'),
    ([A, ("c", B)], [Y], "KEY", 'input 2 has the key "c", but the model takes "a", "b"'),
    ([("a", A), ("a", A)], [Y], "KEY", 'input 2 repeats the key "a"'),
    ([A, B], [("y", Y)], "KEY", 'the key "y", but the model returns "output"'),
]


@pytest.mark.parametrize("inputs, outputs, status, message", WRONG_CALLS)
def test_a_wrong_call_says_what_was_found_and_expected(load, inputs, outputs, status, message):
    model = load(formula("self.f(a) + self.g(b)", "a, b", f=nn.Linear(4, 2), g=nn.Linear(2, 2)))
    with pytest.raises(ferrule.Error, match=message) as refusal:
        forward(model, inputs, outputs)
    assert refusal.value.status == Status[status] and not Y.any()


def test_concatenated_inputs_may_split_their_width_anyhow_but_must_fill_it(load):
    module = formula("self.f(torch.cat([b, a], 1))", "a, b", f=nn.Linear(20, 2))
    model, x = load(module), random(30, 20)
    for cut in (0, 1, 17):
        assert_close(model(x[:, cut:], x[:, :cut]), in_torch(module.f, x))
    with pytest.raises(ferrule.Error, match=r"together they must make \(batch, 20\)"):
        model(x, x)
