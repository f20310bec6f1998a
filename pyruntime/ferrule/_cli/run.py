"""`ferrule run`"""

from __future__ import annotations

import argparse
import re
import zipfile
from typing import Any

import numpy as np

from ferrule._base.errors import Error, Status, describe
from ferrule._base.files import replacing
from ferrule._cli import add_load_options, load_from_options
from ferrule._values.flat import Inputs, without_lone_key


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model")
    parser.add_argument(
        "inputs",
        help="an .npz file whose arrays are named after the model's parameters or dict keys, or "
        "are unnamed (arr_0, arr_1, ...); or one .npy file",
    )
    parser.add_argument("-o", "--output", help="the .npz file to write the results to")
    parser.add_argument("--method", default="forward")
    add_load_options(parser)


def read_inputs(path: str) -> Inputs:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return [(None, loaded)]
        with loaded:
            return [(None if re.fullmatch(r"arr_\d+", key) else key, loaded[key]) for key in loaded]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise Error(
            Status.FILE, f"{path}: cannot be read ({describe(error)}). Write it with numpy.savez."
        ) from error


def _write_arrays(path: str, arrays: dict[str, Any]) -> None:
    # Not numpy.savez, whose own parameters would clash with results named "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def run(arguments: argparse.Namespace) -> None:
    inputs = read_inputs(arguments.inputs)
    with load_from_options(arguments) as model:
        try:
            results = model._call(arguments.method, inputs)
        except Error as error:
            if error.status != Status.KEY:
                raise
            try:
                results = model._call(arguments.method, without_lone_key(inputs))
            except Error as second:
                raise error if second.status == Status.KEY else second from None
        engine = model.engine
    if arguments.output:
        _write_arrays(arguments.output, results)
    for key, array in results.items():
        print(f"{key}: {array.dtype} {list(array.shape)}")
    print(f"engine: {engine}")
