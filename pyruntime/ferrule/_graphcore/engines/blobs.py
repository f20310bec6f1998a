"""The host's side of a portable model: the tensors, feeds and seed that fill its anchors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._graphcore.engines.ports import Port, anchors_of
from ferrule._graphcore.engines.programs import Program
from ferrule._values.arrays import Value, copy, to_numpy
from ferrule._values.batching import cast
from ferrule._values.flat import Results
from ferrule.popef import Metadata, Model, TensorType, _conventions


class Blobs:
    def __init__(self, metadata: Metadata, model: Model | None) -> None:
        self._replicas = _conventions.schedule(metadata).replicas
        flow = metadata.programFlow()
        anchors = anchors_of(metadata, TensorType.INPUT, flow.load() + flow.main() + flow.save())
        self._ports = {anchor.name(): Port.of(anchor, self._replicas) for anchor in anchors}
        handle = metadata.seedHandle()
        #: The name of the seed's anchor, or "".
        self.seed = next((a.name() for a in anchors if handle and handle == a.handle()), "")
        #: For each name, its value on each replica; and for a feed, a list of those.
        self.tensors: dict[str, list[Value]] = {}
        self.feeds: dict[str, list[list[Value]]] = {}
        self._position = 0
        inputs = {a.name() for a in metadata.anchors() if a.type() is TensorType.INPUT}
        if model:
            for tensor in model.tensors:
                if tensor.info.name() in inputs:
                    name = self._check_new(tensor.info.name())
                    self.tensors[name] = self._by_replica(name, tensor.data())
            for feed in model.feeds:
                name = self._check_new(feed.info.name())
                self.feeds[name] = [self._by_replica(name, array) for array in feed.data()]
                if not self.feeds[name]:
                    raise Error(Status.FILE, f'the feed "{name}" is empty. Write its tensors.')
        from_caller = {a.name() for a in anchors_of(metadata, TensorType.INPUT, flow.main())}
        for name in self._ports.keys() - self.names - from_caller:
            if name != self.seed:
                raise Error(
                    Status.FILE,
                    f'no tensor or feed blob fills the anchor "{name}". If another file has it, '
                    'name both, as in "net.fpef:weights.fpef".',
                )
            port = self._ports[name]
            seed = int(_conventions.option(metadata, _conventions.SEED, "0"))
            self.tensors[name] = self._by_replica(name, np.full(port.shape, seed, port.dtype))
        outputs = anchors_of(metadata, TensorType.OUTPUT, flow.main() + flow.save())
        self._written_back = self.tensors.keys() & {anchor.name() for anchor in outputs}

    @property
    def names(self) -> set[str]:
        return {*self.tensors, *self.feeds}

    def _check_new(self, name: str) -> str:
        if name in self.tensors or name in self.feeds:
            raise Error(Status.FILE, f'two blobs are called "{name}". Keep or rename one.')
        if name not in self._ports:
            raise Error(
                Status.FILE,
                f'no INPUT anchor of a load, main or save program takes the blob "{name}". Check '
                "its anchor's type and programs.",
            )
        return name

    def _by_replica(self, name: str, array: Value) -> list[Value]:
        port = self._ports[name]
        # A large blob is mapped, and would change under the model if its file were overwritten.
        array = cast(copy(array), port.dtype, f'the blob "{name}"')
        if array.shape == port.shape:
            return [array] * self._replicas
        if port.copies > 1 and array.shape == (port.copies, *port.shape):
            return [array[index, ...] for index in range(port.copies)]
        raise Error(
            Status.FILE,
            f'the blob "{name}" has shape {list(array.shape)}, but its anchor has '
            f"{list(port.shape)} on each replica. Make them agree.",
        )

    def differ_by_replica(self) -> bool:
        return any(
            value is not first and not np.array_equal(value, first)
            for first, *others in self.tensors.values()
            for value in others
        )

    def value(self, name: str, replica: int) -> Value:
        if name in self.tensors:
            return self.tensors[name][replica]
        feed = self.feeds[name]
        return feed[self._position % len(feed)][replica]

    def values(self, program: Program, replica: int) -> dict[str, Value]:
        """Those of a program's inputs that come from here."""
        return {
            name: self.value(name, replica)
            for name in program.inputs
            if name in self.tensors or name in self.feeds
        }

    def advance(self) -> None:
        """Move every feed on to its next tensor."""
        self._position += bool(self.feeds)

    def write_back(self, outputs: Results, replica: int) -> None:
        for name in outputs.keys() & self._written_back:
            port = self._ports[name]
            value = cast(copy(to_numpy(outputs[name])), port.dtype, f'result "{name}"')
            self.tensors[name][replica] = value.reshape(port.shape)

    def get_state(self) -> dict[str, Any]:
        """Values are replaced and never changed, so this need not copy them."""
        tensors = {name: list(self.tensors[name]) for name in sorted(self._written_back)}
        return {"position": self._position, "tensors": tensors}

    def set_state(self, state: dict[str, Any]) -> None:
        self._position = state["position"]
        self.tensors.update({name: list(state["tensors"][name]) for name in self._written_back})
