"""A PopEF model as its caller sees it: the anchors that a call fills and reads."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Collection, Iterable, Sequence

from ferrule._base.errors import Error, Status
from ferrule._values.batching import Schedule, folded_shape
from ferrule.popef import Anchor, Metadata, TensorType


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    #: Of one micro-batch on one replica.
    shape: tuple[int, ...]
    #: The micro-batches in one iteration: one for each replica, or one for all.
    copies: int = 1

    @classmethod
    def of(cls, anchor: Anchor, replicas: int) -> Port:
        info, name = anchor.tensorInfo(), anchor.name()
        if info.dataType().name.startswith("F8"):
            raise Error(
                Status.DTYPE,
                f'the anchor "{name}" is {info.dataType().name}, for which the host has no type. '
                "Convert it inside the model.",
            )
        shape, copies = tuple(info.shape()), replicas if anchor.isPerReplica() else 1
        if copies > 1 and shape[:1] != (copies,):
            raise Error(
                Status.FILE,
                f'the anchor "{name}" is per replica and has shape {list(shape)}. Give it a '
                f"leading axis for the {replicas} replicas.",
            )
        return cls(name, info.numpyDType().name, shape[1:] if copies > 1 else shape, copies)

    def call_shape(self, iterations: int) -> tuple[int, ...]:
        return folded_shape(self.shape, iterations * self.copies)


def anchors_of(metadata: Metadata, kind: TensorType, programs: Iterable[int]) -> list[Anchor]:
    """The anchors of this type that any of the programs uses, one for each name."""
    wanted = set(programs)
    found: dict[str, Anchor] = {}
    for anchor in metadata.anchors():
        if anchor.type() is kind and wanted.intersection(anchor.programs()):
            found.setdefault(anchor.name(), anchor)
    return list(found.values())


def caller_anchors(metadata: Metadata, fed: Collection[str]) -> tuple[list[Anchor], list[Anchor]]:
    """The inputs of the main programs that no blob feeds, and their outputs."""
    main = metadata.programFlow().main()
    inputs = [a for a in anchors_of(metadata, TensorType.INPUT, main) if a.name() not in fed]
    if all(re.fullmatch(r"input(/\d{1,9})?", anchor.name()) for anchor in inputs):
        # PopTorch numbers its arguments so, and the order of anchors is not documented.
        inputs.sort(key=lambda anchor: int(anchor.name().partition("/")[2] or 0))
    outputs = anchors_of(metadata, TensorType.OUTPUT, main)
    if not outputs:
        raise Error(
            Status.FILE,
            f"no OUTPUT anchor belongs to its main programs, which are {main}. Check the "
            "metadata's program flow, and each anchor's type and programs.",
        )
    return inputs, outputs


class Ports:
    def __init__(self, inputs: Sequence[Port], outputs: Sequence[Port], schedule: Schedule) -> None:
        self.inputs, self.outputs, self.schedule = list(inputs), list(outputs), schedule
        first = outputs[0]
        #: The rows of one micro-batch, and of one call of the program.
        self.micro_rows = first.shape[0] if first.shape else 0
        self.rows = self.micro_rows * first.copies * schedule.iterations
        #: For each input, whether it has a row for each row of the outputs.
        self.per_row = [self._has_rows(port) for port in inputs]

    def _has_rows(self, port: Port) -> bool:
        same = port.shape[:1] == (self.micro_rows,) and port.copies == self.outputs[0].copies
        return same and self.micro_rows > 0

    def is_shared(self, index: int) -> bool:
        """Whether one value of this input may stand for all micro-batches."""
        return not self.per_row[index] and (any(self.per_row) or not self.inputs[index].shape)

    def coupling(self) -> str:
        """Why the shapes alone rule out splitting a batch, or ""."""
        if self.schedule.output_mode != "all":
            return f'its outputs are not per row: their mode is "{self.schedule.output_mode}"'
        odd = [port for port in self.outputs if not (self._has_rows(port) and any(self.per_row))]
        return f'its output "{odd[0].name}" is not per row' if odd else ""
