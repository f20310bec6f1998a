"""Where a torch archive has its weights, so that C can export by writing new values over them."""

from __future__ import annotations

import io
import re
import struct
import zipfile
import zlib
from typing import Iterator, Mapping, NamedTuple

import numpy as np

from ferrule._base.errors import Error
from ferrule._base.source import Source
from ferrule._model import slots
from ferrule._model.loaded import LoadedModel

_STORAGE = re.compile(r".*/data/(\d+|weights/weight_\d+)")
_WORD = np.dtype("uint32")
_HAS_DESCRIPTOR, _DESCRIPTOR = 8, b"PK\x07\x08"


class _Member(NamedTuple):
    """Offsets in the archive, as capi/training/export.c takes them."""

    start: int
    size: int
    own_checksum: int
    listed_checksum: int


def _members_of(content: bytes) -> Iterator[_Member]:
    """Those that hold the plain elements of tensors."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        listed = archive.start_dir
        for entry in archive.infolist():
            header = entry.header_offset
            start = header + 30 + sum(struct.unpack_from("<2H", content, header + 26))
            end = start + entry.file_size
            own = end + len(_DESCRIPTOR) * content.startswith(_DESCRIPTOR, end)
            own = own if entry.flag_bits & _HAS_DESCRIPTOR else header + 14
            is_plain = entry.compress_type == zipfile.ZIP_STORED and start % _WORD.itemsize == 0
            if is_plain and _STORAGE.fullmatch(entry.filename):
                yield _Member(start, entry.file_size, own, listed + 16)
            listed += 46 + sum(struct.unpack_from("<3H", content, listed + 28))


def places_of(model: LoadedModel, content: bytes) -> dict[str, int]:
    """The offset of each tensor that lies in order. Weights may have equal values, so it loads a
    copy in which each word of a tensor holds its own offset."""
    marked = bytearray(content)
    for start, size, *checksums in _members_of(content):
        words = np.frombuffer(marked, _WORD, size // _WORD.itemsize, start)
        words[:] = start // _WORD.itemsize + np.arange(words.size)
        for offset in checksums:
            struct.pack_into("<I", marked, offset, zlib.crc32(marked[start : start + size]))
    if marked == content:
        return {}
    try:
        copy = LoadedModel(Source(model.name, bytes(marked)), model.options)
    except Error:
        return {}
    places = {}
    own, its = (each.engine.trainable().engine.module.state_dict() for each in (model, copy))
    for name, tensor in its.items():
        if (
            str(tensor.dtype) in ("torch.float32", "torch.float64", "torch.int64")
            and tensor.numel()
        ):
            marks = tensor.numpy().tobytes()
            start = int.from_bytes(marks[: _WORD.itemsize], "little") * _WORD.itemsize
            values = own[name].numpy().tobytes()
            if marked.startswith(marks, start) and content.startswith(values, start):
                places[name] = start
    copy.engine.close()
    return places


def export_blobs(model: LoadedModel, content: bytes, places: Mapping[str, int]) -> dict[str, bytes]:
    """As in capi/training/export.h. C could not renew a bundle's state."""
    table = {f"weight/{name}": at for name, at in places.items()}
    members = {f"member/{n}": each for n, each in enumerate(_members_of(content))}
    arrays = {key: np.array(x, "int64") for key, x in (*table.items(), *members.items())}
    return {"ferrule.places": slots.pack(arrays)} if table and not model.get_slots() else {}
