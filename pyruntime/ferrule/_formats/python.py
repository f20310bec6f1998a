"""Models that are plain Python: `python:package.module:factory` or `python:file.py:factory`."""

from __future__ import annotations

import functools
import hashlib
import importlib
import inspect
import os
import sys
from typing import Any

from ferrule._base.errors import Error, Status
from ferrule._base.errors import describe as describe_error
from ferrule._base.metadata import Metadata
from ferrule._base.source import Source
from ferrule._engines import Engine
from ferrule._engines.options import Options
from ferrule._host import imports
from ferrule._values.devices import torch_device

NAME = "python"

_PREFIX = "python:"


def recognises(source: Source) -> bool:
    return source.name.startswith(_PREFIX)


def _parts(source: Source) -> tuple[str, str]:
    place, _, factory = source.name[len(_PREFIX) :].rpartition(":")
    if not place or not all(map(str.isidentifier, factory.split("."))):
        raise Error(
            Status.ARGUMENT,
            "this names no factory. Write python:package.module:factory or python:file.py:factory.",
        )
    return place, factory


def describe(source: Source) -> dict[str, Any]:
    place, factory = _parts(source)
    return {"module": place, "factory": factory}


def metadata(source: Source, name: str = "") -> Metadata:
    return Metadata({})


def _import(place: str) -> Any:
    if place.endswith(".py"):
        Source(place).open().close()
        folder = os.path.dirname(os.path.abspath(place))
        if folder not in sys.path:
            sys.path.append(folder)  # for the modules beside it; last, so that it hides none
    try:
        return (
            imports.import_file(place) if place.endswith(".py") else importlib.import_module(place)
        )
    except ImportError as error:
        raise Error(
            Status.RUNTIME,
            f"{place} cannot be imported ({describe_error(error)}). Install what is missing under "
            f"{sys.executable}, or add its folder to PYTHONPATH.",
        ) from error


def sha256(source: Source) -> str:
    """Of the file that holds the factory."""
    module, known = _import(_parts(source)[0]), imports.sha256_of_imported
    if module.__name__ not in known:
        path = getattr(module, "__file__", None)
        if not path:
            return hashlib.sha256(source.name.encode()).hexdigest()
        known[module.__name__] = Source(path).sha256()
    return known[module.__name__]


def _needs_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return True
    return False


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def make_model(source: Source) -> Any:
    place, factory = _parts(source)
    module = _import(place)
    try:
        named = functools.reduce(getattr, factory.split("."), module)
    except AttributeError as error:
        raise Error(Status.KEY, f'{place} defines no "{factory}". Check the name.') from error
    # What cannot be called without arguments is no factory, so it is the model itself.
    is_factory = callable(named) and not is_module(named) and not _needs_arguments(named)
    model = named() if is_factory else named
    if not callable(model) and not hasattr(model, "predict"):
        raise Error(
            Status.MODEL,
            f'"{factory}" gives {type(model).__name__}, which is no model. Return a function on '
            "arrays, an object with `predict`, or an nn.Module.",
        )
    return model if callable(model) else model.predict


def open_engine(source: Source, options: Options) -> Engine:
    model = make_model(source)
    if not is_module(model):
        from ferrule._engines.function import FunctionEngine

        if options.device not in ("", "auto", "cpu"):
            raise Error(
                Status.DEVICE,
                f'a Python function gets host arrays, so it cannot be put on "{options.device}". '
                "Choose the device inside the function.",
            )
        return FunctionEngine(model)

    imports.require_torch()
    from ferrule._engines.eager import EagerEngine
    from ferrule._engines.torchscript import TorchScriptEngine
    from ferrule._torch import jit

    device = torch_device(options.device)
    engine = TorchScriptEngine if jit.is_script(model) else EagerEngine
    return engine(model.to(device), device)
