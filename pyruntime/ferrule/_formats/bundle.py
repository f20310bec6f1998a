"""Bundles: a model with its plan, in a `.fpef` container. `capi/native/bundle.c` reads them."""

from __future__ import annotations

import dataclasses
import struct
from typing import Any, BinaryIO, Mapping

from ferrule import _formats
from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._container.blob_types import BlobType
from ferrule._container.reading import is_portable, read_container
from ferrule._container.writing import Output
from ferrule._engines import Engine
from ferrule._engines.options import Options

NAME = "bundle"

_VERSION = 1
_MARKER = "ferrule.bundle"
_MARKER_OFFSET = 128  # of the first blob's name
_MODEL, _PLAN = "model", "ferrule.plan"
_FACT, _METADATA = "ferrule.fact/", "ferrule.metadata/"


def write(
    file: BinaryIO,
    model: bytes | None,
    plans: Mapping[str, bytes],
    facts: Mapping[str, str],
    extra: Mapping[str, bytes],
    answers: Mapping[str, bytes],
) -> None:
    """The model's own plan has the name "". An entry of the cache has no `model`."""
    opaque = {
        _MARKER: struct.pack("<I", _VERSION),
        **{f"{_PLAN}/{name}" if name else _PLAN: plan for name, plan in sorted(plans.items())},
        **{_FACT + key: value.encode() for key, value in facts.items()},
        **{_METADATA + key: value for key, value in extra.items()},
        **answers,
    }
    output = Output(file)
    for name, payload in opaque.items():
        output.add(BlobType.OPAQUE, name, payload, _MODEL)
    if model is not None:
        output.add(BlobType.POPLAR_EXECUTABLE, _MODEL, model)
    output.commit()


def recognises(source: Source) -> bool:
    return is_portable(source) and source.head.startswith(_MARKER.encode(), _MARKER_OFFSET)


def _read(source: Source, prefix: str) -> dict[str, bytes]:
    """The blobs whose names start with `prefix`, by the rest. The first of a name wins."""
    blobs = read_container(source).blobs
    version = int.from_bytes(blobs[0].read()[:4], "little")
    if version != _VERSION:
        raise Error(
            Status.FILE, f"its bundle version is {version}, which is unknown here. Upgrade Ferrule."
        )
    found: dict[str, bytes] = {}
    for blob in blobs:
        if blob.name.startswith(prefix):
            found.setdefault(blob.name[len(prefix) :], bytes(blob.read()))
    return found


def plans(source: Source) -> dict[str, bytes]:
    return {name[1:]: plan for name, plan in _read(source, _PLAN).items()}


def original(source: Source) -> Source:
    """The model that the bundle was compiled from."""
    content = _read(source, _MODEL).get("")
    if content is None:
        raise Error(Status.FILE, "this bundle holds no model. Compile it again.")
    return Source(source.name, content)


def sha256(source: Source) -> str:
    return _read(source, _FACT).get("hash", b"").decode()


def describe(source: Source) -> dict[str, Any]:
    model = original(source)
    inner = _formats.recognise(model)
    plan_bytes = len(_read(source, _PLAN).get("", b""))
    return {"compiled_from": inner.NAME, "plan_bytes": plan_bytes, **inner.describe(model)}


def metadata(source: Source, name: str = "") -> Mapping[str, bytes]:
    return _read(source, _METADATA)


def open_engine(source: Source, options: Options) -> Engine:
    model = original(source)
    name = _read(source, _FACT).get("name", b"").decode()
    if options.name not in ("", name):
        raise Error(Status.KEY, f'this bundle holds one model, not "{options.name}". Drop `name`.')
    return _formats.recognise(model).open_engine(model, dataclasses.replace(options, name=name))
