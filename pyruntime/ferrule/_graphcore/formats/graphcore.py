"""Graphcore's own PopEF files. Their bytes are not public, so only the Poplar SDK can tell one."""

from __future__ import annotations

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._engines import Engine
from ferrule._engines.options import Options
from ferrule._graphcore.engines.ipu import IpuEngine
from ferrule._graphcore.formats.fpef import open_portable
from ferrule._graphcore.formats.popef import describe, metadata, read
from ferrule.popef import Model, _conventions

__all__ = ["NAME", "describe", "metadata", "open_engine", "recognises"]

NAME = "popef"
_EXTENSIONS = (".popef", ".poptorch", ".poplar_exec")


def recognises(source: Source) -> bool:
    if not source.head or source.head.startswith(b"version https://git-lfs"):
        return False
    if source.name.endswith(_EXTENSIONS):
        return True
    try:
        return bool(read(source).metadata())
    except Error:
        return False


def open_engine(source: Source, options: Options) -> Engine:
    reader = read(source)
    model = Model(reader, options.name)
    by_default = options.device in ("", "auto") and options.engine in ("auto", "ipu")
    if by_default or options.device == "ipu":
        if options.engine not in ("auto", "ipu"):
            raise Error(
                Status.ENGINE, f'the {options.engine} engine cannot use an IPU. Use engine="auto".'
            )
        if len(reader.executables()) > 1:
            raise Error(
                Status.FILE,
                "it holds several models, and Model Runtime has no documented way to choose one. "
                "Compile each into its own file.",
            )
        return IpuEngine(model, source)
    twin, described = (
        _conventions.opaque(model, _conventions.TWIN),
        _conventions.twin_metadata(model),
    )
    if twin is None or described is None:
        raise Error(
            Status.DEVICE,
            'it is compiled for an IPU and has no TorchScript twin. Use device="ipu", or make the '
            "file with `ferrule export --target ipu`, which adds one.",
        )
    return open_portable(model, described, Source(source.name, twin), options.device)
