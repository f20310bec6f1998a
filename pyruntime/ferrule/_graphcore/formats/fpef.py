"""Portable PopEF files, whose executable is TorchScript."""

from __future__ import annotations

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._container.reading import is_portable as recognises
from ferrule._engines import Engine
from ferrule._engines.options import Options
from ferrule._formats import torchscript
from ferrule._graphcore.formats.popef import describe, metadata, read
from ferrule._host import imports
from ferrule._values.devices import torch_device
from ferrule.popef import Metadata, Model

__all__ = ["NAME", "describe", "metadata", "open_engine", "recognises"]

NAME = "fpef"


def open_portable(model: Model, described: Metadata, executable: Source, device: str) -> Engine:
    if not torchscript.recognises(executable):
        raise Error(
            Status.FILE,
            f'its executable "{model.executable.name}" is no TorchScript archive. Store the bytes '
            "that torch.jit.save writes.",
        )
    device = torch_device(device)
    imports.require_torch()

    from ferrule._graphcore.engines.portable import PortableEngine

    return PortableEngine(described, executable, device, model)


def open_engine(source: Source, options: Options) -> Engine:
    if "ipu" in (options.device, options.engine):
        raise Error(
            Status.DEVICE if options.device == "ipu" else Status.ENGINE,
            "a .fpef file holds TorchScript, and an IPU runs only files that the Poplar SDK "
            'compiled. Make one with `ferrule export --target ipu`, or use device="cpu".',
        )
    model = Model(read(source), options.name)
    executable = Source(source.name, model.executable.executable())
    return open_portable(model, model.metadata, executable, options.device)
