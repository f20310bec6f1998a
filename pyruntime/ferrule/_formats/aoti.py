"""Packages written by `torch._inductor.aoti_compile_and_package`.

Their machine code trusts its inputs and reads out of bounds on a wrong shape. The package also
holds the C++ that it was built from, so what it takes is read from there and checked on every call.
"""

from __future__ import annotations

import json
import platform
import re
from pathlib import Path
from typing import Any

from ferrule._base.errors import Error, Status
from ferrule._base.metadata import Metadata
from ferrule._base.source import Source
from ferrule._engines import Engine
from ferrule._engines.aoti_inputs import CompiledInput, read_inputs
from ferrule._engines.nequip import Fields
from ferrule._engines.options import Options
from ferrule._host import imports
from ferrule._torch import pt2
from ferrule._values.devices import torch_device

NAME = "aotinductor"

_FOLDER = "data/aotinductor/"
#: Its kernels get their seeds from torch's generator, through one of these.
_RANDOM_CALL = re.compile(
    rb"aoti_torch_\w*(rand|normal|uniform|bernoulli)\w*\(|proxy_executor_call"
)
_CPU_FLAGS = {
    "avx512": "avx512f",
    "avx2": "avx2",
    "avx512_vnni": "avx512_vnni",
    "amx_tile": "amx_tile",
}


def _names(source: Source) -> list[str]:
    inside = (member for member in source.archive_members if member.startswith(_FOLDER))
    return sorted({member.split("/")[2] for member in inside})


def recognises(source: Source) -> bool:
    return bool(_names(source))


def _read(source: Source, name: str, ending: str) -> bytes:
    for member in source.archive_members:
        if member.startswith(f"{_FOLDER}{name}/") and member.endswith(ending):
            return source.read_member(member)
    raise Error(
        Status.FILE,
        f"the package has no {ending}, so its inputs cannot be checked. Compile it again with this "
        "torch's default settings.",
    )


def _inputs(source: Source, name: str) -> tuple[list[CompiledInput], bool]:
    """The inputs under their keys, and whether a dict takes the caller's keys."""
    code = _read(source, name, "wrapper.cpp").decode(errors="replace")
    inputs = read_inputs(code)
    fields = Fields.of(_target(source, name), len(inputs))
    if fields:
        return [tensor.renamed(key) for tensor, key in zip(inputs, fields.inputs)], True
    found = re.search(r'in_spec_ = (?:R"\((.*?)\)"|(".*"));', code)
    in_spec = found and (found[1] or json.loads(found[2]))
    keys, takes_dict = pt2.input_keys(in_spec, None) if in_spec else ([], False)
    if len(keys) != len(inputs):
        # Arguments that are not tensors were compiled in, and nothing says which those were.
        keys, takes_dict = [f"input_{index}" for index in range(len(inputs))], False
    return [tensor.renamed(key) for tensor, key in zip(inputs, keys)], takes_dict


def _target(source: Source, name: str) -> dict[str, str]:
    return json.loads(_read(source, name, "wrapper_metadata.json"))


def metadata(source: Source, name: str = "") -> Metadata:
    """The extra files, and what the compiler was asked to record."""
    found: dict[str, bytes] = {}
    for model in _names(source):
        if name in ("", model):
            recorded = _target(source, model).items()
            found.update((key, str(text).encode()) for key, text in recorded if key[:5] != "AOTI_")
    return Metadata({**found, **source.extra_files().entries})


def describe(source: Source) -> dict[str, Any]:
    names = _names(source)
    return {
        "signatures": [f"{n}({', '.join(map(str, _inputs(source, n)[0]))})" for n in names],
        "compiled_for": {name: _target(source, name) for name in names},
    }


def _check_target(target: dict[str, str], device: str) -> None:
    compiled_for = target.get("AOTI_DEVICE_KEY", "cpu")
    if compiled_for != device.partition(":")[0]:
        raise Error(
            Status.DEVICE,
            f'it was compiled for {compiled_for}, but the device is "{device}". Load it with '
            f'device="{compiled_for}", or compile it again.',
        )
    needs = target.get("AOTI_CPU_ISA", "").lower().split()
    flags = set(Path("/proc/cpuinfo").read_text().split())
    missing = [need for need in needs if need in _CPU_FLAGS and _CPU_FLAGS[need] not in flags]
    if target.get("AOTI_MACHINE", platform.machine()) != platform.machine():
        missing = [target["AOTI_MACHINE"]]
    if missing:
        raise Error(
            Status.DEVICE,
            f"it was compiled for a CPU with {' and '.join(missing)}, which this one lacks. "
            "Compile it again here.",
        )


def open_engine(source: Source, options: Options) -> Engine:
    imports.require_torch_version((2, 8), "An AOTInductor package")
    name = pt2.choose_model(_names(source), options.name)
    target = _target(source, name)
    on_cpu = options.device == "auto" and target.get("AOTI_DEVICE_KEY") == "cpu"
    device = torch_device("cpu" if on_cpu else options.device)
    _check_target(target, device)
    source.verify_archive()

    from ferrule._engines.aoti import PackageEngine

    with source.without_large_extra_files().as_path(".pt2") as path:
        draws = bool(_RANDOM_CALL.search(_read(source, name, "wrapper.cpp")))
        inputs, takes_dict = _inputs(source, name)
        fields = Fields.of(target, len(inputs))
        return PackageEngine(path, name, inputs, takes_dict, draws, device, fields)
