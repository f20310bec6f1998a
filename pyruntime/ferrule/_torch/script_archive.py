"""Reads what `torch.jit.save` wrote. It imports torch only then."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._host import imports

if TYPE_CHECKING:
    import torch


def read_module(source: Source, device: str) -> torch.jit.ScriptModule:
    source.verify_archive()
    torch = imports.require_torch()
    from ferrule._torch import jit

    try:
        with source.open() as file:
            return jit.load(file, map_location=device)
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
