"""Writes the serialised plan, which capi/native/format.h defines."""

from __future__ import annotations

import enum
import hashlib
import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Mapping, NamedTuple

import numpy as np

from ferrule._values.arrays import dtype_code

if TYPE_CHECKING:
    from ferrule._native.ir import Input, Node, Program
    from ferrule._native.rows.steps import Step

VERSION = 3
ALIGNMENT = 64
PANEL_BYTES = 64
MAX_RANK = 15
MAX_ROW_BYTES = 1 << 24
UNBOUNDED = 0xFFFFFFFF
#: A larger constant is a form even if no weight goes into it, so that plans can share it.
_MAX_PLACED_BYTES = 1 << 16
#: How the name starts of a form that must keep its values, and of a weight that only torch can
#: compute from the others. capi/model/store.h has them too.
ASSUMED, DERIVED = "?", "="


class VariantFlag(enum.IntFlag):
    SKIPS_ONE = 1
    IGNORES_KEYS = 2
    ORDERED = 4
    TENSORS = 8
    NARROWED = 16
    ROUNDS = 32


class PortFlag(enum.IntFlag):
    NEEDS_KEY = 1
    EXACT_KIND = 2
    UNREAD = 4
    ABSENT = 8
    JOINED = 16
    NEEDS_32_BITS = 32
    FALSE = 64
    TRUE = 128
    REAL16 = 256


def variant_flags(program: Program) -> int:
    ignores_keys = VariantFlag.IGNORES_KEYS * program.ignores_other_keys
    return ignores_keys | VariantFlag.ORDERED * program.is_ordered


def input_flags(entry: Input) -> int:
    flags = PortFlag.NEEDS_KEY * entry.needs_key | PortFlag.NEEDS_32_BITS * entry.needs_32_bits
    if entry.truth is not None:
        flags |= PortFlag.TRUE if entry.truth else PortFlag.FALSE
    if entry.node is None:
        return flags | PortFlag.ABSENT
    flags |= PortFlag.REAL16 * (entry.half == "float16")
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


def bytes_of(node: Node) -> int:
    return int(node.count) * np.dtype(node.dtype).itemsize  # type: ignore[arg-type]


class Address(NamedTuple):
    """Where a constant starts. Form 0 is the data section."""

    form: int = 0
    offset: int = 0


class Data:
    """A plan's constants, each held once: the data section, which never changes, and the forms."""

    def __init__(self, has_forms: bool = True) -> None:
        self._has_forms = has_forms
        # Operands that a step does not use point at these zeros.
        self.size = ALIGNMENT
        #: In the order of their indices, which count from 1.
        self.forms: list[Node] = []
        self._indices: dict[str, int] = {}
        self._places: dict[bytes, tuple[int, np.ndarray]] = {}

    def place(self, array: np.ndarray) -> int:
        """Where these values start in the data section. They must not depend on weights."""
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        key = hashlib.sha256(content.data).digest()
        if key not in self._places:
            self._places[key] = self.size, content
            self.size += aligned(content.size)
        return self._places[key][0]

    @property
    def digests(self) -> tuple[bytes, ...]:
        return tuple(self._places)

    def text(self, text: str) -> int:
        return self.place(np.frombuffer(text.encode(errors="backslashreplace") + b"\0", np.uint8))

    def form(self, node: Node) -> int:
        """The index of the form that holds a constant's values, in row-major order."""
        recipe = node.graph.recipe(node)
        if recipe not in self._indices:
            self.forms.append(node)
            self._indices[recipe] = len(self.forms)
        return self._indices[recipe]

    def address(self, node: Node) -> Address:
        """Of a constant that has the layout and the dtype that a kernel reads."""
        if node.op == "reshape":
            node = node.inputs[0]
        if self._has_forms and (node.depends_on_weights or bytes_of(node) > _MAX_PLACED_BYTES):
            return Address(self.form(node))
        return Address(0, self.place(node.graph.value(node)))

    def write(self, target: np.ndarray) -> None:
        """The data section."""
        for offset, content in self._places.values():
            target[offset : offset + content.size] = content


class Plan(NamedTuple):
    content: bytes
    #: The names of the forms that it needs.
    forms: tuple[str, ...]
    #: Its steps are the rows back end's.
    is_direct: bool


def write_plan(variant: Variant, data: Data, forms: Mapping[str, Node]) -> Plan:
    """`forms` starts with those of `data`, by name."""
    ports = [port.pack(data) for port in variant.inputs + variant.results]
    listed = [struct.pack("<72sQ", name.encode(), bytes_of(node)) for name, node in forms.items()]
    batch = variant.batch_rank, variant.least_batch, variant.most_batch
    record, words = variant.record or (0, 0)
    header = struct.pack(
        "<8s8x10I3Q",
        *(b"FRULPLAN", VERSION, len(forms), len(variant.steps), variant.row_bytes),
        *(variant.flags, *batch, len(variant.inputs), len(variant.results)),
        *(record * ALIGNMENT, words, data.size),
    )
    front = b"".join([header, *listed, *ports, *(step.pack() for step in variant.steps)])
    plan = np.zeros(aligned(len(front)) + data.size, np.uint8)
    plan[: len(front)] = np.frombuffer(front, np.uint8)
    data.write(plan[aligned(len(front)) :])
    as_words = plan.view("<u8")
    as_words[1] = as_words[2:].sum()
    return Plan(plan.tobytes(), tuple(forms), variant.record is None)
