"""Writes the serialised plan, which capi/native/format.h defines."""

from __future__ import annotations

import enum
import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Callable, Hashable, NamedTuple, Sequence

import numpy as np

from ferrule._values.arrays import dtype_code

if TYPE_CHECKING:
    from ferrule._native.ir import Input, Program
    from ferrule._native.rows.steps import Step

VERSION = 2
ALIGNMENT = 64
PANEL_BYTES = 64
MAX_RANK = 15
MAX_ROW_BYTES = 1 << 24
UNBOUNDED = 0xFFFFFFFF


class VariantFlag(enum.IntFlag):
    SKIPS_ONE = 1
    IGNORES_KEYS = 2
    ORDERED = 4
    TENSORS = 8


class PortFlag(enum.IntFlag):
    NEEDS_KEY = 1
    EXACT_KIND = 2
    UNREAD = 4
    ABSENT = 8
    JOINED = 16
    NEEDS_32_BITS = 32


def variant_flags(program: Program) -> int:
    ignores_keys = VariantFlag.IGNORES_KEYS * program.ignores_other_keys
    return ignores_keys | VariantFlag.ORDERED * program.is_ordered


def input_flags(entry: Input) -> int:
    flags = PortFlag.NEEDS_KEY * entry.needs_key | PortFlag.NEEDS_32_BITS * entry.needs_32_bits
    if entry.node is None:
        return flags | PortFlag.ABSENT
    return flags | (PortFlag.UNREAD if entry.is_unread else PortFlag.EXACT_KIND * entry.is_exact)


class Port(NamedTuple):
    key: str
    flags: int = 0
    dtype: str = "float32"
    offset: int = 0
    #: For each axis, the bits of its batch axes and its extent within a row.
    axes: tuple[tuple[int, int], ...] = ()
    place: int = 0

    def pack(self, data: Data) -> bytes:
        key = data.text(self.key)
        axes = [word for axis in self.axes for word in axis] + [0] * 2 * (MAX_RANK - len(self.axes))
        fields = key, self.flags, dtype_code(self.dtype), self.offset, self.place, len(self.axes)
        return struct.pack(f"<{6 + 2 * MAX_RANK}I", *fields, *axes)


@dataclass(frozen=True)
class Variant:
    flags: int
    batch_rank: int
    least_batch: int
    most_batch: int
    inputs: tuple[Port, ...]
    results: tuple[Port, ...]
    steps: tuple[Step, ...]
    row_bytes: int
    #: For a tensor variant, in place of steps: where its record is, and its count of words.
    record: tuple[int, int] | None = None


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Data:
    """The data section: arrays, each held once and made afresh whenever the plan is written."""

    def __init__(self) -> None:
        # Operands that a step does not use point at these zeros.
        self.size = ALIGNMENT
        self._places: dict[Hashable, tuple[int, Callable[[], Any]]] = {}

    def place(self, key: Hashable, make: Callable[[], Any]) -> int:
        if key not in self._places:
            self._places[key] = self.size, make
            self.size += aligned(make().nbytes)
        return self._places[key][0]

    def text(self, text: str) -> int:
        terminated = np.frombuffer(text.encode(errors="backslashreplace") + b"\0", np.uint8)
        return self.place(text, lambda: terminated)

    def write(self, target: np.ndarray) -> None:
        for offset, make in self._places.values():
            array = make()
            place = target[offset : offset + array.nbytes].view(array.dtype.newbyteorder("<"))
            place.reshape(array.shape)[...] = array


class Writer:
    """Holds a plan's structure, so that writing it again only has to pack the weights."""

    def __init__(self, variants: Sequence[Variant], data: Data) -> None:
        records: list[bytes] = []
        ports: list[bytes] = []
        steps: list[Step] = []
        starts: dict[tuple[Step, ...], int] = {}
        for variant in variants:
            if variant.steps not in starts:
                starts[variant.steps] = len(steps)
                steps += variant.steps
            batch = variant.batch_rank, variant.least_batch, variant.most_batch
            work = variant.record or (starts[variant.steps], len(variant.steps))
            ranges = len(ports), len(variant.inputs), *work
            records.append(struct.pack("<8I", variant.flags, *batch, *ranges))
            ports += [port.pack(data) for port in variant.inputs + variant.results]
        counts = len(variants), len(ports), len(steps), len(variants[0].results)
        row_bytes = max(variant.row_bytes for variant in variants)
        header = struct.pack("<8s8x6IQ", b"FRULPLAN", VERSION, *counts, row_bytes, data.size)
        self._front = b"".join([header, *records, *ports, *(step.pack() for step in steps)])
        self._data = data

    def write(self) -> bytes:
        start = aligned(len(self._front))
        plan = np.zeros(start + self._data.size, np.uint8)
        plan[: len(self._front)] = np.frombuffer(self._front, np.uint8)
        self._data.write(plan[start:])
        words = plan.view("<u8")
        words[1] = words[2:].sum()
        return plan.tobytes()
