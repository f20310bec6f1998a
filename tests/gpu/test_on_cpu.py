"""All of the GPU paths that can be tested without one."""

import ctypes
import gc
import io
import struct
import sys
import threading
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
from ferrule._values import cuda
from ferrule.capi import ffi, lib
from support.programs import run

HERE = Path(__file__).parent
WAITS = ["wait", "wait"]
CAPSULE, USED = b"dltensor_versioned", b"used_dltensor_versioned"


def test_device_arrays_are_aliased_and_run_on_the_callers_stream(build, small_models):
    preload = {"FERRULE_PRELOAD": HERE / "cuda_double.py"}
    lines = build(HERE / "device_arrays.c").run(cwd=small_models, env=preload).stdout.splitlines()
    assert lines == ["wait", "15", "enter 1234 0", "leave", "25", *WAITS, "again", *WAITS]


def test_device_arrays_without_a_gpu_are_an_error(build, small_models):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    done = build(HERE / "device_arrays.c").run(cwd=small_models, env=hidden, check=False)
    assert done.returncode != 0 and "CUDA device 0, but torch sees 0" in done.stderr


@pytest.mark.parametrize("is_old", [False, True])
def test_a_device_array_with_the_wrong_index_is_an_error(monkeypatch, is_old):
    array = np.ones(4)

    def as_tensor(memory, device=None):
        """The memory is on device 0. torch from 2.5 on believes any index, and older ones copy."""
        tensor = torch.from_numpy(array.copy() if is_old and device != "cuda:0" else array)
        tensor.get_device = lambda: torch.device(device or "cuda:0").index
        return tensor

    monkeypatch.setattr(torch, "as_tensor", as_tensor)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(cuda, "_copies_unless_named", threading.Event())
    interface = {**array.__array_interface__, "strides": array.strides}
    assert cuda.view(interface, 0, array).data_ptr() == array.ctypes.data
    with pytest.raises(ferrule.Error, match="Correct its device index"):
        cuda.view(interface, 1, array)


def test_without_a_stream_the_callers_kernels_finish_first(build, small_models, tmp_path):
    (tmp_path / "busy.py").write_text(
        (HERE / "cuda_double.py").read_text()
        + "torch.cuda.is_initialized = lambda: True\n"
        + "torch.cuda.synchronize = lambda index: print('finish')\n"
    )
    preload = {"FERRULE_PRELOAD": tmp_path / "busy.py"}
    lines = build(HERE / "device_arrays.c").run(cwd=small_models, env=preload).stdout.splitlines()
    assert lines[0] == "finish" and lines[lines.index("15") + 1 :][:2] == ["enter 1234 0", "leave"]
    assert lines[lines.index("again") + 1 :][:2] == ["finish", "finish"]


@pytest.fixture(scope="module")
def with_a_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    run(["cc", "-shared", "-fPIC", HERE / "driver_double.c", "-o", folder / "driver.so"])
    ferrule.compile(torch.nn.Linear(3, 2).eval(), (torch.ones(4, 3),), folder / "net.fpef")
    return folder


@pytest.mark.parametrize(
    ("driver", "lists", "is_hidden"),
    [
        ("nvidiactl", {"CUDA": ""}, True),
        ("nvidiactl", {"CUDA": "-1"}, True),
        ("dxg", {"CUDA": "NoDevFiles"}, True),
        ("kfd", {"CUDA": "0", "HIP": "-1"}, True),
        ("kfd", {"ROCR": ""}, True),
        ("nvidiactl", {"CUDA": "GPU-8932f937", "HIP": ""}, False),
    ],
)
def test_a_bundle_needs_no_torch_where_the_gpus_are_hidden(with_a_driver, driver, lists, is_hidden):
    variables = {f"{name}_VISIBLE_DEVICES": value for name, value in lists.items()}
    variables.update(DRIVER=f"/dev/{driver}", LD_PRELOAD=with_a_driver / "driver.so")
    code = "import sys, ferrule; ferrule.load('net.fpef', device='auto'); print(*sys.modules)"
    done = run([sys.executable, "-c", code], cwd=with_a_driver, env=variables)
    assert ("torch" not in done.stdout.split()) == is_hidden


@pytest.mark.parametrize(("given", "returned"), [(10, 10), (11, 1), (13, 2), (2, 2)])
def test_dlpack_takes_and_gives_the_memory_of_either_make(given, returned):
    """DLPack's codes are 1 for the CPU, 2 and 13 for CUDA, and 10 and 11 for ROCm and its host."""
    data, shape, layout = np.ones(2), np.array([2]), struct.Struct("@IIPPQPiiiBBHPPQ")
    fields = 1, 0, 0, 0, 0, data.ctypes.data, given, 0, 1, 2, 64, 1, shape.ctypes.data, 0, 0
    managed, handle = ffi.new("char[]", layout.pack(*fields)), ffi.new("ferrule_tensor *")
    pointer = ffi.cast("struct DLManagedTensorVersioned *", managed)
    check(lib.ferrule_tensor_from_dlpack(pointer, 0, handle))
    found = layout.unpack(ffi.buffer(Exported(handle).managed[0], layout.size))
    check(lib.ferrule_tensor_release(handle))
    assert found[5:7] == (data.ctypes.data, returned)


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
