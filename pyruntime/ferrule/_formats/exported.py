"""Programs written by `torch.export.save`."""

from __future__ import annotations

import io
import json
import re
from typing import Any

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._engines import Engine
from ferrule._engines.declared import Declared, FlatSignature
from ferrule._engines.options import Options
from ferrule._host import imports
from ferrule._torch import pt2
from ferrule._values.binding import Parameter, ParameterKind
from ferrule._values.devices import torch_device

NAME = "torch.export"

metadata = pt2.metadata

# torch's serialised ScalarType, which counts from 1.
_DTYPES = (
    "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool "
    "bfloat16"
)
_SCALARS = {
    "as_int": ParameterKind.INT,
    "as_float": ParameterKind.FLOAT,
    "as_bool": ParameterKind.BOOL,
}
_OLD_PROGRAM = "serialized_exported_program.json"


def _names(source: Source) -> list[str]:
    found = (re.fullmatch(r"models/(.*)\.json", member) for member in source.archive_members)
    return [match[1] for match in found if match]


def recognises(source: Source) -> bool:
    if _OLD_PROGRAM in source.archive_members.values():
        raise Error(
            Status.FILE,
            "this program is in the format of torch 2.7 and earlier. Load it and save it again "
            "with torch.export under torch 2.8 or later.",
        )
    return pt2.is_archive(source) and bool(_names(source))


def _declare(key: str, tensor: dict[str, Any]) -> Declared:
    dtypes = dict(enumerate(_DTYPES.split(), start=1))
    shape = tuple(size.get("as_int", "dynamic") for size in tensor["sizes"])
    return Declared(key, dtypes.get(tensor["dtype"], "unknown"), shape)


class _Interface:
    """What the program's JSON says that it takes and returns."""

    def __init__(self, source: Source, name: str) -> None:
        graph_module = json.loads(source.read_member(f"models/{name}.json"))["graph_module"]
        call = graph_module["module_call_graph"][0]["signature"]
        keys, self.takes_dict = pt2.input_keys(call["in_spec"], call.get("forward_arg_names"))
        self.returns_dict = pt2.returns_dict(call["out_spec"])
        self.parameters: list[Parameter] = []
        self.tensors: list[Declared] = []
        specs = graph_module["signature"]["input_specs"]
        given = [spec for spec in specs if spec.keys() & {"user_input", "constant_input"}]
        for key, spec in zip(keys, given):
            self._add(key, spec, graph_module["graph"]["tensor_values"])

    def _add(self, key: str, spec: dict[str, Any], tensors: dict[str, Any]) -> None:
        if "constant_input" in spec:
            ((kind, value),) = spec["constant_input"]["value"].items()
            default = None if kind == "as_none" else value
            self.parameters.append(
                Parameter(key, _SCALARS.get(kind, ParameterKind.OTHER), default=default)
            )
        elif "as_tensor" in spec["user_input"]["arg"]:
            self.parameters.append(Parameter(key))
            self.tensors.append(
                _declare(key, tensors[spec["user_input"]["arg"]["as_tensor"]["name"]])
            )
        else:
            self.parameters.append(Parameter(key, ParameterKind.NUMBER))


def tensor_inputs(source: Source) -> list[Declared]:
    return _Interface(source, pt2.choose_model(_names(source), "")).tensors


def describe(source: Source) -> dict[str, Any]:
    tensors = {name: _Interface(source, name).tensors for name in _names(source)}
    return {
        "signatures": [f"{name}({', '.join(map(str, each))})" for name, each in tensors.items()]
    }


def _refuse_pickles(source: Source) -> None:
    """torch unpickles these without restriction, or falls back to that, so we look first."""
    torch = imports.require_torch()
    if len(source.archive_members) != len(source.archive_names):
        raise _needs_pickle("several members share a name, so it cannot be checked")
    for member in source.archive_members:
        name = member.lower()  # torch looks members up without regard to case
        if name.startswith(("data/weights/", "data/constants/")) and name.endswith("_config.json"):
            for key, entry in json.loads(source.read_member(member))["config"].items():
                if entry["use_pickle"] or not re.fullmatch(
                    r"(weight|tensor)_\d+", entry["path_name"]
                ):
                    raise _needs_pickle(f'"{key}" is a pickled object')
        elif name.startswith("data/") and name.endswith(".pt"):
            content = source.read_member(member)
            try:
                if content:
                    torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
            except Exception as error:
                raise _needs_pickle(f"{member} holds more than tensors") from error


def _needs_pickle(reason: str) -> Error:
    return Error(
        Status.FILE,
        f"loading it needs unrestricted unpickling: {reason}. If you trust the file, load it with "
        "allow_pickle.",
    )


def open_engine(source: Source, options: Options) -> Engine:
    imports.require_torch_version((2, 8), "A torch.export program")
    device = torch_device(options.device)
    name = pt2.choose_model(_names(source), options.name)
    source.verify_archive()
    if not options.allow_pickle:
        _refuse_pickles(source)
    interface = _Interface(source, name)
    signature = FlatSignature(interface.parameters, interface.tensors, interface.takes_dict)

    from ferrule._engines.exported import ExportedEngine

    program = pt2.read_program(pt2.off_the_gpu(source, options.allow_pickle), name)
    engine = ExportedEngine(program, signature, device)
    engine.returns_dict = interface.returns_dict
    return engine
