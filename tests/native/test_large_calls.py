"""A call's memory follows its inputs and results, not what lies between them."""

import contextlib
import os

import numpy as np
import pytest
import torch

import ferrule
from native import sources

ATTEND = "F.scaled_dot_product_attention"
SCORES = "(q @ k.transpose(-1, -2))"
ATTENTIONS = [
    f"{ATTEND}(q, k, v, is_causal=True)",
    f"{ATTEND}(q, k, v, attn_mask=k[:, :, None, :, 0] > 0)",
    f"({SCORES} / 3).masked_fill(k[:, :1, None, :, 0] > 0, -1e9).softmax(-1) @ v",
    f"(({SCORES} * 0.1).tanh() * 30 + q[..., :1]).softmax(-1) @ v",
    "torch.einsum('bhnm,bhmd->bnhd', torch.einsum('bhnd,bhmd->bhnm', q, k).softmax(-1), v)",
]


@contextlib.contextmanager
def growth_below(megabytes):
    def resident():
        with open("/proc/self/statm") as pages:
            return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    before = resident()
    yield
    assert resident() - before < megabytes


def scripted(code, parameters, folder, members=None):
    return sources.native(sources.module_of(code, parameters, members), "scripted", [], folder)


def heads(queries, keys, dtype="float32"):
    generator = np.random.default_rng(queries)
    shapes = (2, 2, queries, 5), (2, 2, keys, 5), (2, 2, keys, 7)
    return [generator.normal(size=shape).astype(dtype) for shape in shapes]


def assert_like_torch(model, module, arrays):
    tolerance = 200 * np.finfo(arrays[0].dtype).eps
    for found, wanted in zip(sources.results_of(model, arrays), module(*map(torch.tensor, arrays))):
        np.testing.assert_allclose(found, wanted, atol=tolerance, rtol=0)


@pytest.mark.parametrize("code", ATTENTIONS)
def test_attention_matches_torch_without_holding_its_scores(tmp_path, code):
    model, module = scripted(code, "q, k, v", tmp_path)
    for dtype in ("float32", "float64"):
        for queries, keys in ((17, 9), (64, 96), (203, 150), (70, 301)):
            assert_like_torch(model, module, heads(queries, keys, dtype))
    arrays = heads(3000, 3000)
    with growth_below(30):  # The scores would take 137.
        model(*arrays)


def test_a_query_with_no_key_to_look_at_gets_what_torch_gives(tmp_path):
    by_hand = f"({SCORES} + mask).softmax(-1) @ v"
    code = f"{ATTEND}(q, k, v, attn_mask=mask), {by_hand}"
    model, module = scripted(code, "q, k, v, mask", tmp_path)
    mask = np.zeros((20, 200), "float32")
    mask[3], mask[4, :150], mask[5, 100], mask[6, 7] = -np.inf, -np.inf, np.nan, np.inf
    found, by_hand = sources.results_of(model, [*heads(20, 200), mask])
    assert not found[:, :, 3].any() and np.isnan(by_hand[:, :, 3]).all()
    assert np.isnan(found[:, :, 5:7]).all() and np.isnan(by_hand[:, :, 5:7]).all()
    mask[3] = mask[5] = mask[6] = 0
    assert_like_torch(model, module, [*heads(20, 200), mask])


def test_weights_that_leave_attention_are_still_computed(tmp_path):
    model, module = scripted(f"w = {SCORES}.softmax(-1); w @ v, w", "q, k, v", tmp_path)
    assert_like_torch(model, module, heads(20, 30))


def test_scratch_is_freed_with_its_model(tmp_path):
    model, _ = scripted("(x @ x.T).tanh().sum(0) + (x @ x.T).sum(1)", "x", tmp_path)
    x = np.ones((4500, 4), "float32")
    model(x[:9])
    with growth_below(30):  # The product takes 77.
        model(x)
        model.release()


NOISY = "y = (x @ self.first).tanh() @ self.second; y + torch.randn_like(y)"


def noisy(folder, code=NOISY):
    torch.manual_seed(0)
    members = {"first": torch.randn(8, 256), "second": torch.randn(256, 3) / 16}
    return scripted(code, "x", folder, members)[0]


def test_noise_lets_rows_go_in_blocks_and_is_the_same_as_in_one(tmp_path):
    in_blocks, whole = noisy(tmp_path), noisy(tmp_path, f"{NOISY}, x.mean(0)")
    x = np.zeros((5001, 8), "float32")
    for _ in range(2):
        np.testing.assert_array_equal(sources.results_of(in_blocks, [x])[0], whole(x)[0])
    x = np.zeros((100_000, 8), "float32")
    with growth_below(30):  # The hidden layer would take 98.
        in_blocks(x)


def test_a_call_that_fails_in_its_last_block_draws_no_noise(tmp_path):
    code = f"assert bool((x < 9).all()); {NOISY}"
    failing, other = noisy(tmp_path, code), noisy(tmp_path, code)
    x = np.zeros((5001, 8), "float32")
    with pytest.raises(ferrule.Error):
        failing(np.concatenate([x, x[:1] + 10]))
    np.testing.assert_array_equal(failing(x), other(x))


@pytest.mark.parametrize("resizing", ["scale_factor=2.05", "size=[32, 40], mode='bilinear'"])
def test_one_plan_resizes_every_field(tmp_path, resizing):
    module = sources.module_of(f"F.interpolate(x, {resizing})", "x")
    ferrule.compile(torch.jit.script(module), heads(30, 9)[:1], tmp_path / "net.fpef")
    model = sources.load(tmp_path / "net.fpef")
    for grid in ((20, 60), (100, 7)):
        assert_like_torch(model, module, [np.random.default_rng(0).random((1, 2, *grid), "f4")])


def test_a_long_example_is_not_split_up_in_another_rank(tmp_path):
    x = np.arange(65536 * 6, dtype="float32").reshape(-1, 6)
    ferrule.compile(sources.module_of("x.split(4, 1)[1]", "x"), (x,), tmp_path / "net.fpef")
    model = sources.load(tmp_path / "net.fpef")
    np.testing.assert_array_equal(sources.results_of(model, [x[:9]])[0], x[:9, 4:])
