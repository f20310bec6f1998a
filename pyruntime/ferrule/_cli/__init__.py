"""The `ferrule` command. Each subcommand is a module with `configure` and `run`."""

from __future__ import annotations

import argparse
import importlib
import sys
from typing import TYPE_CHECKING, Sequence

import ferrule
from ferrule._base.options import word
from ferrule._cli import compilers

if TYPE_CHECKING:
    from ferrule._engines.options import Options

_COMMANDS = {
    "config": "print flags and paths for build systems",
    "inspect": "show a model's format, signature and metadata",
    "run": "make one forward call",
    "check": "compare a call on your own inputs with plain torch",
    "export": "write a PopEF file, portable or for an IPU",
    "ipu-check": "test the IPU engine on this machine's hardware",
    "compile": "write a bundle that loads and runs without Python",
    "potential": "write a bundle of an interatomic potential, for LAMMPS, ASE and CP2K",
    "lammps": "run an unmodified LAMMPS with pair_style ferrule",
    "cp2k": "run an unmodified CP2K with its models on Ferrule",
    "bench": "time a call, by engine and batch size",
    "doctor": "report what is installed, missing or in conflict",
}


def add_load_options(parser: argparse.ArgumentParser, running: bool = True) -> None:
    if running:
        parser.add_argument("--device", help="cpu, cuda, cuda:N or ipu")
        parser.add_argument("--engine", help="auto, or the name of an engine")
        parser.add_argument("--threads", type=int, help="the most threads that a call may use")
        parser.add_argument("--seed", type=int, help="for the model's random numbers")
    parser.add_argument("--precision", help="the least to compute in: model, float32 or bfloat16")
    parser.add_argument("--preload", help="modules or libraries to load first, separated by commas")
    parser.add_argument("--name", help="which model to take from a file that holds several")
    parser.add_argument(
        "--allow-pickle", action="store_true", help="permit unrestricted unpickling"
    )


def load_from_options(arguments: argparse.Namespace) -> ferrule.Model:
    names = ("device", "engine", "threads", "preload", "name", "allow_pickle", "seed", "precision")
    return ferrule.load(arguments.model, **{name: getattr(arguments, name) for name in names})


def options_on_the_cpu(arguments: argparse.Namespace) -> Options:
    """For a command that opens the model in Python itself, whatever the environment asks."""
    from ferrule._engines.options import Options

    preload, name = arguments.preload or "", arguments.name or ""
    return Options(
        device="cpu",
        preload=preload,
        name=name,
        allow_pickle=arguments.allow_pickle,
        precision=word(arguments.precision or ""),
    )


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ferrule", description=ferrule.__doc__)
    parser.add_argument("--version", action="version", version=f"ferrule {ferrule.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    subparsers.add_parser("fc", help="run $FC with all that Ferrule needs added")
    subparsers.add_parser("cc", help="run $CC (or $CXX for C++ files) in the same way")
    for name, summary in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name == command:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            module.configure(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    command = words[0] if words else ""
    try:
        # Their arguments are the compiler's, so argparse must not see them.
        if command == "fc":
            return compilers.run_fortran(words[1:])
        if command == "cc":
            return compilers.run_c(words[1:])
        arguments = _parser(command).parse_args(words)
        return arguments.run(arguments) or 0
    except ferrule.Error as error:
        print(f"ferrule {command}: {error}", file=sys.stderr)
        return 1
