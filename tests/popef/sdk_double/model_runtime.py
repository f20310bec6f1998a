"""A strict double of Model Runtime: one IPU, only the documented calls, exact buffer sizes.

An executable is Python source that defines `step(state, *inputs)` for one micro-batch. Work happens
in `wait`, so an input that was changed or freed too early shows.
"""

import base64
import datetime
import enum
import weakref

import numpy as np

import popef

DeviceWaitStrategy = enum.Enum("DeviceWaitStrategy", "WAIT_WITH_TIMEOUT")

# For the tests, not for Ferrule.
_log = dict(addresses=[], in_flight=0, most_in_flight=0, timeout=None, version=2)
_runners = weakref.WeakSet()


class DeviceWaitConfig:
    __slots__ = ("_timeout",)

    def __init__(self, strategy, *, timeout, sleepTime):
        assert strategy is DeviceWaitStrategy.WAIT_WITH_TIMEOUT
        assert isinstance(sleepTime, datetime.timedelta) and sleepTime <= timeout
        self._timeout = timeout.total_seconds()


class ModelRunnerConfig:
    __slots__ = ("device_wait_config", "timeout_ns")

    def __init__(self):
        self.timeout_ns = datetime.timedelta(milliseconds=5)

    def __setattr__(self, name, value):
        if name == "timeout_ns" and not isinstance(value, datetime.timedelta):
            raise TypeError("incompatible function arguments")
        super().__setattr__(name, value)


class InputMemoryView:
    __slots__ = ("_arrays",)

    def __init__(self):
        self._arrays = {}

    def __setitem__(self, name, array):
        assert type(array) is np.ndarray and array.flags.c_contiguous
        self._arrays[name] = weakref.ref(array)
        _log["addresses"].append(array.ctypes.data)


class _Descriptor:
    __slots__ = ("data_type", "name", "shape")

    def __init__(self, anchor, factor):
        self.name, self.data_type = anchor["name"], popef.DataType[anchor["dtype"]]
        self.shape = [n * factor for n in anchor["shape"][:1]] + anchor["shape"][1:]


class _Future:
    def __init__(self, work):
        self._work = work
        _log["in_flight"] += 1
        _log["most_in_flight"] = max(_log["most_in_flight"], _log["in_flight"])

    def wait(self):
        _log["in_flight"] -= 1
        work, self._work = self._work, None
        self._buffers = work()

    def __getitem__(self, name):
        return self._buffers[name]


class ModelRunner:
    def __init__(self, path, *, config):
        _log["timeout"] = config.device_wait_config._timeout
        if _runners:
            raise RuntimeError(f"no IPU became free in {_log['timeout']} s")
        assert not config.timeout_ns, "while the host is slow, the device would run on dummy data"
        blobs = {blob["kind"]: blob for blob in popef._load(path)}
        self._metadata = blobs["metadata"]
        assert self._metadata.get("version", 2) == _log["version"], "compiled for another IPU"
        code = {"np": np}
        exec(base64.b64decode(blobs["executable"]["data"]), code)
        self._step, self._states = code["step"], [{} for _ in range(self._metadata["replicas"])]
        _runners.add(self)

    def _anchors(self, kind):
        found = [a for a in self._metadata["anchors"] if (a["type"], a["programs"]) == (kind, [5])]
        return sorted(found, key=lambda anchor: anchor["name"])

    def _describe(self, kind):
        factor = self._metadata["iterations"] if self._metadata["counts_iterations"] else 1
        return [_Descriptor(anchor, factor) for anchor in self._anchors(kind)]

    def getExecuteInputs(self):
        return self._describe("INPUT")

    def getExecuteOutputs(self):
        return self._describe("OUTPUT")

    def executeAsync(self, view):
        assert set(view._arrays) == {anchor["name"] for anchor in self._anchors("INPUT")}
        return _Future(lambda: self._run(view))

    def execute(self, view):
        future = self.executeAsync(view)
        future.wait()
        return future._buffers

    def _run(self, view):
        iterations, replicas = self._metadata["iterations"], self._metadata["replicas"]
        inputs = []
        for anchor in self._anchors("INPUT"):
            array = view._arrays[anchor["name"]]()
            assert array is not None, "an input was freed before its result was there"
            assert array.dtype == popef._DTYPES[anchor["dtype"]], "wrong type"
            assert array.size == iterations * np.prod(anchor["shape"]), "wrong buffer size"
            inputs.append(array.reshape(iterations * replicas, *anchor["shape"][replicas > 1 :]))
        steps = [
            self._step(self._states[index % replicas], *(array[index] for array in inputs))
            for index in range(iterations * replicas)
        ]
        period = iterations if self._metadata["final"] else self._metadata.get("period", 1)
        returned, buffers = dict(zip(self._metadata["returned"], zip(*steps))), {}
        for anchor in self._anchors("OUTPUT"):
            dtype = popef._DTYPES[anchor["dtype"]]
            values = np.array(returned[anchor["name"]], dtype).reshape(iterations, -1)
            values = values.sum(0, dtype) if self._metadata.get("sums") else values
            buffers[anchor["name"]] = values[period - 1 :: period].tobytes()
        return buffers
