"""Noise has the right distribution, never repeats, and follows `noise_key`."""

import math

import numpy as np
import pytest

from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Graph, Input, Program
from ferrule._native.ir import primitives as p
from ferrule._native.passes import axes, noise
from native.statistics import assert_distributed, assert_unrelated, normal_share


def drawing(distribution, dtype, keyed=0, shape=lambda rows: (rows, 50), finish=lambda x, rows: x):
    graph = Graph()
    rows = graph.conditions.symbol("rows")
    draws = [graph.random(distribution, dtype, shape(rows), draw) for draw in (0, 1)]
    results = {key: finish(draw, rows) for key, draw in zip("ab", draws)}
    inputs = (Input("x", graph.input("x", dtype, [rows])),)
    return noise.expand(Program(graph, inputs, results), keyed)


def state(seed):
    return {noise.SEED: np.array(seed), noise.DRAWS: np.array(0)}


def by_key(program, keys, seed=1):
    return program.evaluate({"x": np.zeros(len(keys)), "noise_key": np.array(keys)}, state(seed))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize(
    ("distribution", "share_below"), [("uniform", lambda x: x), ("normal", normal_share)]
)
def test_draws_are_independent_across_elements_rows_draws_calls_and_seeds(
    distribution, share_below, keyed, dtype
):
    program, stream = drawing(distribution, dtype, keyed), state(1)
    first, second, reseeded = (
        program.evaluate({"x": np.zeros(2000), "noise_key": np.arange(2000) + start}, each)
        for start, each in ((0, stream), (2000, stream), (0, state(2)))
    )
    a = first["a"]
    assert a.dtype == dtype
    assert_distributed(a, share_below)
    for other in (first["b"], second["a"], reseeded["a"]):
        assert_unrelated(a, other)
    assert_unrelated(a[1:], a[:-1])
    assert_unrelated(a[:, 1:], a[:, :-1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal_noise_has_its_tails(dtype):
    values = drawing("normal", dtype).evaluate({"x": np.zeros(20_000)}, state(3))["a"]
    for bound in (3, 4):
        expected = values.size * math.erfc(bound / math.sqrt(2))
        assert abs((np.abs(values) > bound).sum() - expected) < 4 * math.sqrt(expected)


def test_a_saved_state_repeats_the_draws_that_followed_it():
    program, stream, x = drawing("normal", "float32"), state(1), {"x": np.zeros(3)}
    program.evaluate(x, stream)
    saved = dict(stream)
    assert np.array_equal(program.evaluate(x, stream)["a"], program.evaluate(x, saved)["a"])


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"shape": lambda n: (2, n, 5), "finish": lambda x, n: p.permute(x, [1, 0, 2])},
        {"shape": lambda n: (n * 4, 3), "finish": lambda x, n: p.reshape(x, [n, 12])},
    ],
)
def test_a_row_with_a_key_draws_the_same_in_any_batch(layout):
    program = drawing("normal", "float32", True, **layout)
    whole = by_key(program, [7, -1, 2**40, 3])["a"]
    assert np.array_equal(by_key(program, [3, 7])["a"], whole[[3, 0]])
    assert np.unique(whole).size == whole.size
    assert not program.updates and axes.independent(program)


@pytest.mark.parametrize(
    "layout",
    [
        {"shape": lambda n: (5,), "finish": lambda x, n: p.expand(x, [n, 5])},
        {"shape": lambda n: (n * 4,), "finish": lambda x, n: p.reshape(x, [4, n])},
    ],
)
def test_a_key_is_refused_where_rows_have_no_noise_of_their_own(layout):
    with pytest.raises(NotLowerable, match="noise_key"):
        drawing("uniform", "float32", True, **layout)


def test_a_key_for_each_cell_gives_a_tile_the_noise_of_the_whole_field():
    graph = Graph()
    height, width = map(graph.conditions.symbol, ("height", "width"))
    inputs = (Input("x", graph.input("x", "float32", [height, width])),)
    results = {"a": graph.random("normal", "float32", [width, 2, height], 0)}
    program, keys = noise.expand(Program(graph, inputs, results), 2), np.arange(20).reshape(4, 5)
    whole, tile = (
        program.evaluate({"x": k, "noise_key": k}, state(1))["a"] for k in (keys, keys[1:3, 2:])
    )
    assert np.array_equal(tile, whole[2:, :, 1:3])
