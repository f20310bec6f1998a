"""Where a rule must follow torch or ONNX closely: ties, singular matrices, narrow integers."""

import numpy as np
import pytest
import torch

import ferrule
from native import sources
from native.calls import assert_close


def exported(code, parameters, arrays, folder, members=None):
    module, path = sources.module_of(code, parameters, members), folder / "net.pt2"
    torch.export.save(torch.export.export(module, tuple(map(torch.tensor, arrays))), path)
    return sources.load(path), module


def cofactors(matrix):
    def minor(row, column):
        return np.linalg.det(np.delete(np.delete(matrix, row, 0), column, 1))

    places = range(len(matrix))
    return np.array([[(-1) ** (i + j) * minor(i, j) for j in places] for i in places])


@pytest.mark.parametrize("order", [2, 3, 4, 6, 13])
def test_the_gradient_of_a_singular_determinant_is_its_cofactors(order, tmp_path):
    matrices = np.random.default_rng(0).integers(-3, 4, (order + 3, order, order)).astype(float)
    for column in range(order):
        matrices[column, :, column] = 0
    matrices[-3, :, :2] = 0
    matrices[-2, :, 1] = 2 * matrices[-2, :, 0]
    model, _ = exported("x.det()", "x", [matrices], tmp_path)
    assert_close(sources.results_of(model, [matrices])[0], np.linalg.det(matrices))
    assert_close(
        model.gradient(matrices, np.ones(order + 3)), np.array([*map(cofactors, matrices)])
    )


GRADIENTS = {
    "x.logit()": ([-1, 0, 0.5, 1, 2], [0] * 5),
    "x.clamp(y, y.abs())": ([0, -2, 3], [1, -1, 1]),
    "x[:1].scatter_reduce(0, self.twice, y, 'amax', include_self=False)": ([2, 0], [2, 1]),
    "F.pdist(torch.stack([x, y]), torch.inf)": ([0, 0], [1, 1]),
    "x.index_put((self.twice,), y)": ([1, 2, 3], [4, 5]),
    "x.index_fill(0, self.twice, y[0])": ([1, 2, 3], [4, 5]),
    "F.hardsigmoid(x)": ([-3, 0.5, 3], [0] * 3),
    "sum(torch.native_layer_norm(x, [3], y, None, 1e-5))": ([1, 2, 4], [1, 3, 2]),
}


@pytest.mark.parametrize("code", GRADIENTS)
def test_a_gradient_at_a_tie_or_a_bound_is_torchs(code, tmp_path):
    arrays = tuple(np.array(each, float) for each in GRADIENTS[code])
    model, module = exported(code, "x, y", arrays, tmp_path, {"twice": torch.tensor([0, 0])})
    leaves = [torch.tensor(each, requires_grad=True) for each in arrays]
    (result,) = module(*leaves)
    expected = torch.autograd.grad(result.sum(), leaves, materialize_grads=True)
    for ours, theirs in zip(model.gradient(arrays, np.ones(result.shape)), expected):
        np.testing.assert_allclose(ours, theirs, 1e-12, 1e-12)


def test_a_bags_negative_padding_index_counts_from_the_end(tmp_path):
    arrays = np.array([4, 1, 1, 0, 4, 4]), np.array([0, 3])
    table = {"table": torch.tensor([[1.0], [2], [3], [4], [100]])}
    code = "F.embedding_bag(i, self.table, starts, mode='sum', padding_idx=-1)"
    model, _ = exported(code, "i, starts", arrays, tmp_path, table)
    assert sources.results_of(model, arrays)[0].tolist() == [[4], [1]]


WRAPPING = (
    "h = (i * 1103515245 + 12345) % 100; "
    "h, h.double(), i == 300, i > -1, i // 300, i / 300, torch.maximum(i, self.big), "
    "i * self.narrow, (i.to(torch.uint16) * 999).long(), i.any(), i.aminmax()[1]"
)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
def test_integers_wrap_around_at_their_declared_width(dtype, tmp_path):
    limits = np.iinfo(dtype)
    i = np.array([1, 44, 100, limits.max, limits.min], dtype)
    members = {"big": torch.tensor(2**33 + 300), "narrow": torch.tensor([99], dtype=torch.int8)}
    model, module = exported(WRAPPING, "i", [i], tmp_path, members)
    assert_close(sources.results_of(model, [i]), tuple(sources.plain_results(module, [i])))
    with pytest.raises(ferrule.Error, match=f"beyond {dtype}"):
        model(i.astype("int64") + 1)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
@pytest.mark.parametrize("code", ["i * 100", "x * ((i * 1103515245 + 12345) % 100).float()"])
def test_a_scripted_model_computes_in_the_width_of_its_input(code, dtype, tmp_path):
    module = sources.module_of(code, "x, i")
    model = ferrule.load(sources.save(module, "scripted", [], tmp_path))
    for each in ("int64", dtype, "int64"):
        arrays = np.ones(3, "float32"), np.array([1, 5, 70000]).astype(each)
        assert_close(
            sources.results_of(model, arrays), tuple(sources.plain_results(module, arrays))
        )


@pytest.mark.parametrize("made_for", [torch.int32, torch.int64])
@pytest.mark.parametrize("code", ["self.table[i - 1]", "self.table[(i * 2147483647 + 5) % 7]"])
def test_a_bundle_takes_int32_and_int64_whichever_it_was_made_for(code, made_for, tmp_path):
    module = sources.module_of(code, "i", {"table": torch.arange(7.0)})
    example = torch.tensor([1, 2, 3], dtype=made_for)
    ferrule.compile(torch.jit.script(module), example, tmp_path / "net.fpef")
    model = ferrule.load(tmp_path / "net.fpef", engine="native")
    for dtype in ("int32", "int64"):
        i = [np.array([1, 5, 7], dtype)]
        assert_close(sources.results_of(model, i), tuple(sources.plain_results(module, i)))


@pytest.mark.parametrize("cuts", [[4, 5], [0, 9], [-2, 3], [-9, -1]])
def test_a_tensor_splits_at_places_that_are_an_input(cuts, tmp_path):
    module = sources.module_of("a, b, c = torch.tensor_split(x.sin(), cuts); a, b, c", "x, cuts")
    arrays = np.arange(18.0).reshape(6, 3), np.array(cuts)
    model = ferrule.load(sources.save(module, "scripted", [], tmp_path))
    assert_close(sources.results_of(model, arrays), tuple(sources.plain_results(module, arrays)))
