"""`ferrule compile`"""

from __future__ import annotations

import argparse
import os
from typing import Any

from ferrule._base.errors import Error, Status, as_error
from ferrule._base.source import Source
from ferrule._cli import add_load_options, options_on_the_cpu
from ferrule._cli.array_files import read_inputs
from ferrule._cli.modules import as_examples, find_model
from ferrule._export import bundles
from ferrule._export.derivatives import Wanted
from ferrule._host import imports
from ferrule._native.requests import KINDS
from ferrule._values.flat import Inputs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", help="a model's file, or FILE.py:NAME for an nn.Module or a function giving one"
    )
    parser.add_argument("-o", "--output", help="default: the model's path or NAME, ending in .fpef")
    parser.add_argument(
        "--inputs", help="example inputs, as for `ferrule run`, if the model does not imply shapes"
    )
    parser.add_argument(
        "--any-size",
        action="store_true",
        help="let an nn.Module's inputs vary along every axis, and not only the first",
    )
    parser.add_argument(
        "--derivatives",
        nargs="*",
        choices=KINDS,
        help="add these, or else all three, so that they too need no Python",
    )
    parser.add_argument("--training", action="store_true", help="let it learn without Python too")
    parser.add_argument("--of", nargs="+", default=(), help="the results to differentiate, by key")
    parser.add_argument("--by", nargs="+", default=(), help="the inputs to differentiate by")
    parser.add_argument(
        "--halo", metavar="INDEX", help="add the plans of split calls, as with 'edge_index[1]'"
    )
    add_load_options(parser, running=False)


def _serialise(module: Any, inputs: Inputs, arguments: argparse.Namespace) -> Source:
    attempts = as_examples(inputs) if inputs else [None]
    for examples in attempts[:-1]:
        try:
            return bundles.serialise(module, examples, arguments.model, arguments.any_size)
        except Error as error:
            if "fails on the example inputs" not in str(error):
                raise
    return bundles.serialise(module, attempts[-1], arguments.model, arguments.any_size)


def _default_output(model: str, is_file: bool) -> str:
    output = (os.path.splitext(model)[0] if is_file else model.rpartition(":")[2]) + ".fpef"
    if output == model:
        raise Error(Status.ARGUMENT, f"{output} would be overwritten. Name the bundle with -o.")
    return output


def run(arguments: argparse.Namespace) -> None:
    options = options_on_the_cpu(arguments)
    inputs = read_inputs(arguments.inputs) if arguments.inputs else []
    try:
        with imports.undisturbed():
            imports.preload(options.preload)
            model = find_model(arguments.model)
        is_file = isinstance(model, str)
        if is_file and arguments.any_size:
            raise Error(Status.ARGUMENT, "a file states its own sizes. Leave out --any-size.")
        output = arguments.output or _default_output(arguments.model, is_file)
        source = Source(model) if is_file else _serialise(model, inputs, arguments)
        kinds = () if arguments.derivatives is None else arguments.derivatives or KINDS
        wanted = Wanted(kinds, arguments.of, arguments.by, arguments.training)
        bundles.write_bundle(source, options, inputs, output, {}, wanted, arguments.halo)
    except Exception as error:
        raise as_error(error, arguments.model) from error
    print(f"{output}: {os.path.getsize(output)} bytes")
