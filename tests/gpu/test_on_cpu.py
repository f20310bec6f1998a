"""All of the GPU paths that can be tested without one."""

import ctypes
import gc
import io
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import ferrule
from ferrule._base.errors import check
from ferrule._engines import onnx
from ferrule._torch import jit
from ferrule.capi import ffi, lib

HERE = Path(__file__).parent
CAPSULE, USED = b"dltensor_versioned", b"used_dltensor_versioned"


def test_device_arrays_are_aliased_and_run_on_the_callers_stream(build, small_models):
    preload = {"FERRULE_PRELOAD": HERE / "cuda_double.py"}
    lines = build(HERE / "device_arrays.c").run(cwd=small_models, env=preload).stdout.splitlines()
    assert lines == ["wait", "15", "enter 1234 0", "leave", "25", "wait", "wait"]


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


def test_read_only_memory_is_never_written_and_keeps_its_flag(tmp_path):
    class Doubles(torch.nn.Module):
        def forward(self, x):
            return x.mul_(2)

    np.arange(6.0).tofile(tmp_path / "values")
    source = np.asarray(np.memmap(tmp_path / "values", "float64", "r"))
    whole, part, own = from_dlpack(source), ffi.new("ferrule_tensor *"), from_dlpack(np.ones(6))
    check(lib.ferrule_tensor_narrow(whole[0], 0, 2, 3, part))
    torch.jit.script(Doubles()).save(str(tmp_path / "doubles.pt"))
    net = ferrule.load(tmp_path / "doubles.pt")
    for handle in whole, part:
        assert not np.from_dlpack(Exported(handle)).flags.writeable
        for function, *arguments in (
            (lib.ferrule_tensor_assign, handle[0], handle[0]),
            (lib.ferrule_model_forward_tensors, net._handle[0], own, 1, handle, 1, 0, 0),
            (lib.ferrule_optimizer_create, handle, 1, ffi.NULL, 0, ffi.new("ferrule_optimizer *")),
        ):
            with pytest.raises(ferrule.Error, match="read-only"):
                check(function(*arguments))
    results, no_dict = ffi.new("ferrule_dict *"), ffi.new("ferrule_dict *")
    check(lib.ferrule_dict_create(results))
    check(lib.ferrule_model_call(net._handle[0], ffi.NULL, whole, 1, no_dict[0], results[0]))
    check(lib.ferrule_model_forward_tensors(net._handle[0], whole, 1, own, 1, 0, 0))
    doubled = np.from_dlpack(Exported(own))
    assert doubled.flags.writeable and doubled.tolist() == (2 * source).tolist()


def test_remapping_gives_factory_calls_the_device():
    class Fills(torch.nn.Module):
        def forward(self, x, count: int):
            like = torch.zeros_like(x)
            for _ in range(count):
                x = torch.zeros(3)
            return x, torch.tensor([1.0]), like

    module, saved = torch.jit.script(Fills()), io.BytesIO()
    assert not jit.remap_devices(module, "cpu", only_cuda=False)
    assert not jit.remap_devices(module, "meta", only_cuda=True)
    assert jit.remap_devices(module, "meta", only_cuda=False)
    torch.jit.save(module, saved)
    results = torch.jit.load(io.BytesIO(saved.getvalue()))(torch.ones(1), 1)
    assert [result.device.type for result in results] == ["meta", "meta", "cpu"]


def test_onnx_runtime_is_told_to_find_pips_cuda(monkeypatch):
    calls = []
    runtime = types.SimpleNamespace(
        get_available_providers=lambda: ["CUDAExecutionProvider"],
        preload_dlls=lambda: calls.append("preload"),
    )
    monkeypatch.setattr(onnx, "has_visible_gpu", lambda: True)
    for device, expected in ("cpu", []), ("cuda:0", ["preload"]):
        onnx.OnnxEngine._choose_provider(types.SimpleNamespace(_runtime=runtime), device)
        assert calls == expected
