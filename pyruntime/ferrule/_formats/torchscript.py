"""Archives written by `torch.jit.save`."""

from __future__ import annotations

import pickletools
import re
from typing import TYPE_CHECKING, Any, Mapping

from ferrule import _host
from ferrule._engines import Engine
from ferrule._errors import Error, Status
from ferrule._options import Options, torch_device
from ferrule._source import Source

if TYPE_CHECKING:
    import torch

NAME = "torchscript"


def recognises(source: Source) -> bool:
    return {"data.pkl", "constants.pkl"} <= source.archive_members.keys()


def describe(source: Source) -> dict[str, Any]:
    # The first class that the pickle names is the top module's. Listing opcodes runs nothing.
    opcodes = pickletools.genops(source.read_member("data.pkl"))
    qualified = next(str(argument) for opcode, argument, _ in opcodes if opcode.name == "GLOBAL")
    module, _, name = qualified.partition(" ")
    code = source.read_member(f"code/{module.replace('.', '/')}.py").decode()
    body = re.search(rf"^class {re.escape(name)}\(.*?(?=^\S|\Z)", code, re.DOTALL | re.MULTILINE)
    headers = re.findall(
        r"^  def (?!__)(\w+)\(self: [^,)]+,?(.*?):$", body[0] if body else "", re.S | re.M
    )
    return {
        "class": name,
        "signatures": [f"{method}({' '.join(rest.split())}" for method, rest in headers],
    }


def metadata(source: Source, name: str = "") -> Mapping[str, bytes]:
    return source.read_folder("extra/")


def read_module(source: Source, device: str) -> torch.jit.ScriptModule:
    source.verify_archive()
    torch = _host.require_torch()
    from ferrule import _jit

    try:
        with source.open() as file:
            return _jit.load(file, map_location=device)
    except RuntimeError as error:
        operator = re.search(r"Unknown (?:builtin op:|type name) '?([\w:.]*\w)", str(error))
        if operator:
            raise Error(
                Status.MODEL,
                f"it uses {operator[1]}, which torch {torch.__version__} does not know. Name the "
                "module or library that defines it in `preload` or FERRULE_PRELOAD.",
            ) from error
        raise Error(
            Status.FILE,
            f"torch {torch.__version__} cannot read it ({str(error).strip()}). It may be corrupt, "
            "or saved by a newer torch.",
        ) from error


def open_engine(source: Source, options: Options) -> Engine:
    device = torch_device(options.device)
    module = read_module(source, device)

    from ferrule._engines.torchscript import TorchScriptEngine

    return TorchScriptEngine(module, device)
