"""Runs a PopEF model whose executable is TorchScript, on the CPU or CUDA, by an IPU's rules."""

from __future__ import annotations

import contextlib
import json
from typing import Any, Collection, ContextManager, Iterable, Mapping, Sequence

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._engines import Trainable
from ferrule._engines.attributes import copy_state
from ferrule._graphcore.engines import blobs, independence
from ferrule._graphcore.engines.base import HAS_STATE, AnchoredEngine
from ferrule._graphcore.engines.planned import PlannedSource
from ferrule._graphcore.engines.ports import Port, Ports, anchors_of, caller_anchors
from ferrule._graphcore.engines.programs import Program, Replica
from ferrule._native import NotLowerable
from ferrule._torch.script_archive import read_module
from ferrule._values import batching
from ferrule._values.arrays import Value, copy, to_numpy, to_torch
from ferrule._values.flat import Inputs, Results
from ferrule._values.random_streams import RandomStream, fold_seed
from ferrule.popef import Anchor, Metadata, Model, TensorType, _conventions
from ferrule.popef._conventions import INDEPENDENT, STATEFUL, Facts


class PortableEngine(AnchoredEngine):
    name = "torch"

    def __init__(
        self, metadata: Metadata, executable: Source, device: str, model: Model | None = None
    ) -> None:
        """`metadata` and `executable` are those of `model`, or of its TorchScript twin."""
        self.device = device
        self._metadata, self._executable = metadata, executable
        schedule = _conventions.schedule(metadata)
        self._blobs = blobs.Blobs(metadata, model if model and model.metadata is metadata else None)
        inputs, outputs = (
            [Port.of(anchor, schedule.replicas) for anchor in anchors]
            for anchors in caller_anchors(metadata, self._blobs.names)
        )
        facts = Facts(model.metadata, model.opaqueBlobs) if model else Facts(metadata)
        super().__init__(Ports(inputs, outputs, schedule), facts)
        self._wide = json.loads(_conventions.option(metadata, _conventions.INT64_INPUTS, "[]"))
        self._random: list[RandomStream | None] = [None] * schedule.replicas
        self._replicas = [self._start_replica(0)]
        self.returns_dict = self._replicas[0].returns_dict
        declared = _conventions.declared_rows(facts, metadata)
        self._coupling = {"": None, INDEPENDENT: "", STATEFUL: HAS_STATE}.get(declared, declared)
        self._has_state = self._find_state()
        if self._has_state or self._blobs.differ_by_replica():
            self._replicas += map(self._start_replica, range(1, schedule.replicas))
            self._coupling = HAS_STATE if self._has_state else "its replicas have different weights"
        if self._blobs.feeds:
            self._coupling = f"{HAS_STATE}: it reads a feed"

    def _start_replica(self, index: int, device: str = "") -> Replica:
        device = device or self.device
        module = read_module(self._executable, device)
        replica = Replica(module, device, self._metadata, self._blobs.names, self._blobs.seed)
        if self._blobs.seed in self._blobs.names:
            self._reseed(index, self._blobs.value(self._blobs.seed, index))
        with self._drawing(index):
            for program in replica.load:
                self._run_program(replica, index, program, {})
        for program in replica.main:
            replica.assign(program, self._blobs.values(program, index))
        return replica

    def _find_state(self) -> bool:
        replica = self._replicas[0]
        writes_back = any(port.name in self._blobs.tensors for port in self.ports.outputs)
        is_random = bool(self._blobs.seed) and independence.may_draw(replica)
        is_training = not self._metadata.isInference()
        return (
            bool(self._blobs.feeds)
            or writes_back
            or is_random
            or is_training
            or replica.has_state()
        )

    def _reseed(self, index: int, seed: Value) -> None:
        """Each replica draws its own numbers."""
        number = int.from_bytes(to_numpy(seed).tobytes(), "little")
        self._random[index] = RandomStream(self.device, fold_seed(number) + index)

    def reseed(self, seed: int) -> None:
        """The user's seed takes the place of the file's."""
        for index, stream in enumerate(self._random):
            if stream:
                self._reseed(index, np.array(seed, "int64"))

    def draws(self, is_seeded: bool) -> bool:
        """With a seed's anchor, its replicas have streams of their own."""
        return not self._blobs.seed and self._replicas[0].draws(is_seeded)

    def _drawing(self, index: int) -> ContextManager[None]:
        stream = self._random[index]
        return stream.drawing() if stream else contextlib.nullcontext()

    def _run_program(
        self, replica: Replica, index: int, program: Program, given: Mapping[str, Value]
    ) -> Results:
        values = {**self._blobs.values(program, index), **given}
        if not any(program is main for main in replica.main) or self._has_state:
            replica.assign(program, values)
        outputs = replica.call(program, values)
        self._blobs.write_back(outputs, index)
        return outputs

    def _step(self, replica: Replica, index: int, values: Sequence[Value]) -> list[Value]:
        """The outputs of one micro-batch, as the program gives them."""
        given = {
            port.name: to_torch(value).long() if port.name in self._wide else value
            for port, value in zip(self.ports.inputs, values)
        }
        outputs: Results = {}
        for program in replica.main:
            outputs.update(self._run_program(replica, index, program, given))
        return [outputs[port.name] for port in self.ports.outputs]

    def execute(self, calls: Iterable[Sequence[Value]]) -> list[list[Value]]:
        return [self._run_iterations(values) for values in calls]

    def _run_iterations(self, values: Sequence[Value]) -> list[Value]:
        ports, schedule = self.ports, self.ports.schedule
        active = max(port.copies for port in ports.outputs)
        iterations = []
        for iteration in range(schedule.iterations):
            count = schedule.replicas if self._has_state else active
            iterations.append([self._run_replica(values, iteration, i) for i in range(count)])
            self._blobs.advance()
        return [
            batching.cast(
                schedule.fold([[out[n] for out in each[: port.copies]] for each in iterations]),
                port.dtype,
                f'result "{port.name}"',
            )
            for n, port in enumerate(ports.outputs)
        ]

    def _run_replica(self, values: Sequence[Value], iteration: int, index: int) -> list[Value]:
        parts = []
        for port, value in zip(self.ports.inputs, values):
            place = iteration * port.copies + index % port.copies
            parts.append(batching.micro_batch(value, port.shape, place))
            if port.name == self._blobs.seed:
                self._reseed(index, parts[-1])
        with self._drawing(index):
            outputs = self._step(self._replicas[index % len(self._replicas)], index, parts)
        return [_conform(*pair) for pair in zip(self.ports.outputs, outputs)]

    def find_coupling(self, examples: Sequence[Value]) -> str:
        if self._coupling is None:
            replica = self._start_replica(0, "cpu")
            fed = [{**replica.variables, **self._blobs.values(each, 0)} for each in replica.main]
            self._coupling = independence.find_coupling(
                replica, lambda values: self._step(replica, 0, values), self.ports, fed, examples
            )
        return self._coupling

    def readable(self) -> PlannedSource:
        coupling = self._coupling or self.ports.coupling()
        if coupling:
            raise NotLowerable(coupling)
        replica = self._replicas[0]
        fed = {**replica.variables, **self._blobs.values(replica.main[0], 0)}
        source, self._coupling = PlannedSource(replica, self.ports, fed), ""
        return source

    def trainable(self) -> Trainable:
        replica, *others = self._replicas
        if others or self._has_state or [each.method for each in replica.main] != ["forward"]:
            raise Error(
                Status.ENGINE,
                "a PopEF model can be trained only if its main program is forward alone, it has no "
                "state and its replicas are alike. Train the model that it was exported from.",
            )
        names = [port.name for port in self.ports.outputs]
        return Trainable(replica, lambda x: dict(zip(names, self._step(replica, 0, self.bind(x)))))

    def outdate(self, weights: bool) -> None:
        self._replicas[0].outdate(weights)

    def run(self, method: str, inputs: Inputs, wanted: Collection[str] | None) -> Results:
        return (
            self._save() if method == "save" and not inputs else super().run(method, inputs, wanted)
        )

    def _save(self) -> Results:
        """Run the save programs, whose outputs replace the tensor blobs of their names."""
        replicas = self.ports.schedule.replicas
        found: dict[str, list[Value]] = {}
        for index in range(replicas):
            replica = self._replicas[index % len(self._replicas)]
            for program in replica.save:
                for name, value in self._run_program(replica, index, program, {}).items():
                    found.setdefault(name, []).append(to_numpy(value))
        return {
            anchor.name(): _as_anchor(anchor, Port.of(anchor, replicas), found[anchor.name()])
            for anchor in self._saved_anchors()
        }

    def _saved_anchors(self) -> list[Anchor]:
        return anchors_of(self._metadata, TensorType.OUTPUT, self._metadata.programFlow().save())

    def keeps_state(self, method: str = "forward") -> bool:
        return self._has_state

    def get_state(self) -> dict[str, Any]:
        if not self._has_state:
            return {}
        return {
            "attributes": [replica.get_state() for replica in self._replicas],
            "variables": [copy_state(replica.variables) for replica in self._replicas],
            "generators": [stream and stream.device_state for stream in self._random],
            **self._blobs.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if self._has_state:
            for index, replica in enumerate(self._replicas):
                replica.set_state(state["attributes"][index])
                replica.variables = copy_state(state["variables"][index], self.device)
            self._random = [
                None if each is None else RandomStream.resumed(self.device, each)
                for each in state["generators"]
            ]
            self._blobs.set_state(state)

    def checkpoint(self) -> dict[str, Any]:
        if self._has_state:
            self._save()
        return self.get_state()

    def attribute(self, key: str) -> Any:
        replica = self._replicas[0]
        with contextlib.suppress(Error):
            return replica.attribute(key)
        if any(anchor.name() == key for anchor in self._saved_anchors()):
            return self._save()[key]
        return copy(replica.variables[key]) if key in replica.variables else super().attribute(key)

    def freeze(self, method: str) -> None:
        if not self._has_state:
            for replica in self._replicas:
                replica.freeze(method)

    def remap_devices(self) -> bool:
        changed = [replica.remap_devices() for replica in self._replicas]
        return any(changed)


def _conform(port: Port, value: Value) -> Value:
    """A result in its anchor's shape. A program may squeeze away axes of extent 1."""
    shape = tuple(value.shape)
    if shape == port.shape:
        return value
    if [n for n in shape if n != 1] != [n for n in port.shape if n != 1]:
        raise Error(
            Status.SHAPE,
            f'its program gave "{port.name}" the shape {list(shape)}, but one micro-batch of that '
            f"anchor has {list(port.shape)}. Correct the anchor: an IPU's shapes are fixed.",
        )
    return value.reshape(port.shape)


def _as_anchor(anchor: Anchor, port: Port, replicas: list[Value]) -> Value:
    stack = np.stack([_conform(port, value) for value in replicas[: port.copies]])
    value = stack.reshape(anchor.tensorInfo().shape())
    return batching.cast(value, port.dtype, f'"{port.name}"')
