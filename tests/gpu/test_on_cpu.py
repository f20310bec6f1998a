"""All of the GPU paths that can be tested without one."""

import ctypes
import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import ferrule
from ferrule._base.errors import check
from ferrule.capi import ffi, lib

HERE = Path(__file__).parent
CAPSULE, USED = b"dltensor_versioned", b"used_dltensor_versioned"


def test_device_arrays_are_aliased_and_run_on_the_callers_stream(build, small_models):
    preload = {"FERRULE_PRELOAD": HERE / "cuda_double.py"}
    lines = build(HERE / "device_arrays.c").run(cwd=small_models, env=preload).stdout.splitlines()
    assert lines == ["wait", "15", "enter 1234 0", "leave", "25"]


def test_device_arrays_without_a_gpu_are_an_error(build, small_models):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    done = build(HERE / "device_arrays.c").run(cwd=small_models, env=hidden, check=False)
    assert done.returncode != 0 and "CUDA device 0, but torch sees 0" in done.stderr


def from_dlpack(array):
    capsule, handle = (
        ctypes.py_object(array.__dlpack__(max_version=(1, 0))),
        ffi.new("ferrule_tensor *"),
    )
    get_pointer = ctypes.pythonapi["PyCapsule_GetPointer"]
    get_pointer.restype = ctypes.c_void_p
    managed = ffi.cast("struct DLManagedTensorVersioned *", get_pointer(capsule, CAPSULE))
    check(lib.ferrule_tensor_from_dlpack(managed, 0, handle))
    ctypes.pythonapi["PyCapsule_SetName"](capsule, USED)
    return handle


class Exported:
    def __init__(self, handle):
        self.managed = ffi.new("struct DLManagedTensorVersioned **")
        check(lib.ferrule_tensor_to_dlpack(handle[0], self.managed))

    def __dlpack__(self, **options):
        new_capsule = ctypes.pythonapi["PyCapsule_New"]
        new_capsule.restype = ctypes.py_object
        return new_capsule(
            ctypes.c_void_p(int(ffi.cast("uintptr_t", self.managed[0]))), CAPSULE, None
        )


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "int64", "uint8", "bool", "complex128"]
)
def test_dlpack_goes_in_and_out_without_a_copy(dtype):
    source = np.arange(24).reshape(4, 6).astype(dtype)[1:, ::2].T
    handle = from_dlpack(source)
    returned = np.from_dlpack(Exported(handle))
    check(lib.ferrule_tensor_release(handle))
    assert returned.__array_interface__["data"][0] == source.__array_interface__["data"][0]
    assert returned.dtype == dtype and returned.tolist() == source.tolist()


def test_the_deleter_runs_after_the_last_use():
    source = np.arange(6.0)
    is_alive, handle = weakref.ref(source), from_dlpack(source)
    del source
    check(lib.ferrule_tensor_narrow(handle[0], 0, 2, 3, handle))
    gc.collect()
    part = np.from_dlpack(Exported(handle))
    check(lib.ferrule_tensor_release(handle))
    assert is_alive() is not None and part.tolist() == [2, 3, 4]
    del part
    gc.collect()
    assert is_alive() is None


def test_a_dlpack_type_that_ferrule_lacks_is_refused():
    with pytest.raises(ferrule.Error, match="16 bits"):
        from_dlpack(torch.ones(2, dtype=torch.bfloat16))
