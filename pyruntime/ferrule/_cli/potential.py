"""`ferrule potential`"""

from __future__ import annotations

import argparse
import dataclasses
import os

from ferrule._base.errors import Error, Status, as_error
from ferrule._base.files import refuse_foreign_name
from ferrule._base.source import Source
from ferrule._potentials import convert, units
from ferrule._potentials.maker_file import Request


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="the file of a potential, as its maker wrote it")
    parser.add_argument("-o", "--output", help="default: the model's path, ending in .fpef")
    for name, sizes in (("energy", units.ENERGIES), ("length", units.LENGTHS)):
        parser.add_argument(
            f"--{name}-unit", type=str.lower, choices=sizes, help=f"the model's unit of {name}"
        )
    parser.add_argument("--cutoff", type=float, help="in that unit, if the file does not state it")
    parser.add_argument(
        "--elements", nargs="+", metavar="NAME", help="the model's species, in its own order"
    )
    parser.add_argument("--head", help="which head to take from a MACE or PET that has several")
    parser.add_argument("--preload", help="modules or libraries to load first, separated by commas")
    parser.add_argument(
        "--allow-pickle", action="store_true", help="permit unrestricted unpickling"
    )


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output or f"{os.path.splitext(arguments.model)[0]}.fpef"
    refuse_foreign_name(output, "a bundle")
    if os.path.realpath(output) == os.path.realpath(arguments.model):
        raise Error(Status.ARGUMENT, f"{output} would be overwritten. Name the bundle with -o.")
    request = Request(*(getattr(arguments, field.name) for field in dataclasses.fields(Request)))
    try:
        _write(Source(arguments.model), request, output)
    except Exception as error:
        raise as_error(error, arguments.model) from error
    print(f"{output}: {os.path.getsize(output)} bytes")


def _write(source: Source, request: Request, output: str) -> None:
    conversion = convert(source, request)
    print(f"{source.name}: {conversion.summary()}\nCompiling it ...", flush=True)
    obstacle = conversion.write_bundle(output)
    if obstacle:
        raise Error(
            Status.ENGINE,
            f"no bundle can be made, since the native engine refuses it: {obstacle}. Give the file "
            "as it is to pair_coeff or FerruleCalculator, which then run it on the torch engine.",
        )
    if conversion.needs_one_rank:
        print(f"In LAMMPS one rank will evaluate all atoms, since {conversion.needs_one_rank}.")
