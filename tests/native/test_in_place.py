"""Large calls read and write the caller's arrays where they lie, and keep every promise."""

import numpy as np
import pytest
import torch

import ferrule
from native.calls import (
    SPECIAL,
    assert_close,
    assert_native,
    assert_same_bits,
    formula,
    forward,
    in_torch,
    random,
)
from native.test_large_calls import growth_below

#: One that is computed whole, and one that goes in chunks.
ROWS = [3, 400]
WIDTH = 300

CHAINS = [
    "(x * x - y).clamp(-1.0, 2.0) / y",
    "torch.where(x < y, x * 3, -y).abs().sqrt() + x.floor()",
    "a = x + y; (a * a).tanh() * a - a.relu()",
    "x.nan_to_num() * y[:, :1] + y[0]",
    "x.flip(1)",
    "torch.cat([x[:, ::2], y], 1)",
    "x.cumsum(1)",
]


def awkward(rows, dtype="float32", seed=0):
    """With NaNs of both signs among its special values."""
    x = random(rows, WIDTH, dtype=dtype, seed=seed)
    special = [*SPECIAL, -np.nan]
    places = np.random.default_rng(seed).integers(x.size, size=10 * len(special))
    x.flat[places] = special * 10
    return x


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("code", CHAINS)
def test_a_result_has_the_same_bits_in_place_as_through_a_copy(load, code, dtype):
    module = formula(code, "x, y")
    model = load(module)
    for rows in ROWS:
        x, y = awkward(rows, dtype), awkward(rows, dtype, seed=1)
        assert_native(model, module, x, y)
        result = model(x, y)
        transposed = np.empty_like(result, order="F")
        forward(model, [np.asfortranarray(x), np.asfortranarray(y)], [transposed])
        assert_same_bits(result, np.ascontiguousarray(transposed))
        nans = result[np.isnan(result)]
        assert_same_bits(nans, np.full_like(nans, np.nan))


def test_an_element_has_the_same_bits_in_a_long_line_as_in_a_short_one(load):
    model = load(formula(CHAINS[1], "x, y"))
    x, y = awkward(9), awkward(9, seed=1)
    assert_same_bits(model(x[:1, :20].copy(), y[:1, :20].copy()), model(x, y)[:1, :20].copy())


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("code", ["x.flip(1)", "x.roll(1, 0) + x", "x - x.mean(1, True)"])
def test_an_output_may_be_the_input_itself(load, code, rows):
    model, x = load(formula(code)), random(rows, WIDTH)
    expected = model(x)
    forward(model, [x], [x])
    assert_same_bits(x, expected)


@pytest.mark.parametrize("rows", ROWS)
def test_of_two_results_in_one_array_the_later_is_not_spoilt(load, rows):
    model = load(formula("a = x * 2; a, a.flip(1) + a"))
    x, both = random(rows, WIDTH), np.empty((rows, WIDTH), "float32")
    forward(model, [x], [both, both])
    assert_same_bits(both, model(x)[1])


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(
    "code", ["x + 1, x.gather(1, i)", "x + 1, x[i[:, -1]]", "x + 1, x.index_add(0, i[:, -1], x)"]
)
def test_a_bad_last_index_leaves_every_output_alone(load, code, rows):
    module = formula(code, "x, i")
    model, x, index = load(module), random(rows, WIDTH), np.ones((rows, WIDTH), "int64")
    assert_native(model, module, x, index)
    index[-1, -1] = 10**6
    outputs = [np.full_like(x, 7) for _ in range(2)]
    with pytest.raises(ferrule.Error, match="out of range"):
        forward(model, [x, index], outputs)
    assert all((each == 7).all() for each in outputs)


def test_a_nan_in_one_chunk_hides_a_large_value_in_another_from_a_guard(load):
    module = formula("if x.max() > 50:\n    raise ValueError('too large')\nx * 2")
    model, x = load(module), random(4000, WIDTH)
    x[-1, 0] = 99
    with pytest.raises(ferrule.Error, match="too large"):
        model(x)
    x[0, 0] = np.nan
    assert_native(model, module, x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extremes_lie_where_torch_finds_them_among_ties_and_nans(load, dtype):
    places = "x.argmax(1), x.argmin(1), x.argmax(), x.argmin(0), x.cummax(1)[1], x.cummin(0)[1]"
    module = formula(f"{places}, x.max(1)[0], x.cummax(0)[0], x.cummin(1)[0]")
    model = load(module)
    for x in (random(5, 1000, dtype=dtype).round(), awkward(40, dtype).round()):
        assert_native(model, module, x)


def test_a_long_mask_picks_its_elements_in_order(load):
    module = formula("x[x > 0.5], (x < -1).nonzero()")
    assert_native(load(module), module, random(50, WIDTH))


@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_shifts_by_any_count_match_torch(load, dtype):
    module = formula("i << n, i >> n", "i, n")
    values, counts = np.meshgrid([0, 1, -1, 77, -(2**31), 2**31 - 1], np.arange(-2, 70))
    arrays = values.astype(dtype), counts.astype(dtype)
    for found, expected in zip(load(module)(*arrays), in_torch(module, *arrays)):
        assert_same_bits(found, expected)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("bad", [-WIDTH - 1, WIDTH])
def test_a_bad_index_into_a_table_is_found_before_any_row_is_written(load, rows, bad):
    module = formula("self.table[i]", "i", table=torch.randn(WIDTH, WIDTH))
    model, index = load(module), np.arange(rows * 8).reshape(rows, 8) % WIDTH
    assert_native(model, module, index)
    index[-1, -1] = bad
    output = np.full((rows, 8, WIDTH), 7, "float32")
    with pytest.raises(ferrule.Error, match="out of range"):
        forward(model, [index], [output])
    assert (output == 7).all()


def test_a_guard_before_costly_work_needs_no_copy_of_the_results(load):
    code = "if i.max() > 5:\n    raise ValueError('too large')\n(x * i).sin().exp().tanh().cos()"
    module = formula(code, "x, i")
    model, x, factors = load(module), random(20_000, WIDTH), np.ones((20_000, 1), "float32")
    output = np.full_like(x, 7)
    forward(model, [x[:2], factors[:2]], [np.empty_like(x[:2])])
    factors[-1] = 6
    with pytest.raises(ferrule.Error, match="too large"):
        forward(model, [x, factors], [output])
    assert (output == 7).all()
    factors[-1] = 1
    with growth_below(10):  # The results take 23.
        forward(model, [x, factors], [output])
    assert_close(output, in_torch(module, x, factors))
