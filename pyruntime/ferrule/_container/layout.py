"""The bytes of a `.fpef` file, as docs/internals/fpef.md gives them: headers and limits."""

from __future__ import annotations

import math
import struct
import zlib
from typing import Any, NamedTuple, Sequence

from ferrule._container.blob_types import BlobType

MAGIC = b"\x89FPEF\r\n\x1a"
BLOB_MAGIC = b"BLOB"
VERSION = 1
#: The size of both headers, and the alignment of blobs and payloads.
BLOCK = 64
STORED, DEFLATED = 0, 1

MAX_BLOBS = 1 << 16
MAX_NAME = 4096
MAX_LABEL = 32
#: For all names, tensor descriptions and metadata of a file together.
MAX_DESCRIPTIONS = 16 << 20
MAX_PAYLOAD = 64 << 30
MAX_INFLATED = 1 << 30
MAX_RANK = 15
MAX_FEED_TENSORS = 1 << 24
MAX_EMPTY_FEED_TENSORS = 1 << 16

FILE_FIELDS = struct.Struct("<8sI4xQ32s4x")
BLOB_FIELDS = struct.Struct("<4sHHIIIIQQQQI")


class FileHeader(NamedTuple):
    magic: bytes
    version: int
    #: From this header to the end of the last complete blob.
    size: int
    label: bytes


class BlobHeader(NamedTuple):
    magic: bytes
    type: int
    codec: int
    name_size: int
    executable_size: int
    info_size: int
    description_crc: int
    total_size: int
    payload_offset: int
    stored_size: int
    content_size: int
    payload_crc: int

    @property
    def description_size(self) -> int:
        """Its share of MAX_DESCRIPTIONS."""
        is_metadata = self.type == BlobType.METADATA.value
        return self.payload_offset - BLOCK + is_metadata * self.stored_size


def aligned(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def sealed(fields: struct.Struct, header: tuple[Any, ...]) -> bytes:
    """A header's bytes, which end in their own checksum."""
    data = fields.pack(*header)
    return data + zlib.crc32(data).to_bytes(4, "little")


def is_sealed(data: bytes) -> bool:
    return len(data) == BLOCK and zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:]


def check_limits(header: BlobHeader) -> None:
    """Raises ValueError, for writers and readers alike."""
    longest = max(header.name_size, header.executable_size)
    if longest > MAX_NAME:
        raise ValueError(f"a name has {longest} bytes, and the limit is {MAX_NAME}")
    if header.stored_size > MAX_PAYLOAD:
        raise ValueError(f"a blob has {header.stored_size} bytes, and the limit is 64 GiB")
    if header.codec == DEFLATED and header.content_size > MAX_INFLATED:
        raise ValueError(
            f"a compressed executable expands to {header.content_size} bytes, and the limit is "
            "1 GiB unless it is stored uncompressed"
        )


def check_totals(blobs: int, descriptions: int) -> None:
    if blobs > MAX_BLOBS:
        raise ValueError(f"it has more than {MAX_BLOBS} blobs, which is the limit")
    if descriptions > MAX_DESCRIPTIONS:
        raise ValueError("its names and metadata take more than 16 MiB, which is the limit")


def check_tensors(shape: Sequence[int], item_size: int, count: int = 1) -> None:
    if len(shape) > MAX_RANK:
        raise ValueError(f"a tensor has rank {len(shape)}, and the limit is {MAX_RANK}")
    if math.prod(filter(None, shape)) * item_size > MAX_PAYLOAD:
        raise ValueError(f"a tensor has shape {shape}, and the limit is 64 GiB")
    most = MAX_EMPTY_FEED_TENSORS if 0 in shape else MAX_FEED_TENSORS
    if count > most:
        raise ValueError(f"a feed has {count} tensors of shape {shape}, and the limit is {most}")
