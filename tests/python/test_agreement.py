"""Results are compared column by column, and only rounding is excused."""

import subprocess
import sys

import numpy as np
import pytest

from ferrule._values.agreement import SINGLE_PRECISION, find_disagreement, measure

AIR = np.array([[101325, 1e-8], [85000, 3e-8], [50000, 0]], "float32")


def compare(found, expected, **options):
    return find_disagreement({"y": np.asarray(found)}, {"y": np.asarray(expected)}, **options)


def test_a_small_column_is_judged_on_its_own_scale():
    assert compare(AIR * np.float32(1 + 1e-6), AIR) == ""
    dry = AIR * np.array([1, 0], "float32")
    assert (
        compare(dry, AIR)
        == '"y" is off by 3e-08 in feature [1], where its largest magnitude is 3e-08'
    )
    np.testing.assert_array_equal(measure(dry, AIR), [[0, AIR[1, 1]], [101325, AIR[1, 1]]])


def test_a_lone_axis_is_one_row_unless_it_is_said_to_hold_rows():
    assert compare([1.0, 0.0], [1.0, 1e-13])
    assert not compare([1.0, 0.0], [1.0, 1e-13], row_axes=[0])


def test_the_coarsest_kind_sets_the_tolerance():
    assert compare(1 + 1e-7, 1.0)
    assert not compare(1 + 1e-7, 1.0, epsilon=SINGLE_PRECISION)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_agrees_only_with_itself(odd):
    assert not compare([[odd], [1.0]], [[odd], [1.0]])
    assert compare([[odd], [1.0]], [[1.0], [1.0]])
    assert compare([[1.0], [1.0]], [[odd], [1.0]])
    assert compare([[odd], [2.0]], [[odd], [1.0]])


def test_types_shapes_and_integers_must_be_the_same():
    assert compare(AIR.astype(float), AIR) == '"y" is float64 [3, 2], not float32 [3, 2]'
    assert compare(AIR[:2], AIR)
    assert compare([2**60], [2**60 + 1])
    assert not compare(AIR[:0], AIR[:0])


def test_cancellation_is_excused_but_a_lost_small_value_is_not():
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(1, 300)).astype("f4"), random.normal(size=(300, 20000))
    weights = weights.astype("f4")

    def layer(x):
        return {"y": np.maximum(x @ weights, 0), "small": np.expm1(x * np.float32(1e-8))}

    def rerun(nudge):
        return layer(nudge(x))

    reordered = {"y": np.maximum((x[:, ::-1].T * weights[::-1]).sum(0, keepdims=True), 0)}
    assert find_disagreement(reordered, layer(x))
    assert not find_disagreement(reordered, layer(x), rerun)
    assert find_disagreement({"small": np.exp(x * np.float32(1e-8)) - 1}, layer(x), rerun)


def test_a_reference_that_does_not_repeat_excuses_nothing():
    assert compare([1.0], [2.0], rerun=lambda nudge: {"y": np.array([5.0])})


def test_it_needs_no_torch():
    code = (
        "import sys, numpy; from ferrule._values.agreement import find_disagreement as f;"
        "x = numpy.ones(2); assert f({0: x}, {0: 2 * x}, lambda nudge: {0: 2 * nudge(x)});"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
