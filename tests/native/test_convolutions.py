"""A convolution's cell has the same bits however the shape of its call lets it be computed."""

import numpy as np
import pytest

from ferrule._native import probe
from ferrule._native.ir import Graph, Input, Program
from ferrule._native.ir import primitives as p
from native.random_graphs import tensor_plan
from native.random_networks import results_of


def check_convolution(seed, groups, channels, outputs):
    """Small grids and large ones take different kernels, and share their first cells."""
    random, graph = np.random.default_rng(seed), Graph()
    rank, dtype = seed % 3 + 1, ["float32", "float64"][seed % 2]
    taps, stride, dilation = (random.integers(1, most, rank).tolist() for most in (5, 4, 3))
    if seed % 4 == 1:
        stride = dilation = [1] * rank
    padding = [(pad, pad) for pad in random.integers(0, 4, rank).tolist()]
    symbols = [graph.conditions.symbol(f"axis{i}") for i in range(rank + 1)]
    x = graph.input("x", dtype, (*symbols, groups * channels))
    first = p.permute(x, [0, rank + 1, *range(1, rank + 1)])
    weight = random.normal(size=(groups * outputs, channels, *taps)) / channels
    y = first if seed % 4 == 0 else p.concat([first, first], 0)  # The second has adjacent cells.
    y = p.conv(y, graph.constant(weight, dtype), stride, padding, dilation, groups)
    program = Program(graph, (Input("x", x),), {"y": p.apply(["relu", "tanh"][seed // 2 % 2], y)})
    grid = (*random.integers(9, 13, rank - 1), random.integers(50, 150))
    field = random.normal(size=(2, *grid, groups * channels)).astype(dtype)
    corner = field[(slice(1), *[slice(8)] * rank)]
    found = []
    with probe.opened(tensor_plan(program)) as plan:
        for given in field, corner:
            expected = program.evaluate({"x": given})
            found.append(results_of(plan, {"x": given}, expected)["y"])
            np.testing.assert_allclose(found[-1], expected["y"], 0, 3e-5, err_msg=f"seed {seed}")
    geometry = zip(taps, stride, dilation, padding)
    counts = [(7 + pad - (n - 1) * apart) // step + 1 for n, step, apart, (pad, _) in geometry]
    shared = (0, slice(None), *map(slice, counts))
    assert found[0][shared].tobytes() == found[1][shared].tobytes(), seed


@pytest.mark.parametrize("counts", [(2, 1, 1), (16, 1, 1), (37, 1, 1), (1, 20, 40), (2, 3, 5)])
def test_a_corner_of_a_field_has_the_bits_of_the_whole(counts):
    for seed in range(12):
        check_convolution(seed, *counts)
