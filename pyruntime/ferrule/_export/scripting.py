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
from ferrule._engines.options import Options
from ferrule._formats import exported, recognise, torchscript
from ferrule._torch import jit, modules
from ferrule._torch.trees import tree_map
from ferrule._values.arrays import cast_real, to_torch


def serialise(module: Any, name: str, metadata: Mapping[str, bytes] | None = None) -> Source:
    file = io.BytesIO()
    jit.save(module, file, _extra_files=dict(metadata or {}))
    return Source(name, file.getvalue())


def to_archive(model: Any, examples: Any, name: str) -> Source:
    if isinstance(model, (str, os.PathLike)):
        source = Source(os.fspath(model))
        found = recognise(source)
        if found.NAME == exported.NAME:
            engine: Any = exported.open_engine(source, Options(device="cpu"))
            return from_program(engine.program, examples, name, exported.metadata(source))
        if found.NAME != torchscript.NAME:
            raise Error(
                Status.FILE,
                f"{source.name}: is a {found.NAME} model. Export from an nn.Module, or from a "
                ".pt2 or TorchScript file.",
            )
        return source
    if not isinstance(model, torch.nn.Module):
        raise Error(
            Status.ARGUMENT,
            f"a {type(model).__name__} cannot be exported. Pass an nn.Module, or the path of a "
            ".pt2 or TorchScript file.",
        )
    try:
        return serialise(jit.script(model), name)
    except Exception as obstacle:
        return _trace(model, examples, name, describe(obstacle))


def from_program(program: Any, examples: Any, name: str, metadata: Mapping[str, bytes]) -> Source:
    """A `torch.export` program, traced as a plain module with the same weights and parameters."""
    return _trace(
        modules.without_export_checks(program),
        examples,
        name,
        "it is a torch.export program",
        metadata,
    )


def _trace(
    model: Any, examples: Any, name: str, obstacle: str, metadata: Mapping[str, bytes] | None = None
) -> Source:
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
        before = own_values(module)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Converting a tensor", torch.jit.TracerWarning)
            traced = jit.trace(module, **how, strict=False, check_trace=False)
        if own_values(module) != before:
            raise ValueError("forward changes the module's attributes, which a trace would miss")
        return serialise(traced, name, metadata)
    except Exception as error:
        raise Error(
            Status.MODEL,
            f"the model can be neither scripted nor traced. Make torch.jit.script accept it.\n"
            f"Scripting: {obstacle}\nTracing: {as_error(error)}",
        ) from error


def own_values(module: Any, with_buffers: bool = True) -> list[Any]:
    """Something that differs once any attribute has been assigned or any list has grown."""
    return [
        (name, value if isinstance(value, (int, float)) else id(value), _length(value))
        for owner in module.modules()
        for name, value in modules.own_attributes(owner).items()
        if with_buffers or name not in modules.tensor_tables(owner)[1]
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
