"""The entry points that the C library calls. See `capi/python/runtime.h` for its side."""

import importlib
import pkgutil

from ferrule._runtime.bridge import connect

# Importing a module registers its entries, so none of them may import torch until it is called.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["connect"]
