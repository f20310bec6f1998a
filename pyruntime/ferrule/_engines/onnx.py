"""Runs ONNX models on ONNX Runtime. It never imports torch for host arrays."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import threading
from dataclasses import astuple
from typing import TYPE_CHECKING, Any, Callable, Collection, Dict, Sequence

import numpy as np

from ferrule._base.errors import Error, Status, describe
from ferrule._base.source import Source
from ferrule._engines import Engine, only_forward, onnx_weights
from ferrule._engines.declared import Declared, FlatSignature, hidden_state
from ferrule._engines.onnx_fills import fills_in
from ferrule._host import imports, variables
from ferrule._host.launcher import has_visible_gpu
from ferrule._native import NotLowerable
from ferrule._native.frontends.onnx import WIDENED, WRONG_POOLING, is_beyond_runtime
from ferrule._values.arrays import Value, dtype_name, to_numpy
from ferrule._values.binding import Parameter
from ferrule._values.devices import cuda_index
from ferrule._values.flat import Inputs, Results, flatten
from ferrule._values.random_streams import fold_seed
from ferrule.capi import lib

if TYPE_CHECKING:
    from ferrule._engines import Readable

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
#: As a tensor that lies in another file names that.
_EXTERNAL_DATA = b"\x0a\x08location\x12"
_WRONG_RESIZING = "ONNX Runtime may take the wrong cells in a Resize unless Ferrule spells it out"
_GENERATORS = "ONNX Runtime's random generators"
#: Protobuf's limit.
_MOST_BYTES = 2**31
#: As a node's `op_type` is stored, in whichever graph or function.
_RANDOM_OPERATORS = [
    b"\x22%c%s" % (len(name), name)
    for name in (
        *(b"RandomNormal", b"RandomNormalLike", b"RandomUniform", b"RandomUniformLike"),
        *(b"Bernoulli", b"Multinomial"),
    )
]
_POOLING = re.compile(rb"\x22(\x07Max|\x0bAverage|\x06Lp)Pool")
_RESIZE = b"\x22\x06Resize"
_DILATED = re.compile(rb"dilations(\x40\x01)*\x40[^\x01]")
#: The types whose raw bits ONNX Runtime gives.
_PACKED = re.compile(r"tensor\((float[468]e.*|u?int[24])\)")


class _Sessions(Dict[int, Any]):
    """By thread count. A forked child never frees them: each would wait for its lost workers."""

    def __init__(self) -> None:
        super().__init__()
        self._get_pid, self._keep = os.getpid, ctypes.pythonapi.Py_IncRef  # Modules go at exit.
        self._wrap, self._pid = ctypes.py_object, os.getpid()

    def __del__(self) -> None:
        if self._get_pid() != self._pid:
            for session in self.values():
                self._keep(self._wrap(session))


class _Unsigned(Declared):
    """Callers have no such type, so any integers will do whose values fit."""

    def conform(self, value: Value) -> Value:
        array = to_numpy(value)
        if array.dtype.kind in "iu":
            if (
                array.size
                and not 0 <= int(array.min()) <= int(array.max()) <= np.iinfo(self.dtype).max
            ):
                raise Error(
                    Status.DTYPE,
                    f'input "{self.name}" holds a value beyond {self.dtype}, which is what the '
                    "model takes. Pass values within that range.",
                )
            array = array.astype(self.dtype)
        return super().conform(array)


def _has_wrong_pooling(content: bytes) -> bool:
    if b"SAME_" in content:
        for found in _POOLING.finditer(content):
            end = found.end()
            while content[end : end + 1] == b"\x2a":  # An attribute, and then its length.
                end += 2 + content[end + 1]
            attributes = content[found.end() : end]
            if b"SAME_" in attributes and _DILATED.search(attributes):
                return True
    return False


class OnnxEngine(Engine):
    name = "onnx"
    has_autograd = False

    def __init__(
        self, source: Source, inputs: Sequence[Declared], outputs: Sequence[str], device: str
    ) -> None:
        # It would otherwise report to its makers from inside the simulation.
        with variables.lasting():
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._runtime = imports.require("onnxruntime", imports.install_hint("onnxruntime"))
        self._provider = self._choose_provider(device)
        inputs = [_Unsigned(*astuple(x)) if x.dtype in (*WIDENED, "uint64") else x for x in inputs]
        self._signature = FlatSignature([Parameter(tensor.name) for tensor in inputs], inputs)
        self._content = source.read()
        if any(tensor.dtype == "float64" for tensor in inputs):
            fills = fills_in(self._content)
            self._signature.find_fills = lambda: fills
        self._draws = any(name in self._content for name in _RANDOM_OPERATORS)
        self._seed: int | None = None
        self._has_run = False
        self._path = os.path.abspath(source.name)
        # A session's thread count is fixed, and calls from a parallel region need another.
        self._sessions = _Sessions()
        self._opening = threading.Lock()
        if device == "auto" and self.device != "cpu" and not has_visible_gpu():
            self._take_the_cpu_unless_cuda_starts()
        self._outputs = list(outputs)
        try:
            self._session()
        except Error as error:
            if not is_beyond_runtime(error):
                raise
            self.failure = error

    def _choose_provider(self, device: str) -> Any:
        has_cuda = _CUDA in self._runtime.get_available_providers()
        if device in ("", "cpu") or (device == "auto" and not has_cuda):
            return _CPU
        if device == "ipu" or not has_cuda:
            raise Error(
                Status.DEVICE,
                f'this ONNX Runtime cannot use the device "{device}". Use device="cpu", or for '
                "CUDA install onnxruntime-gpu.",
            )
        if has_visible_gpu() and hasattr(self._runtime, "preload_dlls"):
            with imports.undisturbed():  # pip's CUDA and cuDNN are on no search path.
                self._runtime.preload_dlls()
        self.device = f"cuda:{cuda_index(device)}"
        return _CUDA, {"device_id": int(self.device.partition(":")[2])}

    def _take_the_cpu_unless_cuda_starts(self) -> None:
        """The GPU build lists CUDA on any machine."""
        if imports.embedded:
            self._runtime.set_default_logger_severity(4)
        try:
            self._session()
        except Error:
            self._provider, self.device = _CPU, "cpu"

    def _model_to_open(self) -> bytes | str:
        """Only with its path does ONNX Runtime follow a link to the model's weights."""
        if self._with_exact_resizing:
            return self._with_exact_resizing
        if _EXTERNAL_DATA not in self._content:
            return self._content
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            if file.read() == self._content:
                return self._path
        # Earlier versions would look for the weights in the working directory.
        if tuple(map(int, re.findall(r"\d+", self._runtime.__version__)[:2])) >= (1, 21):
            return self._content
        raise Error(
            Status.FILE,
            "its weights are in other files, which this ONNX Runtime finds only beside the "
            "unchanged .onnx file. Upgrade onnxruntime to 1.21 or later.",
        )

    @functools.cached_property
    def _with_exact_resizing(self) -> bytes | None:
        if _RESIZE not in self._content:
            return None
        try:
            model = self._whole_model()
        except NotLowerable as error:
            raise Error(Status.FILE, f"{_WRONG_RESIZING}, and {error}.") from error
        from ferrule._native.frontends.onnx import rewriting

        model = rewriting.inlined(model)
        return model.SerializeToString() if rewriting.gather_nearest_cells(model) else None

    def _session(self) -> Any:
        threads = lib.ferrule_internal_call_threads()
        if threads not in self._sessions:
            with self._opening:
                if threads not in self._sessions:
                    self._sessions[threads] = self._open(threads)
        return self._sessions[threads]

    def _open(self, threads: int, content: bytes | None = None) -> Any:
        if _has_wrong_pooling(self._content):
            raise Error(
                Status.FILE,
                f"{WRONG_POOLING}. Give the pooling its pads, or let the native engine run it.",
            )
        settings = self._runtime.SessionOptions()
        settings.intra_op_num_threads, settings.inter_op_num_threads = threads, 1
        settings.log_severity_level = 4
        # Between calls the cores belong to the simulation.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if self._seed is not None:
            # Each session has generators of its own, which take the process's seed as it is now.
            self._runtime.set_seed(fold_seed(self._seed + (len(self._sessions) << 32)))
        model = content or self._model_to_open()
        if isinstance(model, bytes):
            settings.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", os.path.dirname(self._path)
            )
        try:
            session = self._runtime.InferenceSession(
                model, settings, [self._provider], enable_fallback=False
            )
        except Exception as error:
            raise Error(
                Status.FILE,
                f"ONNX Runtime cannot load it ({describe(error)}). Check the file and any weights "
                "beside it, or upgrade onnxruntime.",
            ) from error
        if self.device != "cpu" and _CUDA not in session.get_providers():
            raise Error(
                Status.DEVICE, f"ONNX Runtime could not start on {self.device}. Check CUDA."
            )
        session.disable_fallback()
        return session

    def is_self_contained(self) -> bool:
        return _EXTERNAL_DATA not in self._content

    def _whole_model(self) -> Any:
        """With the weights of any external files inside it."""
        try:
            onnx = imports.require("onnx", imports.install_hint("onnx"))
        except Error as error:
            raise NotLowerable(f"reading its graph needs a package: {error}".rstrip(".")) from error
        model = onnx.load_model_from_string(self._content)
        onnx_weights.read_into(model, self._path)
        return model

    def readable(self) -> Readable:
        model = self._whole_model()
        from ferrule._native.frontends.onnx.source import OnnxSource

        return OnnxSource(model, lambda other: self._open(1, other) if other else self._session())

    def self_contained(self, content: bytes) -> bytes:
        if self.is_self_contained():
            return content
        model = self._whole_model()
        return model.SerializeToString() if model.ByteSize() < _MOST_BYTES else content

    def draws(self, is_seeded: bool) -> bool:
        return self._draws

    def generators(self, is_seeded: bool) -> Sequence[str]:
        return []

    def reseed(self, seed: int) -> None:
        if self._draws:
            self._seed, self._sessions = seed, _Sessions()
            with contextlib.suppress(Error):  # It may be one that only the native engine runs.
                self._session()

    def get_state(self) -> dict[str, Any]:
        """A plan's noise is no part of this engine's state."""
        if self._draws and self._has_run:
            raise hidden_state(_GENERATORS)
        return {}

    def run(self, method: str, inputs: Inputs, wanted: Collection[str] | None) -> Results:
        only_forward(method)
        feed, keys = self._feed(inputs), self._keys(wanted)
        self._has_run = True
        return self._run(keys, feed)

    def repeater(
        self, method: str, inputs: Inputs, wanted: Collection[str] | None
    ) -> Callable[[], Results] | None:
        feed, given = self._feed(inputs), {id(value) for _, value in inputs}
        if not all(id(array) in given for array in feed.values()):
            return None
        return functools.partial(self._run, self._keys(wanted), feed)

    def _feed(self, inputs: Inputs) -> dict[str, Any]:
        arrays = map(to_numpy, self._signature.bind(inputs))
        return {
            parameter.name: array if array.flags.carray else array.copy()
            for parameter, array in zip(self._signature.parameters, arrays)
        }

    def _keys(self, wanted: Collection[str] | None) -> list[str]:
        is_known = wanted and all(key in self._outputs for key in wanted)
        keys = list(dict.fromkeys(wanted or ())) if is_known else self._outputs
        for key in keys:
            if key in self._packed_outputs:
                raise _untakeable(key, self._packed_outputs[key])
        return keys

    @functools.cached_property
    def _packed_outputs(self) -> dict[str, str]:
        found = ((x.name, _PACKED.fullmatch(x.type)) for x in self._session().get_outputs())
        return {name: packed[1] for name, packed in found if packed}

    def _run(self, keys: list[str], feed: dict[str, Any]) -> Results:
        return flatten(dict(zip(keys, map(_as_array, keys, self._session().run(keys, feed)))))


def _untakeable(key: str, dtype: str) -> Error:
    return Error(
        Status.DTYPE,
        f'its result "{key}" is {dtype}, which no array of the caller\'s can hold. End the model '
        "with a Cast to another type.",
    )


def _as_array(key: str, result: Any) -> Any:
    """A classifier's probabilities come as a dict for each row, and its labels may be strings."""
    if isinstance(result, list) and result and isinstance(result[0], dict):
        classes = sorted(result[0])
        return np.array([[row[label] for label in classes] for row in result], "float32")
    dtype = dtype_name(getattr(result, "dtype", ""))
    if dtype == "uint64" and (result >> 63).any():
        raise _untakeable(key, "a uint64 beyond int64")
    if dtype in (*WIDENED, "uint64"):
        return result.astype(WIDENED.get(dtype, "int64"))
    return None if dtype == "object" else result
