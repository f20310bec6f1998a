"""Call machine-learned models from Fortran, C and C++ simulations, or from here with `load`."""

from ferrule._client import Model, load
from ferrule._errors import Error, Status
from ferrule._export import export
from ferrule._training_client import Trainer, all_reduce, broadcast, reduce
from ferrule.capi import ffi as _ffi
from ferrule.capi import lib as _lib

__all__ = [
    "Error",
    "Model",
    "Status",
    "Trainer",
    "all_reduce",
    "broadcast",
    "export",
    "load",
    "reduce",
]

__version__: str = _ffi.string(_lib.ferrule_version()).decode()
