"""Has PopTorch compile a package for the IPU, and appends its TorchScript twin to that file."""

from __future__ import annotations

import copy
import json
import os
import shutil
import tempfile
from typing import Any

import torch

from ferrule._base.errors import Error, Status
from ferrule._base.files import replacing
from ferrule._base.source import Source
from ferrule._engines.anchored.programs import number_parameters
from ferrule._export.package import Package
from ferrule._formats import popef as popef_format
from ferrule._host import imports
from ferrule._torch.script_archive import read_module
from ferrule._values import batching
from ferrule._values.arrays import to_torch
from ferrule._values.flat import flatten
from ferrule.popef import Model, _conventions, _sdk
from ferrule.popef._fields import to_json

_OUTPUT_MODES = {"all": "All", "final": "Final", "sum": "Sum", "every_n": "EveryN"}


def require_poptorch() -> Any:
    return imports.require(
        "poptorch",
        "Compiling for an IPU needs PopTorch: enable the Poplar SDK and install its wheel. Without "
        'it, use the target "portable".',
    )


class _Flat(torch.nn.Module):
    """The model with plain tensors in and out, in the order of the twin's anchors."""

    def __init__(self, model: torch.nn.Module, package: Package) -> None:
        super().__init__()
        self.model, self.signature = model, package.signature
        self.shapes = {key: example.shape for key, example in package.examples.items()}

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        pairs = zip(self.shapes.items(), tensors)
        inputs: list[Any] = [(key, tensor.reshape(shape)) for (key, shape), tensor in pairs]
        return tuple(flatten(self.model(*self.signature.bind(inputs))).values())


def _options(poptorch: Any, package: Package) -> Any:
    schedule, options = package.schedule, poptorch.Options()
    options.Distributed.disable()  # Or an MPI launcher's variables would turn that on.
    options.useOfflineIpuTarget()
    options.deviceIterations(schedule.iterations)
    options.replicationFactor(schedule.replicas)
    period = [schedule.period] if schedule.output_mode == "every_n" else []
    options.outputMode(getattr(poptorch.OutputMode, _OUTPUT_MODES[schedule.output_mode]), *period)
    if package.seed is not None:
        options.randomSeed(package.seed)
    return options


def _compile(poptorch: Any, package: Package, model: Any, path: str) -> None:
    is_module = isinstance(model, torch.nn.Module)
    module = copy.deepcopy(model) if is_module else read_module(package.archive, "cpu")
    count = package.schedule.iterations * package.schedule.replicas
    inputs = [to_torch(batching.concatenate([x] * count)) for x in package.examples.values()]
    remedy = "Check that PopTorch supports its operators."
    if isinstance(module, torch.jit.ScriptModule):
        remedy = "PopTorch may not take TorchScript: export from the nn.Module instead."
    with _sdk.failing_with(Status.ENGINE, "PopTorch cannot compile it", remedy):
        flat = _Flat(module.eval(), package).eval()
        executor = poptorch.inferenceModel(flat, _options(poptorch, package))
        executor.compileAndExport(path, *inputs, export_model=False)


def _append_twin(package: Package, path: str) -> None:
    sdk = _sdk.require("popef")
    executable = Model(popef_format.read(Source(path))).executable.name
    blobs = {
        **package.opaque,
        _conventions.TWIN: package.archive.content or b"",
        _conventions.TWIN_METADATA: json.dumps(to_json(package.metadata)).encode(),
    }
    with _sdk.failing_with(Status.FILE, "its twin cannot be appended", "Check the free space."):
        writer = sdk.Writer(path, sdk.WritingMode.APPEND)
        for name, content in blobs.items():
            blob = writer.createOpaqueBlob(name, executable)
            blob.write(content, len(content))
            blob.close()
        writer.close()


def write(poptorch: Any, package: Package, model: Any, path: str) -> None:
    if package.state:
        raise Error(
            Status.MODEL,
            "it changes its own attributes, which an IPU might not do alike. Make that state an "
            "input and an output of the model.",
        )
    numbers = number_parameters(package.signature, list(package.examples))
    if numbers:
        raise Error(
            Status.ARGUMENT,
            f'PopTorch would fix the value of "{numbers[0].name}". Make that a tensor.',
        )
    with tempfile.TemporaryDirectory() as folder:
        compiled = os.path.join(folder, "model.popef")
        _compile(poptorch, package, model, compiled)
        _append_twin(package, compiled)
        with open(compiled, "rb") as source, replacing(path) as target:
            shutil.copyfileobj(source, target)
