"""Call machine-learned models from Fortran, C and C++ simulations, or from here with `load`."""

import importlib as _importlib
from typing import TYPE_CHECKING

from ferrule._base.errors import Error, Status
from ferrule.capi import ffi as _ffi
from ferrule.capi import lib as _lib

# These import NumPy, which `ferrule fc` does not need and a host's start-up must prepare for first.
if TYPE_CHECKING:
    from ferrule._client.model import Model, load
    from ferrule._client.training import Trainer, all_reduce, broadcast, reduce
    from ferrule._export.bundles import compile
    from ferrule._graphcore.export import export
else:
    _HOMES = {
        **dict.fromkeys(["Model", "load"], "_client.model"),
        **dict.fromkeys(["Trainer", "all_reduce", "broadcast", "reduce"], "_client.training"),
        "export": "_graphcore.export",
        "compile": "_export.bundles",
    }

    def __getattr__(name):
        if name == "ase":  # Not in `__all__`, since it needs an extra.
            return _importlib.import_module(f"{__name__}.ase")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return __all__


__all__ = [
    "Error",
    "Model",
    "Status",
    "Trainer",
    "all_reduce",
    "broadcast",
    "compile",
    "export",
    "load",
    "reduce",
]

__version__: str = _ffi.string(_lib.ferrule_version()).decode()
