"""What the C functions under ftorch refuse, and that a refusal changes nothing."""

import numpy as np
import pytest

import ferrule
from ferrule._base.errors import check
from ferrule._values.arrays import descriptor
from ferrule.capi import ffi, lib


@pytest.fixture
def wrap():
    kept = []

    def wrap(array, requires_grad=False):
        handle = ffi.new("ferrule_tensor *")
        check(lib.ferrule_tensor_borrow(descriptor(array), requires_grad, handle))
        kept.append((array, handle))
        return handle[0]

    yield wrap
    for _, handle in kept:
        check(lib.ferrule_tensor_release(handle))


def test_operands_and_targets_must_fit(wrap):
    a, b, result = wrap(np.ones((2, 3))), wrap(np.ones(2)), ffi.new("ferrule_tensor *")
    with pytest.raises(ferrule.Error, match=r"Cannot add tensors of shapes \[2, 3\] and \[2\]"):
        check(lib.ferrule_tensor_apply(b"add", a, b, result))
    with pytest.raises(ferrule.Error, match='"sum"'):
        check(lib.ferrule_tensor_apply(b"sum", a, a, result))
    with pytest.raises(ferrule.Error, match=r"calls for \[2, 3\]"):
        check(lib.ferrule_tensor_loss(b"mse", a, wrap(np.ones(3)), b"mean", result))
    assert result.id == 0


def test_an_assignment_that_overflows_writes_nothing(wrap):
    target = np.zeros(2, np.float32)
    with pytest.raises(ferrule.Error, match="overflows real32"):
        check(lib.ferrule_tensor_assign(wrap(target), wrap(np.array([1, 1e300]))))
    assert not target.any()


def test_an_optimizer_refuses_a_setting_that_only_trainers_have(wrap):
    key = ffi.new("char[]", b"clip_norm")
    settings = ffi.new("ferrule_setting[]", [(key, 1.0)])
    parameters = ffi.new("ferrule_tensor[]", [wrap(np.ones(2), requires_grad=True)])
    optimizer = ffi.new("ferrule_optimizer *")
    with pytest.raises(ferrule.Error, match='no "clip_norm"'):
        check(lib.ferrule_optimizer_create(parameters, 1, settings, 1, optimizer))
