"""What an AOTInductor package takes is read from its C++. What cannot be read is refused."""

import numpy as np
import pytest
import torch

import ferrule
from ferrule._engines.aoti_inputs import CompiledInput, check_extents, read_inputs

CODE = """
inputs_info_[0].name = "x";
static void check_input_0(AtenTensorHandle* input_handles) {
    ConstantHandle x = ConstantHandle(input_handles[0]);
    int32_t x_expected_dtype = aoti_torch_dtype_float32();
    if (x_expected_dtype != x_dtype) {
    }
    auto x_size = x.sizes();
    if (x_size[0] > 100) {
    }
    if (1 != x_stride[0]) {
    }
}
int64_t s7 = x_size[0];
assert_size_stride(x, {s7, }, {1L, }, "input");
"""


def test_an_input_of_rank_1_has_one_axis():
    assert read_inputs(CODE) == [CompiledInput("x", "float32", ("s7",), ((0, 100),), ((0, 1),))]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x_size[0] > 100", "101 <= x_size[0]"),
        ("1 != x_stride[0]", "x_stride[0] != 1"),
        ("x.sizes()", "sizes(x)"),
        ("stride(x, {s7, }", "stride(x, sizes_0"),
        ("{s7, }", "{}"),
        ("{s7, }", "{ceil_div(s7, 2L), }"),
    ],
)
def test_a_check_that_cannot_be_read_is_not_dropped(old, new):
    with pytest.raises(ferrule.Error, match=r"torch\.export\.save instead"):
        check_extents(tuple(read_inputs(CODE.replace(old, new))), ((5,),))


@pytest.mark.parametrize("first", ["s1", "(-1) + s1"])
def test_a_package_requires_extents_to_agree(first):
    anything, extent = ((0, np.inf),), 3 if first == "s1" else 2
    inputs = (
        CompiledInput("a", "float32", (first,), anything),
        CompiledInput("b", "float32", ("1 + 2*s1",), anything),
    )
    check_extents(inputs, ((extent,), (7,)))
    with pytest.raises(ferrule.Error, match="takes 7, to match its other inputs"):
        check_extents(inputs, ((extent,), (6,)))


class Mixed(torch.nn.Module):
    def forward(self, x, longer, fixed, scalar):
        return 2 * x + longer[1:] + fixed.sum() * scalar, torch.rand(3)


@pytest.mark.slow
def test_a_package_with_inputs_of_low_rank_runs_and_is_seeded(tmp_path):
    n, path = torch.export.Dim("n", max=100), str(tmp_path / "net.pt2")
    examples = tuple(map(torch.ones, (5, 6, 4, ())))
    program = torch.export.export(
        Mixed(), examples, dynamic_shapes=({0: n}, {0: n + 1}, None, None)
    )
    torch._inductor.aoti_compile_and_package(program, package_path=path)
    first, again, other = (ferrule.load(path, seed=seed) for seed in (1, 1, 2))
    inputs = [np.ones(shape, "float32") for shape in (9, 10, 4, ())]
    y, noise = first(*inputs)
    assert y.tolist() == [7] * 9
    assert again(*inputs)[1].tolist() == noise.tolist() != other(*inputs)[1].tolist()
    for shapes in [(9, 9, 4, ()), (9, 10, 5, ()), (101, 102, 4, ()), ((9, 1), 10, 4, ())]:
        with pytest.raises(ferrule.Error, match="has shape"):
            first(*(np.ones(shape, "float32") for shape in shapes))
