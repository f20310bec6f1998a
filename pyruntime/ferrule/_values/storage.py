"""Stores a tree of arrays, tensors and plain Python values: checksummed, and never pickled.

A file is `_HEADER`, the tree as JSON, the arrays' bytes, and a CRC-32 of all that. Its *kind* says
what the tree means, and has a version of its own. A tensor that appears twice comes back as one.
"""

from __future__ import annotations

import functools
import json
import math
import os
import struct
import zlib
from typing import Any

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._base.files import replacing
from ferrule._base.source import Source
from ferrule._host import imports
from ferrule._values.arrays import dtype_name

_MAGIC = b"\x89FRULE\r\n"
_LAYOUT = 1
#: Magic, version of this layout, version of the kind, kind, size of the JSON.
_HEADER = struct.Struct("<8sII32sQ")
_NUMERIC = "biufc"


def _parts(kind: str, version: int, tree: Any) -> list[Any]:
    encoder = _Encoder()
    text = json.dumps(encoder.encode(tree)).encode()
    parts = [
        _HEADER.pack(_MAGIC, _LAYOUT, version, kind.encode(), len(text)),
        text,
        *encoder.buffers,
    ]
    crc = functools.reduce(lambda crc, part: zlib.crc32(part, crc), parts, 0)
    return [*parts, crc.to_bytes(4, "little")]


def save(path: str | os.PathLike[str], kind: str, version: int, tree: Any) -> None:
    """Write the whole file or none of it."""
    parts = _parts(kind, version, tree)
    with replacing(path) as file:
        file.writelines(parts)


def encode(kind: str, version: int, tree: Any) -> bytes:
    """What `save` would write. Trees with the same bits give the same bytes."""
    return b"".join(_parts(kind, version, tree))


def have_same_bits(first: Any, second: Any) -> bool:
    return encode("", 0, first) == encode("", 0, second)


def load(source: Source, kind: str, newest: int) -> tuple[int, Any]:
    """The version, which is at most `newest`, and the tree. Tensors come back on the CPU."""

    def refusal(problem: str) -> Error:
        return Error(Status.FILE, f"{source.name}: {problem}")

    if not source.head.startswith(_MAGIC):
        raise refusal(f"is no {kind} file: it starts with {source.head[:8]!r}. Check the path.")
    data = memoryview(source.read())
    if len(data) < _HEADER.size + 4 or zlib.crc32(data[:-4]).to_bytes(4, "little") != data[-4:]:
        raise refusal("is truncated or corrupt: it fails its checksum. Use another copy.")
    _, layout, version, padded, size = _HEADER.unpack_from(data)
    found = padded.rstrip(b"\0").decode(errors="replace")
    if found != kind:
        raise refusal(f"is a {found} file, but a {kind} file is needed. Check the path.")
    if layout > _LAYOUT or version > newest:
        raise refusal("was written by a later release. Upgrade Ferrule.")
    body = data[_HEADER.size : -4]
    try:
        return version, _decode(json.loads(bytes(body[:size])), body[size:], {})
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise refusal(f"is corrupt ({error}). Use another copy.") from error


class _Encoder:
    """JSON's own values stand for themselves. An object has one key, which names a type."""

    def __init__(self) -> None:
        self.buffers: list[Any] = []
        self._size = 0
        self._tensors: dict[int, tuple[Any, Any]] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, (bool, int, str)):
            return value
        if isinstance(value, float):
            return {"float": value.hex()}
        if isinstance(value, complex):
            return {"complex": [value.real.hex(), value.imag.hex()]}
        if isinstance(value, list):
            return [self.encode(member) for member in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"dict": [self.encode(list(pair)) for pair in value.items()]}
        if isinstance(value, bytes):
            return {"bytes": self._place(np.frombuffer(value, "uint8"))}
        if isinstance(value, np.ndarray) and value.dtype.kind in _NUMERIC:
            flat = np.ascontiguousarray(value, value.dtype.newbyteorder("<")).reshape(-1)
            return {"array": [value.dtype.name, value.shape, self._place(flat.view("uint8"))]}
        if hasattr(value, "resolve_conj"):
            if id(value) not in self._tensors:
                self._tensors[id(value)] = value, self._encode_tensor(value)
            return self._tensors[id(value)][1]
        if (type(value).__module__, type(value).__name__) == ("torch", "device"):
            return {"device": str(value)}
        raise Error(
            Status.DTYPE,
            f"a value of type {type(value).__name__} cannot be stored. Keep to arrays, tensors, "
            "numbers, strings, and lists, tuples and dicts of those.",
        )

    def _encode_tensor(self, value: Any) -> Any:
        torch = imports.require_torch()
        flat_tensor = torch.empty(value.numel(), dtype=value.dtype)
        flat_tensor.view(value.shape).copy_(value.detach().to_dense())
        place = self._place(flat_tensor.view(torch.uint8).numpy())
        return {"tensor": [dtype_name(value.dtype), list(value.shape), place]}

    def _place(self, data: np.ndarray[Any, Any]) -> list[int]:
        self.buffers.append(data.data)
        self._size += data.size
        return [self._size - data.size, self._size]


def _decode(node: Any, data: memoryview, tensors: dict[str, Any]) -> Any:
    if isinstance(node, list):
        return [_decode(member, data, tensors) for member in node]
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    if tag == "float":
        return float.fromhex(content)
    if tag == "complex":
        return complex(*map(float.fromhex, content))
    if tag in ("tuple", "dict"):
        return (tuple if tag == "tuple" else dict)(_decode(content, data, tensors))
    if tag == "bytes":
        return bytes(data[slice(*content)])
    if tag == "device":
        return imports.require_torch().device(content)
    dtype, shape, place = content
    raw = np.array(data[slice(*place)], "uint8")
    if tag == "array" and np.dtype(dtype).kind in _NUMERIC:
        return raw.view(np.dtype(dtype).newbyteorder("<")).reshape(shape)
    if tag != "tensor":
        raise ValueError(f"it holds a value of the unknown type {tag}")
    torch = imports.require_torch()
    if not math.prod(shape):
        return torch.empty(shape, dtype=getattr(torch, dtype))
    tensor = torch.from_numpy(raw).view(getattr(torch, dtype)).reshape(shape)
    return tensors.setdefault(repr(content), tensor)
