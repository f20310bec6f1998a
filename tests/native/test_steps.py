"""Sorting, running totals, casts and products are exact on each of the ways that they take."""

import numpy as np
import pytest
import torch
from torch import nn

from native.calls import SPECIAL, assert_native, assert_same_bits, formula, in_torch, random

#: Few and many lines, short and long, and across the ends of vectors and strips.
SHAPES = [(1, 7), (3, 64), (17, 65), (37, 300), (70, 33), (2, 5000), (19, 4200)]
DTYPES = ["float32", "float64", "int64"]


def with_ties(shape, dtype):
    """Half of it has only a few values, and some of those are special."""
    x, generator = random(*shape, dtype="float64"), np.random.default_rng(1)
    if dtype == "int64":
        x, few = (x * 1e18).astype(dtype), np.array([-(2**63), 2**63 - 1, 0, 1, -1])
    else:
        x, few = x.astype(dtype), np.array([*SPECIAL, -np.nan, 1, -1], dtype)
    return np.where(generator.random(shape) < 0.5, x, generator.choice(few, shape))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("ranks", ["0, x.size(A)", "0, 1", "2, 3", "x.size(A) // 2, 1"])
def test_any_ranks_are_those_of_a_stable_sort(load, ranks, axis, descending):
    code = f"x.sort(stable=True, dim=A, descending={descending})[1].narrow(A, {ranks})"
    module = formula(code.replace("A", str(axis)))
    model = load(module)
    for dtype in DTYPES:
        for shape in SHAPES:
            x = with_ties(shape if axis else shape[::-1], dtype)
            np.testing.assert_array_equal(model(x), in_torch(module, x), f"{dtype} {shape}")


@pytest.mark.parametrize("dtype", DTYPES)
def test_running_totals_have_the_bits_of_a_loop_in_64_bits(load, dtype):
    model = load(formula("x.cumsum(0), x.cumsum(1), x.cumprod(0), x.cumprod(1)"))
    wide = "int64" if dtype == "int64" else "float64"
    for shape in SHAPES:
        x = (1 + random(*shape) * (9 if dtype == "int64" else 0.01)).astype(dtype)
        expected = [total(x, axis, wide) for total in (np.cumsum, np.cumprod) for axis in (0, 1)]
        for found, wanted in zip(model(x), expected):
            assert_same_bits(found, wanted.astype(dtype))


@pytest.mark.parametrize("axis", [0, 1])
def test_the_gradient_of_a_running_sum_runs_backwards(load, axis):
    model = load(formula(f"x.cumsum({axis})"))
    for shape in SHAPES:
        weights = random(*shape, dtype="float64")
        expected = np.flip(np.flip(weights, axis).cumsum(axis), axis)
        assert_same_bits(model.gradient(weights * 0, weights), expected)


def test_integers_of_any_size_divide_exactly(load):
    module = formula("torch.div(i, k, rounding_mode='floor'), i.fmod(k), i % k", "i, k")
    model, generator = load(module), np.random.default_rng(0)
    for bits in (4, 30, 50, 51, 53, 62):
        i = generator.integers(-(2**bits), 2**bits, 3000)
        k = generator.integers(1, 2**bits, 3000) >> generator.integers(bits, size=3000) | 1
        k *= generator.choice([-1, 1], 3000)
        i[::3] = i[::3] // k[::3] * k[::3] + generator.integers(-1, 2, 1000)
        for found, expected in zip(model(i, k), in_torch(module, i, k)):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_casts_of_lines_of_any_length_match_torch(load, dtype):
    module = formula("x.long(), x > 0, i.to(x.dtype), i > 0, m * x", "x, i, m")
    model = load(module)
    for length in (1, 7, 16, 17, 100):
        x = random(3, length, dtype=dtype) * 2 ** np.linspace(0, 60, length, dtype=dtype)
        i = with_ties((3, length), "int64")
        for found, expected in zip(model(x, i, i < 0), in_torch(module, x, i, i < 0)):
            assert_same_bits(found, expected)


def test_an_input_gives_the_same_bits_wherever_it_lies_and_is_left_alone(load):
    model = load(formula("y = x.clone(); y[:, 0] = x.sum(1); y + x.cumsum(1)"))
    x = random(3000, 90)
    kept, expected = x.copy(), model(np.asfortranarray(x))
    misaligned = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    misaligned[:] = x
    for each in (x, misaligned, np.repeat(x, 2, 1)[:, ::2], x):
        assert_same_bits(model(each), expected)
    assert_same_bits(x, kept)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_across_two_batches_has_the_same_bits_in_any_part(load, dtype):
    module = formula("a @ b.t()", "a, b")
    model = load(module)
    for depth in (3, 64, 700):
        a, b = random(101, depth, dtype=dtype), random(600, depth, dtype=dtype, seed=1)
        assert_native(model, module, a, b)
        for rows, columns in [(1, 600), (2, 1), (7, 17), (101, 130)]:
            assert_same_bits(model(a[-rows:], b[-columns:]), model(a, b)[-rows:, -columns:])


@pytest.mark.parametrize(
    ("taps", "options", "activation"),
    [
        ((3, 3), {}, nn.ReLU),
        ((7, 7), {}, nn.Tanh),
        ((2, 5), {"dilation": (1, 2)}, nn.Identity),
        ((3, 3), {"stride": (1, 2), "padding": 1}, nn.Identity),
        ((2, 3, 3), {"padding": (0, 1, 1)}, nn.SiLU),
    ],
)
def test_a_depthwise_cell_has_the_same_bits_in_a_row_as_in_a_field(load, taps, options, activation):
    conv = getattr(nn, f"Conv{len(taps)}d")(3, 3, taps, groups=3, **options)
    module = torch.jit.script(nn.Sequential(conv, activation()))
    model = load(module)
    for grid in [(9, 11), (13, 24), (18, 83), (50, 140)]:
        x = random(2, 3, *(3, *grid)[-len(taps) :])
        x[0, 1, ..., 1, 5] = np.inf
        assert_native(model, module, x)
        first_row = model(x[..., : taps[-2], :])[..., :1, :]
        assert_same_bits(first_row, model(x)[..., :1, :])


@pytest.mark.parametrize("width", [2, 3, 5, 8])
def test_distances_between_all_pairs_match_torch_and_have_the_bits_of_any_part(load, width):
    code = "(x[:, None] - self.points).pow(2).sum(2).sqrt().topk(3, largest=False)[0]"
    module = formula(f"assert x.dim() == 2; {code}", points=torch.randn(70, width))
    model, x = load(module), random(50, width)
    assert_native(model, module, x)
    assert_same_bits(model(x[-1:]), model(x)[-1:])


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize(("count", "width"), [(16, 9), (37, 40), (1100, 12), (50, 700)])
def test_distances_to_many_points_keep_the_digits_of_their_differences(load, count, width, dtype):
    points, x = (1e4 + random(n, width, dtype=dtype, seed=n) for n in (count, 101))
    x[0], x[1, 3], x[2, 5] = points[7], np.nan, np.inf
    code = "torch.cdist(x, self.points), ((y[None] - x[:, None]) ** 2).sum(2)"
    model = load(formula(code, "x, y", points=torch.tensor(points)))
    lengths, squares = model(x, points)
    expected = ((x.astype(float)[:, None] - points) ** 2).sum(2)
    np.testing.assert_allclose(squares, expected, 30 * np.finfo(dtype).eps)
    np.testing.assert_allclose(lengths, expected**0.5, 30 * np.finfo(dtype).eps)
    for alone, among_all in zip(model(x[9:10], points), (lengths, squares)):
        assert_same_bits(alone, among_all[9:10])
