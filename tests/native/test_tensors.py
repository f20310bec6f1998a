"""The tensor executor gives what NumPy gives for any graph, and keeps its promises."""

import numpy as np
import pytest

import ferrule
from ferrule._native import probe
from ferrule._native.ir import Check, Graph, Input, Program
from ferrule._native.ir import primitives as p
from native.random_graphs import CALLS, RandomGraph, tensor_plan


def results_of(plan, inputs, like):
    found = {key: np.full(value.shape, 7, value.dtype, "F") for key, value in like.items()}
    probe.run_plan(plan, inputs, found)
    return found


def check_random_graph(seed):
    made = RandomGraph(seed)
    program, tolerance = made.program, 2e-4 if made.dtype == "float32" else 1e-11
    compared = 0
    with probe.opened(tensor_plan(program)) as plan:
        for batch, grid in CALLS:
            inputs = made.arrays(batch, grid)
            try:
                expected = program.evaluate(inputs)
            except ValueError:
                continue
            found = results_of(plan, inputs, expected)
            for key, value in expected.items():
                scale = tolerance * max(np.abs(value[np.isfinite(value)]).max(initial=0), 1)
                np.testing.assert_allclose(found[key], value, 0, scale, err_msg=f"seed {seed}")
            last = dict([list(expected.items())[-1]])
            for key, alone in results_of(plan, inputs, last).items():
                assert alone.tobytes() == found[key].tobytes(), seed
            compared += 1
    assert compared, seed


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_random_graphs_agree_with_numpy(first):
    for seed in range(first, first + 50):
        check_random_graph(seed)


def test_an_empty_batch_may_leave_a_product_with_strides_of_zero():
    check_random_graph(1554)


@pytest.mark.slow
def test_many_more_random_graphs_agree_with_numpy():
    for seed in range(1000, 5000):
        check_random_graph(seed)


def program_of(function, dtype="float32", width=40):
    graph = Graph()
    x = graph.input("x", dtype, (graph.conditions.symbol("batch"), width))
    made = function(x)
    return Program(graph, (Input("x", x),), **made)


def test_a_failed_check_in_a_late_chunk_leaves_the_outputs_alone():
    program = program_of(lambda x: dict(results={"y": x * 2}, checks=(Check(x < 5, "too hot"),)))
    x, y = np.ones((9000, 40), np.float32), np.zeros((9000, 40), np.float32)
    x[-1, -1] = 6
    with probe.opened(tensor_plan(program)) as plan:
        with pytest.raises(ferrule.Error, match="too hot"):
            probe.run_plan(plan, {"x": x}, {"y": y})
        assert not y.any()
        probe.run_plan(plan, {"x": x[:-1]}, {"y": y[:-1]})
    assert (y[:-1] == 2).all()


@pytest.mark.parametrize("bad", [-1, 4, 2**40])
def test_an_index_out_of_range_is_an_error(bad):
    def look_up(index):
        return dict(results={"y": p.gather(index.graph.constant([[1.0, 2, 4, 8]]), index, 1)})

    y = np.zeros((1, 2))
    with probe.opened(tensor_plan(program_of(look_up, "int64", 2))) as plan:
        with pytest.raises(ferrule.Error, match="index is out of range"):
            probe.run_plan(plan, {"x": np.array([[0, bad]])}, {"y": y})
        assert not y.any()
        probe.run_plan(plan, {"x": np.array([[3, 1]], np.int32)}, {"y": y})
    assert y.tolist() == [[8, 2]]


def test_a_size_may_come_from_values():
    def counts(x):
        flat = p.reshape(x, [x.count])
        size = x.graph.measure(p.reshape(p.reduce("max", flat, [0]), ()) + 1)
        ones = p.expand(x.graph.constant(1), flat.shape)
        return dict(results={"y": p.scatter("sum", ones, flat, 0, size)}, measures=x.graph.measures)

    with probe.opened(tensor_plan(program_of(counts, "int64", 2))) as plan:
        for x in np.array([[0, 2], [2, 5]]), np.array([[1, 1], [0, 1]]):
            expected = np.bincount(x.ravel())
            np.testing.assert_array_equal(
                results_of(plan, {"x": x}, {"y": expected})["y"], expected
            )


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_of_large_values_is_accurate(axis):
    x = np.full((300_000, 2), 101325.3, np.float32)
    x = x if axis == 0 else x.T.copy()
    program = program_of(
        lambda x: dict(results={"y": p.reduce("sum", x, [axis])}), width=x.shape[1]
    )
    expected = x.astype(np.float64).sum(axis, keepdims=True).astype(np.float32)
    with probe.opened(tensor_plan(program)) as plan:
        np.testing.assert_allclose(results_of(plan, {"x": x}, {"y": expected})["y"], expected, 5e-7)


@pytest.mark.parametrize("grid", [(40, 37), (3, 900), (9, 12, 50)])
def test_deep_convolutions_take_their_channels_in_turns_and_give_a_cell_the_same_bits(grid):
    random, graph = np.random.default_rng(0), Graph()
    symbols = [graph.conditions.symbol(f"axis{i}") for i in range(len(grid))]
    x = y = graph.input("x", "float32", (1, 3, *symbols))
    for inputs, outputs in (3, 75), (75, 21), (21, 2):
        weight = random.normal(size=(outputs, inputs, *[3] * len(grid))) / inputs
        ones = [1] * len(grid)
        y = p.conv(y, graph.constant(weight * 0.3, "float32"), ones, [(1, 1)] * len(grid), ones)
        y = p.apply("tanh", y)
    program = Program(graph, (Input("x", x),), {"y": y})
    field = random.normal(size=(1, 3, *grid)).astype(np.float32)
    expected = program.evaluate({"x": field})
    with probe.opened(tensor_plan(program)) as plan:
        whole = results_of(plan, {"x": field}, expected)["y"]
        tile = results_of(plan, {"x": field[..., 5:22]}, {"y": whole[..., 5:22]})["y"]
    np.testing.assert_allclose(whole, expected["y"], 0, 1e-5)
    assert tile[..., 3:-3].tobytes() == whole[..., 8:19].tobytes()


def test_an_output_may_overlap_an_input_across_chunks():
    x = np.arange(9001 * 40, dtype=np.float32).reshape(-1, 40)
    expected = x[:-1] + 1
    with probe.opened(tensor_plan(program_of(lambda x: dict(results={"y": x + 1})))) as plan:
        probe.run_plan(plan, {"x": x[:-1]}, {"y": x[1:]})
    np.testing.assert_array_equal(x[1:], expected)


def check_long_rows(seed):
    random, graph = np.random.default_rng(seed), Graph()
    rank, dtype = int(random.integers(1, 4)), random.choice(["float32", "float64"]).item()
    groups, channels, outputs = map(int, random.choice([[1, 3, 9], [2, 2, 5], [1, 70, 17]]))
    taps, dilation = (random.integers(1, 4, rank).tolist() for _ in range(2))
    padding = [(pad, pad) for pad in random.integers(0, 2, rank).tolist()]
    grid = [*random.integers(7, 12, rank - 1), random.choice([32, 48, 64, 100, 800]) + seed % 7]
    symbols = [graph.conditions.symbol(f"axis{i}") for i in range(rank)]
    x = y = graph.input("x", dtype, (2, groups * channels, *symbols))
    if seed % 3 == 0:
        axis = int(random.integers(1, x.rank))
        y = p.narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    weight = random.normal(size=(groups * outputs, channels, *taps)) / channels
    y = p.conv(y, graph.constant(weight, dtype), [1] * rank, padding, dilation, groups)
    program = Program(graph, (Input("x", x),), {"y": p.apply(["relu", "tanh"][seed % 2], y)})
    field = random.normal(size=(2, groups * channels, *grid)).astype(dtype)
    expected = program.evaluate({"x": field})
    with probe.opened(tensor_plan(program)) as plan:
        whole = results_of(plan, {"x": field}, expected)["y"]
        np.testing.assert_allclose(whole, expected["y"], 0, 3e-5, err_msg=f"seed {seed}")
        if seed % 3:
            like = {"y": whole[..., : 20 - (grid[-1] - whole.shape[-1])]}
            tile = results_of(plan, {"x": field[..., :20]}, like)["y"]
            assert tile[..., :-1].tobytes() == like["y"][..., :-1].tobytes(), seed


def test_long_rows_of_a_convolution_have_the_bits_of_short_ones():
    for seed in range(40):
        check_long_rows(seed)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("columns", [2, 3, 4, 5])
def test_a_product_with_few_columns_gives_a_row_the_same_bits_in_any_batch(columns, dtype):
    random = np.random.default_rng(columns)
    weight, x = random.normal(size=(1, 71, columns)), random.normal(size=(23, 71)).astype(dtype)

    def narrow(x):
        rows = p.reshape(x, [x.shape[0], 71, 1])
        product = p.contract(rows, x.graph.constant(weight, dtype), [1])
        return dict(results={"y": p.apply("relu", product + 0.5)})

    expected = np.maximum(x @ weight[0] + 0.5, 0).astype(dtype)[:, None]
    with probe.opened(tensor_plan(program_of(narrow, dtype, 71))) as plan:
        whole = results_of(plan, {"x": x}, {"y": expected})["y"]
        last = results_of(plan, {"x": x[-1:]}, {"y": expected[-1:]})["y"]
    np.testing.assert_allclose(whole, expected, 0, 100 * np.finfo(dtype).eps)
    assert last.tobytes() == whole[-1:].tobytes()
