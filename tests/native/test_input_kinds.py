"""Inputs whose dtype or form matters apart from their values."""

import numpy as np
import pytest
import torch

import ferrule
from native import sources
from native.calls import assert_close, random

LENT_WIDTHS = [
    "(j.type_as(i) * 3).double()",
    "((torch.zeros_like(i) + 70000) * 70000).double()",
    "(j.to(i.dtype) + 1).double()",
    "i.new_ones([2])",
    "(torch.arange(j.size(0) + 3, dtype=i.dtype) * 1073741824).double()",
    "(j.to(torch.uint8) + j.int()).double() + i",
    "k = torch.empty_like(i); k[:] = j; k.double()",
]


@pytest.mark.parametrize("code", sources.mostly_slow(LENT_WIDTHS, 2))
def test_values_with_the_dtype_of_an_input_wrap_at_its_width(code, tmp_path):
    module, j = sources.module_of(code, "i, j"), np.array([2**31 - 1, 2**33 + 5])
    model, _ = sources.native(module, "scripted", [], tmp_path)
    for dtype in ("int64", "int32"):
        arrays = [np.array([1, 2], dtype), j]
        (found,), (expected,) = (
            sources.results_of(model, arrays),
            sources.plain_results(module, arrays),
        )
        assert found.dtype == expected.dtype
        assert found.tolist() == expected.tolist()


def test_unsigned_arrays_and_tuples_of_scalars_are_taken(tmp_path):
    model, _ = sources.native(sources.module_of("x * x", "x"), "scripted", [], tmp_path)
    assert sources.results_of(model, [np.array([40000], "uint16")])[0].tolist() == [40000**2]
    assert sources.results_of(model, [np.array([2**31], "uint32")])[0].tolist() == [2**62]
    x = np.array(3, "float32")
    assert np.ravel(model.gradient((x,), (np.ones_like(x),))).tolist() == [6]


class Positional(torch.nn.Module):
    def __init__(self, remembers_input):
        super().__init__()
        self.remembers_input, self.grid, self.size = remembers_input, None, None

    def forward(self, x):
        if self.grid is None or self.size != x.shape[1:]:
            self.grid = x.mean(0) if self.remembers_input else torch.arange(x.shape[1]) * 0.5
            self.size = x.shape[1:]
        return x + self.grid


@pytest.mark.skipif("exported" not in sources.FORMS, reason="needs torch.export")
def test_a_module_may_cache_a_grid_but_not_its_first_input(tmp_path):
    ferrule.compile(Positional(False), torch.randn(2, 5), tmp_path / "net.fpef", any_size=True)
    x = random(3, 7)
    assert_close(ferrule.load(tmp_path / "net.fpef")(x), x + np.arange(7, dtype="float32") / 2)
    with pytest.raises(ferrule.Error, match='changes the attribute "grid"'):
        ferrule.compile(Positional(True), torch.randn(2, 5), tmp_path / "net.fpef")


def test_a_product_with_an_extent_of_zero_has_a_gradient(tmp_path):
    x, y = random(3, 2), random(2, 2)
    module = sources.module_of("(x[:2, :0].t() @ y).sum() + y.sum()", "x, y")
    model, _ = sources.native(module, "scripted", [], tmp_path)
    found = model.gradient((x, y), (np.ones((), "float32"),))
    assert_close(tuple(found), (np.zeros_like(x), np.ones_like(y)))
