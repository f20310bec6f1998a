"""Archives written by `torch.jit.save`."""

from __future__ import annotations

import pickletools
import re
from typing import Any

from ferrule._base.metadata import Metadata
from ferrule._base.source import Source
from ferrule._engines import Engine
from ferrule._engines.options import Options
from ferrule._torch.script_archive import read_module
from ferrule._values.devices import torch_device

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


def metadata(source: Source, name: str = "") -> Metadata:
    return source.extra_files()


def open_engine(source: Source, options: Options) -> Engine:
    device = torch_device(options.device)
    module = read_module(source, device)

    from ferrule._engines.torchscript import TorchScriptEngine

    return TorchScriptEngine(module, device)
