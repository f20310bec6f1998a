"""The IPU engine: a Graphcore file on the Poplar SDK's Model Runtime. It never imports torch."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import datetime
import gc
import math
import os
import threading
from typing import Any, Collection, Iterable, Sequence

import numpy as np

from ferrule._base.errors import Error, Status, listing
from ferrule._base.options import variable
from ferrule._base.source import Source
from ferrule._engines import row_probe
from ferrule._graphcore.engines.base import HAS_STATE, AnchoredEngine
from ferrule._graphcore.engines.ports import Port, Ports, caller_anchors
from ferrule._values.arrays import Value, to_numpy
from ferrule._values.batching import folded_shape
from ferrule._values.flat import Inputs, Results
from ferrule.popef import Metadata, Model, TensorType, _conventions, _sdk
from ferrule.popef._conventions import INDEPENDENT, STATEFUL, Facts

_DEFAULT_TIMEOUT = 60
#: Enough to keep the device busy while the host prepares the next call.
_CALLS_IN_FLIGHT = 4


def _timeout() -> float:
    text = variable("FERRULE_IPU_TIMEOUT") or _DEFAULT_TIMEOUT
    with contextlib.suppress(ValueError):
        if 1 <= float(text) <= 1e6:
            return float(text)
    raise Error(Status.ARGUMENT, f'FERRULE_IPU_TIMEOUT is "{text}". Use 1 to 1000000 seconds.')


def _running() -> Any:
    return _sdk.failing_with(
        Status.DEVICE, "the IPU failed to run it", "If that persists, load the model again."
    )


class _Device:
    """An IPU with a model on it. All calls of `model_runtime` are here."""

    def __init__(self, path: str) -> None:
        self._runtime = runtime = _sdk.require("model_runtime")
        seconds = _timeout()
        with _sdk.failing_with(
            Status.DEVICE,
            "it could not be loaded onto an IPU",
            f"Check that one is free within FERRULE_IPU_TIMEOUT, which is {seconds:g} s, and that "
            "this version of the SDK compiled the file.",
        ):
            config = runtime.ModelRunnerConfig()
            config.device_wait_config = runtime.DeviceWaitConfig(
                runtime.DeviceWaitStrategy.WAIT_WITH_TIMEOUT,
                timeout=datetime.timedelta(seconds=seconds),
                sleepTime=datetime.timedelta(seconds=1),
            )
            # Or the device would run on dummy data when the host is late, and advance any state.
            try:
                config.timeout_ns = 0
            except TypeError:
                config.timeout_ns = datetime.timedelta(0)
            self._runner = runtime.ModelRunner(path, config=config)

    def describe_inputs(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        to_dtype = _sdk.require("popef").popefTypeToNumpyDType
        with _running():
            return {
                entry.name: (np.dtype(to_dtype(entry.data_type)).name, tuple(entry.shape))
                for entry in self._runner.getExecuteInputs()
            }

    def execute(self, calls: Iterable[dict[str, Any]], outputs: Sequence[str]) -> list[list[Any]]:
        """The bytes of each output of each call."""
        flying: collections.deque[tuple[Any, ...]] = collections.deque()
        done = []

        def land() -> None:
            result, *_borrowed = flying.popleft()
            result.wait()
            done.append([np.frombuffer(result[name], "uint8").copy() for name in outputs])

        with _running():
            try:
                for arrays in calls:
                    view = self._runtime.InputMemoryView()
                    for name, array in arrays.items():
                        view[name] = array
                    flying.append((self._runner.executeAsync(view), view, arrays))
                    if len(flying) == _CALLS_IN_FLIGHT:
                        land()
                while flying:
                    land()
            finally:
                # After a failure the device may still be reading the caller's memory.
                while flying:
                    with contextlib.suppress(Exception):
                        land()
        return done

    def release(self) -> None:
        """The SDK lets go when its runner is destroyed, and a traceback's cycle may hold that."""
        self._runner = None
        gc.collect()


class IpuEngine(AnchoredEngine):
    name = device = "ipu"

    def __init__(self, model: Model, source: Source) -> None:
        metadata, twin = model.metadata, _conventions.twin_metadata(model)
        schedule = _conventions.schedule(metadata)
        fed = [blob.info.name() for blob in model.tensors] + [b.info.name() for b in model.feeds]
        inputs, outputs = (
            [Port.of(anchor, schedule.replicas) for anchor in anchors]
            for anchors in caller_anchors(metadata, fed)
        )
        self._files = contextlib.ExitStack()
        self._path = os.path.abspath(self._files.enter_context(source.as_path("")))
        self._has_seed = bool(metadata.seedHandle())
        self._lock = threading.RLock()
        self._device: _Device | None = _Device(self._path)
        try:
            inputs = self._agree_on_inputs(self._device, inputs, schedule.iterations)
            outputs = _in_order_of_return(outputs, twin) if twin else outputs
            self._output_names = [port.name for port in outputs]
            if twin:
                inputs, outputs = _named_like(twin, inputs, outputs)
                schedule = _conventions.schedule(twin)
                self.returns_dict = _conventions.option(twin, _conventions.RETURNS) == "dict"
            else:
                shapes = [port.call_shape(1) for port in outputs]
                alike = (x for x, shape in zip(outputs, shapes) if shapes.count(shape) > 1)
                self.unordered = [port.name for port in alike]
                self.returns_dict = bool(self.unordered)
            facts = Facts(metadata, model.opaqueBlobs)
            super().__init__(Ports(inputs, outputs, schedule), facts)
            self._take_stock(model, _conventions.declared_rows(facts, twin or metadata))
        except BaseException:
            self.close()
            raise

    def _agree_on_inputs(self, device: _Device, ports: list[Port], iterations: int) -> list[Port]:
        """The inputs that the runtime asks for. It may or may not count iterations in a shape."""
        described, known = device.describe_inputs(), {port.name: port for port in ports}
        for name, (dtype, shape) in described.items():
            port = known.get(name)
            size = math.prod(port.call_shape(1)) if port else 0
            if not port or port.dtype != dtype or math.prod(shape) not in (size, size * iterations):
                raise Error(
                    Status.ENGINE,
                    f'Model Runtime asks for "{name}" as {dtype} {list(shape)}, which matches none '
                    f"of the anchors {listing(known)}. Use the SDK that compiled the file.",
                )
            if math.prod(shape) == size:
                described[name] = dtype, folded_shape(shape, iterations)
        ports = [port for port in ports if port.name in described]
        self._buffer_shapes = {port.name: described[port.name][1] for port in ports}
        return ports

    def _take_stock(self, model: Model, declared: str) -> None:
        """Settle what the file says about state and rows. None is left to `_test`."""
        metadata = model.metadata
        self._coupling: str | None = {"": None, INDEPENDENT: ""}.get(declared, declared)
        self._has_state: bool | None = None
        if declared == STATEFUL or model.feeds or not metadata.isInference():
            self._coupling, self._has_state = HAS_STATE, True
        elif declared == INDEPENDENT or (declared and _conventions.twin_metadata(model)):
            self._has_state = False
        saves = set(metadata.programFlow().save())
        self._may_have_state = bool(metadata.seedHandle()) or any(
            anchor.type() is TensorType.OUTPUT and saves.intersection(anchor.programs())
            for anchor in metadata.anchors()
        )
        self._calls = 0
        self._is_lost = False
        self._last_results: Results | None = None

    def _test(self, examples: Sequence[Value]) -> None:
        """Find out on the device what the file does not say. That would advance any state."""
        ports = self.ports
        shapes = [port.call_shape(ports.schedule.iterations) for port in ports.inputs]
        inputs = row_probe.draw(examples, shapes)
        state = {"calls": self._calls}
        try:
            coupling = row_probe.find_state(self.execute_one, inputs)
            has_state = bool(coupling)
            coupling = coupling or self._coupling or ports.coupling()
            if not coupling and not all(ports.per_row):
                coupling = "it has inputs without rows, and the file does not declare its rows"
            coupling = coupling or row_probe.find_mixing(self.execute_one, inputs, ports.per_row)
        except Error:
            if self._may_have_state:
                self.set_state(state)
            raise
        self._coupling, self._has_state = coupling, has_state
        self.set_state(state)

    def find_coupling(self, examples: Sequence[Value]) -> str:
        if self._coupling is None:
            self._test(examples)
        return self._coupling or ""

    def run(self, method: str, inputs: Inputs, wanted: Collection[str] | None) -> Results:
        with self._lock:
            if self._is_lost:
                raise Error(
                    Status.DEVICE,
                    "an earlier call failed after it had changed the state on the IPU, which "
                    "cannot be undone. Call reset_state, or load the model again.",
                )
            if self._has_state is None and self._may_have_state and not self._calls:
                self._test(self.bind(inputs))
            results = super().run(method, inputs, wanted)
            if self._has_state is not False and self.is_exact(self.bind(inputs)):
                self._last_results = results
            return results

    def execute(self, calls: Iterable[Sequence[Value]]) -> list[list[Value]]:
        self._device = self._device or _Device(self._path)
        buffers = (
            {
                name: np.require(to_numpy(value), requirements=["C", "A"]).reshape(shape)
                for (name, shape), value in zip(self._buffer_shapes.items(), values)
            }
            for values in calls
        )
        self._calls += 1
        return [
            [self._shape_output(*pair) for pair in zip(self.ports.outputs, outputs)]
            for outputs in self._device.execute(buffers, self._output_names)
        ]

    def _shape_output(self, port: Port, data: Any) -> Value:
        """Only the size of a buffer tells how many iterations' results it holds."""
        iterations = self.ports.schedule.iterations
        size = math.prod(port.call_shape(1)) * np.dtype(port.dtype).itemsize
        count = data.size // size if size else iterations
        if count * size != data.size or not 1 <= count <= iterations or iterations % count:
            raise Error(
                Status.DEVICE,
                f'the IPU returned {data.size} bytes for "{port.name}", but each of its '
                f"{iterations} iterations has {size}. Use the SDK that compiled the file.",
            )
        return data.view(port.dtype).reshape(port.call_shape(count))

    def keeps_state(self, method: str = "forward") -> bool:
        return self._has_state is not False

    def reseed(self, seed: int) -> None:
        if self._has_seed:
            raise Error(
                Status.ENGINE,
                "it draws random numbers on an IPU, and Model Runtime has no documented call that "
                "seeds those. Give the seed to `ferrule export`, and load it without one.",
            )

    def preview(self, method: str, inputs: Inputs) -> Results | None:
        return self._last_results if self.is_exact(self.bind(inputs)) else None

    def get_state(self) -> dict[str, Any]:
        """The state cannot be read, so it is known by how often the device has run."""
        return {"calls": self._calls}

    def set_state(self, state: dict[str, Any]) -> None:
        with self._lock:
            if self._has_state is False or state["calls"] == self._calls:
                return
            if state["calls"]:
                self._is_lost = bool(self._has_state)
                return
            self._release()
            self._calls, self._is_lost = 0, False
            self._device = _Device(self._path)

    def checkpoint(self) -> dict[str, Any]:
        with self._lock:
            if self._has_state is None:
                self._test([np.zeros((), port.dtype) for port in self.ports.inputs])
        if self._has_state and self._calls:
            raise Error(
                Status.ENGINE,
                "its state is on the IPU, and Model Runtime has no documented call that reads it. "
                "Make the state an input and an output of the model, and save that array.",
            )
        return {"calls": 0}

    def _release(self) -> None:
        device, self._device = self._device, None
        if device:
            device.release()

    def close(self) -> None:
        self._release()
        self._files.close()


def _in_order_of_return(ports: list[Port], twin: Metadata) -> list[Port]:
    """PopART sorts outputs by generated names. An export puts each result's number into those."""
    named = [Port.of(anchor, twin.replicationFactor()) for anchor in caller_anchors(twin, ())[1]]
    wanted: list[Any] = list(range(len(named)))
    found: dict[Any, Port] = {_conventions.result_number(port.name): port for port in ports}
    if None in found:  # Ferrule's first exports have no numbers.
        wanted = [math.prod(port.shape) for port in named]
        found = {math.prod(port.shape): port for port in ports}
    if len(found) != len(ports) or sorted(found) != sorted(wanted):
        raise Error(
            Status.FILE,
            f"it does not say which of its anchors {listing(port.name for port in ports)} holds "
            f"which of its results {listing(port.name for port in named)}. Export the model again.",
        )
    return [found[key] for key in wanted]


def _named_like(twin: Metadata, *sides: list[Port]) -> list[list[Port]]:
    """PopTorch's inputs and outputs under the names that they have in the TorchScript twin."""
    renamed = []
    for ports, anchors in zip(sides, caller_anchors(twin, ())):
        named = [Port.of(anchor, twin.replicationFactor()) for anchor in anchors]
        if [math.prod(port.shape) for port in ports] != [math.prod(port.shape) for port in named]:
            raise Error(
                Status.FILE,
                f"its anchors {listing(port.name for port in ports)} do not match its TorchScript "
                f"twin's {listing(port.name for port in named)}. Export the model again.",
            )
        pairs = zip(ports, named)
        renamed.append([dataclasses.replace(p, name=n.name, shape=n.shape) for p, n in pairs])
    return renamed
