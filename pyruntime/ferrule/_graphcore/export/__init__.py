"""`ferrule.export`: from a torch model to a PopEF file. Importing this does not import torch."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Mapping, NamedTuple

from ferrule._base.errors import Error, Status
from ferrule._base.files import refuse_foreign_name
from ferrule._base.options import word
from ferrule._host import imports


class Exported(NamedTuple):
    #: The rows of one call of the program: micro-batch x iterations x replicas.
    rows: int
    #: Why calls need the exact shapes, or "" if they may have any number of rows.
    coupling: str


def export(
    model: Any,
    examples: Any,
    path: str | os.PathLike[str],
    *,
    iterations: int = 1,
    replicas: int = 1,
    target: str = "portable",
    name: str | None = None,
    independent_rows: bool | None = None,
    output_mode: str = "all",
    output_period: int = 1,
    seed: int | None = None,
    ipus: int = 1,
    options: Mapping[str, str] | None = None,
    opaque: Mapping[str, bytes] | None = None,
    compress: bool = False,
    append: bool = False,
    ipu_version: int | None = None,
) -> Exported:
    """Write a `.fpef` file or, with `target="ipu"`, have PopTorch compile a Graphcore file.

    `model` is an `nn.Module`, a `ScriptModule` or the path of a TorchScript file, and is left as it
    is. `examples` is one micro-batch: an array, a tuple of arguments, or a mapping by parameter
    name or dict key. docs/ipu.md explains the other arguments.
    """
    target, output_mode = word(target), word(output_mode)
    refuse_foreign_name(path, "a PopEF file")
    if target not in ("portable", "ipu"):
        raise Error(Status.ARGUMENT, f'there is no target "{target}". Use "portable" or "ipu".')
    if target == "ipu" and append:
        raise Error(Status.ARGUMENT, "a file for the IPU holds one model. Leave out `append`.")
    if ipu_version is not None and (target != "ipu" or ipu_version < 1):
        raise Error(
            Status.ARGUMENT,
            f'ipu_version is {ipu_version}. Use it with the target "ipu": 2, or 21 for a C600.',
        )
    torch = imports.require_torch()

    from ferrule._graphcore.export import graphcore, portable
    from ferrule._graphcore.export.package import Package
    from ferrule._values.batching import Schedule

    schedule = Schedule(iterations, replicas, output_mode, output_period)
    sdk = graphcore.require_poptorch() if target == "ipu" else None
    with torch.random.fork_rng(devices=[]):
        package = Package(model, examples, name or Path(path).stem, schedule, seed)
        package.describe(ipus, options or {}, opaque or {})
        coupling = package.settle_rows(independent_rows)
        if sdk:
            graphcore.write(sdk, package, model, os.fspath(path), ipu_version)
        else:
            portable.write(package, os.fspath(path), compress, append)
    return Exported(package.rows, coupling)
