"""Sizes, their conditions, and the meaning of the primitives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule._native.errors import Misfit
from ferrule._native.ir import Graph, Input, Program, sizes
from ferrule._native.ir import primitives as p
from ferrule._native.ir.regions import Region, cuts_of
from ferrule._native.ir.scans import scan
from ferrule._native.ir.settled import keeps_conditions
from ferrule._native.ir.table import PRIMITIVES

STEPS = st.lists(st.tuples(st.sampled_from("+*/%mab"), st.integers(1, 7)), max_size=6)


def calculate(steps, a, b):
    total = a
    for op, n in steps:
        total = {
            "+": total + n - 4,
            "*": total * n,
            "/": total // n,
            "%": total % n,
            "m": sizes.larger(total, n),
            "a": total * a // (b + 1),
            "b": total - b,
        }[op]
    return total


@given(STEPS, st.integers(0, 40), st.integers(0, 40))
def test_formulas_agree_with_integers(steps, a, b):
    conditions = Graph().conditions
    formula = calculate(steps, conditions.symbol("a", a), conditions.symbol("b", b))
    expected = calculate(steps, a, b)
    assert conditions.hint(formula) == expected
    low, high = conditions.bounds(formula)
    assert low <= expected <= high


def test_a_layer_fixes_the_sum_of_joined_widths():
    graph = Graph()
    rows, more_rows, left, right = map(graph.conditions.symbol, "nmab")
    a, b = (
        graph.input("a", "float32", (rows, left)),
        graph.input("b", "float32", (more_rows, right)),
    )
    joined = p.concat([a, b], 1)
    graph.conditions.require_equal(joined.shape[1], 27)
    assert (joined.shape, b.shape) == ((rows, 27), (rows, 27 - left))
    assert 0 <= graph.conditions.hint(left) <= 27


def test_pooling_leaves_a_length_open_but_its_quotient_static():
    conditions = Graph().conditions
    length = conditions.symbol("length")
    conditions.require_equal((length - 2) // 2 * 16, 464)
    assert conditions.resolve((length - 2) // 2) == 29
    symbol = sizes.lone_factor(length)
    assert [n for n in range(99) if all(c.holds({symbol: n}) for c in conditions)] == [60, 61]


def test_an_example_that_does_not_fit_is_refused():
    conditions = Graph().conditions
    with pytest.raises(Misfit, match="extent 5 where the model needs 3"):
        conditions.require_equal(conditions.symbol("width", 5), 3)


def test_a_rewritten_scan_accumulates_backwards():
    graph = Graph()
    x = graph.input("x", "float64", (graph.conditions.symbol("turns"), 2))
    scale = graph.input("scale", "float64", ())
    zero = graph.constant(np.zeros(2))
    _, (sums,) = scan(lambda c, i: ([c[0] + i[0] * scale],) * 2, [zero], [x], reverse=True)
    program = Program(graph, (Input("x", x), Input("scale", scale)), {"y": sums}).rewritten()
    values = np.arange(8.0).reshape(4, 2)
    found = program.evaluate({"x": values, "scale": np.array(2.0)})["y"]
    np.testing.assert_array_equal(found, 2 * values[::-1].cumsum(0)[::-1])


def test_a_graph_assumes_only_what_it_has_looked_at_of_a_weight():
    graph = Graph()
    fact = p.apply("not_equal", graph.weight("w", np.array([1.0, 0.0]).copy) * 2, 0)
    assert graph.value(fact).tolist() == [True, False] and not graph.assumed
    graph.known(graph.constant(3) + 1)
    assert graph.known(fact).tolist() == [True, False] and graph.assumed == [fact]


def test_a_primitive_lacks_only_the_rules_that_no_pass_can_ask_for():
    for_changes = {"tangent", "adjoint", "stacked"}
    unasked = {
        "argsort": for_changes,
        "forest": {"stacked"},
        "scan": {"touched"},
        "part": {"adjoint", "stacked", "touched"},
        "rows": {"meaning", "touched", *for_changes},
        "tabulated": {"meaning", *for_changes},
        "exchange": {"meaning", "touched", *for_changes},
    }
    for name, row in PRIMITIVES.items():
        lacking = {part for part, rule in row._asdict().items() if rule is None}
        of_a_leaf = {"touched", *for_changes, *(["meaning"] if row.varies else [])}
        assert lacking == (of_a_leaf if row.family == "leaf" else unasked.get(name, set())), name


@pytest.mark.parametrize(
    ("op", "operands", "dtype", "shape", "attributes", "message"),
    [
        ("reshape", "x", "float32", (7,), {}, "counts of elements differ"),
        ("permute", "x", "float32", (2, 3), {"axes": (1, 0)}, r"must be float32\[3, 2\]"),
        ("permute", "x", "float32", (2, 2), {"axes": (0, 0)}, "each axis once"),
        ("expand", "x", "float32", (4, 3), {}, "do not broadcast"),
        ("slice", "x", "float32", (1, 1), {"starts": (0,), "steps": (1, 1)}, "a start and a step"),
        ("concat", "xx", "float32", (2, 5), {"axis": 1}, r"must be float32\[2, 6\]"),
        ("map", "xi", "float32", (2, 3), {"function": "add"}, "differ in dtype"),
        ("map", "xx", "float32", (2, 3), {"function": "less"}, "must be bool"),
        ("map", "i", "int64", (2, 3), {"function": "exp"}, "does not take this dtype"),
        ("reduce", "x", "float32", (2, 1), {"axes": (1,)}, "it needs"),
        ("reduce", "x", "float32", (2, 3), {"how": "sum", "axes": (2,)}, "no such axis"),
        ("gather", "xx", "float32", (2, 3), {"axis": 0}, "no int64"),
        ("contract", "x", "float32", (2, 1), {"axes": (1,)}, "missing 1 required"),
    ],
)
def test_the_verifier_names_a_malformed_node(op, operands, dtype, shape, attributes, message):
    graph = Graph()
    given = {"x": graph.input("x", "float32", (2, 3)), "i": graph.input("i", "int64", (2, 3))}
    node = graph.node(op, [given[key] for key in operands], dtype, shape, **attributes)
    with pytest.raises(AssertionError, match=f"= {op}.*{message}"):
        Program(graph, (), {"y": node})


def test_the_verifier_looks_inside_a_scan():
    graph = Graph()
    x = graph.input("x", "float32", (4, 3))
    _, (y,) = scan(lambda _, items: ([], [graph.node("reshape", items, "float32", (2,))]), [], [x])
    with pytest.raises(AssertionError, match="counts of elements differ"):
        Program(graph, (), {"y": y})


def test_the_verifier_catches_a_pass_that_adds_a_condition():
    graph = Graph()
    rows = graph.conditions.symbol("rows")
    narrowing = keeps_conditions(lambda program: graph.conditions.require_at_least(rows, 2))
    with pytest.raises(AssertionError, match="changed the conditions"):
        narrowing(Program(graph, (), {}))


@pytest.mark.parametrize("example", [1, 5])
def test_the_order_of_cuts_does_not_depend_on_the_example(example):
    conditions = Graph().conditions
    n = conditions.symbol("n", example)
    conditions.require_at_least(n, 1)
    runs = [Region.along(0, n, 2, (n + 2,)), Region.along(0, 0, 1, (n + 2,))]
    assert cuts_of(runs, 0, n + 2, conditions) == [0, 1, n, n + 2]
