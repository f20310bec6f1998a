"""`ferrule export`"""

from __future__ import annotations

import argparse

from ferrule._base.errors import Error, as_error
from ferrule._base.options import word
from ferrule._cli.array_files import read_inputs
from ferrule._cli.modules import as_examples, find_model
from ferrule._graphcore.export import export
from ferrule._host import imports
from ferrule._values.batching import OUTPUT_MODES

_PASSED_ON = (
    "iterations",
    "replicas",
    "target",
    "name",
    "seed",
    "compress",
    "append",
    "ipu_version",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        help="a TorchScript file, or FILE.py:NAME for an nn.Module or a function giving one",
    )
    parser.add_argument("examples", help="one micro-batch of inputs, as for `ferrule run`")
    parser.add_argument("-o", "--output", required=True, help="the file to write")
    parser.add_argument("--iterations", type=int, default=1, help="micro-batches in one call")
    parser.add_argument("--replicas", type=int, default=1, help="copies that share each call")
    parser.add_argument(
        "--target",
        type=word,
        choices=("portable", "ipu"),
        default="portable",
        help="a .fpef file (default), or a Graphcore file from PopTorch",
    )
    parser.add_argument(
        "--ipu-version",
        type=int,
        help="2, or 21 for a C600 (default: that of the IPU present, or 2)",
    )
    parser.add_argument(
        "--rows",
        type=word,
        choices=("independent", "exact"),
        help="declare that batches may be split, or that they may not (default: try to prove it)",
    )
    parser.add_argument("--output-mode", type=word, choices=OUTPUT_MODES, default="all")
    parser.add_argument("--output-period", type=int, default=1, help="for the mode every_n")
    parser.add_argument("--name", help="the model's name in the file (default: the file's)")
    parser.add_argument("--seed", type=int, help="for the model's random numbers")
    parser.add_argument("--compress", action="store_true", help="compress the executable")
    parser.add_argument("--append", action="store_true", help="add to the models in the file")
    parser.add_argument("--preload", help="modules or libraries to load first, separated by commas")


def run(arguments: argparse.Namespace) -> None:
    inputs = read_inputs(arguments.examples)
    attempts = as_examples(inputs)
    settings = {
        key: getattr(arguments, key) for key in (*_PASSED_ON, "output_mode", "output_period")
    }
    settings["independent_rows"] = arguments.rows and arguments.rows == "independent"
    try:
        imports.preload(arguments.preload or "")
        model = find_model(arguments.model)
        with imports.undisturbed():
            for examples in attempts:
                try:
                    rows, coupling = export(model, examples, arguments.output, **settings)
                    break
                except Error as error:
                    if examples is attempts[-1] or "no parameter" not in str(error):
                        raise
    except Exception as error:
        raise as_error(error, arguments.model) from error
    if coupling:
        print(f"{arguments.output}: takes its exact shapes only, because {coupling}")
    else:
        print(f"{arguments.output}: takes any batch, {rows} rows at a time")
