"""Writing the blobs of a `.fpef` file. None of them counts until `commit`."""

from __future__ import annotations

import os
import zlib
from typing import Any, BinaryIO

from ferrule._container import layout
from ferrule._container.blob_types import BlobType
from ferrule._container.layout import BLOCK, BlobHeader
from ferrule._container.reading import Container


class Output:
    """Fills an empty, seekable file, or extends the one that `existing` was read from.

    What exceeds the format's limits raises ValueError.
    """

    def __init__(self, file: BinaryIO, existing: Container | None = None) -> None:
        container = existing or Container()
        self._file, self._start, self._header = file, container.start, container.header
        self._extends = existing is not None
        self._blobs, self._descriptions = len(container.blobs), container.description_size
        self._end = self._start + self._header.size
        self.label = self._header.label

    def add(self, blob_type: BlobType, name: str, content: Any, executable: str = "") -> None:
        """A whole blob, uncompressed."""
        self.begin(blob_type, name, executable)
        self.write(content)
        self.finish()

    def begin(
        self,
        blob_type: BlobType,
        name: str,
        executable: str = "",
        info: bytes = b"",
        compress: bool = False,
    ) -> None:
        """Start a blob, in place of any that was not finished."""
        parts = name.encode(), executable.encode(), info
        texts = b"".join(parts)
        texts = texts.ljust(layout.aligned(len(texts)), b"\0")
        self._blob = BlobHeader(
            magic=layout.BLOB_MAGIC,
            type=blob_type.value,
            codec=layout.DEFLATED if compress else layout.STORED,
            name_size=len(parts[0]),
            executable_size=len(parts[1]),
            info_size=len(info),
            description_crc=zlib.crc32(texts),
            total_size=0,
            payload_offset=BLOCK + len(texts),
            stored_size=0,
            content_size=0,
            payload_crc=0,
        )
        layout.check_limits(self._blob)
        self._deflater = zlib.compressobj() if compress else None
        self._stored_size = self._content_size = self._crc = 0
        self._file.seek(self._end)
        self._file.write(bytes(BLOCK) + texts)

    def write(self, content: Any) -> None:
        """More of the blob's content: bytes, or a flat view of bytes."""
        self._content_size += len(content)
        self._store(self._deflater.compress(content) if self._deflater else content)

    def _store(self, data: Any) -> None:
        self._file.write(data)
        self._stored_size += len(data)
        self._crc = zlib.crc32(data, self._crc)

    def finish(self) -> None:
        if self._deflater:
            self._store(self._deflater.flush())
        header = self._blob._replace(
            total_size=layout.aligned(self._blob.payload_offset + self._stored_size),
            stored_size=self._stored_size,
            content_size=self._content_size,
            payload_crc=self._crc,
        )
        layout.check_limits(header)
        layout.check_totals(self._blobs + 1, self._descriptions + header.description_size)
        self._file.write(bytes(-self._stored_size % BLOCK))
        self._file.seek(self._end)
        self._file.write(layout.sealed(layout.BLOB_FIELDS, header))
        self._end += header.total_size
        self._blobs += 1
        self._descriptions += header.description_size

    def commit(self) -> None:
        """Make the finished blobs part of the file, by one write within one disk sector."""
        self._file.truncate(self._end)
        self._sync()
        header = self._header._replace(size=self._end - self._start, label=self.label)
        self._file.seek(self._start)
        self._file.write(layout.sealed(layout.FILE_FIELDS, header))
        self._sync()

    def _sync(self) -> None:
        self._file.flush()
        if self._extends:
            os.fsync(self._file.fileno())
