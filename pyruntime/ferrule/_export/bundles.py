"""`ferrule.compile`: from a model to a bundle. Importing this does not import torch."""

from __future__ import annotations

import os
from typing import Any, Mapping, Sequence

from ferrule._base.errors import Error, Status, as_error
from ferrule._base.files import refuse_foreign_name, replacing
from ferrule._base.source import Source
from ferrule._client.values import as_array, spread
from ferrule._engines.options import Options
from ferrule._export.derivatives import Wanted, plans_of
from ferrule._formats import bundle, recognise
from ferrule._host import imports
from ferrule._model import stored
from ferrule._model.loaded import LoadedModel
from ferrule._native import NeedsExamples, NotLowerable
from ferrule._values.flat import Examples, Inputs, call_leniently


def compile(
    model: Any,
    examples: Any,
    path: str | os.PathLike[str],
    *,
    any_size: bool = False,
    metadata: Mapping[str, str | bytes] | None = None,
    derivatives: Sequence[str] = (),
    of: Sequence[str] = (),
    by: Sequence[str] = (),
) -> None:
    """Write a bundle, which loads and runs without Python.

    `model` is an `nn.Module`, an `ExportedProgram` or the path of a model, and is left as it is.
    `examples` are the inputs of one call: an array, a tuple of arguments, or a mapping by parameter
    name or dict key. They may be None if the model implies their shapes. A module's inputs may
    later vary along their first axis, or with `any_size` along every axis that its code allows.

    `derivatives` names those of "gradient", "tangent" and "jacobian" that the bundle is to give
    without Python. `of` and `by` narrow them to some results and inputs, by key.
    """
    given = () if examples is None else spread(None, examples)
    inputs: Inputs = [(key, None if value is None else as_array(value)) for key, value in given]
    extra = {k: v.encode() if isinstance(v, str) else v for k, v in (metadata or {}).items()}
    is_file = isinstance(model, (str, os.PathLike))
    name = os.fspath(model) if is_file else type(model).__name__
    try:
        source = Source(name) if is_file else serialise(model, examples, name, any_size)
        wanted = Wanted(
            *([each] if isinstance(each, str) else each for each in (derivatives, of, by))
        )
        write_bundle(source, Options(device="cpu"), inputs, os.fspath(path), extra, wanted)
    except Exception as error:
        raise as_error(error, name) from error


def serialise(model: Any, examples: Any, name: str, any_size: bool) -> Source:
    """A model in memory as the file that its bundle will hold."""
    torch = imports.require_torch()
    with imports.undisturbed():
        from ferrule._export import programs, scripting
        from ferrule._torch import jit

        if jit.is_script(model):
            return scripting.serialise(model, name)
        if isinstance(model, torch.nn.Module):
            model = programs.to_program(model, examples, any_size)
        elif type(model).__name__ != "ExportedProgram":
            raise Error(
                Status.ARGUMENT,
                f"a {type(model).__name__} cannot be compiled. Pass an nn.Module, an "
                "ExportedProgram, or the path of a model.",
            )
        return Source(name, programs.serialise_program(model, {}))


def write_bundle(
    source: Source,
    options: Options,
    inputs: Inputs,
    path: str,
    extra: Mapping[str, bytes],
    wanted: Wanted,
) -> int:
    """Returns the size of the plan."""
    refuse_foreign_name(path, "a bundle")
    recognise(source)  # A folder has no content, but may be another framework's model.
    with source.open() as file:
        source = Source(source.name, file.read())
    kept: Mapping[str, bytes] = {}
    if bundle.recognises(source):
        source, kept = bundle.original(source), bundle.metadata(source)
    model = LoadedModel(source, options)
    plan = _lower(model, _examples(model, inputs) if inputs else None)
    plans = {"": plan}
    if any(wanted) and model.engine.lowering:
        plans.update(plans_of(model.engine.lowering, wanted))
    metadata = {**model.metadata, **kept, **extra}
    content = model.engine.self_contained(source.content or b"")
    with replacing(path) as target:
        facts, answers = stored.facts(model), stored.answers(model)
        bundle.write(target, content, plans, facts, metadata, answers)
    return len(plan)


def _examples(model: LoadedModel, inputs: Inputs) -> Examples:
    """The model runs once on them, since a plan would ignore those that it cannot take."""
    try:
        with model.calling("forward", advance=False):
            call_leniently(lambda given: model.engine.run("forward", given, None), inputs)
    except Error as error:
        raise Error(error.status, f"it cannot take the inputs that were given: {error}") from error
    return [(key, value.dtype.name, value.shape) for key, value in inputs if value is not None]


def _lower(model: LoadedModel, examples: Examples | None) -> bytes:
    try:
        return model.engine.lower(examples)
    except NeedsExamples as obstacle:
        raise Error(Status.ENGINE, f"{obstacle}. Give example inputs with --inputs.") from obstacle
    except NotLowerable as obstacle:
        raise Error(
            Status.ENGINE,
            f"it cannot run without Python, since it does not lower: {obstacle}. Load it as it is.",
        ) from obstacle
