"""`ferrule.compile`: from a model to a bundle. Importing this does not import torch."""

from __future__ import annotations

import hashlib
import json
import os
from typing import Any, Mapping, Sequence

from ferrule._base.errors import Error, Status, as_error
from ferrule._base.files import refuse_foreign_name, replacing
from ferrule._base.options import word
from ferrule._base.source import Source
from ferrule._client.values import as_array, spread
from ferrule._engines.options import Options
from ferrule._export.derivatives import Wanted, derivative_verdicts
from ferrule._export.places import export_blobs, places_of
from ferrule._export.training import training_plans
from ferrule._export.weights import derived_at_need, packing_blobs
from ferrule._formats import bundle, recognise
from ferrule._host import imports
from ferrule._model import stored
from ferrule._model.loaded import LoadedModel
from ferrule._native import NeedsExamples, NotLowerable
from ferrule._native.ahead import Ahead
from ferrule._native.frontends.source import Source as Readable
from ferrule._native.lowering import Verdict, is_for_training
from ferrule._native.store import Store
from ferrule._native.variants.signature import Signature
from ferrule._values.flat import Inputs, call_leniently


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
    training: bool = False,
    halo: str | None = None,
    precision: str | None = None,
) -> None:
    """Write a bundle, which loads and runs without Python.

    `model` is an `nn.Module`, an `ExportedProgram` or the path of a model, and is left as it is.
    `examples` are the inputs of one call: an array, a tuple of arguments, or a mapping by parameter
    name or dict key. They may be None if the model implies their shapes. A module's inputs may
    later vary along their first axis, or with `any_size` along every axis that its code allows.

    `derivatives` names those of "gradient", "tangent" and "jacobian" that the bundle is to give
    without Python. `of` and `by` narrow them to some results and inputs, by key. With `training`
    it also learns without Python.

    `halo` adds the plans of calls on many ranks, and names the index that reaches the halo.

    `precision` is "model", "float32" or "bfloat16", and holds wherever the bundle is loaded.
    """
    given = () if examples is None else spread(None, examples)
    inputs: Inputs = [(key, None if value is None else as_array(value)) for key, value in given]
    extra = {k: v.encode() if isinstance(v, str) else v for k, v in (metadata or {}).items()}
    is_file = isinstance(model, (str, os.PathLike))
    name = os.fspath(model) if is_file else type(model).__name__
    try:
        source = Source(name) if is_file else serialise(model, examples, name, any_size)
        kinds, of, by = (
            [each] if isinstance(each, str) else each for each in (derivatives, of, by)
        )
        wanted = Wanted(kinds, of, by, training)
        options = Options(device="cpu", precision=word(precision or ""))
        write_bundle(source, options, inputs, os.fspath(path), extra, wanted, halo)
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
    halo: str | None = None,
) -> None:
    refuse_foreign_name(path, "a bundle")
    recognise(source)  # A folder has no content, but may be another framework's model.
    calls: list[Signature] = []
    derivatives: list[str] = []
    name = options.name
    if bundle.recognises(source):
        names = bundle.derivatives(source)
        derivatives = [each for each in names if not is_for_training(each)]
        wanted = wanted._replace(training=wanted.training or derivatives != names)
        earlier = bundle.read(source, bundle.FACT)
        calls = list(map(Signature.read, json.loads(earlier.get("calls", "[]"))))
        name = earlier.get("name", b"").decode()
    model = LoadedModel(source, options)
    if inputs:
        calls.append(_call_on(model, inputs))
    if halo is not None:
        if not calls:
            raise Error(Status.ARGUMENT, "a halo needs example inputs. Give them with --inputs.")
        calls.append(calls[-1].with_halo(halo))
    store = Store()
    readable, verdicts = _compile(model, calls, store)
    verdicts += derivative_verdicts(verdicts, calls, wanted, derivatives, store)
    plans, blobs, places = stored.distinct_plans(verdicts), stored.answers(model), None
    original = bundle.original(source) if model.format == bundle.NAME else source
    content = model.engine.self_contained(original.read())
    if wanted.training:
        forward = [each for each in verdicts if not each.name]
        others, blobs["ferrule.training"] = training_plans(model, forward, calls, store)
        plans, places = plans + others, places_of(model, content)
        blobs.update(export_blobs(model, content, places))
    source.check_unchanged()
    blobs.update(stored.plan_blobs(plans, store))
    blobs.update(packing_blobs([plan for _, plan in plans], store, content, places))
    left_out = derived_at_need(plans, store, content)
    blobs = {name: blob for name, blob in blobs.items() if name not in left_out}
    key = hashlib.sha256(f"bundle {name} ".encode() + hashlib.sha256(content).digest())
    # A large entry that is compressed stays so, in the model's own file.
    plain = [k for k, x in model.metadata.entries.items() if not getattr(x, "is_compressed", False)]
    metadata = {**model.metadata.small(), **{k: model.metadata[k] for k in plain}, **extra}
    facts = stored.facts(model, key.hexdigest(), readable.state, metadata)
    facts.update(name=name, derives="forms" if left_out else "")
    facts["calls"] = json.dumps([call.written for call in dict.fromkeys(calls)])
    with replacing(path) as target:
        bundle.write(target, content, facts, metadata, blobs)


def _call_on(model: LoadedModel, inputs: Inputs) -> Signature:
    """The model runs once on them, since a plan would ignore those that it cannot take."""
    try:
        with model.calling("forward", advance=False):
            call_leniently(model.run_for_plan, inputs)
    except Error as error:
        if not model.engine.failure:
            raise Error(
                error.status, f"it cannot take the inputs that were given: {error}"
            ) from error
    return Signature.of([(key, value) for key, value in inputs if value is not None])


def _compile(
    model: LoadedModel, calls: Sequence[Signature], store: Store
) -> tuple[Readable, list[Verdict]]:
    try:
        readable = model.readable()
        ahead = Ahead(readable, store, calls)
        if ahead.obstacle:
            raise ahead.obstacle
    except NotLowerable as obstacle:
        if isinstance(obstacle, NeedsExamples) and not calls:
            raise Error(
                Status.ENGINE, f"{obstacle}. Give example inputs with --inputs."
            ) from obstacle
        raise Error(
            Status.ENGINE,
            f"it cannot run without Python, since it does not lower: {obstacle}. Load it as it is.",
        ) from obstacle
    return readable, ahead.accepted
