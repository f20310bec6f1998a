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
from ferrule._graphcore.engines.ports import caller_anchors
from ferrule._graphcore.engines.programs import number_parameters
from ferrule._graphcore.export.package import Package
from ferrule._graphcore.formats import popef as popef_format
from ferrule._host import imports
from ferrule._torch.script_archive import read_module
from ferrule._values import batching
from ferrule._values.arrays import to_torch
from ferrule._values.flat import flatten
from ferrule.popef import Model, _conventions, _sdk
from ferrule.popef._fields import to_json

_OUTPUT_MODES = {"all": "All", "final": "Final", "sum": "Sum", "every_n": "EveryN"}
_USUAL_VERSION = 2


def require_poptorch() -> Any:
    return imports.require(
        "poptorch",
        "Compiling for an IPU needs PopTorch: enable the Poplar SDK and install its wheel. Without "
        'it, use the target "portable".',
    )


class _Flat(torch.nn.Module):
    """The model with plain tensors in and out, in the order of the twin's anchors."""

    def __init__(self, poptorch: Any, model: Any, package: Package, constants: set[int]) -> None:
        super().__init__()
        self.scope, self.nop, self.constants = poptorch.NameScope, poptorch.nop, constants
        self.model, self.signature = model, package.signature
        self.shapes = {key: example.shape for key, example in package.examples.items()}

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        pairs = zip(self.shapes.items(), tensors)
        inputs: list[Any] = [(key, tensor.reshape(shape)) for (key, shape), tensor in pairs]
        results = list(flatten(self.model(*self.signature.bind(inputs))).values())
        for number, result in enumerate(results):
            if number in self.constants:  # Only what depends on an input gets an anchor.
                result = torch.where(tensors[0].reshape(-1)[0] > 0, result, result)
            # Anchors are sorted by name, and a tensor that is returned twice would get only one.
            with self.scope(f"{_conventions.RESULT_SCOPE}{number}"):
                results[number] = self.nop(result)
        return tuple(results)


def options_for(poptorch: Any, schedule: batching.Schedule, version: int | None = None) -> Any:
    """To compile for this version of IPU, or else for the one that is present."""
    if version is None and poptorch.ipuHardwareIsAvailable():
        version = poptorch.ipuHardwareVersion()
    options = poptorch.Options()
    options.Distributed.disable()  # Or an MPI launcher's variables would turn that on.
    options.useOfflineIpuTarget(version if version and version > 0 else _USUAL_VERSION)
    options.deviceIterations(schedule.iterations)
    options.replicationFactor(schedule.replicas)
    period = [schedule.period] if schedule.output_mode == "every_n" else []
    options.outputMode(getattr(poptorch.OutputMode, _OUTPUT_MODES[schedule.output_mode]), *period)
    return options


def _compile(
    poptorch: Any, package: Package, model: Any, path: str, version: int | None, constants: set[int]
) -> set[int]:
    """Returns the numbers of the results that got no anchor."""
    is_module = isinstance(model, torch.nn.Module)
    module = copy.deepcopy(model) if is_module else read_module(package.archive, "cpu")
    count = package.schedule.iterations * package.schedule.replicas
    inputs = [to_torch(batching.concatenate([x] * count)) for x in package.examples.values()]
    remedy = "Check that PopTorch supports its operators."
    if isinstance(module, torch.jit.ScriptModule):
        remedy = "PopTorch may not take TorchScript: export from the nn.Module instead."
    with _sdk.failing_with(Status.ENGINE, "PopTorch cannot compile it", remedy):
        flat = _Flat(poptorch, module.eval(), package, constants).eval()
        options = options_for(poptorch, package.schedule, version)
        if package.seed is not None:
            options.randomSeed(package.seed)
        poptorch.inferenceModel(flat, options).compileAndExport(path, *inputs, export_model=False)
    anchors = Model(popef_format.read(Source(path))).metadata.anchors()
    numbers = {_conventions.result_number(anchor.name()) for anchor in anchors}
    return {n for n in range(len(caller_anchors(package.metadata, ())[1])) if n not in numbers}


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


def write(poptorch: Any, package: Package, model: Any, path: str, version: int | None) -> None:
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
        constants = _compile(poptorch, package, model, compiled, version, set())
        if constants:
            os.remove(compiled)
            if _compile(poptorch, package, model, compiled, version, constants):
                raise Error(
                    Status.ENGINE,
                    f"PopTorch gave result {min(constants) + 1} no anchor with the name that was "
                    "asked for. If it is a constant, leave it out.",
                )
        _append_twin(package, compiled)
        with open(compiled, "rb") as source, replacing(path) as target:
            shutil.copyfileobj(source, target)
