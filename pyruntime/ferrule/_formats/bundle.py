"""Bundles: a model with its plans, in a `.fpef` container. `capi/model/bundle.c` reads them."""

from __future__ import annotations

import dataclasses
import struct
from typing import Any, BinaryIO, Mapping, Sequence

from ferrule import _formats
from ferrule._base.errors import Error, Status
from ferrule._base.metadata import Metadata, Unread
from ferrule._base.source import Source
from ferrule._container.blob_types import BlobType
from ferrule._container.reading import is_portable, read_container
from ferrule._container.writing import Output
from ferrule._engines import Engine
from ferrule._engines.options import Options

NAME = "bundle"

#: How the names of blobs start.
PLAN, FORM, PACKER, WEIGHT = (f"ferrule.{kind}/" for kind in ("plan", "form", "packer", "weight"))
FACT, _METADATA = "ferrule.fact/", "ferrule.metadata/"

_VERSION = 2
_MARKER = "ferrule.bundle"
_MARKER_OFFSET = 128  # of the first blob's name
_MODEL = "model"
#: Bundles of version 1 have one plan of this name, whose format tells the release that made it.
_OLD_PLAN, _OLD_COMPILERS = "ferrule.plan", {1: "0.1.0", 2: "0.2.0"}


def write(
    file: BinaryIO,
    model: bytes | None,
    facts: Mapping[str, str],
    extra: Mapping[str, bytes],
    blobs: Mapping[str, Any],
) -> None:
    """An entry of the cache has no `model`."""
    opaque = {
        _MARKER: struct.pack("<I", _VERSION),
        **{FACT + key: value.encode() for key, value in facts.items()},
        **{_METADATA + key: value for key, value in extra.items()},
        **blobs,
    }
    output = Output(file)
    for name, payload in opaque.items():
        output.add(BlobType.OPAQUE, name, payload, _MODEL)
    if model is not None:
        output.add(BlobType.POPLAR_EXECUTABLE, _MODEL, model)
    output.commit()


def recognises(source: Source) -> bool:
    return is_portable(source) and source.head.startswith(_MARKER.encode(), _MARKER_OFFSET)


def _blobs(source: Source) -> Sequence[Any]:
    blobs = read_container(source).blobs
    if not 1 <= (version := _version(blobs)) <= _VERSION:
        raise Error(
            Status.FILE, f"its bundle version is {version}, which is unknown here. Upgrade Ferrule."
        )
    return blobs


def _version(blobs: Sequence[Any]) -> int:
    return int.from_bytes(blobs[0].read()[:4], "little")


def read(source: Source, prefix: str) -> dict[str, bytes]:
    """The blobs whose names start with `prefix`, by the rest. The first of a name wins."""
    found: dict[str, bytes] = {}
    for blob in _blobs(source):
        if blob.name.startswith(prefix):
            found.setdefault(blob.name[len(prefix) :], bytes(blob.read()))
    return found


def is_old(source: Source) -> bool:
    """Its plans are of a format that is no longer read."""
    return _version(_blobs(source)) < _VERSION


def derivatives(source: Source) -> list[str]:
    """The names of the programs that it has besides `forward`."""
    names = (blob.name[len(PLAN) :] for blob in _blobs(source) if blob.name.startswith(PLAN))
    programs = names if is_old(source) else (name.partition("/")[2] for name in names)
    return list(dict.fromkeys(filter(None, programs)))


def key(source: Source) -> str:
    """Of its entry in the cache."""
    return source.sha256() if is_old(source) else read(source, FACT).get("key", b"").decode()


def precision(source: Source) -> str:
    return read(source, FACT).get("precision", b"model").decode()


def original(source: Source) -> Source:
    """The model that the bundle was compiled from."""
    content = read(source, _MODEL).get("")
    if content is None:
        raise Error(Status.FILE, "this bundle holds no model. Compile it again.")
    return Source(source.name, content)


def sha256(source: Source) -> str:
    return read(source, FACT).get("hash", b"").decode()


def describe(source: Source) -> dict[str, Any]:
    model = original(source)
    inner = _formats.recognise(model)
    if is_old(source):
        version = int.from_bytes(read(source, _OLD_PLAN).get("", b"")[16:20], "little")
        compiler = f"{_OLD_COMPILERS.get(version, 'unknown')}, so it is compiled again at load"
    else:
        compiler = read(source, FACT).get("compiler", b"").decode()
    return {"compiled_from": inner.NAME, "compiled_by": compiler, **inner.describe(model)}


def metadata(source: Source, name: str = "") -> Metadata:
    def unread(blob: Any) -> Unread:
        return Unread(blob.header.content_size, False, lambda: bytes(blob.read()))

    blobs = (blob for blob in _blobs(source) if blob.name.startswith(_METADATA))
    entries: dict[str, Any] = {blob.name[len(_METADATA) :]: unread(blob) for blob in blobs}
    if (facts := read(source, FACT)).get("omits"):
        model = original(source)
        inner = _formats.recognise(model).metadata(model, facts["name"].decode())
        entries = {**inner.entries, **entries}
    return Metadata(entries).with_small_read()


def open_engine(source: Source, options: Options) -> Engine:
    model = original(source)
    name = read(source, FACT).get("name", b"").decode()
    if options.name not in ("", name):
        raise Error(Status.KEY, f'this bundle holds one model, not "{options.name}". Drop `name`.')
    return _formats.recognise(model).open_engine(model, dataclasses.replace(options, name=name))
