"""`ferrule cp2k`: runs an unmodified CP2K with its models on Ferrule."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
from typing import NoReturn

from ferrule._base.errors import Error
from ferrule._base.files import cache_folder
from ferrule._cli import wrapped
from ferrule._cli.compilers import LIBRARY
from ferrule._cli.cp2k import preparation

_STAND_IN = "libferrule_cp2k.so"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        help="any command line that starts CP2K, such as: mpiexec -n 2 cp2k.psmp -i water.inp",
    )


def _prepended(variable: str, entry: str) -> dict[str, str]:
    return {variable: ":".join(filter(None, [entry, os.environ.get(variable)]))}


def _preloading() -> dict[str, str]:
    if " " not in str(LIBRARY):
        return _prepended("LD_PRELOAD", str(LIBRARY / _STAND_IN))
    # LD_PRELOAD takes a blank for a separator.
    return {**_prepended("LD_PRELOAD", _STAND_IN), **_prepended("LD_LIBRARY_PATH", str(LIBRARY))}


def run(arguments: argparse.Namespace) -> NoReturn:
    command = wrapped.command(arguments, example="ferrule cp2k cp2k.psmp -i water.inp")
    # The plans reach CP2K through the cache, wherever that turns out to be writable.
    with contextlib.suppress(Error):
        os.environ["FERRULE_CACHE"] = str(cache_folder("plans").parent)
    # In a process of its own, so that CP2K starts whatever becomes of it.
    child = multiprocessing.get_context("fork").Process(target=preparation.prepare, args=[command])
    child.start()
    child.join()
    wrapped.become(command, {**os.environ, **_preloading()})
