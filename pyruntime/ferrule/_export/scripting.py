"""From whatever `export` is given to TorchScript in an IPU's types."""

from __future__ import annotations

import copy
import inspect
import io
import os
import warnings
from typing import Any, Iterator, Mapping

import numpy as np
import torch

from ferrule._base.errors import Error, Status, as_error, describe
from ferrule._base.source import Source
from ferrule._formats import recognise, torchscript
from ferrule._torch import jit, modules
from ferrule._torch.trees import tree_map
from ferrule._values.arrays import cast_real, to_torch


def serialise(module: Any, name: str) -> Source:
    file = io.BytesIO()
    jit.save(module, file)
    return Source(name, file.getvalue())


def to_archive(model: Any, examples: Any, name: str) -> Source:
    if isinstance(model, (str, os.PathLike)):
        source = Source(os.fspath(model))
        found = recognise(source)
        if found.NAME != torchscript.NAME:
            raise Error(
                Status.FILE,
                f"{source.name}: is a {found.NAME} model. Export from TorchScript or an nn.Module.",
            )
        return source
    if not isinstance(model, torch.nn.Module):
        raise Error(
            Status.ARGUMENT,
            f"a {type(model).__name__} cannot be exported. Pass an nn.Module, or the path of a "
            "TorchScript file.",
        )
    try:
        return serialise(jit.script(model), name)
    except Exception as obstacle:
        return _trace(model, examples, name, describe(obstacle))


def _trace(model: Any, examples: Any, name: str, obstacle: str) -> Source:
    """Only for code that has no branches on values, since a trace would fix those."""

    def to_tensor(leaf: Any) -> Any:
        is_array = isinstance(leaf, (np.ndarray, torch.Tensor))
        return to_torch(leaf).detach().clone() if is_array else leaf

    given = tree_map(to_tensor, examples)
    how: dict[str, Any] = {"example_inputs": given if isinstance(given, tuple) else (given,)}
    if isinstance(given, Mapping) and set(given) <= set(
        inspect.signature(model.forward).parameters
    ):
        how = {"example_kwarg_inputs": dict(given)}
    try:
        module = copy.deepcopy(model).eval()
        before = _own_values(module)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Converting a tensor", torch.jit.TracerWarning)
            traced = jit.trace(module, **how, strict=False, check_trace=False)
        if _own_values(module) != before:
            raise ValueError("forward changes the module's attributes, which a trace would miss")
        return serialise(traced, name)
    except Exception as error:
        raise Error(
            Status.MODEL,
            f"the model can be neither scripted nor traced. Make torch.jit.script accept it.\n"
            f"Scripting: {obstacle}\nTracing: {as_error(error)}",
        ) from error


def _own_values(module: Any) -> list[Any]:
    """Something that differs once any attribute has been assigned or any list has grown."""
    return [
        (name, value if isinstance(value, (int, float)) else id(value), _length(value))
        for owner in module.modules()
        for name, value in modules.own_attributes(owner).items()
    ]


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list) else 0


def tensor_attributes(module: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Parameters, buffers and plain tensors, by path."""
    for prefix, owner in module.named_modules():
        for name in jit.attribute_types(owner):
            value = jit.compiled(owner).getattr(name)
            if isinstance(value, torch.Tensor):
                yield f"{prefix}.{name}".lstrip("."), value


def narrow_weights(module: Any) -> None:
    for path, tensor in tensor_attributes(module):
        if tensor.dtype == torch.float64:
            tensor.data = cast_real(tensor.data, "float32", f'the weight "{path}"')
