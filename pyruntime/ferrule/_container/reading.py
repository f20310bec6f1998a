"""Finding the blobs of a `.fpef` file. A payload is read, and checked, only when asked for."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import weakref
import zlib
from dataclasses import dataclass, field
from typing import Any, Iterator

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._container import layout
from ferrule._container.blob_types import BlobType
from ferrule._container.layout import BLOCK, MAGIC, BlobHeader, FileHeader

_CHUNK = 1 << 20
_SMALLEST_MAPPED = 16 << 20


def is_portable(source: Source) -> bool:
    """Whether it is a `.fpef` file, or what is left of one."""
    return bool(source.head) and MAGIC.startswith(source.head[: len(MAGIC)])


@contextlib.contextmanager
def refusing(path: str) -> Iterator[None]:
    """Report what the block finds wrong with a file's content."""
    try:
        yield
    except (TypeError, ValueError, RecursionError, zlib.error) as error:
        raise Error(
            Status.FILE,
            f"{path}: is a truncated, corrupt or oversized .fpef file: {error}. Copy or write it "
            "again.",
        ) from None
    except OSError as error:
        raise Error(Status.FILE, f"{path}: cannot be read ({error.strerror}). Check it.") from None


def parse_json(data: bytes) -> Any:
    # Python takes quadratic time over long integers. What is cut short is still out of range.
    return json.loads(data.decode(), parse_int=lambda digits: int(digits[:24]))


class _Bytes:
    """A source's bytes. The file stays open, so that replacing it disturbs no reader."""

    def __init__(self, source: Source) -> None:
        self.path, self.content = source.name, source.content
        if self.content is None:
            with source.open() as file:
                self.descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self.descriptor)
        self.size = os.fstat(self.descriptor).st_size if self.content is None else len(self.content)

    def read(self, start: int, size: int) -> bytes:
        if self.content is not None:
            return self.content[start : start + size]
        return os.pread(self.descriptor, size, start)

    def chunks(self, start: int, size: int) -> Iterator[bytes]:
        for offset in range(0, size, _CHUNK):
            yield self.read(start + offset, min(_CHUNK, size - offset))


@dataclass(frozen=True)
class Blob:
    type: BlobType
    name: str
    #: The executable that an opaque blob belongs to.
    executable: str
    #: The JSON that describes a tensor or feed.
    info: bytes
    header: BlobHeader
    #: Of the payload, from the start of the file.
    offset: int
    _bytes: _Bytes

    def _stored(self) -> Iterator[bytes]:
        crc = 0
        for chunk in self._bytes.chunks(self.offset, self.header.stored_size):
            crc = zlib.crc32(chunk, crc)
            yield chunk
        if crc != self.header.payload_crc:
            raise ValueError(f'the content of the blob "{self.name}" fails its checksum')

    def _content(self) -> Iterator[bytes]:
        if self.header.codec == layout.STORED:
            yield from self._stored()
            return
        inflater, left = zlib.decompressobj(), self.header.content_size
        for chunk in self._stored():
            while left >= 0 and not inflater.eof:
                piece = inflater.decompress(chunk, _CHUNK)
                chunk, left = inflater.unconsumed_tail, left - len(piece)
                if not piece and not chunk:
                    break
                yield piece
        if left or not inflater.eof:
            raise ValueError(f'"{self.name}" does not expand to the size that its header gives')

    def verify(self) -> None:
        """Check the payload without holding it in memory."""
        with refusing(self._bytes.path):
            for _ in self._content():
                pass

    def read(self) -> bytes:
        if self.header.content_size >= _SMALLEST_MAPPED:
            self.verify()
        with refusing(self._bytes.path):
            return b"".join(self._content())

    def buffer(self) -> Any:
        """The content as writable memory of the caller's own, which is mapped if it is large."""
        size = self.header.content_size
        if size >= _SMALLEST_MAPPED and self._bytes.content is None and not self.header.codec:
            self.verify()
            skip = self.offset % mmap.ALLOCATIONGRANULARITY
            where = {"access": mmap.ACCESS_COPY, "offset": self.offset - skip}
            with contextlib.suppress(OSError):
                return memoryview(mmap.mmap(self._bytes.descriptor, skip + size, **where))[skip:]
        return bytearray(self.read())


@dataclass
class Container:
    blobs: list[Blob] = field(default_factory=list)
    #: The last file header, which an append extends, and where it is.
    header: FileHeader = field(default=FileHeader(MAGIC, layout.VERSION, BLOCK, b""))
    start: int = 0
    description_size: int = 0


def read_container(source: Source) -> Container:
    data, container, position = _Bytes(source), Container(), 0
    with refusing(source.name):
        # Files that were joined end to end read as one. Any other tail is an interrupted append.
        for segment in range(layout.MAX_BLOBS + 2):
            if segment and data.read(position, len(MAGIC)) != MAGIC:
                break
            layout.check_totals(segment, 0)
            container.start, container.header = position, _read_file_header(data, position)
            position, end = position + BLOCK, position + container.header.size
            while position < end:
                header = _read_blob_header(data, position, end)
                container.description_size += header.description_size
                layout.check_totals(len(container.blobs) + 1, container.description_size)
                container.blobs.append(_read_blob(data, position, header))
                position += header.total_size
    return container


def _read_file_header(data: _Bytes, start: int) -> FileHeader:
    raw = data.read(start, BLOCK)
    if not layout.is_sealed(raw) or not raw.startswith(MAGIC):
        raise ValueError("its header is incomplete or fails its checksum")
    header = FileHeader(*layout.FILE_FIELDS.unpack_from(raw))
    if header.version != layout.VERSION:
        raise Error(
            Status.FILE,
            f"{data.path}: is a .fpef file of version {header.version}, but this release reads "
            f"version {layout.VERSION}. Upgrade Ferrule.",
        )
    if header.size < BLOCK or start + header.size > data.size:
        raise ValueError(f"it has {data.size} bytes, but its header gives {start + header.size}")
    return header


def _read_blob_header(data: _Bytes, start: int, end: int) -> BlobHeader:
    raw = data.read(start, BLOCK)
    if not layout.is_sealed(raw) or not raw.startswith(layout.BLOB_MAGIC):
        raise ValueError(f"the blob header at byte {start} fails its checksum")
    header = BlobHeader(*layout.BLOB_FIELDS.unpack_from(raw))
    layout.check_limits(header)
    texts = header.name_size + header.executable_size + header.info_size
    if header.codec == layout.DEFLATED:
        known_codec = header.type == BlobType.POPLAR_EXECUTABLE.value
    else:
        known_codec = header.codec == layout.STORED and header.content_size == header.stored_size
    if (
        not known_codec
        or header.payload_offset != layout.aligned(BLOCK + texts)
        or header.total_size != layout.aligned(header.payload_offset + header.stored_size)
        or start + header.total_size > end
    ):
        raise ValueError(f"the blob header at byte {start} gives sizes or a codec that cannot be")
    return header


def _read_blob(data: _Bytes, start: int, header: BlobHeader) -> Blob:
    texts = data.read(start + BLOCK, header.payload_offset - BLOCK)
    if zlib.crc32(texts) != header.description_crc:
        raise ValueError(f"the name of the blob at byte {start} fails its checksum")
    first, second = header.name_size, header.name_size + header.executable_size
    return Blob(
        BlobType(header.type),
        texts[:first].decode(),
        texts[first:second].decode(),
        texts[second : second + header.info_size],
        header,
        start + header.payload_offset,
        data,
    )
