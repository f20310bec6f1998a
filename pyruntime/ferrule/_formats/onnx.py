"""ONNX files. They are recognised and described without the optional ONNX Runtime."""

from __future__ import annotations

import functools
import io
from typing import Any, BinaryIO, Iterator

from ferrule._base.errors import Error, Status
from ferrule._base.metadata import Metadata, Unread
from ferrule._base.source import Source
from ferrule._engines import Engine
from ferrule._engines.declared import Declared
from ferrule._engines.options import Options
from ferrule._formats.other_frameworks import is_saved_model

NAME = "onnx"

# Field numbers in onnx.proto.
_GRAPH, _METADATA = 7, 14
_INITIALIZER, _INPUT, _OUTPUT = 5, 11, 12
_TENSOR_NAME = 8
_DTYPES = "float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64"


def recognises(source: Source) -> bool:
    # Protobuf has no magic: look for a small IR version, then another field of a model.
    head = source.head
    return (
        len(head) > 2
        and head[0] == 8
        and head[1] < 64
        and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42"
        and not is_saved_model(head)
    )


def _corrupt() -> Error:
    return Error(Status.FILE, "this ONNX file is truncated or corrupt. Save or copy it again.")


class _Message:
    """A stretch of a protobuf file, read only as far as it is asked about."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._start, self._end = file, start, end

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._file.read(1) or b"\xff"
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise _corrupt()

    def all(self, wanted: int) -> Iterator[Any]:
        """Each value of a field: an int, or another message."""
        position = self._start
        while position < self._end:
            self._file.seek(position)
            number, wire_type = divmod(self._varint(), 8)
            if wire_type not in (0, 1, 2, 5):
                raise _corrupt()
            value = self._varint() if wire_type in (0, 2) else 0
            start = self._file.tell()
            position = start + {0: 0, 1: 8, 2: value, 5: 4}[wire_type]
            if position > self._end:
                raise _corrupt()
            if number == wanted:
                yield _Message(self._file, start, position) if wire_type == 2 else value

    def first(self, wanted: int) -> Any:
        return next(self.all(wanted), None)

    def child(self, wanted: int) -> _Message:
        return self.first(wanted) or _Message(self._file, 0, 0)

    def content(self) -> bytes:
        self._file.seek(self._start)
        return self._file.read(self._end - self._start)

    def unread(self, source: Source) -> Unread:
        size = self._end - self._start
        return Unread(size, False, functools.partial(_read_later, source, self._start, size))

    def text(self, wanted: int) -> str:
        return self.child(wanted).content().decode(errors="replace")


def _read_later(source: Source, start: int, size: int) -> bytes:
    with source.open() as file:
        file.seek(start)
        content = file.read(size)
    source.check_unchanged()
    return content


def _model(file: BinaryIO) -> _Message:
    return _Message(file, 0, file.seek(0, io.SEEK_END))


def _declare(value: _Message) -> Declared:
    tensor = value.child(2).child(1)
    dtype = dict(enumerate(_DTYPES.split(), start=1)).get(tensor.first(1), "unknown")
    if tensor.first(2) is None:
        return Declared(value.text(1), dtype, None)
    extents = ((axis.first(1), axis.text(2)) for axis in tensor.child(2).all(1))
    # Some exporters write 0 or -1, which reads as a huge number, for an extent that varies.
    shape = tuple(n if n and n < 2**63 else name or "dynamic" for n, name in extents)
    return Declared(value.text(1), dtype, shape)


def _interface(source: Source) -> tuple[list[Declared], list[Declared]]:
    with source.open() as file:
        graph = _model(file).child(_GRAPH)
        weights = {tensor.text(_TENSOR_NAME) for tensor in graph.all(_INITIALIZER)}
        inputs = [each for each in map(_declare, graph.all(_INPUT)) if each.name not in weights]
        return inputs, list(map(_declare, graph.all(_OUTPUT)))


def describe(source: Source) -> dict[str, Any]:
    inputs, outputs = (", ".join(map(str, side)) for side in _interface(source))
    return {"signatures": [f"forward({inputs}) -> {outputs}"]}


def metadata(source: Source, name: str = "") -> Metadata:
    with source.open() as file:
        entries = {
            entry.text(1): entry.child(2).unread(source) for entry in _model(file).all(_METADATA)
        }
    return Metadata(entries).with_small_read()


def open_engine(source: Source, options: Options) -> Engine:
    from ferrule._engines.onnx import OnnxEngine

    inputs, outputs = _interface(source)
    return OnnxEngine(source, inputs, [each.name for each in outputs], options.device)
