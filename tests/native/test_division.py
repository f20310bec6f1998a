"""A large call runs a chunk of rows or a band of its grid at a time, and none of that shows."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._native.ir import Graph, Input, Program
from ferrule._native.ir import primitives as p
from ferrule._native.passes.bands import bands_of
from native.calls import assert_native, assert_same_bits, formula, forward, in_torch, load, random


def closure(code, parameters="x", **options):
    torch.manual_seed(0)
    first, second = nn.Conv2d(2, 12, 3, **options), nn.Conv2d(12, 2, 3, dilation=2)
    return formula(code, parameters, first=first, second=second, mix=nn.Linear(12, 12))


PLAIN = "self.second(F.silu(self.first(x)))"
LOCAL = [
    PLAIN,
    f"{PLAIN} + x[:, :, 3:-3, 3:-3] * x[:, :, 6:, :-6]",
    "self.second(self.mix(self.first(x).permute(0, 2, 3, 1)).softmax(3).permute(0, 3, 1, 2))",
    f"y = {PLAIN}; torch.cat([y, y.amax(1, True), y - y.mean(3, True)], 1)",
]
NOT_LOCAL = [
    f"y = {PLAIN}; y - y.mean(2, True)",
    f"{PLAIN}.flip(2).flip(3)",
    f"y = {PLAIN}; y * torch.arange(y.size(2)).view(-1, 1) / y.size(3)",
    f"y = {PLAIN}; y + y[:, :, :1, :1]",
    f"y = {PLAIN}; y.roll(1, 2) + y.roll(1, 3)",
    f"y = {PLAIN}; F.pad(y, (1, 0, 1, 0))",
    f"y = {PLAIN}; y, x * 2",
]


@pytest.mark.parametrize("code", LOCAL + NOT_LOCAL)
def test_a_large_field_agrees_with_torch_on_any_number_of_threads(code, tmp_path):
    module, x = closure(code), random(1, 2, 701, 134)
    one, three = (load(tmp_path, module, threads=count) for count in (1, 3))
    assert_native(one, module, x)
    for pair in zip(*(y if isinstance(y, tuple) else (y,) for y in (one(x), three(x)))):
        assert_same_bits(*pair)


class Heap(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]


def allocated_bytes():
    count = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    count.restype = Heap
    counts = count().counts
    return counts[4] + counts[7]  # mapped, and in the heaps


def scratch_bytes(model, x):
    """What a thread's first call keeps for its later ones."""
    outputs = [model(x)]

    def first_call():
        before = allocated_bytes()
        forward(model, [x], outputs)
        return allocated_bytes() - before

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(first_call).result()


@pytest.mark.skipif(hasattr(ctypes.CDLL(None), "__asan_init"), reason="that has its own heap")
@pytest.mark.parametrize(
    ("code", "shape", "is_divided"),
    [
        *((code, (1, 2, 2804, 134), True) for code in LOCAL),
        (NOT_LOCAL[1], (1, 2, 2804, 134), False),
        (NOT_LOCAL[1], (1000, 2, 20, 20), True),
        (f"y = {PLAIN}; y - y.mean(0)", (1000, 2, 20, 20), False),
    ],
)
def test_a_divided_call_never_holds_a_whole_layer(code, shape, is_divided, tmp_path):
    x = random(*shape)
    held = scratch_bytes(load(tmp_path, closure(code), threads=1), x)
    layer = x[:, 0, 2:, 2:].nbytes * 12
    assert (0 < held < layer / 4, held >= layer) == (is_divided, not is_divided)


def test_a_cell_has_the_same_bits_in_a_band_and_in_a_small_tile(tmp_path):
    model, x = load(tmp_path, closure(PLAIN)), random(1, 2, 701, 134)
    whole = model(x)
    for row in range(0, 680, 20):
        assert_same_bits(model(x[:, :, row : row + 26, 40:61]), whole[:, :, row : row + 20, 40:55])


@pytest.mark.parametrize("parameters", ["x, mask", "mask, x"])
@pytest.mark.parametrize(
    "code", [f"{PLAIN} * mask", "assert x.size(2) == mask.size(2) + 6; self.first(x)"]
)
def test_an_input_may_be_smaller_than_the_field(code, parameters, tmp_path):
    module = closure(code, parameters)
    arrays = dict(x=random(1, 2, 701, 134), mask=random(1, 2, 695, 128, seed=1))
    assert_native(load(tmp_path, module), module, *map(arrays.get, parameters.split(", ")))


@pytest.mark.parametrize(
    "stride, padding, found",
    [
        ((1, 1), [(0, 0), (0, 0)], [("height", 4), ("width", 2)]),
        ((2, 1), [(0, 0), (0, 0)], [("width", 2)]),
        ((1, 1), [(0, 0), (1, 1)], [("height", 4)]),
    ],
)
def test_bands_run_along_axes_without_stride_or_padding(stride, padding, found):
    graph = Graph()
    x = graph.input("x", "float32", (1, 1, *map(graph.conditions.symbol, ("height", "width"))))
    y = p.conv(x, graph.constant(np.ones((1, 1, 5, 3)), "float32"), stride, padding, (1, 1))
    bands = bands_of(Program(graph, (Input("x", x),), {"y": y}))
    assert [(band.symbol.name, band.margin) for band in bands] == found


GUARDS = [
    "x.mean() > 1",
    "x.sum() < 20000",
    "(x > 4).sum() > 20000",
    "x.max() - x.min() > 4",
    "x.max() < 3",
    "(x < 3).all()",
    "x.min() < 3 and x.max() > 3",
    "x.abs().max() > 4",
    "not (x < 4).all() or (x != x).any()",
]


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("shape, axis", [((400, 2, 20, 20), 0), ((1, 2, 1200, 134), 2)])
def test_a_guard_sees_the_whole_input(guard, shape, axis, tmp_path):
    module = closure(f"if {guard}:\n    raise ValueError('out of range')\n{PLAIN}")
    model = load(tmp_path, module)
    for share in 0, 0.1, 0.5, 1:
        x = np.zeros(shape, np.float32)
        x.swapaxes(0, axis)[: int(share * shape[axis])] = 5
        try:
            in_torch(module, x)
        except torch.jit.Error:
            with pytest.raises(ferrule.Error, match="out of range"):
                model(x)
        else:
            assert_native(model, module, x)


def test_long_chains_that_reuse_each_value_compile_quickly(tmp_path):
    code = """
row, mean, count = (x[:, 0] > 0).long(), x.mean(), torch.tensor(x.size(0))
for _ in range(60):
    row, mean, count = (row * row + row) % 2 + row, mean.sin() * mean.cos(), count + count - count
assert mean < 1
x.index_select(0, row).tanh().index_add(0, row, x)[: int(count)]
"""
    module = formula(code)
    assert_native(load(tmp_path, module), module, random(7, 3))
