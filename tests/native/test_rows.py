"""Graphs whose rows are independent become direct variants, which give what NumPy gives."""

import numpy as np
import pytest

from ferrule._native import probe, rows
from ferrule._native.builders import products, reductions, shapes
from ferrule._native.format import UNBOUNDED, Data, PortFlag, VariantFlag
from ferrule._native.ir import Graph, Input, Program, scans
from ferrule._native.ir import primitives as p
from ferrule._native.ir.sizes import lone_factor
from ferrule._native.passes.axes import independent
from native.calls import assert_close, assert_same_bits, random
from native.plans import whole_plan


def program_of(function, *shapes, dtype="float64"):
    """Names in the shapes are symbols."""
    graph = Graph()
    names = dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str))
    symbols = {name: graph.conditions.symbol(name, 3) for name in names}
    inputs = [
        graph.input(f"x{i}", dtype, [symbols.get(n, n) for n in shape])
        for i, shape in enumerate(shapes)
    ]
    result = function(*inputs)
    return Program(graph, tuple(Input(x["key"], x) for x in inputs), {"y": result}).rewritten()


def weight(x, *shape):
    return x.graph.weight(f"w{shape}", lambda: random(*shape, dtype=x.dtype, seed=sum(shape)))


def layer(x, count):
    return products.linear(x, weight(x, count, x.shape[-1]), weight(x, count))


def index(x, values):
    return x.graph.constant(values, "int64")


def run(program, *arrays):
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    expected = program.evaluate(inputs)["y"]
    found = np.full(expected.shape, np.nan, expected.dtype)
    with probe.opened(whole_plan(lambda data: rows.whole(program, data))) as plan:
        probe.run_plan(plan, inputs, {"y": found})
    return found, expected


def convolved(x, spacing, groups):
    y = p.conv(x, weight(x, 6, 4 // groups, 3), [2], [(2, 1)], [spacing], groups)
    return y + p.reshape(weight(x, 6), [6, 1])


NARROW = {
    "layers": lambda x: layer(p.apply("relu", layer(x, 20)), 3),
    "a weight for each level": lambda x: (
        products.einsum("bck,cok->boc", [x, weight(x, 4, 5, 9)]) + weight(x, 5, 4)
    ),
    "a bias that varies with the level": lambda x: layer(x, 5) + weight(x, 4, 5),
    "two varying factors": lambda x: products.matmul(x, shapes.transpose(x)),
    "the batch inside an axis": lambda x: shapes.transpose(
        p.reshape(
            layer(p.reshape(shapes.transpose(x, 0, 1), [4 * x.shape[0], 9]), 2), [4, x.shape[0], 2]
        ),
        0,
        1,
    ),
    "convolution": lambda x: convolved(x, 1, 1),
    "dilated groups": lambda x: convolved(x, 2, 2),
    "choices": lambda x: p.apply("where", (x > 0) & (p.cast(x, "float32") < 1), x, 2.5),
    "moves": lambda x: p.update(
        shapes.flip(x, 2),
        shapes.full(x.graph, [x.shape[0], 2, 3], 7, x.dtype),
        [0, 1, 1],
        [1, 1, 3],
    ),
    "gather": lambda x: p.gather(x, index(x, [[[8, 0, 0, 3]]]), 2),
    "scatter": lambda x: p.scatter("sum", x, index(x, [[[2], [0], [2], [2]]]), 1, 4),
    "norm": lambda x: reductions.variance(x, [1, 2]) + reductions.reduce("max", x, [1]),
}


@pytest.mark.parametrize("name", NARROW)
def test_narrow_work_is_right_and_has_the_same_bits_in_any_batch(name):
    program, x = program_of(NARROW[name], ["batch", 4, 9]), random(37, 4, 9, dtype="float64")
    found, expected = run(program, x)
    assert_close(found, expected)
    assert_same_bits(run(program, x[5:6])[0], found[5:6])
    assert [symbol.name for symbol in independent(program)] == ["batch"]


def test_a_dense_layer_takes_its_bias_and_its_activation_in_one_step():
    steps = rows.whole(program_of(NARROW["layers"], ["batch", 9]), Data()).steps
    assert [(step.kind, step.op) for step in steps] == [("dense", "relu"), ("dense", "plain")]


def test_batch_axes_merge_in_a_result_and_an_input_may_lack_some():
    program = program_of(lambda x, s: shapes.flatten(x * s, 0, 1), ["a", "b", 3], ["b", 1])
    assert_close(*run(program, random(5, 7, 3, dtype="float64"), random(7, 1, dtype="float64")))


@pytest.mark.parametrize("widths", [(1, 7, 1), (4, 2, 3), (9, 0, 0)])
def test_inputs_that_are_only_joined_may_split_their_width_in_any_way(widths):
    def joined(*parts):
        x = p.concat(parts, 1)
        return products.linear(x, weight(x, 2, 9))

    program = program_of(joined, ["batch", "u"], ["batch", "v"], ["batch", "w"])
    assert all(port.flags & PortFlag.JOINED for port in rows.whole(program, Data()).inputs)
    assert_close(*run(program, *(random(6, n, dtype="float64", seed=n) for n in widths)))


def test_conditions_on_the_batch_become_bounds_or_rule_the_variant_out():
    program = program_of(lambda x: x + 1, ["batch", 3])
    conditions, batch = program.graph.conditions, program.inputs[0].node.shape[0]
    conditions.require_different(batch, 1)
    variant = rows.whole(program, Data())
    assert (variant.flags, variant.most_batch) == (VariantFlag.SKIPS_ONE, UNBOUNDED)
    conditions.require_at_least(2 * batch, 5)
    conditions.require_at_least(301, 3 * batch)
    variant = rows.whole(program, Data())
    assert (variant.least_batch, variant.most_batch) == (3, 100)
    conditions.require_equal(batch % 3, 0)
    assert rows.whole(program, Data()) is None


def test_a_layer_that_lacks_a_batch_axis_is_not_repeated_along_it():
    def conditioned(x, condition):
        return x * products.linear(condition, weight(x, 3, 9))

    for shape, is_direct in ([1, 9], False), (["batch", 9], True):
        program = program_of(conditioned, ["batch", 3], shape)
        assert (rows.whole(program, Data(), only_if_quicker=True) is not None) == is_direct


def test_a_long_sum_is_accurate():
    def total(x):
        return reductions.total(p.concat([x, x], 1), [1])

    program = program_of(total, ["batch", 10_000], dtype="float32")
    found, expected = run(program, 101325 + random(3, 10_000))
    np.testing.assert_allclose(found, expected, rtol=3e-7)


def running_sum(x):
    def turn(carried, items):
        return [carried[0] + items[0]], [carried[0] + items[0]]

    return scans.scan(turn, [shapes.select(x, 0, 0)], [x])[1][0]


MIXING = {
    "a mean": lambda x: x - reductions.mean(x, [0]),
    "the count": lambda x: x * x.shape[0],
    "the place": lambda x: x + p.cast(shapes.positions(x, 0), x.dtype),
    "a flip": lambda x: shapes.flip(x, 0),
    "a reshape": lambda x: p.reshape(shapes.transpose(x), x.shape) + x,
    "pairs": lambda x: products.matmul(x, shapes.transpose(x)),
    "a scan": running_sum,
    "two batches": lambda x: p.concat([x, x], 0),
}


@pytest.mark.parametrize("name", MIXING)
def test_rows_that_meet_are_not_independent(name):
    program, data = program_of(MIXING[name], ["batch", 4]), Data()
    assert independent(program) == [] and rows.whole(program, data) is None
    assert data.size == Data().size


def test_rows_stay_independent_through_work_that_is_left_to_the_tensor_executor():
    def field(x):
        y = p.conv(x, weight(x, 2, 3, 3, 3), [1, 1], [(0, 0)] * 2, [1, 1])
        return running_sum(shapes.transpose(y, 0, 2))

    program = program_of(field, ["batch", 3, "height", "width"])
    assert independent(program) == [lone_factor(program.inputs[0].node.shape[0])]
    assert rows.whole(program, Data()) is None
