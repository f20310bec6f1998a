"""Call machine-learned models from Fortran, C and C++ simulations, or from here with `load`."""

from ferrule._client import Model, load
from ferrule._errors import Error, Status
from ferrule._export import export
from ferrule.capi import ffi as _ffi
from ferrule.capi import lib as _lib

__all__ = ["Error", "Model", "Status", "export", "load"]

__version__: str = _ffi.string(_lib.ferrule_version()).decode()
