"""`ferrule run`"""

from __future__ import annotations

import argparse

from ferrule._cli import add_load_options, load_from_options
from ferrule._cli.array_files import check_output_name, read_input_file, write_arrays
from ferrule._values.flat import call_leniently

INPUTS_HELP = (
    "an .npz file whose arrays are named after the model's parameters or dict keys, or are "
    "unnamed (arr_0, arr_1, ...); one .npy file; or a file from FERRULE_CAPTURE"
)
METHOD_HELP = "default: forward, or the one that was captured"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model")
    parser.add_argument("inputs", help=INPUTS_HELP)
    parser.add_argument("-o", "--output", help="the .npz or .npy file to write the results to")
    parser.add_argument("--method", help=METHOD_HELP)
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.output:
        check_output_name(arguments.output)
    given = read_input_file(arguments.inputs)
    method = arguments.method or given.method
    with load_from_options(arguments) as model:
        results = call_leniently(lambda inputs: model._call(method, inputs), given.inputs)
        engine = model.engine
    if arguments.output:
        write_arrays(arguments.output, results)
    for key, array in results.items():
        print(f"{key}: {array.dtype} {list(array.shape)}")
    print(f"engine: {engine}")
