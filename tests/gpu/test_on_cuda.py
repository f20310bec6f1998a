"""These run only where torch sees a GPU."""

import numpy as np
import pytest
import torch

import ferrule
from ferrule._base.errors import check
from ferrule._values.arrays import descriptor
from ferrule.capi import ffi, lib

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA device")


@pytest.fixture
def net(small_models):
    return ferrule.load(small_models / "dense.pt", device="cuda:0")


def test_a_second_call_sees_the_hosts_change(net):
    x = np.array([[1, 2, 3]], "float32")
    assert net(x).tolist() == [[15, 0]] and (net.device, net.engine) == ("cuda:0", "torch")
    x[0, 0] = 11
    assert net(x).tolist() == [[25, 9]]


@pytest.mark.parametrize("own_stream", [False, True])
def test_device_arrays_are_read_and_written_in_stream_order(net, own_stream):
    stream = torch.cuda.Stream() if own_stream else torch.cuda.default_stream()
    check(lib.ferrule_cuda_set_stream(0, ffi.cast("void *", stream.cuda_stream)))
    try:
        with torch.cuda.stream(stream):
            x, y = torch.zeros(1 << 22, 3, device="cuda"), torch.empty(1 << 22, 2, device="cuda")
        for value in (1, 2):
            with torch.cuda.stream(stream):
                x.fill_(value)
            check(lib.ferrule_model_forward(net._handle[0], descriptor(x), 1, descriptor(y), 1))
            with torch.cuda.stream(stream):
                assert (y[:, 0] == 6 * value + 1).all()
    finally:
        check(lib.ferrule_cuda_set_stream(0, ffi.NULL))
