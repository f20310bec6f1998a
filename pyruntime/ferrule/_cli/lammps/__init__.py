"""`ferrule lammps`: runs an unmodified LAMMPS with `pair_style ferrule` loaded."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import NoReturn

from ferrule._base.files import cache_folder
from ferrule._cli import wrapped
from ferrule._cli.lammps import installation, plugin
from ferrule._potentials import cache


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--lammps", help="LAMMPS's program, if the command does not name it")
    parser.add_argument("--source", help="its source tree, if it was installed without headers")
    parser.add_argument(
        "--allow-pickle", action="store_true", help="let pair_coeff take a pickled model"
    )
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        help="any command line that starts LAMMPS, such as: mpiexec -n 2 lmp -in in.salt",
    )


def _for_makers_files(allow_pickle: bool) -> dict[str, str]:
    """What the pair style needs to convert one: see `capi/lammps/ferrule_potential.cpp`."""
    # LAMMPS's launcher adds its own libraries to the path, which may not suit torch.
    libraries = f"LD_LIBRARY_PATH={os.environ.get('LD_LIBRARY_PATH', '')}"
    script = Path(__file__).with_name("convert_for_pair.py")
    command = ["env", libraries, sys.executable, str(script), str(int(allow_pickle))]
    folder = cache_folder(f"potentials/for-lammps-{cache.installation()}")
    return {
        "FERRULE_INTERNAL_LAMMPS_CONVERT": shlex.join(command),
        "FERRULE_INTERNAL_LAMMPS_FOLDER": str(folder),
    }


def run(arguments: argparse.Namespace) -> NoReturn:
    command = wrapped.command(arguments, example="ferrule lammps lmp -in in.salt")
    lammps = installation.examine(installation.find(command, arguments.lammps))
    environment = {**os.environ, **_for_makers_files(arguments.allow_pickle)}
    if not lammps.has_pair_style:
        folders = [str(plugin.build(lammps, arguments.source)), os.getenv("LAMMPS_PLUGIN_PATH")]
        environment["LAMMPS_PLUGIN_PATH"] = ":".join(filter(None, folders))
    wrapped.become(command, environment)
