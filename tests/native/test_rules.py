"""Every rule outside the layers gives what torch gives, on the native engine."""

import numpy as np
import pytest

import ferrule
from native import operator_cases as cases
from native import sources
from native.calls import assert_same_bits

DTYPES = ["float32", "float64"]


def assert_like_torch(model, module, arrays, units):
    """To this many times the epsilon of the inputs, or of the result if that is coarser."""
    expected = sources.plain_results(module, arrays)
    results = sources.results_of(model, arrays)
    assert len(results) == len(expected)
    for number, pair in enumerate(zip(results, expected)):
        found, wanted = map(np.asarray, pair)
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), number
        if wanted.dtype.kind == "f":
            tolerance = units * max(np.finfo(x.dtype).eps for x in (wanted, arrays[0]))
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=str(number))
        else:
            np.testing.assert_array_equal(found, wanted, err_msg=str(number))


@pytest.mark.parametrize("code", cases.ELEMENTWISE)
def test_an_elementwise_function_matches_torch_even_at_nan_and_infinity(tmp_path, code):
    module = sources.module_of(code, "x")
    model, _ = sources.native(module, "scripted", [], tmp_path)
    for dtype in DTYPES:
        x = cases.awkward_values(dtype)
        assert_like_torch(model, module, [x], 32)
        pairs = [sources.results_of(model, [x[i : i + 2]]) for i in range(0, 12, 2)]
        for parts, whole in zip(zip(*pairs), sources.results_of(model, [x])):
            assert_same_bits(np.concatenate(parts), whole[:12])


def check_on_rows(code, form, dtype, folder):
    module = sources.module_of(code, "x, y, i", cases.members(dtype))
    model, module = sources.native(module, form, cases.rows(5, dtype), folder)
    for count in (5, 4, 37):
        try:
            assert_like_torch(model, module, cases.rows(count, dtype), 400)
        except AssertionError as error:
            # Exporting may have narrowed the number of rows. Then Ferrule refuses the others too.
            if count == 5 or not str(error).startswith("Guard failed"):
                raise
            with pytest.raises(ferrule.Error):
                model(*cases.rows(count, dtype))


@pytest.mark.parametrize("code", sources.mostly_slow(cases.ON_ROWS, 5))
def test_an_operator_matches_torch_for_any_number_of_rows(tmp_path, code):
    check_on_rows(code, "traced", DTYPES[len(code) % 2], tmp_path)


#: For each form, what torch itself cannot save in it, or turns into what the native engine lacks.
LOST = {
    "scripted": ["17 // (i + 1)"],
    "exported": ["F.one_hot(i)"],
    "decomposed": ["F.one_hot(i)", "fill_diagonal_"],
}


@pytest.mark.slow
@pytest.mark.parametrize("form", LOST)
@pytest.mark.parametrize("code", cases.ON_ROWS)
def test_an_operator_matches_torch_in_every_form(tmp_path, code, form):
    if any(part in code for part in LOST[form]):
        pytest.skip(f"it does not survive being {form}")
    check_on_rows(code, form, DTYPES[(len(code) + 1) % 2], tmp_path)


def about(mean, spread, *shape):
    return (mean + spread * np.random.default_rng(0).normal(size=shape)).astype("float32")


PHYSICAL = {
    "a uniform pressure has no spread": ("x.std(1), x.var(1)", about(101325.3, 0, 3, 60)),
    "a small spread about a large mean": ("x.std(1), x.mean(1)", about(101325, 1, 2, 64800)),
    "a spread over the rows": ("x.std(0), x.var(), x.mean(0), x.sum()", about(101325, 1, 64800, 2)),
    "squares beyond float32": ("x.std(1), torch.hypot(x, x)", about(2.5e19, 7e18, 3, 60)),
    "squares below float32": ("x.std(1), torch.hypot(x, x)", about(1e-25, 1e-26, 3, 60)),
    "partial products beyond float32": ("x.prod(1)", np.tile([1e-25, 1e30, 1e30, 1e-30], (2, 1))),
    "a long running sum": ("x.cumsum(1)", about(273.15, 1, 2, 10_000)),
    "large exponents": ("x.logsumexp(1), x.logcumsumexp(1)", about(1e5, 1, 3, 60)),
    "a fill value": (
        "y = x.clone(); y[x > 1e19] = 0; y.sum(1)",
        about(1, 0, 2, 4) * [1, 1e20, 2, 3],
    ),
    "the inverse of large entries": ("x.inverse()", about(1, 0.1, 3, 2, 2) * np.eye(2) * 1e25),
}


@pytest.mark.parametrize("name", PHYSICAL)
def test_float32_is_accurate_at_physical_magnitudes(tmp_path, name):
    code, x = PHYSICAL[name]
    module, x = sources.module_of(code, "x"), x.astype("float32")
    found = sources.results_of(sources.native(module, "scripted", [], tmp_path)[0], [x])
    for ours, exact in zip(found, sources.plain_results(module, [x.astype("float64")])):
        np.testing.assert_allclose(ours, exact, rtol=5e-7, atol=0)


@pytest.mark.parametrize(
    ("code", "bad", "message"),
    [
        ("x.gather(1, i)", 6, "out of range"),
        ("x.gather(1, i)", -1, "out of range"),
        ("self.matrix[i]", -7, "out of range"),
        ("self.matrix[i * 0, i]", 6, "out of range"),
        ("x.scatter_add(1, i, y)", 6, "out of range"),
        ("F.one_hot(i, 6)", 6, "one_hot"),
        ("7 // (i + 1)", -1, "by zero"),
        ("(i.float() + 1)[..., None, None].inverse()", -1, "singular"),
    ],
)
def test_a_value_that_torch_refuses_fails_the_call(tmp_path, code, bad, message):
    module, arrays = (
        sources.module_of(code, "x, y, i", cases.members("float32")),
        cases.rows(5, "f"),
    )
    model, module = sources.native(module, "traced", arrays, tmp_path)
    assert_like_torch(model, module, arrays, 32)
    arrays[2][3, 1] = bad
    with pytest.raises((RuntimeError, IndexError)):
        sources.plain_results(module, arrays)
    with pytest.raises(ferrule.Error, match=message):
        model(*arrays)
