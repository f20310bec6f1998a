"""`simplify` saves work, and changes neither accuracy nor where NaN and infinity come out."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from derivatives.graphs import WIDTH, columns, inputs, linear, program_of, recurrence
from ferrule._native.ir import Check, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.evaluate import evaluate
from ferrule._native.ir.regions import zeros
from ferrule._native.ir.scans import scan
from ferrule._native.passes.simplify import simplify
from ferrule._native.passes.vjp import vjp

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(4, WIDTH))
WIDE, NARROW = RANDOM.normal(size=(64, WIDTH)), RANDOM.normal(size=(5, 64))


def work_of(program):
    """How often each operation is done in a call."""
    nodes = [node for node in in_order(program.roots) if not node.is_constant]
    names = (node.attributes.get("function", node.op) for node in nodes)
    return Counter(name for name in names if name not in ("input", "reshape", "expand", "part"))


def simplified(function, rows=ROWS, rtol=1e-12):
    (x,) = inputs("x", width=rows.shape[1], dtype=rows.dtype.name)
    program = program_of([x], y=function(x))
    simple = simplify(program)
    found, expected = (each.evaluate({"x": rows})["y"] for each in (simple, program))
    np.testing.assert_allclose(found, expected, rtol)
    return simple


def test_exact_identities_go():
    def function(x):
        x = p.detach(p.variable(x)) * 1 + 0
        return p.apply("where", x.graph.constant(True), -(x / -1), x * x) + -p.apply("tanh", x)

    assert work_of(simplified(function)) == {"tanh": 1, "sub": 1}


def test_adding_zero_stays_where_it_decides_the_sign_of_an_infinity():
    simplified(lambda x: 1 / ((x + 0) * 3), np.array([[-0.0, 0.0]]))


def test_multiplying_by_zero_stays():
    simplified(lambda x: x * 0 + (x - x), np.array([[np.inf, np.nan, 1.0]]))


def test_a_recurrence_over_columns_reads_each_where_it_was_made():
    def function(x):
        result = p.update(zeros(x), columns(x, 0, 1), (0, 0))
        for k in range(1, WIDTH):
            result = p.update(result, columns(result, k - 1, 1) * columns(x, k, 1), (0, k))
        return result

    assert work_of(simplified(function)) == {"slice": WIDTH, "mul": WIDTH - 1, "concat": 1}


def test_selecting_from_a_stack_gives_what_was_stacked():
    def function(x):
        both = p.concat([p.reshape(y, (1, *x.shape)) for y in (x * x, p.apply("sin", x))], 0)
        return p.narrow(p.permute(both, (1, 2, 0)), 2, 1, 1)

    assert work_of(simplified(function)) == {"sin": 1}


def test_a_value_that_is_split_and_joined_again_is_left_alone():
    assert not work_of(simplified(lambda x: p.concat([columns(x, 0, 2), columns(x, 2, 4)], 1)))


RUNS = st.tuples(st.integers(0, 11), st.integers(1, 12), st.sampled_from([1, 1, 1, 2, -1]))


@given(st.lists(st.tuples(st.sampled_from("ujrt"), RUNS, st.integers(1, 3)), max_size=8))
def test_any_chain_of_moves_keeps_its_values(moves):
    def function(x):
        values = [x, zeros(x) + 1, x * x]
        for move, (start, count, step), back in moves:
            count = min(count, len(range(start, 12 if step > 0 else -1, step)))
            last, run = values[-1], columns(values[-back], start, count, step)
            if move == "u":
                values.append(p.update(last, run, (0, (12 - count) // back)))
            elif move == "j":
                values.append(p.concat([columns(last, 0, 12 - count), run], 1))
            elif move == "r":
                values.append(p.update(last, run, (0, start), (1, step)))
            else:
                cube = p.permute(p.reshape(last, (x.shape[0], 3, 4)), (2, 0, 1))
                cube = p.permute(p.narrow(cube, 0, 3, 4, -1), (1, 0, 2))
                values.append(p.reshape(cube, x.shape))
        return p.concat([values[-1], columns(values[-1], 3, 5), columns(values[-2], 7, 1)], 1)

    simplified(function, np.arange(24.0).reshape(2, 12))


def test_factors_are_folded_into_weights():
    def function(x):
        return linear(x * 0.3 / x.graph.constant(ROWS[0]), WIDE) * x.graph.constant(NARROW[0]) * 3

    assert work_of(simplified(function)) == {"contract": 1}


def test_factors_are_folded_into_a_convolution():
    def function(x):
        field = p.reshape(x, (x.shape[0], 2, 3)) * x.graph.constant([[2.5], [0.3]])
        taps = x.graph.constant(WIDE[:4].reshape(4, 2, 3))
        return p.conv(field, taps, [1], [(1, 1)], [1]) / x.graph.constant(ROWS[:, :1])

    assert work_of(simplified(function)) == {"conv": 1}


def test_adjacent_layers_become_one_and_still_turn_infinity_into_nan():
    rows = ROWS.copy()
    rows[1, 2], rows[2, 0] = np.inf, np.nan
    simple = simplified(lambda x: p.apply("tanh", linear(linear(x, WIDE) * 0.1, NARROW)), rows)
    assert work_of(simple)["contract"] == 1
    assert np.isnan(simple.evaluate({"x": rows})["y"]).all(1).tolist() == [False, True, True, False]


def test_layers_that_pass_an_infinity_on_stay_apart():
    rows = np.full((1, WIDTH), np.inf)
    assert work_of(simplified(lambda x: linear(linear(x, abs(WIDE)), abs(NARROW)), rows)) == {
        "contract": 2
    }


def test_a_bottleneck_stays():
    assert work_of(simplified(lambda x: linear(linear(x, WIDE[:2]), WIDE[:, :2])))["contract"] == 2


def test_exact_differences_of_pressures_stay_exact():
    pressures = (1e5 + ROWS).astype(np.float32)
    differences = np.tile(np.eye(WIDTH)[1:] - np.eye(WIDTH)[:-1], (13, 1))[:64].astype(np.float32)
    after = NARROW.astype(np.float32)
    simplified(lambda x: linear(linear(x, differences) * 0.3, after), pressures, 1e-5)
    simplified(lambda x: linear((x - 1e5) / 3, WIDE.astype(np.float32)), pressures, 1e-5)


def test_zeros_are_not_multiplied_by_finite_weights():
    simple = simplified(lambda x: linear(p.concat([zeros(x, (x.shape[0], 58)), x], 1), NARROW))
    assert work_of(simple) == {"contract": 1}


@pytest.mark.parametrize(("factor", "is_current"), [(2.0, True), (np.inf, False)])
def test_a_folding_assumes_only_that_a_weight_is_finite(factor, is_current):
    simple = simplified(lambda x: linear(x * 0.3, x.graph.weight("w", WIDE.copy)))
    graph, values = simple.graph, {simple.graph.weight("w", WIDE.copy): WIDE * factor}
    with np.errstate(invalid="ignore"):
        evaluate(graph.assumed, values, {})
    assert all(np.array_equal(values[x], graph.value(x)) for x in graph.assumed) == is_current


def test_a_gradient_runs_the_forward_scan_once():
    def function(x):
        y = p.apply("sin", recurrence(x, x * x, False))
        return vjp([y], [x], [x])[0] + y

    assert work_of(simplified(function))["scan"] == 2


def test_a_scan_loses_what_nothing_needs():
    def function(x):
        def turn(carried, items):
            return [carried[0] + items[0], carried[1] * items[1]], [carried[1], carried[0]]

        sequence, first = p.permute(x, (1, 0)), zeros(x, x.shape[:1])
        return scan(turn, [first, first], [sequence, sequence * sequence])[1][1]

    (loop,) = [node for node in in_order(simplified(function).roots) if node.op == "scan"]
    assert len(loop.inputs) == 2 and len(loop["body"].nodes) == len(loop["body"].emitted) == 1


def test_only_checks_that_cannot_fail_go():
    (x,) = inputs("x")
    always, never = (p.expand(x.graph.constant(value), x.shape) for value in (True, False))
    checks = Check(always, "always"), Check(never, "never"), Check(x > 0, "depends")
    simple = simplify(replace(program_of([x], y=x), checks=checks))
    assert [check.message for check in simple.checks] == ["never", "depends"]
