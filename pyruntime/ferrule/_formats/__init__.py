"""Model formats. Each is a module that follows `Format` and is listed in `_FORMATS`."""

from __future__ import annotations

import importlib
import os
from typing import Any, Mapping, Protocol

from ferrule._base.errors import Error, Status, listing
from ferrule._base.metadata import Metadata
from ferrule._base.source import Source
from ferrule._engines import Engine
from ferrule._engines.options import Options
from ferrule._formats import other_frameworks
from ferrule._formats.diagnosis import diagnose

# Asked in this order. Importing one must not import torch or any optional package.
_FORMATS = (
    "ferrule._formats.python",
    "ferrule._formats.bundle",
    "ferrule._graphcore.formats.fpef",
    "ferrule._formats.torchscript",
    "ferrule._formats.aoti",
    "ferrule._formats.exported",
    "ferrule._formats.onnx",
    "ferrule._graphcore.formats.graphcore",
)


class Format(Protocol):
    """It may also have `sha256(source)`, if a model's identity is not its file's hash."""

    NAME: str

    def recognises(self, source: Source) -> bool:
        """Whether the content is of this format."""

    def describe(self, source: Source) -> dict[str, Any]:
        """JSON for `ferrule inspect`, such as the signature. Runs none of the model's code."""

    def metadata(self, source: Source, name: str = "") -> Metadata:
        """Of the model called `name`, if the file holds several. Runs none of its code."""

    def open_engine(self, source: Source, options: Options) -> Engine:
        """Load the model onto the engine that suits it and `options`."""


def recognise(source: Source) -> Format:
    is_folder = source.content is None and os.path.isdir(source.name)
    foreign = is_folder and other_frameworks.in_folder(source.name)
    if foreign:
        raise Error(Status.FILE, f"{source.name}: {foreign}")
    for name in _FORMATS:
        candidate: Any = importlib.import_module(name)
        if candidate.recognises(source):
            return candidate
    raise Error(Status.FILE, f"{source.name}: {diagnose(source)}")


def look_up(metadata: Mapping[str, bytes], key: str) -> bytes:
    if key not in metadata:
        raise Error(Status.KEY, f'there is no metadata "{key}". Its keys are: {listing(metadata)}.')
    return metadata[key]
