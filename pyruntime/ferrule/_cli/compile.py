"""`ferrule compile`"""

from __future__ import annotations

import argparse
import os

from ferrule._base.errors import Error, Status, as_error
from ferrule._base.files import refuse_foreign_name, replacing
from ferrule._base.source import Source
from ferrule._cli import add_load_options, options_on_the_cpu
from ferrule._cli.array_files import read_inputs
from ferrule._cli.run import call_on_file_inputs
from ferrule._formats import bundle
from ferrule._model.loaded import LoadedModel
from ferrule._native import NeedsExamples, NotLowerable
from ferrule._values.flat import Examples


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model")
    parser.add_argument("-o", "--output", help="default: the model's path, ending in .fpef")
    parser.add_argument(
        "--inputs", help="example inputs, as for `ferrule run`, if the model does not imply shapes"
    )
    add_load_options(parser, running=False)


def _examples(model: LoadedModel, path: str) -> Examples:
    """The model runs once on them, since a plan would ignore those that it cannot take."""
    inputs = read_inputs(path)
    try:
        with model.calling("forward", advance=False):
            call_on_file_inputs(lambda given: model.engine.run("forward", given, None), inputs)
    except Error as error:
        raise Error(error.status, f"it cannot take the inputs in {path}: {error}") from error
    return [(key, value.dtype.name, value.shape) for key, value in inputs if value is not None]


def _lower(model: LoadedModel, inputs: str | None) -> bytes:
    examples = _examples(model, inputs) if inputs else None
    try:
        return model.engine.lower(examples)
    except NeedsExamples as obstacle:
        raise Error(Status.ENGINE, f"{obstacle}. Give example inputs with --inputs.") from obstacle
    except NotLowerable as obstacle:
        raise Error(
            Status.ENGINE,
            f"it cannot run without Python, since it does not lower: {obstacle}. Load it as it is.",
        ) from obstacle


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output or os.path.splitext(arguments.model)[0] + ".fpef"
    if not arguments.output and output == arguments.model:
        raise Error(Status.ARGUMENT, f"{output} would be overwritten. Name the bundle with -o.")
    refuse_foreign_name(output, "a bundle")
    options = options_on_the_cpu(arguments)
    try:
        with Source(arguments.model).open() as file:
            source = Source(arguments.model, file.read())
        if bundle.recognises(source):
            source = bundle.original(source)
        model = LoadedModel(source, options)
        plan = _lower(model, arguments.inputs)
    except Exception as error:
        raise as_error(error, arguments.model) from error
    returns = "dict" if model.engine.returns_dict else ""
    facts = {"hash": model.sha256, "returns": returns, "name": options.name}
    with replacing(output) as target:
        bundle.write(target, source.content or b"", plan, facts, model.metadata)
    print(f"{output}: {os.path.getsize(output)} bytes, of which the plan has {len(plan)}")
